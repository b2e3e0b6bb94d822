//! Ops that sort, and ops that keep as many elements as pass a test.

use super::shorthand::{Built, ascending, nonzero, search};
use crate::dtype::DType;
use crate::error::ensure;
use crate::graph::Binary::Equal;
use crate::graph::Unary::Abs;
use crate::graph::{Graph, Op, Reduction, ValueId};
use crate::paddle::lower::{Call, Lowered, Rule, outputs_rule, rule};

pub(super) const RULES: &[Rule] = &[
    outputs_rule("argsort", "argsort(X)", "Out Indices", argsort),
    outputs_rule("kthvalue", "kthvalue(X)", "Out Indices", kth_smallest),
    rule("masked_select", "masked_select(X, Mask)", masked_select),
    rule("searchsorted", "searchsorted(SortedSequence, Values)", search_sorted),
    outputs_rule("top_k top_k_v2", "topk(X, k)", "Out Indices", top_k),
    outputs_rule("unique", "unique(X)", "Out Indices Index Counts", unique),
    rule("where_index", "nonzero(Condition)", coordinates),
];

fn argsort(op: &mut Call) -> Lowered<Vec<ValueId>> {
    // Ours always is.
    op.ignore("stable");
    let (x, axis) = lines(op)?;
    let (count, descending) = (op.graph.size(x, axis)?, op.flag("descending", false)?);
    let indices = op.graph.add(Op::Sort { axis, descending }, &[x, count])?;
    elements_and_indices(op, x, axis, indices, true)
}

fn top_k(op: &mut Call) -> Lowered<Vec<ValueId>> {
    // Without it, any order will do.
    op.ignore("sorted");
    let (x, axis) = lines(op)?;
    let (count, descending) = (k(op)?, op.flag("largest", true)?);
    let indices = op.graph.add(Op::Sort { axis, descending }, &[x, count])?;
    elements_and_indices(op, x, axis, indices, true)
}

fn kth_smallest(op: &mut Call) -> Lowered<Vec<ValueId>> {
    ensure!(op.integer("k", 1)? > 0, "k must be above 0");
    let ((x, axis), count) = (lines(op)?, k(op)?);
    let indices = op.graph.add(Op::Sort { axis, descending: false }, &[x, count])?;
    let last = op.graph.slice(indices, axis, -1..i64::MAX)?;
    elements_and_indices(op, x, axis, last, op.flag("keepdim", false)?)
}

fn k(op: &mut Call) -> Lowered {
    if op.has("K|k") { op.integer_vector("K|k") } else { Ok(op.graph.integers([1])) }
}

/// The operand and the axis to sort it along. A scalar is a line of one element.
fn lines(op: &mut Call) -> Lowered<(ValueId, usize)> {
    let x = op.tensor("X")?;
    let x = if op.rank(x) == 0 { op.graph.unsqueeze(x, &[0])? } else { x };
    Ok((x, op.axis("axis", -1, op.rank(x))?))
}

fn elements_and_indices(
    op: &mut Call,
    x: ValueId,
    axis: usize,
    indices: ValueId,
    keeps_axis: bool,
) -> Lowered<Vec<ValueId>> {
    let elements = op.graph.add(Op::GatherAlong { axis }, &[x, indices])?;
    let dropped = if keeps_axis && op.rank(op.tensor("X")?) > 0 { &[][..] } else { &[axis] };
    Ok(vec![op.graph.squeeze(elements, dropped)?, op.graph.squeeze(indices, dropped)?])
}

fn search_sorted(op: &mut Call) -> Lowered {
    let (mut sorted, mut values) = (op.tensor("SortedSequence")?, op.tensor("Values")?);
    if op.dtype_of(sorted) != op.dtype_of(values) {
        (sorted, values) = (op.graph.cast(sorted, DType::F64)?, op.graph.cast(values, DType::F64)?);
    }
    let (right, narrow) = (op.flag("right", false)?, op.flag("out_int32", false)?);
    let mut places = search(op.graph, sorted, values, right)?;
    if op.dtype_of(values).is_float() {
        // Paddle puts both infinities last.
        let end = op.graph.size(sorted, op.rank(sorted) - 1)?;
        places = op.graph.map([places, values, end], |[place, value, end]| {
            value.unary(Abs).below(f64::INFINITY).select(place, end)
        })?;
    }
    Ok(op.graph.cast(places, if narrow { DType::I32 } else { DType::I64 })?)
}

