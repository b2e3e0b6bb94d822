//! Depthwise convolution. A register tile is one vector of channels by a few pixels of an output
//! row.

use std::io;
use std::ops::Range;

use super::geometry::Line;
use super::{Convolution, Geometry};
use crate::buffer::Buffer;
use crate::elementwise::{Activation, PostOps};
use crate::math::flush;
use crate::matrix::{Block, Split, TASK_ELEMENTS, TaskGrid, TaskOrder};
use crate::simd::{Isa, Simd, Vectorized};
use crate::size::checked_product;
use crate::thread_pool::ParallelContext;

/// The pixels of a register tile: enough accumulators to hide the latency of a multiply-add. With
/// registers to spare, twice as many share each load.
const PIXELS: usize = 8;
const DOUBLE: usize = 2 * PIXELS;

/// The output rows whose tiles take turns, so that the cells they share are still in the L1 cache.
const ROWS_IN_TURN: usize = 4;

/// The most bytes of input that one row of a strip should read, and a strip's least width in
/// pixels.
const WINDOW_BYTES: usize = 256 << 10;
const MIN_STRIP: usize = 48;

/// A filter with one input channel for each output channel.
pub struct DepthwiseFilter {
    isa: Isa,
    /// The weights, ordered by vector of channels and then by tap.
    packed: Buffer,
    pub(super) channels: usize,
    pub(crate) size: [usize; 2],
}

impl DepthwiseFilter {
    /// Packs `weights` of shape `[channels, 1, height, width]`.
    pub fn new(isa: Isa, weights: &[f32], size: [usize; 2]) -> io::Result<Self> {
        let (taps, lanes) = (checked_product(size), isa.lanes());
        let channels = weights.len() / taps;
        let mut packed = Buffer::of_floats(channels.next_multiple_of(lanes) * taps)?;
        for (channel, weights) in weights.chunks_exact(taps).enumerate() {
            for (tap, &weight) in weights.iter().enumerate() {
                packed.floats_mut()[(channel / lanes * taps + tap) * lanes + channel % lanes] =
                    flush(weight);
            }
        }
        Ok(Self { isa, packed, channels, size })
    }

    pub(super) fn bytes(&self) -> usize {
        self.packed.resident(self.packed.len())
    }

    pub(super) fn grid(&self, geometry: &Geometry, parallel: &ParallelContext) -> TaskGrid {
        let lines =
            (geometry.batch * geometry.output[0] / (2 * parallel.threads())).min(ROWS_IN_TURN);
        let usual = (TASK_ELEMENTS / 2).div_ceil(self.channels).max(lines * geometry.output[1]);
        let pixels = parallel.blocking.rows_or(usual);
        let (rows, columns) = (
            self.strips(geometry, pixels, parallel.threads()),
            Split::even(self.channels, self.channels),
        );
        TaskGrid { rows, columns, order: TaskOrder::Strips }
    }

    /// Divides the output into tasks of about `pixels` pixels, for [`TaskOrder::Strips`]. A wide
    /// image is done in vertical strips, so that an input row is still in cache when the next
    /// output row needs it, and so is one that has fewer rows than there are threads.
    pub(crate) fn strips(&self, geometry: &Geometry, pixels: usize, threads: usize) -> Split {
        let (lines, width) = (geometry.batch * geometry.output[0], geometry.output[1]);
        let column_bytes = 4 * self.channels * self.size[0] * geometry.stride[1];
        let strips = width.div_ceil((WINDOW_BYTES / column_bytes).max(MIN_STRIP));
        let for_threads = if threads > lines { (2 * threads).div_ceil(lines) } else { 1 };
        let strips = strips.max(for_threads.min(width / DOUBLE));
        match strips {
            1 => Split::even(lines * width, ((pixels + width / 2) / width).max(1) * width),
            _ => Split {
                groups: lines,
                group: width,
                piece: width.div_ceil(strips).next_multiple_of(PIXELS),
            },
        }
    }

    /// Computes a block of pixels, with all their channels.
    pub(super) fn fill(&self, conv: &Convolution, block: &mut Block) {
        assert!(conv.post_ops.residual.is_none() && block.stride() == self.channels);
        conv.geometry.check(self.channels, self.size, DOUBLE);
        let (lines, mut rest) = (conv.geometry.lines(block.rows()), block.as_mut_slice());
        let row = |line: Line| {
            let out = rest.split_off_mut(..line.columns.len() * self.channels);
            self.output_row(conv, line, out.expect("the block has them"))
        };
        let mut rows = Vec::from_iter(lines.map(row));
        for alike in rows.chunk_by_mut(|one, next| one.columns == next.columns) {
            alike.chunks_mut(ROWS_IN_TURN).for_each(|rows| self.fill_rows(conv, rows));
        }
    }

