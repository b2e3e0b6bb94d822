//! Planning: a graph and its inputs' shapes become steps with concrete shapes and addresses.
//!
//! Shape arithmetic is computed here and leaves no step; nor does an op whose output is a run of
//! its input's bytes. A size that depends on data ends the plan early, and [`Plan::resume`] says
//! where planning takes up again once that data exists.

mod offsets;
mod segments;
#[cfg(test)]
mod tests;

use crate::dtype::DType;
use crate::error::{Fault, ensure};
use crate::graph::{Fact, Graph, Node, Op, ValueId, infer, slice_range};
use crate::reference;
use crate::tensor::{Tensor, strides};
use offsets::Lifetime;
pub(crate) use segments::{Role, roles, sizes_depend_on_data};

pub(crate) struct Plan {
    /// The tensors that a run brings.
    pub given: Vec<Operand>,
    pub steps: Vec<Step>,
    /// The graph's outputs, or, if the plan ends early, the values of [`Resume::values`].
    pub results: Vec<Operand>,
    pub resume: Option<Resume>,
    pub arena_bytes: usize,
}

/// The most bytes that one run of a plan holds.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Peak {
    pub arena: usize,
    /// Outside the arena.
    pub tensors: usize,
}

impl Peak {
    pub fn total(self) -> usize {
        self.arena.saturating_add(self.tensors)
    }
}

pub(crate) struct Resume {
    pub node: usize,
    /// What the nodes from there on, or the graph's outputs, still need.
    pub values: Vec<ValueId>,
}

pub(crate) struct Step {
    pub node: usize,
    pub inputs: Vec<Operand>,
    pub outputs: Vec<Operand>,
    /// Its output takes the place of its first input.
    pub in_place: bool,
}

#[derive(Clone)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub home: Home,
    /// In bytes, from the start of its home.
    pub offset: usize,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Home {
    /// One of the tensors that the run was given. An update in place may write to it.
    Input(usize),
    Constant(Tensor),
    /// A constant that the device has taken, and keeps in a form of its own.
    Device(ValueId),
    Arena,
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
        match &self.home {
            Home::Constant(whole) if whole.len() == self.count() => {
                Fact::from(whole.clone()).integers()
            }
            _ => None,
        }
    }

    fn heap_bytes(&self) -> usize {
        // A small constant was folded for this plan; a large one belongs to the model.
        let folded = matches!(&self.home, Home::Constant(tensor) if tensor.len() <= Fact::SMALL);
        size_of::<Self>() + size_of_val(&self.shape[..]) + if folded { self.bytes() } else { 0 }
    }
}

impl Plan {
    /// Plans the nodes from `start` on. `given` describes the tensors that a run will bring.
    /// Each buffer in the arena starts at a multiple of `alignment`.
    pub fn new(
        graph: &Graph,
        start: usize,
        given: Vec<(ValueId, Fact)>,
        alignment: usize,
    ) -> Result<Self, Fault> {
        let mut planner = Planner::new(graph, alignment);
        for (index, (value, fact)) in given.into_iter().enumerate() {
            let (dtype, shape) = (fact.dtype, fact.shape().expect("a tensor has a shape"));
            planner.given.push(Operand { dtype, shape, home: Home::Input(index), offset: 0 });
            // Integers that have decided a size are there for the step's kernel to see.
            let source = match fact.constant() {
                Some(tensor) if fact.integers().is_some() => Source::Constant(tensor.clone()),
                _ => Source::Input(index),
            };
            planner.slots[value.index()] = Some(Slot { fact, source, offset: 0 });
        }
        for (position, node) in graph.nodes().iter().enumerate().skip(start) {
            if !planner.add(position, node).map_err(|fault| fault.at(&node.origin))? {
                ensure!(
                    position > start || start == 0,
                    "{}: its size cannot be known",
                    node.origin
                );
                return planner.suspend(position);
            }
        }
        planner.finish(graph.outputs().iter().map(|port| port.value).collect(), None)
    }

