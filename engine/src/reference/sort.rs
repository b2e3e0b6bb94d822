//! Where the smallest or largest elements of each line are.

use crate::graph::Number;
use crate::tensor::{View, ViewMut, split_shape};

pub(super) fn sort(axis: usize, descending: bool, x: View, out: &mut ViewMut) {
    let [outer, size, inner] = split_shape(x.shape, axis..axis + 1);
    let (count, positions) = (out.shape[axis], bytemuck::cast_slice_mut::<u8, i64>(out.bytes));
    let mut line = Vec::with_capacity(size);
    for (before, after) in (0..outer * inner).map(|line| (line / inner, line % inner)) {
        let key = |at| ordinal(x.get((before * size + at) * inner + after));
        line.clear();
        line.extend((0..size).map(|at| (if descending { !key(at) } else { key(at) }, at)));
        line.select_nth_unstable(count - 1);
        line[..count].sort_unstable();
        for (rank, &(_, at)) in line[..count].iter().enumerate() {
            positions[(before * count + rank) * inner + after] = at as i64;
        }
    }
}

/// An integer that orders as the number does. Both zeros are one, and NaN is the largest.
fn ordinal(number: Number) -> i64 {
    match number {
        Number::Integer(n) => n,
        Number::Real(x) if x.is_nan() => i64::MAX,
        Number::Real(x) if x < 0.0 => -((-x).to_bits() as i64),
        Number::Real(x) => x.abs().to_bits() as i64,
    }
}
