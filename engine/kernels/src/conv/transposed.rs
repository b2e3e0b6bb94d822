//! Transposed convolution as ordinary convolutions. Each input position gives a `stride` by
//! `stride` patch of the output. Each row of the patch has a filter of its own, whose output
//! channels are that row's cells, so its result is an output row as that lies in memory.

use std::io;
use std::ops::Range;

use super::{Convolution, DirectFilter, Geometry};
use crate::buffer::Scratch;
use crate::elementwise::PostOps;
use crate::matrix::{Block, Split, TASK_ELEMENTS, TaskGrid, TaskOrder};
use crate::simd::Isa;

/// The number of patches that are computed at a time.
const BLOCK_PATCHES: usize = 192;

/// A filter of one group, for one stride and dilation.
pub struct TransposedFilter {
    /// The filter for each row of a patch.
    phases: Vec<DirectFilter>,
    /// How many input positions reach each patch.
    pub(crate) reach: [usize; 2],
    channels: usize,
}

impl TransposedFilter {
    /// Packs `weights` of shape `[inputs, outputs, height, width]`, for a register tile that is
    /// `vectors` wide.
    pub fn new(
        isa: Isa,
        weights: &[f32],
        [inputs, channels, height, width]: [usize; 4],
        stride: [usize; 2],
        dilation: [usize; 2],
        vectors: Option<usize>,
    ) -> io::Result<Self> {
        let size = [height, width];
        let reach =
            [0, 1].map(|axis| (dilation[axis] * (size[axis] - 1) + 1).div_ceil(stride[axis]));
        // The tap of the original filter, if any, that takes an input position to a cell.
        let original = |axis: usize, position: usize, cell: usize| {
            let distance = (reach[axis] - 1 - position) * stride[axis] + cell;
            Some(distance / dilation[axis])
                .filter(|&tap| tap * dilation[axis] == distance && tap < size[axis])
        };
        let (shape, taps) =
            ([stride[1] * channels, inputs, reach[0], reach[1]], reach[0] * reach[1]);
        let phase = |row: usize| {
            let weight = |at: usize| {
                let (output, input, tap) = (at / taps / inputs, at / taps % inputs, at % taps);
                let (y, x) = (
                    original(0, tap / reach[1], row)?,
                    original(1, tap % reach[1], output / channels)?,
                );
                Some(weights[((input * channels + output % channels) * height + y) * width + x])
            };
            let weights = (0..shape.iter().product()).map(|at| weight(at).unwrap_or(0.0));
            DirectFilter::new(isa, &Vec::from_iter(weights), shape, 1, vectors)
        };
        Ok(Self { phases: (0..stride[0]).map(phase).collect::<io::Result<_>>()?, reach, channels })
    }

    pub(super) fn bytes(&self) -> usize {
        self.phases.iter().map(|phase| phase.packed.bytes()).sum()
    }

    pub(super) fn grid(&self, geometry: &Geometry) -> TaskGrid {
        let [height, width] = geometry.output;
        let lines =
            TASK_ELEMENTS.div_ceil(width * self.channels).next_multiple_of(geometry.stride[0]);
        TaskGrid {
            rows: Split { groups: geometry.batch, group: height * width, piece: lines * width },
            columns: Split::even(self.channels, self.channels),
            order: TaskOrder::Across,
        }
    }

    pub(super) fn reads(&self, geometry: &Geometry, pixels: Range<usize>) -> Range<usize> {
        geometry.rows_read(pixels, |row| {
            let end = ((row + geometry.padding[0]) / geometry.stride[0] + 1) as isize;
            end - self.reach[0] as isize..end
        })
    }

    /// Computes whole rows of the output, from which the geometry's padding is cropped.
    pub(super) fn fill(&self, conv: &Convolution, block: &mut Block, scratch: &mut Scratch) {
        let Geometry { output, stride, padding, .. } = *conv.geometry;
        let patches = Geometry {
            output: [0, 1].map(|axis| (output[axis] + padding[axis]).div_ceil(stride[axis])),
            stride: [1, 1],
            dilation: [1, 1],
            padding: self.reach.map(|reach| reach - 1),
            ..*conv.geometry
        };
        assert!(conv.post_ops.residual.is_none());
        let bias = conv.post_ops.bias.map(|bias| bias.repeat(stride[1]));
        let post_ops = PostOps { bias: bias.as_deref(), ..conv.post_ops };
        let of_patches = Convolution { geometry: &patches, post_ops, ahead: None, ..*conv };

        let (length, patch) = (output[1] * self.channels, stride[1] * self.channels);
        let is_cropped = patches.output[1] * patch > length;
        let [uncropped, workspace] = scratch.split([
            if is_cropped { patches.output[1] * patch } else { 0 },
            self.phases[0].workspace_len(&patches, BLOCK_PATCHES),
        ]);
        let lines = conv.geometry.lines(block.rows());
        for (line, out) in lines.zip(block.as_mut_slice().chunks_mut(length)) {
            let row = line.row + padding[0];
            let first = (line.image * patches.output[0] + row / stride[0]) * patches.output[1];
            let sums = if is_cropped { &mut *uncropped } else { &mut *out };
            for (first, sums) in
                (first..).step_by(BLOCK_PATCHES).zip(sums.chunks_mut(BLOCK_PATCHES * patch))
            {
                let mut sums = Block::of_rows(sums, patch, first);
                self.phases[row % stride[0]].fill(&of_patches, &mut sums, workspace);
            }
            if is_cropped {
                out.copy_from_slice(&uncropped[padding[1] * self.channels..][..length]);
            }
        }
    }
}
