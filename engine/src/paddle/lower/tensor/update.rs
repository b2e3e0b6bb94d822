//! `set_value`: assignment to a slice.

use crate::paddle::lower::Rule;

pub(super) const RULES: &[Rule] = &[];
