//! Integers and the other types, and the ops that index or compare along an axis.

use super::Case;
use crate::dtype::DType;
use crate::graph::{Binary, Fact, Op, Reduction, Unary, ValueId};
use crate::tensor::Tensor;

impl Case {
    /// Multiples of 1/4 below 16, with many ties, whose sums are exact in any order.
    fn coarse(&mut self, shape: &[usize], dtype: DType) -> ValueId {
        let x = self.input(shape);
        let rounded =
            self.graph.map([x], |[x]| (x * 64.0).cast(DType::I32).cast(DType::F32) * 0.25);
        self.graph.cast(rounded.unwrap(), dtype).unwrap()
    }

    fn integers(&mut self, elements: &[i64]) -> ValueId {
        self.feed(Fact::new(DType::I64, [None]), Tensor::vector(elements.to_vec()))
    }
}

#[test]
pub(super) fn arithmetic_that_wraps_and_casts_that_saturate() {
    let mut case = Case::new(0);
    let a = case.integers(&[i64::MIN, i64::MAX, -7, 7, 0, 300, 1 << 40, -129]);
    let b = case.integers(&[-1, 3, 2, -2, 5, 3, 1, 7]);
    let mut outputs = Vec::new();
    for dtype in [DType::I8, DType::U16, DType::I32, DType::I64] {
        outputs.push(case.graph.map([a, b], |[a, b]| {
            let (a, b) = (a.cast(dtype), b.cast(dtype));
            (a * b + a / b - a.unary(Unary::Abs))
                .binary(Binary::Max, b.binary(Binary::Pow, b.constant(2.0)))
        }));
        outputs.push(case.graph.map([a], |[a]| (a.cast(DType::F64) * 1.5).cast(dtype)));
    }
    outputs.push(case.graph.map([a], |[a]| (a.cast(DType::F64) / 0.0).cast(DType::I64)));
    case.check(&outputs.into_iter().collect::<Result<Vec<_>, _>>().unwrap());
}

#[test]
pub(super) fn extremes_and_running_sums() {
    for dtype in [DType::F32, DType::I32, DType::F64] {
        for shape in [[3, 700], [70, 5]] {
            let mut case = Case::new(0);
            let x = case.coarse(&shape, dtype);
            let mut ops = Vec::new();
            for axis in 0..2 {
                let kinds = [Reduction::Max, Reduction::Min, Reduction::Sum];
                ops.extend(kinds.map(|kind| Op::Reduce { kind, axes: vec![axis] }));
                ops.extend([
                    Op::ArgMax { axis },
                    Op::CumSum { axis, exclusive: axis == 0, reverse: axis == 1 },
                ]);
            }
            let outputs =
                Vec::from_iter(ops.into_iter().map(|op| case.graph.add(op, &[x]).unwrap()));
            case.check(&outputs);
        }
    }
}

#[test]
pub(super) fn gathering_along_each_axis() {
    let mut case = Case::new(0);
    let (table, x, ids) =
        (case.weights(&[9, 16]), case.input(&[4, 5, 3]), case.integers(&[2, 0, 2, 1]));
    let narrow_ids = case.graph.cast(ids, DType::I32).unwrap();
    let picks = [(0, table, ids), (1, table, narrow_ids), (1, x, ids), (2, x, ids), (0, ids, ids)];
    let outputs =
        picks.map(|(axis, x, ids)| case.graph.add(Op::Gather { axis }, &[x, ids]).unwrap());
    case.check(&outputs);
}
