//! The stages of a chain. Each says which input pixels a band of its output needs, and fills a
//! band.

use std::ops::Range;
use std::sync::Arc;

use crate::blocking::Blocking;
use crate::buffer::Scratch;
use crate::columns::{Columns, JoinColumns};
use crate::conv::{Convolution, DirectFilter, Filter, Geometry};
use crate::elementwise::{Epilogue, Map};
use crate::matrix::Block;
use crate::resample::Resample;
use crate::simd::Isa;
use crate::slab::Slab;

/// One operation on NHWC images, and where its operands come from.
pub struct Stage {
    /// What the stage computes.
    pub operation: Operation,
    /// The operands. An image from an earlier stage must have the result's pixels, unless it is
    /// what a convolution or a resampling slides over.
    pub sources: Vec<Source>,
    /// The shape of the result.
    pub shape: [usize; 4],
}

/// Where an operand of a [`Stage`] comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    /// One of the chain's inputs.
    Input(usize),
    /// The result of an earlier stage.
    Stage(usize),
}

/// The operation of a [`Stage`].
pub enum Operation {
    /// A convolution. Its operands are the image, and then its epilogue's other inputs.
    Convolution(Filter, Geometry, Epilogue),
    /// A convolution whose image is NCHW: see [`DirectFilter::takes_planes`].
    Stem(Arc<DirectFilter>, Geometry, Epilogue),
    /// Pooling or resizing.
    Resample(Resample),
    /// A formula, which must be laid out by [`Map::by_last_axis`].
    Map(Map),
    /// A concatenation of images that have these numbers of channels.
    Concat(Isa, Vec<usize>),
}

impl Stage {
    pub(super) fn pixels(&self) -> usize {
        self.shape[..3].iter().product()
    }

    /// Widens `pixels` to what the stage can compute on its own.
    pub(super) fn widen(&self, pixels: Range<usize>) -> Range<usize> {
        let [_, height, width, _] = self.shape;
        let unit = match &self.operation {
            Operation::Convolution(filter, geometry, _) => filter.row_unit(geometry),
            Operation::Resample(_) => Some(1),
            _ => None,
        };
        let Some(unit) = unit.map(|rows| rows * width) else { return pixels };
        let (image, [start, end]) = (height * width, [pixels.start, pixels.end]);
        start - start % image % unit
            ..end - end % image + (end % image).next_multiple_of(unit).min(image)
    }

    /// The pixels of an operand that the stage reads for `pixels`, of which there must be some.
    pub(super) fn reads(&self, operand: usize, pixels: Range<usize>) -> Range<usize> {
        match (&self.operation, operand) {
            (Operation::Convolution(filter, geometry, _), 0) => filter.reads(geometry, pixels),
            (Operation::Resample(resample), 0) => resample.reads(pixels),
            _ => pixels,
        }
    }

    /// The part of the chain's inputs that the stage will read after `pixels`, if that is easy to
    /// tell.
    pub(super) fn upcoming<'a>(
        &self,
        inputs: &[&'a [f32]],
        pixels: Range<usize>,
    ) -> Option<[&'a [f32]; 2]> {
        let mut operands = self.sources.iter().map_while(|&source| match source {
            Source::Input(input) => Some(Slab::from(inputs[input])),
            Source::Stage(_) => None,
        });
        match &self.operation {
            Operation::Convolution(filter, geometry, _) => {
                filter.upcoming(geometry, operands.next()?, pixels)
            }
            Operation::Map(_) => {
                let largest = operands.max_by_key(|operand| operand.elements.len())?;
                Some(largest.halves(pixels.end * self.shape[3], pixels.len() * self.shape[3]))
            }
            _ => None,
        }
    }

    /// Computes a block of pixels with all their channels. A GEMM prefetches `ahead` meanwhile.
    pub(super) fn fill<'a>(
        &self,
        operands: &[Slab<'a>],
        ahead: Option<[&[f32]; 2]>,
        blocking: Blocking,
        block: &mut Block,
        scratch: &mut Scratch,
    ) {
        let (x, others) = (operands[0], &operands[1..]);
        let conv = |geometry, epilogue: &Epilogue| Convolution {
            geometry,
            x,
            post_ops: epilogue.post_ops(others),
            ahead,
            blocking,
        };
        match &self.operation {
            Operation::Convolution(filter, geometry, epilogue) => {
                filter.fill(&conv(geometry, epilogue), block, scratch);
                epilogue.apply_rest(others, block, scratch);
            }
            Operation::Stem(filter, geometry, epilogue) => {
                filter.fill_from_planes(&conv(geometry, epilogue), block, scratch);
                epilogue.apply_rest(others, block, scratch);
            }
            Operation::Resample(resample) => {
                resample.fill(x, block.rows().start / self.shape[2], block.as_mut_slice(), scratch);
            }
            Operation::Map(map) => {
                let [workspace] = scratch.split([map.workspace_len()]);
                map.fill(operands, block, workspace);
            }
            Operation::Concat(isa, widths) => {
                let first = block.rows().start;
                let part = |(part, &width): (&Slab<'a>, &usize)| Columns {
                    elements: part.at(first * width),
                    width,
                    stride: width,
                };
                let parts = &Vec::from_iter(operands.iter().zip(widths).map(part));
                isa.run(JoinColumns { parts, first_row: 0, out: block.as_mut_slice() });
            }
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let own = match &self.operation {
            Operation::Convolution(.., epilogue) | Operation::Stem(.., epilogue) => {
                epilogue.heap_bytes()
            }
            Operation::Resample(resample) => resample.heap_bytes(),
            Operation::Map(map) => map.heap_bytes(),
            Operation::Concat(_, widths) => size_of_val(&widths[..]),
        };
        own + size_of::<Self>() + size_of_val(&self.sources[..])
    }
}
