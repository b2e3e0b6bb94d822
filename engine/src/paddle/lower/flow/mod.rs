//! Branches, loops and tensor arrays.

use super::Family;

pub(super) const FAMILIES: &[Family] = &[];