    fn output_row<'a>(
        &self,
        conv: &Convolution<'a>,
        Line { image, row, columns }: Line,
        out: &'a mut [f32],
    ) -> OutputRow<'a> {
        let (geometry, [height, width]) = (conv.geometry, conv.geometry.input);
        let (top, dilation) = (geometry.cell(0, row, 0), geometry.dilation[0]);
        let taps_to = |y: isize| ((y - top).max(0) as usize).div_ceil(dilation).min(self.size[0]);
        let (tap_rows, length) = (taps_to(0)..taps_to(height as isize), width * self.channels);
        let input = match tap_rows.len() {
            0 => &[],
            count => {
                let first = image * height + geometry.cell(0, row, tap_rows.start) as usize;
                &conv.x.at(first * length)[..((count - 1) * dilation + 1) * length]
            }
        };
        OutputRow { input, tap_rows, columns, out }
    }

    fn fill_rows(&self, conv: &Convolution, rows: &mut [OutputRow]) {
        let Convolution { geometry, post_ops, .. } = *conv;
        let rows = Rows { filter: self, geometry, post_ops, rows };
        // With a known width and stride, a loaded pixel serves every tap that covers it.
        match (self.size[1], geometry.stride[1], geometry.dilation[1]) {
            (3, 1, 1) => self.isa.run(DepthwiseKernel::<3, 1>(rows)),
            (3, 2, 1) => self.isa.run(DepthwiseKernel::<3, 2>(rows)),
            (5, 1, 1) => self.isa.run(DepthwiseKernel::<5, 1>(rows)),
            (5, 2, 1) => self.isa.run(DepthwiseKernel::<5, 2>(rows)),
            (7, 1, 1) => self.isa.run(DepthwiseKernel::<7, 1>(rows)),
            (7, 2, 1) => self.isa.run(DepthwiseKernel::<7, 2>(rows)),
            (9, 1, 1) => self.isa.run(DepthwiseKernel::<9, 1>(rows)),
            _ => self.isa.run(DepthwiseKernel::<ANY, ANY>(rows)),
        }
    }
}

/// Rows of output that have the same columns. They exist only within [`DepthwiseFilter::fill`],
/// which has checked the geometry.
struct Rows<'a, 'b> {
    filter: &'a DepthwiseFilter,
    geometry: &'a Geometry,
    post_ops: PostOps<'a>,
    rows: &'a mut [OutputRow<'b>],
}

struct OutputRow<'a> {
    /// The input's rows, from the first of `tap_rows` to the last.
    input: &'a [f32],
    /// The window's rows that are inside the image.
    tap_rows: Range<usize>,
    /// The columns of the row that `out` covers.
    columns: Range<usize>,
    out: &'a mut [f32],
}

/// Stands for a filter width and a stride that are known only at run time.
const ANY: usize = 0;

struct DepthwiseKernel<'a, 'b, const WIDTH: usize, const STRIDE: usize>(Rows<'a, 'b>);

impl<const WIDTH: usize, const STRIDE: usize> Vectorized
    for DepthwiseKernel<'_, '_, WIDTH, STRIDE>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, s: S) {
        let Rows { filter, geometry, post_ops, .. } = self.0;
        let columns = self.0.rows[0].columns.clone();
        let activation = &post_ops.activation;
        // A last vector of channels that is not full is loaded whole, and runs into these pixels.
        let overread = (filter.channels.next_multiple_of(S::LANES) - 1) / filter.channels;
        let mut first = columns.start;
        while first < columns.end {
            let inside = |pixels: usize| {
                geometry.cell(1, first, 0) >= 0
                    && geometry.cell(1, first + pixels - 1, filter.size[1] - 1)
                        < geometry.input[1] as isize - overread as isize
                    && first + pixels <= columns.end
            };
            let double = const { S::REGISTERS >= 32 && STRIDE == 1 } && inside(DOUBLE);
            let single = inside(PIXELS);
            // SAFETY: `first` is in the line, `inside` has vouched for the tiles that claim to be
            // so, and the channels are the filter's.
            unsafe {
                for at in (0..filter.channels).step_by(S::LANES) {
                    let lanes = S::LANES.min(filter.channels - at);
                    for row in 0..self.0.rows.len() {
                        let corner = [row, first, at];
                        if double {
                            self.tile::<S, DOUBLE, true>(s, corner, lanes, activation);
                        } else if single {
                            self.tile::<S, PIXELS, true>(s, corner, lanes, activation);
                        } else if lanes == S::LANES {
                            self.tile::<S, PIXELS, false>(s, corner, S::LANES, activation);
                        } else {
                            self.tile::<S, PIXELS, false>(s, corner, lanes, activation);
                        }
                    }
                }
            }
            first += if double { DOUBLE } else { PIXELS };
        }
    }
}

