//! Branches, loops and tensor arrays.
//!
//! A block is lowered into the same graph as all else. The variables that it has changed by its
//! end are its results, and the nodes that compute those are then copied out as a subgraph.

mod array;
mod branch;
mod debug;
mod reconcile;
mod repeat;

use super::{Family, Lowered, Lowering, State};
use crate::error::{bail, ensure};
use crate::graph::{Graph, ValueId};
use crate::paddle::program::{Operation, VariableId};

pub(super) const FAMILIES: &[Family] = &[
    ("Control flow", branch::RULES),
    ("Control flow", repeat::RULES),
    ("Control flow", array::RULES),
    ("Control flow", debug::RULES),
];

/// Blocks are lowered by recursion, and a damaged file can make one its own child.
const MAX_DEPTH: usize = 32;

/// What a block has done.
#[derive(Default)]
struct Effects {
    /// What PIR's `yield` gave.
    yielded: Vec<ValueId>,
    /// The variables of the blocks around it that it has left with another value.
    changes: Vec<(VariableId, ValueId)>,
}

impl Effects {
    fn value(&self, variable: VariableId) -> Option<ValueId> {
        self.changes.iter().find(|change| change.0 == variable).map(|change| change.1)
    }
}

/// Tells the values that a subgraph takes from outside from those that it computes.
struct Boundary(Vec<bool>);

impl Boundary {
    /// Around all that is added to `graph` from now on.
    fn new(graph: &Graph) -> Self {
        Self(graph.fixed())
    }

    fn captures(&self, graph: &Graph, results: &[ValueId]) -> Vec<ValueId> {
        graph.captures(results, |value| self.0.get(value.index()) == Some(&false))
    }
}

impl<'p> Lowering<'p> {
    /// Lowers the block that is `operation`'s `nth`, and then puts every variable back as it was.
    fn enter(&mut self, operation: &Operation, nth: usize) -> Lowered<Effects> {
        let Some(&block) = operation.blocks.get(nth).filter(|&&at| at < self.program.blocks.len())
        else {
            bail!("a block is missing")
        };
        ensure!(self.open_blocks.len() <= MAX_DEPTH, "blocks nest deeper than {MAX_DEPTH}");
        self.spend(self.program.blocks[block].len() + self.states.len() / 64)?;

        let (before, origin) = (self.states.clone(), self.graph.origin());
        self.open_blocks.push(block);
        let yielded = self.block(block);
        self.open_blocks.pop();
        self.graph.set_origin(origin);
        let after = std::mem::replace(&mut self.states, before);
        let changed = |(index, state): (usize, State)| {
            let (variable, State::Holds(value)) = (VariableId(index), state) else { return None };
            let outlives = self.open_blocks.contains(&self.program[variable].block);
            (outlives && self.held(variable) != Some(value)).then_some((variable, value))
        };
        let changes = after.into_iter().enumerate().filter_map(changed).collect();
        Ok(Effects { yielded: yielded?, changes })
    }

    /// A loop's body is lowered until its types settle, so the work grows with each level of them.
    fn spend(&mut self, work: usize) -> Lowered<()> {
        let Some(left) = self.effort.checked_sub(work) else { bail!("its loops nest too deeply") };
        self.effort = left;
        Ok(())
    }

    fn held(&self, variable: VariableId) -> Option<ValueId> {
        match self.states[self.storage[variable.0].0] {
            State::Holds(value) => Some(value),
            _ => None,
        }
    }

    /// Whether a condition holds, if that is known at load.
    fn known(&self, condition: ValueId) -> Option<bool> {
        reconcile::number(self.graph.fact(condition)).map(|number| number != 0.0)
    }
}

fn one(variables: &[VariableId], what: &str) -> Lowered<VariableId> {
    let &[variable] = variables else {
        bail!("{what} takes one variable, not {}", variables.len())
    };
    Ok(variable)
}
