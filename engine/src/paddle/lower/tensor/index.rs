//! Ops that pick parts of a tensor, or join them.

use crate::error::{Fault, ensure};
use crate::graph::Binary::{And, Equal};
use crate::graph::{Graph, Op, ValueId};
use crate::paddle::lower::{Call, Lowered, Rule, list_rule, rule};
use crate::tensor::Tensor;

pub(super) const RULES: &[Rule] = &[
    rule("concat", "concat(X, axis)", concat),
    rule("gather", "gather(X, Index, axis)", gather),
    rule("lookup_table", "", lookup_table),
    rule("lookup_table_v2", "embedding(Ids, W)", |op| embed(op, op.tensor("Ids")?)),
    rule("slice", "slice(Input, starts, ends)", slice),
    list_rule("split", "split(X, sections, axis)", split),
    list_rule("", "split_with_num(X, axis)", split),
    rule("stack", "stack(X)", stack),
];

fn concat(op: &mut Call) -> Lowered {
    let parts = op.tensors("X")?;
    let axis = op.axis("AxisTensor|axis", 0, op.rank(parts[0]))?;
    Ok(op.graph.concat(&parts, axis)?)
}

fn stack(op: &mut Call) -> Lowered {
    let parts = op.tensors("X")?;
    let axis = op.axis("axis", 0, op.rank(parts[0]) + 1)?;
    let parts = parts.into_iter().map(|part| op.graph.unsqueeze(part, &[axis]));
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    Ok(op.graph.concat(&parts, axis)?)
}

fn gather(op: &mut Call) -> Lowered {
    // It only concerns the gradient.
    op.ignore("overwrite");
    let (x, mut indices) = (op.tensor("X")?, op.tensor("Index")?);
    let axis = op.axis("Axis|axis", 0, op.rank(x))?;
    match op.graph.fact(indices).dims[..] {
        [] | [_] => {}
        [_, Some(1) | None] => indices = op.graph.squeeze(indices, &[1])?,
        _ => return Err(op.unsupported("with a matrix of indices")),
    }
    Ok(op.graph.add(Op::Gather { axis }, &[x, indices])?)
}

/// The older op's ids end in a dimension of 1, which the embedding replaces.
fn lookup_table(op: &mut Call) -> Lowered {
    let ids = op.tensor("Ids")?;
    let ids = op.graph.squeeze(ids, &[op.rank(ids).saturating_sub(1)])?;
    embed(op, ids)
}

fn embed(op: &mut Call, ids: ValueId) -> Lowered {
    // How the table was trained, and over which servers.
    op.ignore("is_sparse|sparse|is_distributed|remote_prefetch|trainer_id|slot|entry|entry_config");
    op.ignore("epmap|height_sections|table_class|table_names");
    let rows = op.graph.add(Op::Gather { axis: 0 }, &[op.tensor("W")?, ids])?;
    let padding = op.integer("padding_idx", -1)?;
    if padding == -1 {
        return Ok(rows);
    }
    let ids = op.graph.unsqueeze(ids, &[op.rank(ids)])?;
    Ok(op.graph.map([rows, ids], |[row, id]| {
        id.binary(Equal, id.constant(padding as f64)).select(row.constant(0.0), row)
    })?)
}

fn slice(op: &mut Call) -> Lowered {
    op.ignore("infer_flags");
    let x = op.tensor("Input")?;
    let (axes, dropped) = (op.axes("axes", op.rank(x))?, op.axes("decrease_axis", op.rank(x))?);
    ensure!(axes.len() <= op.rank(x), "the axes {axes:?} repeat");
    let starts = op.integer_vector("StartsTensor|StartsTensorList|starts")?;
    let ends = op.integer_vector("EndsTensor|EndsTensorList|ends")?;
    let is_index = axes.iter().map(|axis| dropped.contains(axis)).collect();
    let ends = mend_last_index(op.graph, starts, ends, is_index)?;
    let part = op.graph.add(Op::Slice { steps: vec![1; axes.len()], axes }, &[x, starts, ends])?;
    Ok(op.graph.squeeze(part, &dropped)?)
}

