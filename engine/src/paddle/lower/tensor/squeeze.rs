//! `squeeze`, the one op whose result has a rank that depends on sizes.

use crate::paddle::lower::{Call, Lowered, Rule, rule};

pub(super) const RULES: &[Rule] = &[rule("squeeze2", "squeeze(X, axes)", squeeze)];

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
