//! Ops that compute numbers.

mod activation;
mod arithmetic;
mod create;
mod einsum;
mod function;
mod gradient;
mod inverse;
mod logic;
mod matrix;
mod norm;
mod normalize;
mod quantize;
mod range;
mod reduce;

use super::Family;

pub(super) const FAMILIES: &[Family] = &[
    ("Activations", activation::RULES),
    ("Arithmetic and logic", arithmetic::RULES),
    ("Arithmetic and logic", logic::RULES),
    ("Constants", create::RULES),
    ("Constants", range::RULES),
    ("Functions", function::RULES),
    ("Gradients", gradient::RULES),
    ("Matrices", matrix::RULES),
    ("Normalisation", normalize::RULES),
    ("Quantisation", quantize::RULES),
    ("Reductions", norm::RULES),
    ("Reductions", reduce::RULES),
];
