//! A network's first convolution, straight from the NCHW image. Its few channels make runs too
//! short for the GEMM, so here a tile's pixels are a constant distance apart in padded copies of
//! the rows. The weights and the order of the sums are the direct convolution's, and so are the
//! bits.

use super::geometry::Line;
use super::{Convolution, DirectFilter, Geometry};
use crate::buffer::Scratch;
use crate::elementwise::PostOps;
use crate::matrix::Block;
use crate::simd::{Simd, Vectorized, unroll};

/// The most channels that the image may have.
const MAX_CHANNELS: usize = 4;

/// The narrowest output whose rows repay their copies and a last tile that is partly empty.
const MIN_WIDTH: usize = 24;

/// The most pixels of a register tile.
const MAX_TILE: usize = 16;

/// The output pixels whose input is copied at a time, and stays in the L1 cache.
const SEGMENT: usize = 192;

impl DirectFilter {
    /// Whether the filter can read an NCHW image, in place of its NHWC transpose.
    pub fn takes_planes(&self, geometry: &Geometry) -> bool {
        (self.packed.count, self.packed.layout.fold, geometry.dilation[1]) == (1, 1, 1)
            && self.inputs() <= MAX_CHANNELS
            && geometry.stride[1] <= 2
            && geometry.output[1] >= MIN_WIDTH
    }

    /// Computes a block of pixels, with all their channels, from an NCHW image.
    pub(crate) fn fill_from_planes(
        &self,
        conv: &Convolution,
        block: &mut Block,
        scratch: &mut Scratch,
    ) {
        let (geometry, layout, channels) = (conv.geometry, self.packed.layout, self.inputs());
        assert!(self.takes_planes(geometry));
        let pitch = (SEGMENT + MAX_TILE) * geometry.stride[1] + self.size[1];
        let [copies] = scratch.split([self.size[0] * channels * pitch]);
        let taps = Vec::from_iter((0..layout.depth).map(|depth| {
            let (tap, channel) = (depth / channels, depth % channels);
            (tap / self.size[1] * channels + channel) * pitch + tap % self.size[1]
        }));

        let (isa, mut done) = (layout.isa, 0);
        for line in geometry.lines(block.rows()) {
            for first in line.columns.clone().step_by(SEGMENT) {
                let count = SEGMENT.min(line.columns.end - first);
                self.copy_rows(
                    conv,
                    &Line { columns: first..first + count, ..line },
                    copies,
                    pitch,
                );
                let mut part = block.part(done..done + count);
                for column in (0..layout.columns).step_by(layout.panel_width()) {
                    let (width, panel) =
                        self.packed.matrix(0, conv.blocking).part(column, 0..layout.depth);
                    let out = &mut part.with_columns(column..layout.columns.min(column + width));
                    let tiles = Tiles {
                        copies,
                        taps: &taps,
                        panel,
                        post_ops: conv.post_ops.within(out),
                        out,
                    };
                    macro_rules! by_shape {
                        ($($vectors:literal)+) => {
                            match (width / isa.lanes(), geometry.stride[1]) {
                                $(($vectors, 1) => isa.run(StemKernel::<$vectors, 1>(tiles)),)+
                                $(($vectors, 2) => isa.run(StemKernel::<$vectors, 2>(tiles)),)+
                                shape => unreachable!("no tile has the shape {shape:?}"),
                            }
                        };
                    }
                    by_shape!(1 2 3 4);
                }
                done += count;
            }
        }
    }

    /// Copies each channel of each row under the windows of `line`, with zeros for the padding.
    fn copy_rows(&self, conv: &Convolution, line: &Line, copies: &mut [f32], pitch: usize) {
        let (geometry, channels, [height, width]) =
            (conv.geometry, self.inputs(), conv.geometry.input);
        let left = geometry.cell(1, line.columns.start, 0);
        let length = (line.columns.len() + MAX_TILE) * geometry.stride[1] + self.size[1];
        let inside = left.max(0)..(left + length as isize).min(width as isize);
        for (ky, copies) in copies.chunks_exact_mut(channels * pitch).enumerate() {
            let y = geometry.cell(0, line.row, ky) as usize;
            for (channel, copy) in copies.chunks_exact_mut(pitch).enumerate() {
                if y >= height || inside.is_empty() {
                    copy[..length].fill(0.0);
                    continue;
                }
                let row = conv.x.at(((line.image * channels + channel) * height + y) * width);
                let (before, rest) = copy[..length].split_at_mut((inside.start - left) as usize);
                let (cells, after) = rest.split_at_mut(inside.len());
                before.fill(0.0);
                cells.copy_from_slice(&row[inside.start as usize..inside.end as usize]);
                after.fill(0.0);
            }
        }
    }
}

