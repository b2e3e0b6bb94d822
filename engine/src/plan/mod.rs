//! Planning: a graph and its inputs' shapes become steps with concrete shapes and addresses.
//!
//! Shape arithmetic is computed here and leaves no step; nor does an op whose output is a run of
//! its input's bytes. A size that depends on data ends the plan early, and [`Plan::resume`] says
//! where planning takes up again once that data exists.

mod offsets;
mod planner;
mod sizes;
#[cfg(test)]
mod tests;

use crate::dtype::DType;
use crate::graph::{Fact, ValueId};
use crate::tensor::Tensor;
pub(crate) use sizes::{Role, roles, sizes_depend_on_data};

pub(crate) struct Plan {
    /// The tensors that a run brings.
    pub given: Vec<Operand>,
    pub steps: Vec<Step>,
    /// The graph's outputs, or, if the plan ends early, the values of [`Resume::values`].
    pub results: Vec<Operand>,
    pub resume: Option<Resume>,
    pub arena_bytes: usize,
    /// The most bytes that one step allocates while it runs. Binding the plan's primitives sets it.
    pub workspace_bytes: usize,
}

/// The most bytes that one run of a plan holds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Peak {
    pub arena: usize,
    /// The bytes outside the arena: results and workspace.
    pub tensors: usize,
}

impl Peak {
    pub fn total(self) -> usize {
        self.arena.saturating_add(self.tensors)
    }
}

pub(crate) struct Resume {
    pub node: usize,
    /// The values that the nodes from `node` on, or the graph's outputs, still need.
    pub values: Vec<ValueId>,
}

pub(crate) struct Step {
    pub node: usize,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// Whether the output overwrites the first input.
    pub in_place: bool,
    /// How many steps later its result is last read, if that result could be fused away: it is the
    /// only one, is not empty, is no result of the plan, and has no alias.
    pub last_read: Option<usize>,
    /// Whether this step runs as one primitive with the next.
    pub fused: bool,
}

#[derive(Clone)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub location: Location,
    /// The offset in bytes from the start of `location`.
    pub offset: usize,
}

/// The memory in which an operand lies.
#[derive(Clone, PartialEq)]
pub(crate) enum Location {
    /// One of the tensors that the run was given. An update in place may write to it.
    Input(usize),
    Constant(Tensor),
    /// A constant that the device has taken, and keeps in a form of its own.
    Device(ValueId),
    Arena,
    /// An intermediate between fused steps, which is never stored.
    FusedTemporary,
    /// The tensor that becomes this entry of [`Plan::results`], so that it needs no copy.
    Result(usize),
}

impl Operand {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }

    /// The elements of a short list of integers that planning has computed.
    pub fn integers(&self) -> Option<Vec<i64>> {
        match &self.location {
            Location::Constant(whole) if whole.len() == self.count() => {
                Fact::from(whole.clone()).integers()
            }
            _ => None,
        }
    }

    fn heap_bytes(&self) -> usize {
        // A small constant was folded for this plan; a large one belongs to the model.
        let folded =
            matches!(&self.location, Location::Constant(tensor) if tensor.len() <= Fact::SMALL);
        size_of::<Self>() + size_of_val(&self.shape[..]) + if folded { self.bytes() } else { 0 }
    }
}

/// The lengths at which `steps` can be cut so that nothing later needs a result but the last.
pub(crate) fn closed_lengths(steps: &[Step]) -> impl Iterator<Item = usize> {
    let mut needed_until = Some(0);
    steps.iter().enumerate().filter_map(move |(at, step)| {
        let is_closed = needed_until? <= at;
        needed_until = needed_until
            .max(step.last_read.map(|later| at + later))
            .filter(|_| step.last_read.is_some());
        is_closed.then_some(at + 1)
    })
}

impl Plan {
    pub fn peak(&self) -> Peak {
        let results = self.results.iter().map(Operand::bytes);
        let tensors = results.fold(self.workspace_bytes, usize::saturating_add);
        Peak { arena: self.arena_bytes, tensors }
    }

    /// The memory that the plan itself holds.
    pub fn heap_bytes(&self) -> usize {
        let operands = self.steps.iter().flat_map(|step| step.inputs.iter().chain(&step.outputs));
        size_of_val(&self.steps[..])
            + operands
                .chain(&self.given)
                .chain(&self.results)
                .map(Operand::heap_bytes)
                .sum::<usize>()
    }
}
