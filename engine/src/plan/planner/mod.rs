//! Walks a graph with concrete shapes, and finds where each value comes from.

mod fusing;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::offsets::{self, Lifetime};
use super::{Location, Operand, Plan, Resume, Step};
use crate::error::{Fault, ensure};
use crate::graph::{Fact, Graph, Node, Op, ValueId, infer, slice_range};
use crate::reference;
use crate::tensor::{Tensor, strides};

impl Plan {
    /// Plans the nodes from `start` on. `given` describes the tensors that a run will bring.
    /// Each buffer in the arena starts at a multiple of `alignment`.
    ///
    /// `fuse` is shown the steps that come next, and tells how many of them the device will run as
    /// one. That must be one of their [closed lengths](super::closed_lengths).
    pub fn new(
        graph: &Graph,
        start: usize,
        given: Vec<(ValueId, Fact)>,
        alignment: usize,
        fuse: impl Fn(&[Step]) -> usize,
    ) -> Result<Self, Fault> {
        let mut planner = Planner::new(graph, alignment);
        for (index, (value, fact)) in given.into_iter().enumerate() {
            let (dtype, shape) = (fact.dtype, fact.shape().expect("a tensor has a shape"));
            planner.given.push(Operand {
                dtype,
                shape,
                location: Location::Input(index),
                offset: 0,
            });
            // Integers that have decided a size are there for the step's kernel to see.
            let source = match fact.constant() {
                Some(_) if fact.integers().is_some() => ValueSource::Constant,
                _ => ValueSource::Input(index),
            };
            planner.assign(value, Slot { fact: Cow::Owned(fact), source, offset: 0 });
        }
        for (position, node) in graph.nodes().iter().enumerate().skip(start) {
            if !planner.add(position, node).map_err(|fault| fault.at(&node.origin))? {
                ensure!(
                    position > start || start == 0,
                    "{}: its size cannot be known",
                    node.origin
                );
                let values = live_values(graph, position);
                let resume = Resume { node: position, values: values.clone() };
                return planner.finish(values, Some(resume), fuse);
            }
        }
        planner.finish(graph.outputs().iter().map(|port| port.value).collect(), None, fuse)
    }
}

struct Planner<'g> {
    graph: &'g Graph,
    alignment: usize,
    given: Vec<Operand>,
    /// Each value's slot. The graph's own constants get theirs when they are first read.
    slots: Vec<Option<Slot<'g>>>,
    buffers: Vec<Lifetime>,
    steps: Vec<usize>,
    /// The last reads, which are tracked only for a graph with updates.
    last_reads: Option<LastReads>,
}

/// The position of the last node that reads each value. Being an output counts as a read past the
/// last node.
struct LastReads {
    of_value: Vec<usize>,
    /// The last read of each allocation, through any of the values that alias it.
    of_allocation: HashMap<Allocation, usize>,
}

/// An input or a buffer, which an update could overwrite in place.
#[derive(PartialEq, Eq, Hash)]
enum Allocation {
    Input(usize),
    Buffer(usize),
}

impl ValueSource {
    fn allocation(&self) -> Option<Allocation> {
        match *self {
            Self::Input(index) => Some(Allocation::Input(index)),
            Self::Buffer(index) => Some(Allocation::Buffer(index)),
            _ => None,
        }
    }
}

#[derive(Clone)]
struct Slot<'g> {
    fact: Cow<'g, Fact>,
    source: ValueSource,
    offset: usize,
}

#[derive(Clone, PartialEq)]
enum ValueSource {
    Input(usize),
    /// A constant whose elements are in the slot's fact.
    Constant,
    /// An alias of a constant: part of it, or all of it under another shape.
    Within(Tensor),
    Device(ValueId),
    Buffer(usize),
}

impl<'g> Slot<'g> {
    /// The slot of a constant. One that has no elements has been taken by the device.
    fn constant((&value, fact): (&ValueId, Cow<'g, Fact>)) -> Self {
        let source = fact.constant().map_or(ValueSource::Device(value), |_| ValueSource::Constant);
        Self { fact, source, offset: 0 }
    }
}

impl<'g> Planner<'g> {
    fn new(graph: &'g Graph, alignment: usize) -> Self {
        let last_reads = graph.nodes().iter().any(|node| updates(&node.op)).then(|| {
            let mut of_value = vec![0; graph.value_count()];
            for (position, node) in graph.nodes().iter().enumerate() {
                node.inputs.iter().for_each(|input| of_value[input.index()] = position);
            }
            graph.outputs().iter().for_each(|port| of_value[port.value.index()] = usize::MAX);
            LastReads { of_value, of_allocation: HashMap::new() }
        });
        Self {
            last_reads,
            graph,
            alignment,
            given: Vec::new(),
            slots: vec![None; graph.value_count()],
            buffers: Vec::new(),
            steps: Vec::new(),
        }
    }

