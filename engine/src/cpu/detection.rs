//! The kernels of [`Detection`].

use sampan_kernels::Isa;

use super::primitive::Kernel;
use crate::graph::detection::Detection;

/// `floats` says that the first operand is `float32`.
pub(super) fn prepare(_isa: Isa, _op: &Detection, _floats: bool) -> Option<Kernel> {
    None
}
