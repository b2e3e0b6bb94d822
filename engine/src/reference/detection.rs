//! The loops of [`Detection`].

use crate::error::Fault;
use crate::graph::detection::Detection;
use crate::tensor::{View, ViewMut};

pub(super) fn run(op: &Detection, _inputs: &[View], _outputs: &mut [ViewMut]) -> Result<(), Fault> {
    match *op {}
}
