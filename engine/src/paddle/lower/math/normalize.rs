//! Normalisations.

use super::create::fill;
use crate::graph::{Op, Reduction, Unary, ValueId};
use crate::paddle::lower::call::{Combine, Scalar};
use crate::paddle::lower::{Call, Lowered, Rule, rule};

pub(super) const RULES: &[Rule] = &[
    rule("batch_norm", "batch_norm(X, Mean, Variance, Scale, Bias)", batch_norm),
    // What this one updates in place is its statistics, and only in training.
    rule("", "batch_norm_(X, Mean, Variance, Scale, Bias)", batch_norm),
    rule("instance_norm", "instance_norm(X, Scale, Bias)", instance_norm),
    rule("layer_norm", "layer_norm(X, Scale, Bias)", layer_norm),
    rule("softmax", "softmax(X)", softmax),
];

/// Two plain nodes, `x * scale` and `x + shift`, which the passes fold into their neighbours.
fn batch_norm(op: &mut Call) -> Lowered {
    op.ignore("momentum|MomentumTensor");
    let by_batch = op.flag("trainable_statistics", false)?;
    if !op.flag("use_global_stats", false)? && by_batch {
        return Err(op.refuse("trainable_statistics"));
    }
    let (x, mean, variance) = (op.tensor("X")?, op.tensor("Mean")?, op.tensor("Variance")?);
    let (gain, bias) = (row(op, "Scale", 1.0, mean, 0)?, row(op, "Bias", 0.0, mean, 0)?);
    let epsilon = op.real("epsilon", 1e-5)?;
    let scale = op
        .graph
        .map([gain, variance], |[gain, variance]| gain / (variance + epsilon).unary(Unary::Sqrt))?;
    let shift = op.graph.map([bias, mean, scale], |[bias, mean, scale]| bias - mean * scale)?;
    let channels_last = op.channels_last()?;
    let scaled = with_channels(op, x, scale, channels_last, |x, scale| x * scale)?;
    with_channels(op, scaled, shift, channels_last, |x, shift| x + shift)
}

fn instance_norm(op: &mut Call) -> Lowered {
    op.ignore("momentum");
    let (x, epsilon) = (op.tensor("X")?, op.real("epsilon", 1e-5)?);
    let average = Op::Reduce { kind: Reduction::Mean, axes: (2..op.rank(x)).collect() };
    let mean = op.graph.add(average.clone(), &[x])?;
    let centred = op.graph.map([x, mean], |[x, mean]| x - mean)?;
    let squares = op.graph.map([centred], |[x]| x * x)?;
    let variance = op.graph.add(average, &[squares])?;
    let deviation = op.graph.map([variance], |[x]| (x + epsilon).unary(Unary::Sqrt))?;
    let mut y = op.graph.map([centred, deviation], |[x, deviation]| x / deviation)?;
    if let Some(scale) = op.optional_tensor("Scale")? {
        y = with_channels(op, y, scale, false, |x, scale| x * scale)?;
    }
    if let Some(bias) = op.optional_tensor("Bias")? {
        y = with_channels(op, y, bias, false, |x, bias| x + bias)?;
    }
    Ok(y)
}

fn layer_norm(op: &mut Call) -> Lowered {
    let x = op.tensor("X")?;
    let axis = op.axis("begin_norm_axis", 1, op.rank(x))?;
    let (scale, bias) = (row(op, "Scale", 1.0, x, axis)?, row(op, "Bias", 0.0, x, axis)?);
    let epsilon = op.real("epsilon", 1e-5)? as f32;
    Ok(op.graph.add(Op::LayerNorm { axis, epsilon }, &[x, scale, bias])?)
}

/// An optional scale or bias, with an element for each of `x` from `axis` on.
fn row(op: &mut Call, name: &str, default: f64, x: ValueId, axis: usize) -> Lowered {
    let row = match op.optional_tensor(name)? {
        Some(given) => op.graph.cast(given, op.dtype_of(x))?,
        None => {
            let dims = op.graph.add(Op::Shape, &[x])?;
            let shape = op.graph.slice(dims, 0, axis as i64..i64::MAX)?;
            fill(op, shape, op.dtype_of(x), Scalar::Known(default))?
        }
    };
    Ok(op.graph.flatten(row)?)
}

fn softmax(op: &mut Call) -> Lowered {
    op.ignore("data_format");
    let x = op.tensor("X")?;
    let axis = op.axis("axis", -1, op.rank(x))?;
    Ok(op.graph.add(Op::Softmax { axis }, &[x])?)
}

/// Combines each element of `x` with the entry of `vector` for its channel.
pub(super) fn with_channels(
    op: &mut Call,
    x: ValueId,
    vector: ValueId,
    channels_last: bool,
    body: Combine,
) -> Lowered {
    let trailing = if channels_last { 0 } else { op.rank(x).saturating_sub(2) };
    let vector = op.graph.flatten(vector)?;
    let vector = op.graph.cast(vector, op.dtype_of(x))?;
    let vector = op.graph.unsqueeze(vector, &(1..=trailing).collect::<Vec<_>>())?;
    Ok(op.graph.map([x, vector], |[x, entry]| body(x, entry))?)
}