/// Paddle writes `x[i]` as `x[i:i + 1]`, and means the last element by `x[-1:0]`.
fn mend_last_index(
    graph: &mut Graph,
    starts: ValueId,
    ends: ValueId,
    is_index: Vec<bool>,
) -> Result<ValueId, Fault> {
    let known_starts = graph.fact(starts).partial_integers().unwrap_or_default();
    let mut entries = known_starts.iter().zip(&is_index);
    if !entries.any(|(start, &is_index)| is_index && matches!(start, None | Some(-1))) {
        return Ok(ends);
    }
    if let Some(known) = graph.fact(ends).integers()
        && !known.contains(&0)
    {
        return Ok(ends);
    }
    let is_index = graph.constant(Tensor::vector(is_index));
    graph.map([starts, ends, is_index], |[start, end, is_index]| {
        let is_last = is_index.binary(And, start.binary(Equal, start.constant(-1.0)));
        is_last.select(end.constant(f64::MAX), end)
    })
}

fn split(op: &mut Call) -> Lowered<Vec<ValueId>> {
    let x = op.tensor("X")?;
    let axis = op.axis("AxisTensor|axis", 0, op.rank(x))?;
    let (sections, count) = (op.integers("SectionsTensorList|sections")?, op.size("num", 0)?);
    if count == 0 {
        return Ok(split_sections(op.graph, x, axis, &sections)?);
    }
    ensure!(count == op.result_count(), "{count} parts cannot fill {} results", op.result_count());
    Ok(match op.graph.fact(x).dims[axis] {
        Some(size) => split_sections(op.graph, x, axis, &vec![(size / count) as i64; count])?,
        None => split_unknown_size(op.graph, x, axis, count)?,
    })
}

/// One section may be -1, and takes the rest. The sections after it are counted from the end.
fn split_sections(
    graph: &mut Graph,
    mut x: ValueId,
    axis: usize,
    sections: &[i64],
) -> Result<Vec<ValueId>, Fault> {
    let whole = graph.fact(x).clone();
    let fail = || Fault(format!("cannot split axis {axis} of {whole} as {sections:?}"));
    let mut stated = sections.iter().filter(|&&size| size >= 0);
    let open = sections.len() - stated.clone().count();
    let total = stated.try_fold(0_i64, |sum, &size| sum.checked_add(size)).ok_or_else(fail)?;
    match (open, whole.dims[axis].map(|size| size as i64)) {
        (0, None) => x = require_size(graph, x, axis, total)?,
        (1, None) => {}
        (0, Some(size)) if total == size => {}
        (1, Some(size)) if total <= size => {}
        _ => return Err(fail()),
    }
    let (mut start, mut taken, mut from_end) = (0, 0, false);
    let part = |&size: &i64| {
        from_end |= size < 0;
        taken += size.max(0);
        let end = match from_end {
            false => taken,
            true if taken == total => i64::MAX,
            true => taken - total,
        };
        graph.slice(x, axis, std::mem::replace(&mut start, end)..end)
    };
    sections.iter().map(part).collect()
}

/// Fails the run unless `axis` turns out to have `size`.
fn require_size(graph: &mut Graph, x: ValueId, axis: usize, size: i64) -> Result<ValueId, Fault> {
    let mut shape = vec![0; graph.fact(x).rank()];
    shape[axis] = size;
    let shape = graph.integers(shape);
    graph.add(Op::Reshape, &[x, shape])
}

/// Gives the parts an axis of their own, so that a size which does not divide fails the run.
fn split_unknown_size(
    graph: &mut Graph,
    x: ValueId,
    axis: usize,
    count: usize,
) -> Result<Vec<ValueId>, Fault> {
    let dims = graph.add(Op::Shape, &[x])?;
    let before = graph.slice(dims, 0, 0..axis as i64)?;
    let after = graph.slice(dims, 0, axis as i64 + 1..i64::MAX)?;
    let parts = graph.integers([count as i64, -1]);
    let shape = graph.concat(&[before, parts, after], 0)?;
    let stacked = graph.add(Op::Reshape, &[x, shape])?;
    let part = |index| {
        let part = graph.slice(stacked, axis, index..index + 1)?;
        graph.squeeze(part, &[axis])
    };
    (0..count as i64).map(part).collect()
}
