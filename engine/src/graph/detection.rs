//! The primitive ops of detectors, and their shape rules.

use std::fmt;
use std::ops::Range;

use super::Fact;
use crate::error::Fault;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Detection {}

impl Detection {
    pub(super) fn infer(&self, _inputs: &[&Fact]) -> Result<Vec<Fact>, Fault> {
        match *self {}
    }

    pub(super) fn size_operands(&self) -> Range<usize> {
        match *self {}
    }
}

impl fmt::Display for Detection {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
