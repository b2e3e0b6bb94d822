//! Cases for the detection ops.
