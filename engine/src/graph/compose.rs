//! Shorthands for the compositions that importers and passes need most.

use super::{Expr, Graph, Op, Symbol, ValueId};
use crate::error::{Fault, ensure};
use crate::tensor::Tensor;

impl Graph {
    /// An elementwise node, such as `graph.map([x, y], |[x, y]| x * y + 1.0)`.
    pub fn map<const N: usize>(
        &mut self,
        inputs: [ValueId; N],
        body: impl for<'e> FnOnce([Symbol<'e>; N]) -> Symbol<'e>,
    ) -> Result<ValueId, Fault> {
        let expr = Expr::trace(inputs.map(|input| self.fact(input).dtype), body);
        match inputs[..] {
            [only] if expr.outputs() == [0] => Ok(only),
            _ => self.add(Op::Elementwise(expr), &inputs),
        }
    }

    /// A constant `int64` vector.
    pub fn integers(&mut self, elements: impl Into<Vec<i64>>) -> ValueId {
        self.constant(Tensor::vector(elements.into()))
    }

    pub fn transpose(&mut self, x: ValueId, order: &[usize]) -> Result<ValueId, Fault> {
        if order.iter().copied().eq(0..self.fact(x).rank()) {
            return Ok(x);
        }
        self.add(Op::Transpose { order: order.to_vec() }, &[x])
    }

    /// Drops `axes`, which must have size 1.
    pub fn squeeze(&mut self, x: ValueId, axes: &[usize]) -> Result<ValueId, Fault> {
        let rank = self.fact(x).rank();
        ensure!(axes.iter().all(|&axis| axis < rank), "cannot drop axes {axes:?} of rank {rank}");
        if axes.is_empty() {
            return Ok(x);
        }
        let kept = (0..rank).filter(|axis| !axes.contains(axis));
        self.add(Op::Regroup { groups: kept.map(|axis| axis..axis + 1).collect() }, &[x])
    }

    /// Inserts dimensions of size 1, so that they are `axes` of the result.
    pub fn unsqueeze(&mut self, x: ValueId, axes: &[usize]) -> Result<ValueId, Fault> {
        if axes.is_empty() {
            return Ok(x);
        }
        let rank = self.fact(x).rank();
        let mut end = 0;
        let group = |axis| {
            let start = end;
            end += usize::from(!axes.contains(&axis));
            start..end
        };
        let groups = (0..rank + axes.len()).map(group).collect();
        ensure!(end == rank, "cannot insert axes {axes:?} into rank {rank}");
        self.add(Op::Regroup { groups }, &[x])
    }
}
