//! Ops that arrange a tensor's elements, or work on images.

mod image;
mod index;
mod shape;
pub(super) mod squeeze;
mod update;

use super::Family;
pub(super) use shape::as_matrix;

pub(super) const FAMILIES: &[Family] = &[
    ("Images", image::RULES),
    ("Indexing", index::RULES),
    ("Indexing", update::RULES),
    ("Shapes", shape::RULES),
    ("Shapes", squeeze::RULES),
];