    fn slot(&self, value: ValueId) -> &Slot<'g> {
        self.slots[value.index()].as_ref().expect("a value is planned before it is read")
    }

    fn assign(&mut self, value: ValueId, slot: Slot<'g>) {
        if let (Some(reads), Some(allocation)) = (&mut self.last_reads, slot.source.allocation()) {
            let last = reads.of_allocation.entry(allocation).or_default();
            *last = reads.of_value[value.index()].max(*last);
        }
        self.slots[value.index()] = Some(slot);
    }

    fn admit_constants(&mut self, values: &[ValueId]) {
        for &value in values {
            self.slots[value.index()].get_or_insert_with(|| {
                Slot::constant((&value, Cow::Borrowed(self.graph.fact(value))))
            });
        }
    }

    /// Plans one node. Returns false, having planned nothing, if the size of its output depends on
    /// data.
    fn add(&mut self, position: usize, node: &Node) -> Result<bool, Fault> {
        self.admit_constants(&node.inputs);
        let inputs: Vec<_> = node.inputs.iter().map(|&input| &*self.slot(input).fact).collect();
        let facts = infer(&node.op, &inputs)?;
        // The operand's sizes can imply the result's, but the shape must still be checked against
        // them.
        let is_unchecked = node.op == Op::Expand && inputs[1].integers().is_none();
        if is_unchecked || facts.iter().any(|fact| fact.count().is_none()) {
            return Ok(false);
        }
        let owned = |facts: Vec<Fact>| facts.into_iter().map(Cow::Owned);
        let slots: Vec<Slot> = if facts.iter().all(|fact| fact.constant().is_some()) {
            node.outputs.iter().zip(owned(facts)).map(Slot::constant).collect()
        } else if let Some(tensors) = fold(&node.op, &inputs, &facts)? {
            let facts = tensors.into_iter().map(Fact::from).map(Cow::Owned);
            node.outputs.iter().zip(facts).map(Slot::constant).collect()
        } else if let Some(skipped) = alias(&node.op, &inputs, &facts[0]) {
            let whole = self.slot(node.inputs[0]);
            let offset = whole.offset + skipped * facts[0].dtype.size();
            let source = match (&whole.source, whole.fact.constant()) {
                (ValueSource::Constant, Some(tensor)) => ValueSource::Within(tensor.clone()),
                (source, _) => source.clone(),
            };
            owned(facts).map(|fact| Slot { fact, source: source.clone(), offset }).collect()
        } else {
            self.keep_alive(&node.inputs);
            let slots = match self.overwritable(position, node).cloned() {
                Some(slot) => owned(facts).map(|fact| Slot { fact, ..slot.clone() }).collect(),
                None => owned(facts).map(|fact| self.allocate(fact)).collect(),
            };
            self.steps.push(position);
            slots
        };
        for (&output, slot) in node.outputs.iter().zip(slots) {
            self.assign(output, slot);
        }
        Ok(true)
    }

