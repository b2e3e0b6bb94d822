//! SIMD kernels on slices of `f32`, and the threads that run them.

#![allow(unsafe_code)]

mod buffer;
mod pool;
mod simd;

pub use buffer::Buffer;
pub use pool::{Pool, Team};
pub use simd::Isa;
