//! Copy kernels: strided copies, concatenation and gathering rows.

use crate::matrix::{TASK_ELEMENTS, task_of_rows};
use crate::size::checked_product;
use crate::strided::{self, Axis, collapse};
use crate::thread_pool::ParallelContext;

/// Copies a strided view into a dense output: a transpose, a slice or a broadcast.
#[derive(Debug)]
pub struct StridedCopy {
    /// The output's axes, the innermost first. There are at least two.
    axes: Vec<Axis>,
}

impl StridedCopy {
    /// Plans the copy for an output of `shape`, along whose axes the input has `strides`.
    pub fn new(shape: &[usize], strides: &[usize]) -> Self {
        let mut axes = collapse(shape, &[strides]);
        axes.resize(axes.len().max(2), Axis::unit(1));
        Self { axes }
    }

    /// Computes all of `out`.
    pub fn run<T: Copy + Send + Sync>(
        &self,
        x: &[T],
        out: &mut [T],
        parallel: &mut ParallelContext,
    ) {
        let (columns, rows) = (&self.axes[0], &self.axes[1..]);
        let (width, step, row_stride) = (columns.size, columns.strides[0], rows[0].strides[0]);
        if width == out.len() && step <= 1 {
            return parallel.for_chunks(out, 4 * TASK_ELEMENTS, |start, out, _| match step {
                0 => out.fill(x[0]),
                _ => out.copy_from_slice(&x[start..][..out.len()]),
            });
        }
        if let ((2, 1), [half, pixel]) = ((width, row_stride), rows) {
            return shuffle_channels(x, [pixel.strides[0], step], half.size, out, parallel);
        }
        // In a transposing copy, a task needs enough rows to use whole cache lines of the input.
        let task = task_of_rows(width).max(if step > 1 { 16 * width } else { 0 });
        parallel.for_chunks(out, task, |start, mut out, _| {
            let mut row = start / width;
            while !out.is_empty() {
                let count = (rows[0].size - row % rows[0].size).min(out.len() / width);
                let to = out.split_off_mut(..count * width).expect("they are whole rows");
                let from = &x[strided::offset(rows, 0, row)..];
                if step == 1 {
                    for (index, to) in to.chunks_exact_mut(width).enumerate() {
                        copy_short(&from[index * row_stride..][..width], to);
                    }
                } else {
                    gather(from, [row_stride, step], to, [count, width]);
                }
                row += count;
            }
        });
    }

    /// The width and the stride of the columns that it copies, if the input is a matrix.
    pub fn as_columns(&self) -> Option<[usize; 2]> {
        match &self.axes[..] {
            [columns, rows] if columns.strides[0] == 1 && rows.size > 1 => {
                Some([columns.size, rows.strides[0]])
            }
            _ => None,
        }
    }

    /// The bytes that the copy holds on the heap.
    pub fn heap_bytes(&self) -> usize {
        strided::heap_bytes(&self.axes)
    }
}

/// Takes `half` elements from each of two places in turn, for each pixel: ShuffleNet's transpose,
/// in a form that the compiler vectorises.
fn shuffle_channels<T: Copy + Send + Sync>(
    x: &[T],
    [pixel_stride, second]: [usize; 2],
    half: usize,
    out: &mut [T],
    parallel: &mut ParallelContext,
) {
    parallel.for_chunks(out, task_of_rows(2 * half), |start, out, _| {
        for (pixel, out) in (start / (2 * half)..).zip(out.as_chunks_mut().0.chunks_exact_mut(half))
        {
            let from = &x[pixel * pixel_stride..];
            zip_into(&from[..half], &from[second..][..half], out);
        }
    });
}

