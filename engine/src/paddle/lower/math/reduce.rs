//! Reductions and scans.

use crate::dtype::DType;
use crate::graph::Reduction::{self, Max, Mean, Min, Product, Sum};
use crate::graph::{Op, ValueId};
use crate::paddle::lower::call::resolve_axis;
use crate::paddle::lower::{Call, Lowered, Rule, rule};

pub(super) const RULES: &[Rule] = &[
    rule("arg_max", "argmax(X, axis)", arg_max),
    rule("cumsum", "cumsum(X, axis)", cumulative_sum),
    rule("mean", "", mean_of_all),
    rule("reduce_all", "all(X)", |op| reduce(op, Min, Some(DType::Bool))),
    rule("reduce_any", "any(X)", |op| reduce(op, Max, Some(DType::Bool))),
    rule("reduce_max", "max(X, axis)", |op| reduce(op, Max, None)),
    rule("reduce_mean", "mean(X, axis)", |op| reduce(op, Mean, None)),
    rule("reduce_min", "min(X, axis)", |op| reduce(op, Min, None)),
    rule("reduce_prod", "prod(X, axis)", |op| reduce(op, Product, None)),
    rule("reduce_sum", "sum(X, axis)", sum),
];

fn sum(op: &mut Call) -> Lowered {
    let widens = matches!(op.dtype_of(op.tensor("X")?), DType::Bool | DType::I32);
    reduce(op, Sum, widens.then_some(DType::I64))
}

/// `dtype` is the type to reduce in, unless the op states one.
fn reduce(op: &mut Call, kind: Reduction, dtype: Option<DType>) -> Lowered {
    op.ignore("in_dtype");
    let x = op.tensor("X")?;
    let x = op.graph.cast(x, op.dtype("out_dtype|dtype")?.or(dtype).unwrap_or(op.dtype_of(x)))?;
    let listed = if op.has("dim|axis") { op.integers("dim|axis")? } else { vec![0] };
    let rank = op.rank(x);
    let mut axes: Vec<_> = if op.flag("reduce_all", false)? || listed.is_empty() || rank == 0 {
        (0..rank).collect()
    } else {
        listed.into_iter().map(|axis| resolve_axis(axis, rank)).collect::<Result<_, _>>()?
    };
    axes.sort_unstable();
    reduce_axes(op, kind, x, axes, op.flag("keep_dim|keepdim", false)?)
}

fn mean_of_all(op: &mut Call) -> Lowered {
    let x = op.tensor("X")?;
    reduce_axes(op, Mean, x, (0..op.rank(x)).collect(), false)
}

fn reduce_axes(
    op: &mut Call,
    kind: Reduction,
    x: ValueId,
    axes: Vec<usize>,
    keep: bool,
) -> Lowered {
    let reduced = op.graph.add(Op::Reduce { kind, axes: axes.clone() }, &[x])?;
    Ok(if keep { reduced } else { op.graph.squeeze(reduced, &axes)? })
}

fn arg_max(op: &mut Call) -> Lowered {
    let rank = op.rank(op.tensor("X")?);
    let (x, axis) = along_axis(op, 0)?;
    let mut found = op.graph.add(Op::ArgMax { axis }, &[x])?;
    found = match op.flag("keepdims", false)? {
        true => op.graph.unsqueeze(found, &(op.rank(x)..rank).collect::<Vec<_>>())?,
        false => op.graph.squeeze(found, &[axis])?,
    };
    Ok(op.graph.cast(found, op.dtype("dtype")?.unwrap_or(DType::I64))?)
}

fn cumulative_sum(op: &mut Call) -> Lowered {
    let (x, axis) = along_axis(op, -1)?;
    let (exclusive, reverse) = (op.flag("exclusive", false)?, op.flag("reverse", false)?);
    Ok(op.graph.add(Op::CumSum { axis, exclusive, reverse }, &[x])?)
}

/// The operand and the axis of an op that can also take all the elements as one row.
fn along_axis(op: &mut Call, default: i64) -> Lowered<(ValueId, usize)> {
    let x = op.tensor("X")?;
    if op.flag("flatten", false)? {
        op.ignore("axis");
        return Ok((op.graph.flatten(x)?, 0));
    }
    Ok((x, op.axis("axis", default, op.rank(x))?))
}