impl<const WIDTH: usize, const STRIDE: usize> DepthwiseKernel<'_, '_, WIDTH, STRIDE> {
    /// Computes `lanes` channels of `COUNT` pixels, from pixel `first` on.
    ///
    /// # Safety
    /// Those channels must exist and fit in a vector, and `out` must have the first pixel. If the
    /// pixels are `INSIDE` it must have all, none may have padding to its left or right, and
    /// the row must have a whole vector at each of their cells.
    #[inline(always)]
    unsafe fn tile<S: Simd, const COUNT: usize, const INSIDE: bool>(
        &mut self,
        s: S,
        [row, first, channel]: [usize; 3],
        lanes: usize,
        activation: &Activation,
    ) {
        let Rows { filter, geometry, post_ops, .. } = self.0;
        let row = &mut self.0.rows[row];
        let (channels, [rows, columns], width) = (filter.channels, filter.size, geometry.input[1]);
        let left = geometry.cell(1, first, 0);
        let bias = match post_ops.bias {
            Some(bias) => s.read(&bias[channel..][..lanes]),
            None => s.splat(0.0),
        };
        let mut sums = [bias; COUNT];
        let weights = filter.packed.floats()[channel * rows * columns..]
            [..rows * columns * S::LANES]
            .as_ptr();
        // SAFETY: the weights were just checked. No cell wraps in a checked geometry, so `tap_rows`
        // and the tests of each column keep the loads inside the image. The stores are of pixels
        // that the line has.
        unsafe {
            for ky in row.tap_rows.clone() {
                let y = (ky - row.tap_rows.start) * geometry.dilation[0];
                let line = row.input.as_ptr().add(y * width * channels + channel);
                let weights = weights.add(ky * columns * S::LANES);
                if WIDTH == ANY {
                    for kx in 0..columns {
                        let weight = s.load(weights.add(kx * S::LANES));
                        for pixel in 0..COUNT {
                            let x = geometry.cell(1, first + pixel, kx) as usize;
                            if INSIDE || x < width {
                                sums[pixel] = s.mul_add(
                                    s.load_first(line.add(x * channels), lanes),
                                    weight,
                                    sums[pixel],
                                );
                            }
                        }
                    }
                    continue;
                }
                let mut taps = [bias; WIDTH];
                for kx in 0..WIDTH {
                    taps[kx] = s.load(weights.add(kx * S::LANES));
                }
                macro_rules! each_column {
                    ($($column:literal)+) => {$(
                        let x = (left + $column) as usize;
                        if $column < (COUNT - 1) * STRIDE + WIDTH && (INSIDE || x < width) {
                            let value = match INSIDE || lanes == S::LANES {
                                true => s.load(line.add(x * channels)),
                                false => s.load_first(line.add(x * channels), lanes),
                            };
                            for pixel in 0..COUNT {
                                if let Some(&tap) = taps.get(($column as usize).wrapping_sub(pixel * STRIDE)) {
                                    sums[pixel] = s.mul_add(value, tap, sums[pixel]);
                                }
                            }
                        }
                    )+};
                }
                debug_assert!((COUNT - 1) * STRIDE + WIDTH <= 24);
                each_column!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
            }
            activation.apply(s, &mut sums);
            let out = row.out.as_mut_ptr().add((first - row.columns.start) * channels + channel);
            for pixel in 0..COUNT {
                if INSIDE || first + pixel < row.columns.end {
                    s.store_first(out.add(pixel * channels), lanes, sums[pixel]);
                }
            }
        }
    }
}
