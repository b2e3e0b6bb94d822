//! Ops that read a tensor at given indices.

use super::coordinates::{from_end, index_list, rows_at_tuples};
use crate::dtype::DType;
use crate::error::ensure;
use crate::graph::Binary::Equal;
use crate::graph::{Op, ValueId};
use crate::paddle::lower::{Call, Lowered, Rule, rule};

pub(super) const RULES: &[Rule] = &[
    rule("gather", "gather(X, Index, axis)", gather),
    rule("gather_nd", "gather_nd(X, Index)", gather_nd),
    rule("index_sample", "index_sample(X, Index)", index_sample),
    rule("index_select", "index_select(X, Index)", gather),
    rule("lookup_table", "", |op| without_last_axis(op, "Ids").and_then(|ids| embed(op, ids))),
    rule("lookup_table_v2", "embedding(Ids, W)", |op| embed(op, op.tensor("Ids")?)),
    rule("one_hot", "", |op| without_last_axis(op, "X").and_then(|ids| one_hot(op, ids))),
    rule("one_hot_v2", "one_hot(X, depth)", |op| one_hot(op, op.tensor("X")?)),
    rule("take_along_axis", "take_along_axis(Input, Index)", take_along_axis),
];

/// Up to this depth, one-hot rows are looked up in an identity matrix.
const MAX_TABLED_DEPTH: i64 = 256;

fn gather(op: &mut Call) -> Lowered {
    // It only concerns the gradient.
    op.ignore("overwrite");
    let (x, indices) = (op.tensor("X")?, index_list(op, "Index")?);
    let axis = op.axis("Axis|dim|axis", 0, op.rank(x))?;
    let indices = from_end(op.graph, x, axis, indices)?;
    Ok(op.graph.gather(x, axis, indices)?)
}

fn gather_nd(op: &mut Call) -> Lowered {
    let (rows, indices) = rows_at_tuples(op, op.tensor("X")?, op.tensor("Index")?)?;
    Ok(op.graph.gather(rows, 0, indices)?)
}

fn index_sample(op: &mut Call) -> Lowered {
    Ok(op.graph.add(Op::GatherAlong { axis: 1 }, &[op.tensor("X")?, op.tensor("Index")?])?)
}

fn take_along_axis(op: &mut Call) -> Lowered {
    let (x, indices) = (op.tensor("Input")?, op.tensor("Index")?);
    let axis = op.axis("Axis|axis", 0, op.rank(x))?;
    let indices = from_end(op.graph, x, axis, indices)?;
    Ok(op.graph.add(Op::GatherAlong { axis }, &[x, indices])?)
}

/// The older ops' ids end in a dimension of 1, which the result's last dimension replaces.
fn without_last_axis(op: &mut Call, name: &str) -> Lowered {
    let ids = op.tensor(name)?;
    Ok(op.graph.squeeze(ids, &[op.rank(ids).saturating_sub(1)])?)
}

fn embed(op: &mut Call, ids: ValueId) -> Lowered {
    // How the table was trained, and over which servers.
    op.ignore("is_sparse|sparse|is_distributed|remote_prefetch|trainer_id|slot|entry|entry_config");
    op.ignore("epmap|height_sections|table_class|table_names");
    let rows = op.graph.gather(op.tensor("W")?, 0, ids)?;
    let padding = op.integer("padding_idx", -1)?;
    if padding == -1 {
        return Ok(rows);
    }
    let ids = op.graph.unsqueeze(ids, &[op.rank(ids)])?;
    Ok(op.graph.map([rows, ids], |[row, id]| {
        id.binary(Equal, id.constant(padding as f64)).select(row.constant(0.0), row)
    })?)
}

fn one_hot(op: &mut Call, ids: ValueId) -> Lowered {
    let depth = op.integer_vector("depth_tensor|depth")?;
    let dtype = op.dtype("dtype")?.unwrap_or(DType::F32);
    let known = op.graph.fact(depth).integers().and_then(|depth| depth.first().copied());
    ensure!(known.is_none_or(|depth| depth > 0), "the depth cannot be {}", known.unwrap_or(0));
    let classes = op.graph.add(Op::Range, &[depth])?;
    let rows_for = |op: &mut Call, ids: ValueId| {
        let ids = op.graph.unsqueeze(ids, &[op.rank(ids)])?;
        op.graph
            .map([ids, classes], |[id, class]| id.cast(DType::I64).binary(Equal, class).cast(dtype))
    };
    Ok(if op.flag("allow_out_of_range", false)? {
        rows_for(op, ids)?
    } else if known.is_some_and(|depth| depth <= MAX_TABLED_DEPTH) {
        let identity = rows_for(op, classes)?;
        op.graph.gather(identity, 0, ids)?
    } else {
        let checked = op.graph.gather(classes, 0, ids)?;
        rows_for(op, checked)?
    })
}
