"""Paddle Inference 2.6 or 3, from named arrays to named arrays."""

from pathlib import Path

from paddle import inference

from zoo.tensors import Tensors


class Predictor:
    def __init__(self, model: Path, *, threads: int, onednn: bool) -> None:
        """With oneDNN Paddle is at its fastest. Only without it is it trusted as the oracle."""
        (program,) = [*model.glob("*.pdmodel")] or [*model.glob("*.json")]
        parameters = program.with_suffix(".pdiparams")
        # Paddle 2 fails to load a program without parameters if it is told of a file for them.
        weightless = program.suffix == ".pdmodel" and not parameters.exists()
        config = inference.Config(str(program), "" if weightless else str(parameters))
        config.disable_glog_info()
        config.set_cpu_math_library_num_threads(threads)
        if onednn:
            config.enable_mkldnn()
            config.set_mkldnn_cache_capacity(10)
        else:
            config.switch_ir_optim(False)
            if hasattr(config, "disable_mkldnn"):  # Paddle 3 alone has it on by default.
                config.disable_mkldnn()
        self._predictor = inference.create_predictor(config)

    def run(self, inputs: Tensors) -> Tensors:
        for name in self._predictor.get_input_names():
            self._predictor.get_input_handle(name).copy_from_cpu(inputs[name])
        self._predictor.run()
        return {
            name: self._predictor.get_output_handle(name).copy_to_cpu()
            for name in self._predictor.get_output_names()
        }
