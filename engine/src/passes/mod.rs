//! Rewrites of a graph that keep its meaning, up to rounding. They run once, at load.

mod affine;
mod elementwise;
mod epilogue;
mod fold;
mod half;
mod layout;
mod products;
mod siblings;
#[cfg(test)]
mod tests;

use crate::error::{Error, Fault, Result};
use crate::graph::Graph;

type Pass = fn(&mut Graph) -> Result<(), Fault>;

/// The layout pass transposes constants, which the second folding then computes.
const PASSES: [Pass; 9] = [
    fold::run,
    products::join,
    layout::run,
    fold::run,
    products::share_transposes,
    products::split_deep,
    affine::run,
    elementwise::run,
    epilogue::run,
];

pub(crate) fn optimize(mut graph: Graph) -> Result<Graph> {
    graph.prune();
    apply(&PASSES, graph)
}

/// What follows [`optimize`] on a GPU: expressions with several outputs, and perhaps `float16`.
pub(crate) fn optimize_for_gpu(graph: Graph, half: bool) -> Result<Graph> {
    apply(if half { &[siblings::run, half::run] } else { &[siblings::run] }, graph)
}

fn apply(passes: &[Pass], mut graph: Graph) -> Result<Graph> {
    for pass in passes {
        pass(&mut graph).map_err(|fault| Error::InvalidModel(fault.0))?;
    }
    Ok(graph)
}
