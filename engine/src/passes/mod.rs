//! Rewrites of a graph that keep its meaning, up to rounding. They run once, at load.

mod affine;
mod elementwise;
mod epilogue;
mod fold;
mod layout;
#[cfg(test)]
mod tests;

use crate::error::{Error, Fault, Result};
use crate::graph::Graph;

type Pass = fn(&mut Graph) -> Result<(), Fault>;

/// The layout pass transposes constants, which the second folding then computes.
const PASSES: [Pass; 6] =
    [fold::run, layout::run, fold::run, affine::run, elementwise::run, epilogue::run];

pub(crate) fn optimize(mut graph: Graph) -> Result<Graph> {
    graph.prune();
    for pass in PASSES {
        pass(&mut graph).map_err(|fault| Error::InvalidModel(fault.0))?;
    }
    Ok(graph)
}