fn zip_into<T: Copy>(first: &[T], second: &[T], out: &mut [[T; 2]]) {
    let ((firsts, first), (seconds, second)) = (first.as_chunks::<4>(), second.as_chunks::<4>());
    let (quads, rest) = out.as_chunks_mut::<4>();
    for ((out, a), b) in quads.iter_mut().zip(firsts).zip(seconds) {
        *out = std::array::from_fn(|at| [a[at], b[at]]);
    }
    rest.iter_mut().zip(first).zip(second).for_each(|((out, &a), &b)| *out = [a, b]);
}

/// Fills the row-major matrix `to`, with the longer side in the inner loop.
fn gather<T: Copy>(
    from: &[T],
    [row_stride, step]: [usize; 2],
    to: &mut [T],
    [rows, width]: [usize; 2],
) {
    let last =
        checked_product([rows - 1, row_stride]).saturating_add(checked_product([width - 1, step]));
    assert!(last < from.len() && to.len() == checked_product([rows, width]));
    let mut copy = |row: usize, column: usize| {
        // SAFETY: the last element of each matrix was just checked.
        unsafe {
            *to.get_unchecked_mut(row * width + column) =
                *from.get_unchecked(row * row_stride + column * step)
        };
    };
    // The longer side is cut into blocks, whose cache lines stay until every element has been used.
    const BLOCK: usize = 32;
    for first in (0..rows.max(width)).step_by(BLOCK) {
        let block = first..rows.max(width).min(first + BLOCK);
        if rows > width {
            (0..width).for_each(|column| block.clone().for_each(|row| copy(row, column)));
        } else {
            (0..rows).for_each(|row| block.clone().for_each(|column| copy(row, column)));
        }
    }
}

/// Concatenates `parts`, each of `rows` rows, along their columns.
pub fn concatenate(parts: &[&[u8]], rows: usize, out: &mut [u8], parallel: &mut ParallelContext) {
    let (width, widths) =
        (out.len() / rows, Vec::from_iter(parts.iter().map(|part| part.len() / rows)));
    parallel.for_chunks(out, (4 * TASK_ELEMENTS).div_ceil(width) * width, |start, out, _| {
        for (row, mut out) in (start / width..).zip(out.chunks_exact_mut(width)) {
            for (part, &width) in parts.iter().zip(&widths) {
                copy_short(
                    &part[row * width..][..width],
                    out.split_off_mut(..width).expect("the parts fill a row"),
                );
            }
        }
    });
}

/// Gathers the rows at `picks` from each `[size, width]` matrix of `x`.
pub fn pick_rows<T: Copy + Send + Sync>(
    x: &[T],
    [size, width]: [usize; 2],
    picks: &[usize],
    out: &mut [T],
    parallel: &mut ParallelContext,
) {
    parallel.for_chunks(out, task_of_rows(width), |start, mut out, _| {
        let (mut matrix, mut first) = (start / width / picks.len(), start / width % picks.len());
        while !out.is_empty() {
            let (from, picks) = (&x[matrix * size * width..][..size * width], &picks[first..]);
            let to = out.split_off_mut(..out.len().min(picks.len() * width)).expect("it has them");
            // Rows of a few elements, such as an image's pixels, get loops for their length.
            match width {
                1 => pick(from, 1, picks, to),
                2 => pick(from, 2, picks, to),
                3 => pick(from, 3, picks, to),
                4 => pick(from, 4, picks, to),
                _ => pick(from, width, picks, to),
            }
            (matrix, first) = (matrix + 1, 0);
        }
    });
}

#[inline(always)]
fn pick<T: Copy>(from: &[T], width: usize, picks: &[usize], to: &mut [T]) {
    for (to, &pick) in to.chunks_exact_mut(width).zip(picks) {
        to.copy_from_slice(&from[pick * width..][..width]);
    }
}

/// `copy_from_slice`, without the call when there are only a few elements.
#[inline(always)]
fn copy_short<T: Copy>(from: &[T], to: &mut [T]) {
    match (from, to) {
        ([a], [x]) => *x = *a,
        ([a, b], [x, y]) => (*x, *y) = (*a, *b),
        (from, to) => to.copy_from_slice(from),
    }
}
