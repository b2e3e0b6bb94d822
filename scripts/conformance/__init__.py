"""What clients of the Open Inference Protocol and of Triton's extensions rely on."""
