//! Softmax and layer normalisation.

use crate::math;
use crate::matrix::{Block, Split, TASK_ELEMENTS, TaskGrid, TaskOrder, task_of_rows};
use crate::simd::{Isa, MAX_LANES, Simd, Vectorized};
use crate::size::checked_product;
use crate::thread_pool::ParallelContext;

/// The softmax of `x`, of shape `[outer, size, inner]`, along its middle axis.
pub fn softmax(
    isa: Isa,
    x: &[f32],
    [outer, size, inner]: [usize; 3],
    out: &mut [f32],
    parallel: &mut ParallelContext,
) {
    if inner == 1 {
        return parallel.for_chunks(out, task_of_rows(size), |start, out, _| {
            let x = &x[start..][..out.len()];
            match size {
                2 => isa.run(ShortSoftmax::<2> { x, out }),
                3 => isa.run(ShortSoftmax::<3> { x, out }),
                4 => isa.run(ShortSoftmax::<4> { x, out }),
                _ => isa.run(Softmax { x: Some(x), width: size, out }),
            }
        });
    }
    let grid = TaskGrid {
        rows: Split::even(
            checked_product([outer, size]),
            TASK_ELEMENTS.div_ceil(size * inner) * size,
        ),
        columns: Split::even(inner, TASK_ELEMENTS.div_ceil(size).next_multiple_of(MAX_LANES)),
        order: TaskOrder::Across,
    };
    parallel.for_blocks(out, grid, |block, _| isa.run(SoftmaxOfColumns { x, size, block }));
}

/// Brings each row, as wide as `scale`, to mean 0 and variance 1, and then scales and shifts it.
pub fn layer_norm(
    isa: Isa,
    [x, scale, bias]: [&[f32]; 3],
    epsilon: f32,
    out: &mut [f32],
    parallel: &mut ParallelContext,
) {
    parallel.for_chunks(out, task_of_rows(scale.len()), |start, out, _| {
        isa.run(LayerNorm { x: &x[start..][..out.len()], scale, bias, epsilon, out });
    });
}

pub(crate) fn softmax_in_place(isa: Isa, rows: &mut [f32], width: usize) {
    isa.run(Softmax { x: None, width, out: rows });
}

struct Softmax<'a> {
    /// The input, or `None` to work in place on `out`.
    x: Option<&'a [f32]>,
    width: usize,
    out: &'a mut [f32],
}

/// The number of rows that are interleaved. A short row's maximum and sum each end in a long
/// dependency chain, whose latency its neighbours hide.
const ROWS_IN_TURN: usize = 8;

impl Vectorized for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { x, width, out } = self;
        let (whole, step) =
            (width / S::LANES * S::LANES, (4096 / width).clamp(1, ROWS_IN_TURN) * width);
        for (start, out) in (0..).step_by(step).zip(out.chunks_mut(step)) {
            let mut found = [0.0; ROWS_IN_TURN];
            let given = x.map(|x| &x[start..][..out.len()]);
            for (x, found) in given.unwrap_or(out).chunks_exact(width).zip(&mut found) {
                let mut max = [s.read_or(&x[whole..], f32::NEG_INFINITY); 2];
                for x in x.chunks_exact(S::LANES) {
                    max = [max[1], s.max(s.read(x), max[0])];
                }
                *found = s.reduce(s.max(max[0], max[1]), |a, b| if a > b { a } else { b });
            }
            for (row, (out, found)) in out.chunks_exact_mut(width).zip(&mut found).enumerate() {
                let (max, mut sum) = (s.splat(*found), s.splat(0.0));
                let x = given.map(|x| &x[row * width..][..width]);
                for at in (0..whole).step_by(S::LANES) {
                    let exp =
                        math::exp(s, s.sub(s.read(&x.unwrap_or(out)[at..at + S::LANES]), max));
                    sum = s.add(sum, exp);
                    s.write(&mut out[at..at + S::LANES], exp);
                }
                if whole < width {
                    let tail = s.read_or(&x.unwrap_or(out)[whole..], f32::NEG_INFINITY);
                    let exp = math::exp(s, s.sub(tail, max));
                    sum = s.add(sum, exp);
                    s.write(&mut out[whole..], exp);
                }
                *found = 1.0 / s.reduce(sum, |a, b| a + b);
            }
            for (out, &factor) in out.chunks_exact_mut(width).zip(&found) {
                for out in out.chunks_mut(S::LANES) {
                    s.write(out, s.mul(s.read(out), s.splat(factor)));
                }
            }
        }
    }
}

