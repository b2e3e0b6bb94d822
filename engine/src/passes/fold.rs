//! Computes the nodes whose inputs are all constants.

use std::collections::HashSet;

use crate::error::Fault;
use crate::graph::{Fact, Graph, Op, infer};
use crate::reference;

/// A node is folded if its result has no more elements than its largest input, or than this.
/// Anything larger is cheaper to compute in each run than to keep.
const FREE_ELEMENTS: usize = 1 << 16;

/// All that is folded may take this many bytes, and as many times the model's own constants as it
/// takes to widen them and scale them twice. What is left over is computed in each run.
const FREE_BYTES: usize = 64 << 20;
const GROWTH: usize = 12;

/// The steps that all folded products and pools may take together, on the slow reference loops.
const STEPS: usize = 1 << 24;

pub(super) fn run(graph: &mut Graph) -> Result<(), Fault> {
    let read: HashSet<_> = graph.nodes().iter().flat_map(|node| &node.inputs).collect();
    let constants = read.into_iter().filter_map(|&value| graph.fact(value).constant());
    let mut budget = FREE_BYTES + GROWTH * constants.map(|c| c.as_bytes().len()).sum::<usize>();
    let mut steps = STEPS;

    graph.rewrite(|graph, _, node| {
        let inputs: Vec<_> = node.inputs.iter().map(|&input| graph.fact(input)).collect();
        let outputs = infer(&node.op, &inputs)?;
        let largest =
            inputs.iter().filter_map(|input| input.count()).fold(FREE_ELEMENTS, usize::max);
        let affordable = budget / outputs.iter().map(|output| output.dtype.size()).sum::<usize>();
        let each = steps_per_element(&node.op, &inputs);
        let limit = largest.min(affordable).min(steps.checked_div(each).unwrap_or(usize::MAX));
        match reference::fold(&node.op, &inputs, &outputs, limit)? {
            Some(tensors) => {
                steps -= tensors[0].len() * each;
                budget -= tensors.iter().map(|tensor| tensor.as_bytes().len()).sum::<usize>();
                Ok(tensors.into_iter().map(|tensor| graph.constant(tensor)).collect())
            }
            None => graph.keep(node),
        }
    })
}

/// A bound for the ops that read an input's elements many times over, and 0 for the others.
fn steps_per_element(op: &Op, inputs: &[&Fact]) -> usize {
    let (count, dims) = inputs.last().map_or((0, &[][..]), |x| (x.count().unwrap_or(0), &x.dims));
    match op {
        Op::MatMul(_) => dims.iter().flatten().copied().max().unwrap_or(0),
        Op::Conv(_) | Op::ConvTranspose(_) | Op::Pool(_) | Op::AdaptivePool { .. } => count,
        _ => 0,
    }
}