    /// The first operand of an update or a scatter, if no other operand and no later node needs its
    /// bytes.
    fn overwritable(&self, position: usize, node: &Node) -> Option<&Slot<'g>> {
        let reads = self.last_reads.as_ref().filter(|_| updates(&node.op))?;
        let target = self.slot(node.inputs[0]);
        let whole = match target.source {
            ValueSource::Input(index) => target.fact.count() == Some(self.given[index].count()),
            _ => self.whole_buffer(node.inputs[0]).is_some(),
        };
        let read_later = reads.of_allocation[&target.source.allocation()?] > position;
        let shared = node.inputs[1..].iter().any(|&other| self.slot(other).source == target.source);
        (whole && !read_later && !shared).then_some(target)
    }

    fn allocate(&mut self, fact: Cow<'g, Fact>) -> Slot<'g> {
        let (bytes, now) = (fact.count().unwrap_or(0) * fact.dtype.size(), self.steps.len());
        self.buffers.push(Lifetime { bytes, first: now, last: now });
        Slot { fact, source: ValueSource::Buffer(self.buffers.len() - 1), offset: 0 }
    }

    /// Extends the lifetimes of these values' buffers through the step that comes next.
    fn keep_alive(&mut self, values: &[ValueId]) {
        for &value in values {
            if let ValueSource::Buffer(buffer) = self.slot(value).source {
                self.buffers[buffer].last = self.steps.len();
            }
        }
    }

    fn finish(
        mut self,
        results: Vec<ValueId>,
        resume: Option<Resume>,
        fuse: impl Fn(&[Step]) -> usize,
    ) -> Result<Plan, Fault> {
        self.admit_constants(&results);
        self.keep_alive(&results);
        let mut steps: Vec<_> = self.steps.iter().map(|&node| self.step(node)).collect();
        let mut locations = vec![Location::Arena; self.buffers.len()];
        self.fuse_steps(&mut steps, &mut locations, fuse);
        for (index, &value) in results.iter().enumerate() {
            if let Some(buffer) =
                self.whole_buffer(value).filter(|&at| locations[at] == Location::Arena)
            {
                locations[buffer] = Location::Result(index);
            }
        }
        let elsewhere = self
            .buffers
            .iter_mut()
            .zip(&locations)
            .filter(|(_, location)| **location != Location::Arena);
        elsewhere.for_each(|(buffer, _)| buffer.bytes = 0);
        let (offsets, arena_bytes) = offsets::assign(&self.buffers, self.alignment)?;

        let place = |operands: &mut [Operand], values: &[ValueId]| {
            for (operand, &value) in operands.iter_mut().zip(values) {
                if let ValueSource::Buffer(buffer) = self.slot(value).source {
                    operand.location = locations[buffer].clone();
                    operand.offset += offsets[buffer];
                }
            }
        };
        for Step { node, inputs, outputs, .. } in &mut steps {
            place(inputs, &self.graph.nodes()[*node].inputs);
            place(outputs, &self.graph.nodes()[*node].outputs);
        }
        let mut operands = self.operands(&results);
        place(&mut operands, &results);
        let (given, results) = (self.given, operands);
        Ok(Plan { given, steps, results, resume, arena_bytes, workspace_bytes: 0 })
    }

    fn step(&self, node: usize) -> Step {
        let Node { inputs, outputs, .. } = &self.graph.nodes()[node];
        let in_place = self.slot(inputs[0]).source == self.slot(outputs[0]).source;
        let (inputs, outputs) = (self.operands(inputs), self.operands(outputs));
        Step { node, inputs, outputs, in_place, last_read: None, fused: false }
    }

    /// The operands for `values`. One in a buffer still has an offset relative to that buffer.
    fn operands(&self, values: &[ValueId]) -> Vec<Operand> {
        let operand = |&value: &ValueId| {
            let Slot { fact, source, offset } = self.slot(value);
            let location = match source {
                &ValueSource::Input(index) => Location::Input(index),
                ValueSource::Constant => {
                    Location::Constant(fact.constant().expect("it is one").clone())
                }
                ValueSource::Within(tensor) => Location::Constant(tensor.clone()),
                &ValueSource::Device(value) => Location::Device(value),
                ValueSource::Buffer(_) => Location::Arena,
            };
            let shape = fact.shape().expect("planned values have known shapes");
            Operand { dtype: fact.dtype, shape, location, offset: *offset }
        };
        values.iter().map(operand).collect()
    }

    fn whole_buffer(&self, value: ValueId) -> Option<usize> {
        let Slot { source: ValueSource::Buffer(buffer), ref fact, .. } = *self.slot(value) else {
            return None;
        };
        (fact.count() == Some(self.buffers[buffer].bytes / fact.dtype.size())).then_some(buffer)
    }
}

fn updates(op: &Op) -> bool {
    matches!(op, Op::Update { .. } | Op::Scatter { .. })
}

/// Constant-folds a node. Planning cannot be interrupted, so a node that reads much is left to the
/// run.
fn fold(op: &Op, inputs: &[&Fact], outputs: &[Fact]) -> Result<Option<Vec<Tensor>>, Fault> {
    const MAX_READ: usize = 1 << 12;
    let picks = matches!(op, Op::Gather { .. } | Op::GatherAlong { .. } | Op::Slice { .. });
    if !picks && inputs.iter().any(|input| input.constant().is_none_or(|x| x.len() > MAX_READ)) {
        return Ok(None);
    }
    reference::fold(op, inputs, outputs, Fact::SMALL)
}

/// The earlier values that the nodes from `node` on, or the graph's outputs, need.
fn live_values(graph: &Graph, node: usize) -> Vec<ValueId> {
    let read = graph.nodes()[node..].iter().flat_map(|node| node.inputs.iter().copied());
    let mut values: Vec<_> = read.chain(graph.outputs().iter().map(|port| port.value)).collect();
    let inputs: HashSet<_> = graph.inputs().iter().map(|port| port.value).collect();
    values.retain(|&value| match graph.producer(value) {
        Some(producer) => producer < node,
        None => inputs.contains(&value),
    });
    values.sort_unstable();
    values.dedup();
    values
}

/// The output's offset in the first input, in elements, if it is a contiguous range of that input.
fn alias(op: &Op, inputs: &[&Fact], output: &Fact) -> Option<usize> {
    let x = inputs.first()?;
    match op {
        _ if op.only_renames() => Some(0),
        Op::Check { .. } => (!inputs[1].constant()?.as_bytes().contains(&0)).then_some(0),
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
