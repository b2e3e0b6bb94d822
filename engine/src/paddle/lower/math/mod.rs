//! Ops that compute numbers.

mod activation;
mod arithmetic;
mod create;
mod einsum;
mod function;
mod inverse;
mod logic;
mod matrix;
mod norm;
mod normalize;
mod quantize;
mod range;
mod reduce;

use super::{Call, Family, Lowered};
use crate::graph::ValueId;

pub(super) const FAMILIES: &[Family] = &[
    ("Activations", activation::RULES),
    ("Arithmetic and logic", arithmetic::RULES),
    ("Arithmetic and logic", logic::RULES),
    ("Constants", create::RULES),
    ("Constants", range::RULES),
    ("Functions", function::RULES),
    ("Matrices", matrix::RULES),
    ("Normalisation", normalize::RULES),
    ("Quantisation", quantize::RULES),
    ("Reductions", norm::RULES),
    ("Reductions", reduce::RULES),
];

// A gradient reads these arguments as its forward op does.

pub(super) fn aligned_operands(op: &mut Call) -> Lowered<[ValueId; 2]> {
    arithmetic::aligned_operands(op)
}

pub(super) fn listed_axes(op: &Call) -> Lowered<Vec<usize>> {
    reduce::listed_axes(op)
}
