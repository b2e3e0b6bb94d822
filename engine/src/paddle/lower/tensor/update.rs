//! `set_value`: assignment to a slice.

use super::scatter::write_rows;
use super::slice::{open_if_backward, stepped_indices};
use crate::error::{Fault, ensure};
use crate::graph::{Graph, Number, Op, ValueId};
use crate::paddle::lower::{Call, Lowered, Rule, rule};
use crate::paddle::program::Format;
use crate::tensor::Tensor;

pub(super) const RULES: &[Rule] = &[
    rule("set_value", "set_value(X, starts, ends, steps)", set_value),
    rule("", "set_value_with_tensor(X, ValueTensor, starts, ends, steps)", set_value),
];

fn set_value(op: &mut Call) -> Lowered {
    op.ignore("dtype");
    let x = op.tensor("Input|X")?;
    let (rank, stated) = (op.rank(x), stated_values(op)?);
    let (axes, steps) = (op.axes("axes", rank)?, op.integer_vector("StepsTensorList|steps")?);
    let starts = op.integer_vector("StartsTensorList|starts")?;
    let mut ends = op.integer_vector("EndsTensorList|ends")?;
    let known_steps = op.integers("StepsTensorList|steps").ok();
    let forward = known_steps.as_ref().is_some_and(|steps| steps.iter().all(|&step| step > 0));
    if matches!(op.program.format, Format::ProgramDesc { .. }) && !forward {
        ends = open_if_backward(op.graph, ends, steps)?;
    }
    let values = op.optional_tensor("ValueTensor")?.or(stated);
    let values = values.ok_or_else(|| Fault("it has no values".into()))?;
    let values = op.graph.cast(values, op.dtype_of(x))?;
    let (dropped, added) = (op.axes("decrease_axes", rank)?, op.sizes("none_axes")?);
    let values = align(op.graph, values, rank, &dropped, &added)?;
    Ok(match known_steps {
        Some(steps) => op.graph.add(Op::Update { axes, steps }, &[x, starts, ends, values])?,
        None => by_computed_steps(op.graph, x, &axes, [starts, ends, steps], values)?,
    })
}

/// Slices the numbers of the cells, and scatters to those that are left.
fn by_computed_steps(
    graph: &mut Graph,
    x: ValueId,
    axes: &[usize],
    bounds: [ValueId; 3],
    values: ValueId,
) -> Result<ValueId, Fault> {
    let (flat, shape) = (graph.flatten(x)?, graph.add(Op::Shape, &[x])?);
    let numbers = graph.indices(flat, 0)?;
    let mut cells = graph.reshape(numbers, &[shape])?;
    for (entry, &axis) in axes.iter().enumerate() {
        let [start, end, step] = bounds.map(|list| graph.entry(list, entry));
        let indices = stepped_indices(graph, cells, axis, [start?, end?, step?])?;
        cells = graph.gather(cells, axis, indices)?;
    }
    let flat = write_rows(graph, [flat, cells, values], None)?;
    graph.reshape(flat, &[shape])
}

/// The values that are attributes. Older files have a list for each type, all but one empty.
fn stated_values(op: &mut Call) -> Lowered<Option<ValueId>> {
    let lists = ["values", "bool_values", "int32_values", "int64_values", "fp16_values"];
    let lists = lists.into_iter().chain(["fp32_values", "fp64_values"]);
    let numbers = lists.map(|name| op.numbers(name)).collect::<Lowered<Vec<_>>>()?.concat();
    let shape = op.integers("shape")?;
    if numbers.is_empty() {
        return Ok(None);
    }
    let whole = |number: &Number| if let &Number::Integer(n) = number { Some(n) } else { None };
    let values = op.graph.constant(match numbers.iter().map(whole).collect::<Option<Vec<_>>>() {
        Some(integers) => Tensor::vector(integers),
        None => Tensor::vector(numbers.iter().map(|number| number.real()).collect()),
    });
    let shape = op.graph.integers(shape);
    Ok(Some(op.graph.add(Op::Reshape, &[values, shape])?))
}

/// Gives `values` the tensor's `rank`. They are meant to broadcast to the slice as Python sees it:
/// without the axes that were indexed by a number, and with those that `None` added.
fn align(
    graph: &mut Graph,
    values: ValueId,
    rank: usize,
    dropped: &[usize],
    added: &[usize],
) -> Result<ValueId, Fault> {
    ensure!(dropped.len() <= rank, "the axes {dropped:?} repeat");
    let (seen, own) = (rank - dropped.len() + added.len(), graph.fact(values).rank());
    let values = graph.squeeze(values, &Vec::from_iter(0..own.saturating_sub(seen)))?;
    let values = graph.unsqueeze(values, &Vec::from_iter(0..seen.saturating_sub(own)))?;
    // An added axis is given as the number of the tensor's axes that come before it.
    let place = |(earlier, &axis): (usize, &usize)| {
        earlier + axis.saturating_sub(dropped.iter().filter(|&&gone| gone < axis).count())
    };
    let values = graph.squeeze(values, &Vec::from_iter(added.iter().enumerate().map(place)))?;
    graph.unsqueeze(values, dropped)
}
