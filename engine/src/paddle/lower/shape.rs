//! Ops that read or change a tensor's shape.

use super::call::resolve_axis;
use super::{Call, Lowered, Rule, rule};
use crate::dtype::DType;
use crate::error::{Fault, ensure};
use crate::graph::{Fact, Graph, Op, ValueId};

pub(super) const RULES: &[Rule] = &[
    rule("expand_v2", "expand(X, shape)", expand),
    rule("flatten2", "", flatten_to_matrix),
    rule("flatten_contiguous_range", "flatten(X)", flatten_range),
    rule("reshape reshape2", "reshape(X, shape)", reshape),
    rule("shape", "shape(Input)", |op| shape(op, DType::I32)),
    rule("", "shape64(Input)", |op| shape(op, DType::I64)),
    rule("squeeze2", "squeeze(X, axes)", squeeze),
    rule("transpose transpose2", "transpose(X)", transpose),
    rule("unsqueeze2", "unsqueeze(X, axes)", unsqueeze),
];

fn expand(op: &mut Call) -> Lowered {
    let shape = op.integer_vector("Shape|expand_shapes_tensor|shape")?;
    Ok(op.graph.add(Op::Expand, &[op.tensor("X")?, shape])?)
}

fn flatten_to_matrix(op: &mut Call) -> Lowered {
    let (x, axis) = (op.tensor("X")?, op.size("axis", 1)?);
    Ok(as_matrix(op.graph, x, axis)?)
}

/// The axes before `axis` become the rows, and the others the columns.
pub(super) fn as_matrix(graph: &mut Graph, x: ValueId, axis: usize) -> Result<ValueId, Fault> {
    match (graph.fact(x).rank(), axis) {
        (2, 1) => Ok(x),
        (rank, _) => graph.add(Op::Regroup { groups: vec![0..axis, axis..rank] }, &[x]),
    }
}

fn flatten_range(op: &mut Call) -> Lowered {
    let x = op.tensor("X")?;
    let rank = op.rank(x);
    if rank == 0 {
        op.ignore("start_axis|stop_axis");
        return Ok(op.graph.flatten(x)?);
    }
    let (first, last) = (op.axis("start_axis", 1, rank)?, op.axis("stop_axis", 1, rank)?);
    ensure!(first <= last, "cannot flatten from axis {first} to axis {last}");
    Ok(op.graph.merge_axes(x, first..last + 1)?)
}

fn reshape(op: &mut Call) -> Lowered {
    let shape = op.integer_vector("ShapeTensor|Shape|shape")?;
    Ok(op.graph.add(Op::Reshape, &[op.tensor("X")?, shape])?)
}

fn shape(op: &mut Call, dtype: DType) -> Lowered {
    let dims = op.graph.add(Op::Shape, &[op.tensor("Input")?])?;
    Ok(op.graph.cast(dims, dtype)?)
}

/// Paddle leaves an axis alone unless its size is 1, but a graph's ranks are fixed at load. So
/// where a size is open, the declared one decides; failing that, a listed axis must be 1.
fn squeeze(op: &mut Call) -> Lowered {
    let x = op.tensor("X")?;
    let (dims, declared) = (&op.graph.fact(x).dims, op.declared_operand());
    let size = |axis: usize| dims[axis].or_else(|| *declared?.dims.get(axis)?);
    let listed = op.axes("axes", dims.len().max(1))?;
    let drops = |&axis: &usize| match size(axis) {
        Some(size) => size == 1 && (listed.is_empty() || listed.contains(&axis)),
        None => listed.contains(&axis),
    };
    let dropped: Vec<_> = (0..dims.len()).filter(drops).collect();
    Ok(op.graph.squeeze(x, &dropped)?)
}

/// Each axis counts in the shape that those before it have left.
fn unsqueeze(op: &mut Call) -> Lowered {
    let x = op.tensor("X")?;
    let mut is_new = vec![false; op.rank(x)];
    for axis in op.integers("AxesTensor|AxesTensorList|axes")? {
        ensure!(is_new.len() < Fact::MAX_RANK, "the rank would be above {}", Fact::MAX_RANK);
        is_new.insert(resolve_axis(axis, is_new.len() + 1)?, true);
    }
    let added: Vec<_> = (0..is_new.len()).filter(|&axis| is_new[axis]).collect();
    Ok(op.graph.unsqueeze(x, &added)?)
}

fn transpose(op: &mut Call) -> Lowered {
    op.ignore("data_format");
    let x = op.tensor("X")?;
    Ok(op.graph.transpose(x, &op.axes("axis|perm", op.rank(x))?)?)
}
