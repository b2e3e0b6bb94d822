//! Computes the nodes whose inputs are all constants.

use std::collections::HashSet;

use crate::error::Fault;
use crate::graph::{Graph, infer};
use crate::reference;

/// A node is folded if its result has no more elements than its largest input, or than this.
/// Anything larger is cheaper to compute in each run than to keep.
const FREE_ELEMENTS: usize = 1 << 16;

/// All that is folded may take this many bytes, and as many times the model's own constants as it
/// takes to widen them and scale them twice. What is left over is computed in each run.
const FREE_BYTES: usize = 64 << 20;
const GROWTH: usize = 12;

pub(super) fn run(graph: &mut Graph) -> Result<(), Fault> {
    let read: HashSet<_> = graph.nodes().iter().flat_map(|node| &node.inputs).collect();
    let constants = read.into_iter().filter_map(|&value| graph.fact(value).constant());
    let mut budget = FREE_BYTES + GROWTH * constants.map(|c| c.as_bytes().len()).sum::<usize>();

    graph.rewrite(|graph, _, node| {
        let inputs: Vec<_> = node.inputs.iter().map(|&input| graph.fact(input)).collect();
        let outputs = infer(&node.op, &inputs)?;
        let largest =
            inputs.iter().filter_map(|input| input.count()).fold(FREE_ELEMENTS, usize::max);
        let affordable = budget / outputs.iter().map(|output| output.dtype.size()).sum::<usize>();
        match reference::fold(&node.op, &inputs, &outputs, largest.min(affordable))? {
            Some(tensors) => {
                budget -= tensors.iter().map(|tensor| tensor.as_bytes().len()).sum::<usize>();
                Ok(tensors.into_iter().map(|tensor| graph.constant(tensor)).collect())
            }
            None => graph.keep(node),
        }
    })
}
