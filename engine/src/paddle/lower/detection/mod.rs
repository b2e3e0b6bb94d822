//! Ops that find, decode and select boxes.

use super::Family;

pub(super) const FAMILIES: &[Family] = &[];
