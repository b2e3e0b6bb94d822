//! Pooling and resizing of NHWC images. Tables say what each output row and column is made from.
//!
//! The axes are done one after the other. Down the image, whole rows are combined as plain runs of
//! floats. Across it, a pixel is written in whole vectors, and the next overwrites what is too
//! much. So neither pass slows down much when the channels are few.

use std::ops::Range;

use crate::buffer::Scratch;
use crate::matrix::task_of_rows;
use crate::simd::{Isa, MAX_LANES, Simd, Vectorized};
use crate::slab::Slab;
use crate::thread_pool::ParallelContext;

/// A pooling or resizing kernel, which computes each output pixel from the input pixels that its
/// row's and its column's table entries name.
#[derive(Debug)]
pub struct Resample {
    isa: Isa,
    /// The input's `[height, width, channels]`.
    input: [usize; 3],
    mode: ResampleMode,
}

/// The operation of a [`Resample`], with a table for the output's rows and one for its columns.
#[derive(Debug)]
pub enum ResampleMode {
    /// Max pooling over ranges of cells. An empty range gives `f32::MIN`.
    Max([Vec<Range<usize>>; 2]),
    /// Average pooling: the sum of the cells, over the product of the two divisors.
    Average([Vec<(Range<usize>, usize)>; 2]),
    /// Linear interpolation. An entry is two cells, and the weight of the second.
    Linear([Vec<(usize, usize, f32)>; 2]),
}

impl Resample {
    /// Makes the kernel for images of `[height, width, channels]`.
    pub fn new(isa: Isa, input: [usize; 3], mode: ResampleMode) -> Self {
        Self { isa, input, mode }
    }

    /// Computes all of `out`.
    pub fn run(&self, x: &[f32], out: &mut [f32], parallel: &mut ParallelContext) {
        let line = self.sizes().0[1] * self.input[2];
        parallel.for_chunks(out, task_of_rows(line), |start, out, scratch| {
            self.fill(x.into(), start / line, out, scratch);
        });
    }

    /// Computes whole rows from `first_line` on, which counts through all images.
    pub(crate) fn fill(&self, x: Slab, first_line: usize, out: &mut [f32], scratch: &mut Scratch) {
        let ([_, width], channels) = (self.sizes().0, self.input[2]);
        let lines = match self.mode {
            ResampleMode::Linear(_) => scratch.split([width * channels; 2]),
            _ => scratch.split([self.input[1] * channels + MAX_LANES, 0]),
        };
        self.isa.run(Rows { resample: self, x, first_line, lines, out });
    }

    /// The input's whole rows that some output pixels are made from, as pixels.
    pub(crate) fn reads(&self, pixels: Range<usize>) -> Range<usize> {
        let [height, width] = self.sizes().0;
        let rows = |line: usize| {
            let rows = match &self.mode {
                ResampleMode::Max([rows, _]) => rows[line % height].clone(),
                ResampleMode::Average([rows, _]) => rows[line % height].0.clone(),
                ResampleMode::Linear([rows, _]) => {
                    let (top, bottom, weight) = rows[line % height];
                    let bottom = if weight == 0.0 { top } else { bottom };
                    top.min(bottom)..top.max(bottom) + 1
                }
            };
            let first = line / height * self.input[0];
            first + rows.start.min(self.input[0])..first + rows.end.min(self.input[0])
        };
        let lines = (pixels.start / width..pixels.end.div_ceil(width)).map(rows);
        let all = lines.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        all.start * self.input[1]..all.end * self.input[1]
    }

    /// The bytes that the tables hold on the heap.
    pub fn heap_bytes(&self) -> usize {
        let ([height, width], entry) = self.sizes();
        (height + width) * entry
    }

    /// The output's height and width, and the bytes of one table entry.
    fn sizes(&self) -> ([usize; 2], usize) {
        fn of<T>(tables: &[Vec<T>; 2]) -> ([usize; 2], usize) {
            (tables.each_ref().map(Vec::len), size_of::<T>())
        }
        match &self.mode {
            ResampleMode::Max(tables) => of(tables),
            ResampleMode::Average(tables) => of(tables),
            ResampleMode::Linear(tables) => of(tables),
        }
    }
}

struct Rows<'a> {
    resample: &'a Resample,
    x: Slab<'a>,
    first_line: usize,
    /// Room for the results of the first pass.
    lines: [&'a mut [f32]; 2],
    out: &'a mut [f32],
}

