//! Pooling and resizing.

use crate::graph::{Extent, Number, Pool, PoolKind, Resize, adaptive_extents};
use crate::tensor::{View, ViewMut};

pub(super) fn pool(spec: &Pool, x: View, out: &mut ViewMut) {
    let extents = [0, 1].map(|axis| spec.extents(axis, x.shape[axis + 1], out.shape[axis + 1]));
    pool_over(spec.kind, &extents, x, out);
}

pub(super) fn adaptive_pool(kind: PoolKind, x: View, out: &mut ViewMut) {
    pool_over(kind, &[1, 2].map(|axis| adaptive_extents(x.shape[axis], out.shape[axis])), x, out);
}

fn pool_over(kind: PoolKind, [rows, columns]: &[Vec<Extent>; 2], x: View, out: &mut ViewMut) {
    out.fill(|at| {
        let (rows, columns) = (&rows[at[1]], &columns[at[2]]);
        let row = |row| columns.cells.clone().map(move |column| x.at([at[0], row, column, at[3]]));
        let cells = rows.cells.clone().flat_map(row);
        Number::Real(match kind {
            PoolKind::Max => cells.fold(f32::MIN.into(), f64::max),
            PoolKind::Average => cells.sum::<f64>() / (rows.divisor * columns.divisor) as f64,
        })
    });
}

pub(super) fn resize(spec: &Resize, x: View, out: &mut ViewMut) {
    let [rows, columns] = spec.grid([x.shape[1], x.shape[2]], [out.shape[1], out.shape[2]]);
    // A cell with no weight is not read, so that an infinity there does not become NaN.
    let blend =
        |(low, high, weight): (usize, usize, f32), value: &dyn Fn(usize) -> f64| match weight {
            0.0 => value(low),
            _ => value(low) * (1.0 - f64::from(weight)) + value(high) * f64::from(weight),
        };
    out.fill(|at| {
        let row = |row| blend(columns[at[2]], &|column| x.at([at[0], row, column, at[3]]));
        Number::Real(blend(rows[at[1]], &row))
    });
}
