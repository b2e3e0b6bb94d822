//! Convolution in fewer multiplications, by Winograd's minimal filtering.
//!
//! The image is cut into overlapping patches of 6x6 or 4x4, each of which gives a smaller tile of
//! output. Patch and filter are taken as polynomials and evaluated at as many points along each
//! axis. At each point the channels are mixed by one matrix product over all the patches, and the
//! tile is read off from the results. For a 3x3 filter, 6x6 patches take 4 times fewer
//! multiplications than the direct form and 4 times the weights. Under a dilation, a tile's pixels
//! are that far apart.

mod tiling;
mod transforms;

use std::io;
use std::ops::Range;

pub use tiling::Tiling;

use super::{Convolution, Geometry};
use crate::buffer::Scratch;
use crate::elementwise::PostOps;
use crate::gemm::{self, IndirectRows, PackedMatrix, PanelLayout, PanelRow};
use crate::matrix::{Block, Split, TaskGrid, TaskOrder};
use crate::simd::{CACHE_LINE, Isa};
use crate::thread_pool::ParallelContext;
use transforms::{InputTransform, OutputTransform, Tile};

/// The bytes of a batch of transformed patches and their products. It should fit the L2 cache, yet
/// have at least `MIN_BATCH` patches to share each weight that is fetched.
const BATCH_BYTES: usize = 384 << 10;
const MIN_BATCH: usize = 32;

/// Weights of more bytes come from beyond the L2 cache, and need twice the patches.
const CACHED_BYTES: usize = 1 << 20;

/// A square filter of one group.
pub struct WinogradFilter {
    /// The transformed filter: for each part and each point, a matrix of input by output channels.
    packed: PackedMatrix,
    pub(crate) tiling: Tiling,
}

impl WinogradFilter {
    /// The width of a register tile, in vectors, if so many threads want a narrower one than usual.
    /// Large filters meet small images, which leave only the panels to divide.
    pub fn vectors_for(
        isa: Isa,
        [outputs, inputs]: [usize; 2],
        tiling: Tiling,
        threads: usize,
    ) -> Option<usize> {
        let layout = PanelLayout::new(isa, inputs, outputs, None);
        let is_large = 4 * tiling.weights() * layout.size() > CACHED_BYTES;
        (is_large && threads > 2.max(outputs.div_ceil(layout.panel_width()))).then_some(2)
    }

    /// Transforms and packs `weights` of shape `[outputs, inputs, size, size]`, for a register tile
    /// that is `vectors` wide.
    pub fn new(
        isa: Isa,
        weights: &[f32],
        [outputs, inputs]: [usize; 2],
        tiling: Tiling,
        vectors: Option<usize>,
    ) -> io::Result<Self> {
        let (evaluation, size) = (transforms::filter_transform(tiling), tiling.size);
        let layout = PanelLayout::new(isa, inputs, outputs, vectors).folded(inputs);
        let mut packed = PackedMatrix::zeroed(layout, tiling.weights())?;
        let add = |sum: &mut PanelRow, factor: f32, row: &PanelRow| {
            sum.iter_mut().zip(row).for_each(|(sum, x)| *sum += factor * x);
        };
        let (corners, mut line) = (Vec::from_iter(tiling.corners()), vec![[0.0; _]; size]);
        layout.by_input(weights, size * size, |input, first, taps| {
            let mut matrix = 0;
            for &[top, left] in &corners {
                for down in &evaluation {
                    line.fill([0.0; _]);
                    for (y, &factor) in (top..size).step_by(tiling.stride).zip(down) {
                        for x in (left..size).step_by(tiling.stride).take(tiling.taps) {
                            add(&mut line[x], factor, &taps[y * size + x]);
                        }
                    }
                    for across in &evaluation {
                        let mut sum = [0.0; _];
                        for (x, &factor) in (left..size).step_by(tiling.stride).zip(across) {
                            add(&mut sum, factor, &line[x]);
                        }
                        packed.set(matrix, input, first, &sum);
                        matrix += 1;
                    }
                }
            }
        });
        Ok(Self { packed, tiling })
    }

    pub(super) fn bytes(&self) -> usize {
        self.packed.bytes()
    }

    /// The output rows that a row of tiles covers. A block must begin at a multiple of it.
    pub(super) fn row_unit(&self, geometry: &Geometry) -> usize {
        self.tiling.side * geometry.dilation[0]
    }

    /// The fewest pixels that fill a batch.
    pub(crate) fn batch_pixels(&self) -> usize {
        MIN_BATCH * self.tiling.side.pow(2)
    }

    /// The bytes of a batch's patches and products.
    pub(crate) fn workspace_bytes(&self) -> usize {
        let PanelLayout { depth, columns, .. } = self.packed.layout;
        4 * self.batch() * self.tiling.span().pow(2) * (depth + columns)
    }