impl Vectorized for Rows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { resample, x, first_line, mut lines, out } = self;
        let ([height, width], [input_height, input_width, channels]) =
            (resample.sizes().0, resample.input);
        let length = input_width * channels;
        let line = |number: usize| &x.at(number * length)[..length];
        // The input rows that `lines` hold stretched, since the next output row often needs them
        // too.
        let mut stretched = [usize::MAX; 2];
        for (number, out) in (first_line..).zip(out.chunks_exact_mut(width * channels)) {
            let (first, row) = (number / height * input_height, number % height);
            match &resample.mode {
                ResampleMode::Max([rows, columns]) => {
                    pool_down::<S, true>(s, x, first, rows[row].clone(), &mut lines[0][..length]);
                    for (column, cells) in columns.iter().enumerate() {
                        pool_across::<S, true>(
                            s,
                            lines[0],
                            cells,
                            channels,
                            1,
                            &mut out[column * channels..],
                        );
                    }
                }
                ResampleMode::Average([rows, columns]) => {
                    let (rows, high) = rows[row].clone();
                    pool_down::<S, false>(s, x, first, rows, &mut lines[0][..length]);
                    for (column, (cells, wide)) in columns.iter().enumerate() {
                        pool_across::<S, false>(
                            s,
                            lines[0],
                            cells,
                            channels,
                            high * wide,
                            &mut out[column * channels..],
                        );
                    }
                }
                ResampleMode::Linear([rows, columns]) => {
                    let (top, bottom, weight) = rows[row];
                    if weight == 0.0 {
                        stretch(s, line(first + top), columns, channels, out);
                        continue;
                    }
                    if stretched[1] == first + top {
                        stretched.reverse();
                        lines.reverse();
                    }
                    for (at, number) in [first + top, first + bottom].into_iter().enumerate() {
                        if std::mem::replace(&mut stretched[at], number) != number {
                            stretch(s, line(number), columns, channels, lines[at]);
                        }
                    }
                    for at in (0..out.len()).step_by(S::LANES) {
                        let (above, below) = (s.read(&lines[0][at..]), s.read(&lines[1][at..]));
                        s.write(&mut out[at..], blend(s, above, below, weight));
                    }
                }
            }
        }
    }
}

/// Sets `out` to the maximum or the sum of some `rows` of the image that begins at line `first`.
#[inline(always)]
fn pool_down<S: Simd, const MAX: bool>(
    s: S,
    x: Slab,
    first: usize,
    rows: Range<usize>,
    out: &mut [f32],
) {
    let (length, neutral) = (out.len(), if MAX { f32::MIN } else { 0.0 });
    if rows.is_empty() {
        return out.fill(neutral);
    }
    let x = &x.at((first + rows.start) * length)[..rows.len() * length];
    for at in (0..length).step_by(S::LANES) {
        let mut result = s.splat(neutral);
        for row in 0..rows.len() {
            result = combine::<S, MAX>(s, result, s.read(&x[row * length + at..]));
        }
        s.write(&mut out[at..], result);
    }
}

/// Pools some `cells` of a line into the pixel that `out` begins with.
#[inline(always)]
fn pool_across<S: Simd, const MAX: bool>(
    s: S,
    line: &[f32],
    cells: &Range<usize>,
    channels: usize,
    divisor: usize,
    out: &mut [f32],
) {
    for channel in (0..channels).step_by(S::LANES) {
        let mut result = s.splat(if MAX { f32::MIN } else { 0.0 });
        for cell in cells.clone() {
            result = combine::<S, MAX>(s, result, s.read(&line[cell * channels + channel..]));
        }
        s.write(
            &mut out[channel..],
            if MAX { result } else { s.div(result, s.splat(divisor as f32)) },
        );
    }
}

#[inline(always)]
fn combine<S: Simd, const MAX: bool>(s: S, result: S::Vector, cell: S::Vector) -> S::Vector {
    if MAX { s.max(cell, result) } else { s.add(result, cell) }
}

/// Interpolates a line across.
#[inline(always)]
fn stretch<S: Simd>(
    s: S,
    line: &[f32],
    columns: &[(usize, usize, f32)],
    channels: usize,
    out: &mut [f32],
) {
    for (column, &(left, right, weight)) in columns.iter().enumerate() {
        let (left, right) = (&line[left * channels..], &line[right * channels..]);
        let out = &mut out[column * channels..];
        for at in (0..channels).step_by(S::LANES) {
            let cell = s.read(&left[at..]);
            let value =
                if weight == 0.0 { cell } else { blend(s, cell, s.read(&right[at..]), weight) };
            s.write(&mut out[at..], value);
        }
    }
}

#[inline(always)]
fn blend<S: Simd>(s: S, a: S::Vector, b: S::Vector, weight: f32) -> S::Vector {
    s.mul_add(a, s.splat(1.0 - weight), s.mul(b, s.splat(weight)))
}