    pub fn peak(&self) -> Peak {
        let tensors = self.results.iter().map(Operand::bytes).fold(0, usize::saturating_add);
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

struct Planner<'g> {
    graph: &'g Graph,
    alignment: usize,
    given: Vec<Operand>,
    /// By value. The graph's own constants get theirs when they are first read.
    slots: Vec<Option<Slot>>,
    buffers: Vec<Lifetime>,
    steps: Vec<usize>,
}

#[derive(Clone)]
struct Slot {
    fact: Fact,
    source: Source,
    offset: usize,
}

#[derive(Clone, PartialEq)]
enum Source {
    Input(usize),
    Constant(Tensor),
    Device(ValueId),
    Buffer(usize),
}

impl Slot {
    /// A constant that has no elements is one that the device has taken.
    fn constant((&value, fact): (&ValueId, Fact)) -> Self {
        let source = fact.constant().cloned().map_or(Source::Device(value), Source::Constant);
        Self { fact, source, offset: 0 }
    }
}

impl<'g> Planner<'g> {
    fn new(graph: &'g Graph, alignment: usize) -> Self {
        Self {
            graph,
            alignment,
            given: Vec::new(),
            slots: vec![None; graph.value_count()],
            buffers: Vec::new(),
            steps: Vec::new(),
        }
    }

    fn slot(&self, value: ValueId) -> &Slot {
        self.slots[value.index()].as_ref().expect("a value is planned before it is read")
    }

    fn admit_constants(&mut self, values: &[ValueId]) {
        for &value in values {
            self.slots[value.index()]
                .get_or_insert_with(|| Slot::constant((&value, self.graph.fact(value).clone())));
        }
    }

    /// Returns false, having planned nothing, if the size of the node's output depends on data.
    fn add(&mut self, position: usize, node: &Node) -> Result<bool, Fault> {
        self.admit_constants(&node.inputs);
        let inputs: Vec<_> = node.inputs.iter().map(|&input| &self.slot(input).fact).collect();
        let facts = infer(&node.op, &inputs)?;
        if facts.iter().any(|fact| fact.count().is_none()) {
            return Ok(false);
        }
        let slots: Vec<Slot> = if facts.iter().all(|fact| fact.constant().is_some()) {
            node.outputs.iter().zip(facts).map(Slot::constant).collect()
        } else if let Some(tensors) = reference::fold(&node.op, &inputs, &facts, Fact::SMALL)? {
            node.outputs
                .iter()
                .zip(tensors.into_iter().map(Fact::from))
                .map(Slot::constant)
                .collect()
        } else if let Some(skipped) = alias(&node.op, &inputs, &facts[0]) {
            let Slot { source, offset, .. } = self.slot(node.inputs[0]).clone();
            let offset = offset + skipped * facts[0].dtype.size();
            facts.into_iter().map(|fact| Slot { fact, source: source.clone(), offset }).collect()
        } else {
            self.keep_alive(&node.inputs);
            let slots = match self.overwritable(position, node).cloned() {
                Some(slot) => facts.into_iter().map(|fact| Slot { fact, ..slot.clone() }).collect(),
                None => facts.into_iter().map(|fact| self.allocate(fact)).collect(),
            };
            self.steps.push(position);
            slots
        };
        for (output, slot) in node.outputs.iter().zip(slots) {
            self.slots[output.index()] = Some(slot);
        }
        Ok(true)
    }

    /// The first operand of an update, if no other operand and no later node needs its bytes.
    fn overwritable(&self, position: usize, node: &Node) -> Option<&Slot> {
        let Op::Update { .. } = node.op else { return None };
        let target = self.slot(node.inputs[0]);
        let bytes = match target.source {
            Source::Input(index) => self.given[index].bytes(),
            Source::Buffer(buffer) => self.buffers[buffer].bytes,
            Source::Constant(_) | Source::Device(_) => return None,
        };
        let later = self.graph.nodes()[position + 1..].iter().flat_map(|node| &node.inputs);
        let outputs = self.graph.outputs().iter().map(|port| &port.value);
        let mut others = node.inputs[1..].iter().chain(later).chain(outputs);
        let shares = |value: &ValueId| {
            self.slots[value.index()].as_ref().is_some_and(|slot| slot.source == target.source)
        };
        let whole = target.fact.count() == Some(bytes / target.fact.dtype.size());
        (whole && !others.any(shares)).then_some(target)
    }