    pub(super) fn reads(&self, geometry: &Geometry, pixels: Range<usize>) -> Range<usize> {
        let (tiling, unit) = (self.tiling, self.row_unit(geometry));
        let last_tap = tiling.offsets().last().unwrap_or(0) + (tiling.taps - 1) * tiling.stride;
        geometry.rows_read(pixels, |row| {
            let top = row / unit * unit;
            geometry.cell(0, top, 0)..geometry.cell(0, top + unit - 1, last_tap) + 1
        })
    }

    /// Computes a block of whole rows of tiles.
    pub(super) fn fill(&self, conv: &Convolution, block: &mut Block, scratch: &mut Scratch) {
        let Convolution { geometry, x, post_ops, blocking, .. } = *conv;
        let (PanelLayout { isa, depth: inputs, .. }, tiling) = (self.packed.layout, self.tiling);
        geometry.check(inputs, [tiling.size + tiling.span() * tiling.stride; 2], 0);
        let (tiles, columns) = (self.tiles(geometry, block.rows()), block.columns());
        let batch = tiles.len().div_ceil(tiles.len().div_ceil(blocking.rows_or(self.batch())));
        // An odd number of cache lines, or all the points would map to one cache set.
        let strides = [inputs, columns.len()]
            .map(|width| (batch * width + CACHE_LINE).next_multiple_of(CACHE_LINE) | CACHE_LINE);
        let points = tiling.span().pow(2);
        let [patches, products, zeros] =
            scratch.split([points * strides[0], points * strides[1], inputs]);
        zeros.fill(0.0);
        for tiles in tiles.chunks(batch) {
            for (part, corner) in tiling.corners().enumerate() {
                let stride = strides[0];
                InputTransform {
                    geometry,
                    x,
                    channels: inputs,
                    corner,
                    tiles,
                    zeros,
                    patches,
                    stride,
                }
                .apply(isa, tiling);
                for point in 0..points {
                    let products =
                        &mut products[point * strides[1]..][..tiles.len() * columns.len()];
                    gemm::multiply(
                        &IndirectRows::strided(
                            &patches[point * stride..],
                            tiles.len(),
                            inputs,
                            inputs,
                        ),
                        self.packed.matrix(part * points + point, blocking).in_turn(),
                        columns.start,
                        PostOps { accumulates: part > 0, ..PostOps::default() },
                        &mut Block::of_rows(products, columns.len(), 0),
                    );
                }
            }
            OutputTransform { geometry, tiles, products, stride: strides[1], post_ops, out: block }
                .apply(isa, tiling);
        }
    }

    /// The most tiles to transform at a time.
    fn batch(&self) -> usize {
        let PanelLayout { depth, columns, .. } = self.packed.layout;
        let least = if self.bytes() > CACHED_BYTES { 2 * MIN_BATCH } else { MIN_BATCH };
        (BATCH_BYTES / 4 / self.tiling.span().pow(2) / (depth + columns)).max(least)
    }

    /// Divides the output into tasks of whole images or rows of tiles, and by channels if those are
    /// too few.
    pub(super) fn grid(&self, geometry: &Geometry, parallel: &ParallelContext) -> TaskGrid {
        let (layout, side, [height, width]) =
            (self.packed.layout, self.tiling.side, geometry.output);
        let (unit, threads) = (self.row_unit(geometry), parallel.threads());
        let tiles = geometry.batch * height.div_ceil(side) * width.div_ceil(side);
        let batches = tiles.div_ceil(parallel.blocking.rows_or(self.batch()));
        let panels = layout.columns.div_ceil(layout.panel_width());
        // Batches are made smaller only for the threads that dividing the channels leaves idle.
        let wanted =
            batches.next_multiple_of(threads.div_ceil(panels.min(threads.div_ceil(batches))));
        let rows = match wanted.div_ceil(geometry.batch) {
            1 => Split::even(
                geometry.batch * height * width,
                geometry.batch / wanted * height * width,
            ),
            parts => Split {
                groups: geometry.batch,
                group: height * width,
                piece: height.div_ceil(unit).div_ceil(parts) * unit * width,
            },
        };
        let panels = panels.div_ceil(threads.div_ceil(rows.count()));
        TaskGrid {
            rows,
            columns: Split::even(layout.columns, panels * layout.panel_width()),
            order: TaskOrder::Across,
        }
    }

    /// The tiles that cover a block's pixels.
    fn tiles(&self, geometry: &Geometry, pixels: Range<usize>) -> Vec<Tile> {
        let begins_tile = |axis: usize, position: usize| {
            (position / geometry.dilation[axis]).is_multiple_of(self.tiling.side)
        };
        let [unit, spacing] = [self.tiling.side, 1].map(|cells| cells * geometry.dilation[1]);
        let (width, mut tiles) = (geometry.output[1], Vec::new());
        for line in geometry.lines(pixels).filter(|line| begins_tile(0, line.row)) {
            let lefts = (0..width).step_by(unit).flat_map(|left| left..width.min(left + spacing));
            tiles.extend(lefts.map(|left| Tile { image: line.image, top: line.row, left }));
        }
        tiles
    }
}
