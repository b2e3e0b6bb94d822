//! Ops that compute numbers.

mod activation;
mod arithmetic;
mod create;
mod gradient;
mod matrix;
mod normalize;
mod reduce;

use super::Family;

pub(super) const FAMILIES: &[Family] = &[
    ("Activations", activation::RULES),
    ("Arithmetic and logic", arithmetic::RULES),
    ("Constants", create::RULES),
    ("Gradients", gradient::RULES),
    ("Matrices", matrix::RULES),
    ("Normalisation", normalize::RULES),
    ("Reductions", reduce::RULES),
];
