//! Ops on sequences.

mod lod;

use super::Family;
pub(super) use lod::Lod;

pub(super) const FAMILIES: &[Family] = &[];
