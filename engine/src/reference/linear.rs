//! Matrix products and convolutions.

use super::access::offset;
use super::elementwise::binary;
use crate::graph::{Binary, Conv, ConvTranspose, MatMul, Number};
use crate::tensor::{View, ViewMut, permuted};

pub(super) fn matmul(orders: &MatMul, lhs: View, rhs: View, out: &mut ViewMut) {
    let batch = out.shape.len() - 2;
    let [a, b] = orders.strides(lhs.shape, rhs.shape);
    let depth = permuted(&orders.lhs_order, lhs.shape)[lhs.shape.len() - 1];
    out.fill(|at| {
        let row = offset(&at[..batch], &a) + at[batch] * a[batch];
        let column = offset(&at[..batch], &b) + at[batch + 1] * b[batch + 1];
        (0..depth).fold(Number::Integer(0), |sum, k| {
            let (x, y) = (lhs.get(row + k * a[batch + 1]), rhs.get(column + k * b[batch]));
            binary(Binary::Add, sum, binary(Binary::Mul, x, y))
        })
    });
}

pub(super) fn conv(&Conv { window, groups }: &Conv, x: View, filter: View, out: &mut ViewMut) {
    let (group_outputs, group_inputs) = (filter.shape[0] / groups, filter.shape[1]);
    out.fill(|at| {
        let first = at[3] / group_outputs * group_inputs;
        let mut sum = 0.0;
        for [ky, kx] in taps(window.size) {
            let row = window.cell(0, x.shape[1], at[1], ky);
            let Some((row, column)) = row.zip(window.cell(1, x.shape[2], at[2], kx)) else {
                continue;
            };
            for c in 0..group_inputs {
                sum += x.at([at[0], row, column, first + c]) * filter.at([at[3], c, ky, kx]);
            }
        }
        Number::Real(sum)
    });
}

pub(super) fn conv_transpose(spec: &ConvTranspose, x: View, filter: View, out: &mut ViewMut) {
    let window = spec.window;
    let (group_inputs, group_outputs) = (filter.shape[0] / spec.groups, filter.shape[1]);
    // The input cell whose `tap` lands on output cell `at`.
    let source = |axis: usize, at: usize, tap: usize| {
        let (input, stride) = (x.shape[axis + 1], window.stride[axis]);
        let spread = (at + window.pads(axis, input)[0]).checked_sub(tap * window.dilation[axis])?;
        (spread % stride == 0 && spread / stride < input).then_some(spread / stride)
    };
    out.fill(|at| {
        let first = at[3] / group_outputs * group_inputs;
        let mut sum = 0.0;
        for [ky, kx] in taps(window.size) {
            let Some((row, column)) = source(0, at[1], ky).zip(source(1, at[2], kx)) else {
                continue;
            };
            for c in first..first + group_inputs {
                sum +=
                    x.at([at[0], row, column, c]) * filter.at([c, at[3] % group_outputs, ky, kx]);
            }
        }
        Number::Real(sum)
    });
}

fn taps([height, width]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..height).flat_map(move |y| (0..width).map(move |x| [y, x]))
}
