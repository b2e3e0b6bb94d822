//! Branches, loops and tensor arrays.
//!
//! A block is lowered into the same graph as all else. The variables that it has changed by its
//! end are its results, and the nodes that compute those are then copied out as a subgraph.

mod array;
mod branch;
mod repeat;

use super::{Family, Lowered, Lowering, Refusal, State};
use crate::error::{bail, ensure};
use crate::graph::{Content, Fact, Graph, Op, ValueId};
use crate::paddle::program::{Operation, VariableId};

pub(super) const FAMILIES: &[Family] = &[
    ("Control flow", branch::RULES),
    ("Control flow", repeat::RULES),
    ("Control flow", array::RULES),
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
        let tensor = self.graph.fact(condition).constant().filter(|tensor| tensor.len() == 1)?;
        Some(tensor.view().real(0) != 0.0)
    }

    /// Two values that one variable may have, in types that agree. Exporters start a variable that
    /// Python has not defined yet as a made-up scalar, and mix the shapes `[]` and `[1]`.
    fn reconcile(&mut self, pair: [Option<ValueId>; 2]) -> Lowered<[ValueId; 2]> {
        let graph = &mut self.graph;
        let unset = |graph: &mut Graph, like| {
            graph.placeholder(Fact { content: Content::Unset, ..graph.fact(like).clone() })
        };
        let [a, b] = match pair {
            [Some(a), Some(b)] => [a, b],
            [Some(a), None] => return Ok([a, unset(graph, a)]),
            [None, Some(b)] => return Ok([unset(graph, b), b]),
            [None, None] => bail!("a variable is read, but nothing sets it"),
        };
        let facts = [a, b].map(|value| graph.fact(value).clone());
        let Err(conflict) = facts[0].either(&facts[1]) else { return Ok([a, b]) };
        let single = facts.each_ref().map(|fact| !fact.is_array() && fact.count() == Some(1));
        let made_up = [0, 1].map(|side| single[side] && facts[side].is_literal());
        if single == [true; 2] && (made_up.contains(&true) || facts[0].dtype == facts[1].dtype) {
            let dtype = facts[usize::from(made_up[0])].dtype;
            let shape = graph.integers(vec![1; facts[0].rank().max(facts[1].rank())]);
            let mut alike =
                |x| graph.add(Op::Reshape, &[x, shape]).and_then(|x| graph.cast(x, dtype));
            return Ok([alike(a)?, alike(b)?]);
        }
        match made_up {
            [true, _] => Ok([unset(graph, b), b]),
            [_, true] => Ok([a, unset(graph, a)]),
            _ => {
                Err(Refusal::Unsupported(vec![format!("{}, in which {conflict}", graph.origin())]))
            }
        }
    }
}

fn one(variables: &[VariableId], what: &str) -> Lowered<VariableId> {
    let &[variable] = variables else {
        bail!("{what} takes one variable, not {}", variables.len())
    };
    Ok(variable)
}
