//! SIMD kernels on slices.