/// The tiles of one segment and one panel.
struct Tiles<'a, 'b> {
    copies: &'a [f32],
    /// The offset in `copies` of the first pixel's cell, for each step of depth.
    taps: &'a [usize],
    panel: &'a [f32],
    post_ops: PostOps<'a>,
    out: &'a mut Block<'b>,
}

struct StemKernel<'a, 'b, const VECTORS: usize, const STRIDE: usize>(Tiles<'a, 'b>);

impl<const VECTORS: usize, const STRIDE: usize> Vectorized for StemKernel<'_, '_, VECTORS, STRIDE> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Tiles { copies, taps, panel, post_ops, out } = self.0;
        let height = const { tile_pixels(S::REGISTERS, VECTORS) };
        let (pixels, columns, stride) = (out.rows().len(), out.columns().len(), out.stride());
        let farthest = taps[taps.len() - 1] + (pixels + height) * STRIDE;
        assert!(farthest <= copies.len() && panel.len() == taps.len() * VECTORS * S::LANES);
        let (mut biases, mut lanes) = ([s.splat(0.0); VECTORS], [S::LANES; VECTORS]);
        lanes[VECTORS - 1] = columns - (VECTORS - 1) * S::LANES;
        assert!(lanes[VECTORS - 1] <= S::LANES);
        if let Some(bias) = post_ops.bias {
            for v in 0..VECTORS {
                biases[v] = s.read(&bias[v * S::LANES..]);
            }
        }

        for first in (0..pixels).step_by(height) {
            let (mut sums, live) = ([biases; MAX_TILE], pixels - first);
            // SAFETY: the last tap is the farthest, and the assertions have checked it for every
            // tile, and the panel. Only the block's own pixels and channels are accessed in it
            // and in the residual, which has been cut to it.
            unsafe {
                for (depth, &tap) in taps.iter().enumerate() {
                    let cells = copies.as_ptr().add(tap + first * STRIDE);
                    let mut weights = biases;
                    for v in 0..VECTORS {
                        weights[v] = s.load(panel.as_ptr().add((depth * VECTORS + v) * S::LANES));
                    }
                    unroll!(for pixel in 0..height => {
                        let x = s.splat(*cells.add(pixel * STRIDE));
                        for v in 0..VECTORS {
                            let sum = s.mul_add(x, weights[v], sums[pixel][v]);
                            sums[pixel][v] = s.in_register(sum);
                        }
                    });
                }
                if let Some(residual) = post_ops.residual {
                    unroll!(for pixel in 0..height => {
                        let row = residual.at((first + pixel.min(live - 1)) * stride).as_ptr();
                        for v in 0..VECTORS {
                            let addend = s.load_first(row.add(v * S::LANES), lanes[v]);
                            sums[pixel][v] = s.add(sums[pixel][v], addend);
                        }
                    });
                }
                post_ops.activation.apply(s, &mut sums.as_flattened_mut()[..height * VECTORS]);
                let to = out.as_mut_ptr().add(first * stride);
                unroll!(for pixel in 0..height.min(live) => {
                    for v in 0..VECTORS {
                        let to = to.add(pixel * stride + v * S::LANES);
                        s.store_first(to, lanes[v], sums[pixel][v]);
                    }
                });
            }
        }
    }
}

/// The pixels of a register tile. Three quarters of the registers accumulate.
const fn tile_pixels(registers: usize, vectors: usize) -> usize {
    let pixels = registers * 3 / 4 / vectors;
    if pixels < MAX_TILE { pixels } else { MAX_TILE }
}
