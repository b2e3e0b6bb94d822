//! The loops of [`Sequence`].

use crate::error::Fault;
use crate::graph::sequence::Sequence;
use crate::tensor::{View, ViewMut};

pub(super) fn run(op: &Sequence, _inputs: &[View], _outputs: &mut [ViewMut]) -> Result<(), Fault> {
    match *op {}
}
