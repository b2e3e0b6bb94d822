//! The kernels of [`Sequence`](crate::graph::sequence::Sequence).

use std::io;

use sampan_kernels::Isa;

use super::primitive::Kernel;
use super::weights::Packer;
use crate::graph::{Graph, Node};

pub(super) fn prepare(
    _isa: Isa,
    _node: Node,
    _graph: &mut Graph,
    _packer: &mut Packer,
) -> io::Result<Option<Kernel>> {
    Ok(None)
}