    fn allocate(&mut self, fact: Fact) -> Slot {
        let (bytes, now) = (fact.count().unwrap_or(0) * fact.dtype.size(), self.steps.len());
        self.buffers.push(Lifetime { bytes, first: now, last: now });
        Slot { fact, source: Source::Buffer(self.buffers.len() - 1), offset: 0 }
    }

    /// Up to and including the step that comes next.
    fn keep_alive(&mut self, values: &[ValueId]) {
        for &value in values {
            if let Source::Buffer(buffer) = self.slot(value).source {
                self.buffers[buffer].last = self.steps.len();
            }
        }
    }

    fn suspend(self, node: usize) -> Result<Plan, Fault> {
        let graph = self.graph;
        let read = graph.nodes()[node..].iter().flat_map(|node| node.inputs.iter().copied());
        let mut values: Vec<_> =
            read.chain(graph.outputs().iter().map(|port| port.value)).collect();
        values.retain(|&value| match graph.producer(value) {
            Some(producer) => producer < node,
            None => graph.inputs().iter().any(|port| port.value == value),
        });
        values.sort_unstable();
        values.dedup();
        self.finish(values.clone(), Some(Resume { node, values }))
    }

    fn finish(mut self, results: Vec<ValueId>, resume: Option<Resume>) -> Result<Plan, Fault> {
        self.admit_constants(&results);
        self.keep_alive(&results);

        let mut homes = vec![Home::Arena; self.buffers.len()];
        for (index, &value) in results.iter().enumerate() {
            if let Slot { source: Source::Buffer(buffer), ref fact, .. } = *self.slot(value)
                && homes[buffer] == Home::Arena
                && fact.count() == Some(self.buffers[buffer].bytes / fact.dtype.size())
            {
                homes[buffer] = Home::Result(index);
                self.buffers[buffer].bytes = 0;
            }
        }
        let (offsets, arena_bytes) = offsets::assign(&self.buffers, self.alignment)?;

        let operand = |&value: &ValueId| {
            let Slot { fact, source, offset } = self.slot(value);
            let (home, base) = match source {
                &Source::Input(index) => (Home::Input(index), 0),
                Source::Constant(tensor) => (Home::Constant(tensor.clone()), 0),
                &Source::Device(value) => (Home::Device(value), 0),
                &Source::Buffer(buffer) => (homes[buffer].clone(), offsets[buffer]),
            };
            let shape = fact.shape().expect("planned values have known shapes");
            Operand { dtype: fact.dtype, shape, home, offset: base + offset }
        };
        let step = |&node: &usize| {
            let Node { inputs, outputs, .. } = &self.graph.nodes()[node];
            let in_place = self.slot(inputs[0]).source == self.slot(outputs[0]).source;
            let [inputs, outputs] =
                [inputs, outputs].map(|values| values.iter().map(operand).collect());
            Step { node, inputs, outputs, in_place }
        };
        let steps = self.steps.iter().map(step).collect();
        let results = results.iter().map(operand).collect();
        Ok(Plan { given: self.given, steps, results, resume, arena_bytes })
    }
}

/// If the output is a run of the first input's elements, how many come before it.
fn alias(op: &Op, inputs: &[&Fact], output: &Fact) -> Option<usize> {
    let x = inputs.first()?;
    match op {
        _ if op.only_renames() => Some(0),
        Op::Expand => (x.count() == output.count()).then_some(0),
        Op::Transpose { order } => {
            order.iter().filter(|&&axis| x.dims[axis] != Some(1)).is_sorted().then_some(0)
        }
        Op::Slice { axes, steps } if steps.iter().all(|&step| step == 1) => {
            let (from, to) = (x.shape()?, output.shape()?);
            let outermost = to.iter().position(|&size| size != 1).map_or(to.len(), |axis| axis + 1);
            if from[outermost..] != to[outermost..] || to.contains(&0) {
                return None;
            }
            let (starts, ends, strides) =
                (inputs[1].integers()?, inputs[2].integers()?, strides(&from));
            let first = |entry: usize, axis: usize| {
                slice_range(from[axis], starts[entry], ends[entry], 1).0
            };
            Some(
                axes.iter()
                    .enumerate()
                    .map(|(entry, &axis)| first(entry, axis) * strides[axis])
                    .sum(),
            )
        }
        _ => None,
    }
}