/// The softmax of rows that are far shorter than a vector, such as a segmenter's two classes. The
/// exponentials are taken of all rows as one run.
struct ShortSoftmax<'a, const WIDTH: usize> {
    x: &'a [f32],
    out: &'a mut [f32],
}

impl<const WIDTH: usize> Vectorized for ShortSoftmax<'_, WIDTH> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { x, out } = self;
        for (x, out) in x.as_chunks::<WIDTH>().0.iter().zip(out.as_chunks_mut::<WIDTH>().0) {
            let max = x.iter().fold(x[0], |max, &x| if x > max { x } else { max });
            *out = x.map(|x| x - max);
        }
        for at in (0..out.len()).step_by(S::LANES) {
            let exp = math::exp(s, s.read(&out[at..]));
            s.write(&mut out[at..], exp);
        }
        for out in out.as_chunks_mut::<WIDTH>().0 {
            let factor = 1.0 / out.iter().sum::<f32>();
            *out = out.map(|exp| exp * factor);
        }
    }
}

struct SoftmaxOfColumns<'a> {
    x: &'a [f32],
    size: usize,
    /// The output block, whose height is a multiple of `size`.
    block: Block<'a>,
}

impl Vectorized for SoftmaxOfColumns<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { x, size, mut block } = self;
        let (rows, columns, stride) = (block.rows(), block.columns(), block.stride());
        assert!(rows.len().is_multiple_of(size));
        let corner = rows.start * stride + columns.start;
        let (x, out) = (&x[corner..], block.as_mut_ptr());
        for top in (0..rows.len()).step_by(size) {
            for left in (0..columns.len()).step_by(S::LANES) {
                let count = S::LANES.min(columns.len() - left);
                let first = top * stride + left;
                let mut max = s.splat(f32::NEG_INFINITY);
                for row in 0..size {
                    max = s.max(s.read(&x[first + row * stride..][..count]), max);
                }
                let mut sum = s.splat(0.0);
                for row in 0..size {
                    let at = first + row * stride;
                    let exp = math::exp(s, s.sub(s.read(&x[at..][..count]), max));
                    sum = s.add(sum, exp);
                    // SAFETY: the block has whole runs of rows, and so these `count` elements.
                    unsafe { s.store_first(out.add(at), count, exp) };
                }
                let factor = s.div(s.splat(1.0), sum);
                for row in 0..size {
                    // SAFETY: likewise.
                    unsafe {
                        let at = out.add(first + row * stride);
                        s.store_first(at, count, s.mul(s.load_first(at, count), factor));
                    }
                }
            }
        }
    }
}

struct LayerNorm<'a> {
    x: &'a [f32],
    scale: &'a [f32],
    bias: &'a [f32],
    epsilon: f32,
    out: &'a mut [f32],
}

impl Vectorized for LayerNorm<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let width = self.scale.len();
        let (whole, bias) = (width / S::LANES * S::LANES, &self.bias[..width]);
        for (x, out) in self.x.chunks_exact(width).zip(self.out.chunks_exact_mut(width)) {
            let mut sum = s.read(&x[whole..]);
            for x in x.chunks_exact(S::LANES) {
                sum = s.add(sum, s.read(x));
            }
            let mean = s.reduce(sum, |a, b| a + b) / width as f32;

            // A second pass, since the mean square less the squared mean cancels badly.
            let tail = s.sub(s.read_or(&x[whole..], mean), s.splat(mean));
            let mut squares = s.mul(tail, tail);
            for x in x.chunks_exact(S::LANES) {
                let deviation = s.sub(s.read(x), s.splat(mean));
                squares = s.mul_add(deviation, deviation, squares);
            }
            let variance = s.reduce(squares, |a, b| a + b) / width as f32;
            let factor = s.splat(1.0 / (variance + self.epsilon).sqrt());

            for at in (0..width).step_by(S::LANES) {
                let normal = s.mul(s.sub(s.read(&x[at..]), s.splat(mean)), factor);
                s.write(
                    &mut out[at..],
                    s.mul_add(normal, s.read(&self.scale[at..]), s.read(&bias[at..])),
                );
            }
        }
    }
}