/// A row for each element that is not 0.
fn coordinates(op: &mut Call) -> Lowered {
    let (x, graph) = (op.tensor("Condition")?, &mut *op.graph);
    let (flat, rank) = (nonzero(graph, x)?, graph.fact(x).rank());
    let flat = graph.unsqueeze(flat, &[1])?;
    if rank <= 1 {
        return Ok(graph.slice(flat, 1, 0..rank as i64)?);
    }
    let shape = graph.add(Op::Shape, &[x])?;
    let stride = |axis| {
        let inner = graph.sizes(x, axis + 1..rank)?;
        graph.add(Op::Reduce { kind: Reduction::Product, axes: vec![0] }, &[inner])
    };
    let strides = (0..rank).map(stride).collect::<Built<Vec<_>>>()?;
    let strides = graph.concat(&strides, 0)?;
    Ok(graph.map([flat, strides, shape], |[flat, stride, size]| {
        flat / stride - flat / stride / size * size
    })?)
}

fn masked_select(op: &mut Call) -> Lowered {
    let (x, mask, graph) = (op.tensor("X")?, op.tensor("Mask")?, &mut *op.graph);
    let [x, mask] = broadcast(graph, [x, mask])?;
    let (x, indices) = (graph.flatten(x)?, nonzero(graph, mask)?);
    Ok(graph.gather(x, 0, indices)?)
}

fn broadcast(graph: &mut Graph, pair: [ValueId; 2]) -> Built<[ValueId; 2]> {
    let rank = graph.fact(pair[0]).rank().max(graph.fact(pair[1]).rank());
    let [a, b] = pair.map(|x| {
        let padded = graph.unsqueeze(x, &Vec::from_iter(0..rank - graph.fact(x).rank()))?;
        graph.add(Op::Shape, &[padded])
    });
    let shape = graph.map([a?, b?], |[a, b]| a.equals(1.0).select(b, a))?;
    let [a, b] = pair.map(|x| graph.add(Op::Expand, &[x, shape]));
    Ok([a?, b?])
}

/// The distinct elements, where each first occurs, which of them each element is, and how often
/// each occurs. They are sorted, or else in the order of their first occurrences.
fn unique(op: &mut Call) -> Lowered<Vec<ValueId>> {
    op.ignore("return_index|return_inverse|return_counts");
    let x = op.tensor("X")?;
    if !op.axes("axis", op.rank(x).max(1))?.is_empty() && op.rank(x) > 1 {
        return Err(op.unsupported("of whole rows"));
    }
    let (dtype, sorts) = (op.dtype("dtype")?.unwrap_or(DType::I64), op.flag("is_sorted", false)?);
    let graph = &mut *op.graph;
    let x = graph.flatten(x)?;
    let order = ascending(graph, x)?;
    let sorted = graph.gather(x, 0, order)?;
    let (first_equal, own) = (search(graph, sorted, sorted, false)?, graph.indices(x, 0)?);
    let is_first = graph.map([first_equal, own], |[first, own]| first.binary(Equal, own))?;
    let starts = nonzero(graph, is_first)?;
    let mut firsts = graph.gather(order, 0, starts)?;
    let distinct = graph.gather(x, 0, firsts)?;
    let (mut which, ends) =
        (search(graph, distinct, x, false)?, search(graph, sorted, distinct, true)?);
    let mut counts = graph.map([starts, ends], |[start, end]| end - start)?;
    if !sorts {
        let order = ascending(graph, firsts)?;
        let places = ascending(graph, order)?;
        (firsts, counts) = (graph.gather(firsts, 0, order)?, graph.gather(counts, 0, order)?);
        which = graph.gather(places, 0, which)?;
    }
    let [first, which, counts] = [firsts, which, counts].map(|x| graph.cast(x, dtype));
    Ok(vec![graph.gather(x, 0, firsts)?, first?, which?, counts?])
}
