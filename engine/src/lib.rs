//! Loads and runs exported PaddlePaddle models.

mod dtype;
mod error;
mod graph;
mod tensor;

pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use half::f16;
pub use tensor::Tensor;

#[cfg(target_endian = "big")]
compile_error!("Paddle's files and the inference protocol are little-endian, and so is Sampan");
