//! The part of a tensor that is in memory.

/// A run of a tensor's elements, which kernels address by their offsets in the whole tensor. So a
/// kernel reads a chain's line buffer just as it reads a stored tensor.
#[derive(Clone, Copy)]
pub(crate) struct Slab<'a> {
    pub elements: &'a [f32],
    /// The offset of the first element.
    pub start: usize,
}

impl<'a> Slab<'a> {
    /// The elements from `offset` on. It panics if the slab begins later.
    #[inline(always)]
    pub fn at(self, offset: usize) -> &'a [f32] {
        &self.elements[offset.wrapping_sub(self.start)..]
    }

    /// As many of the `length` elements from `offset` on as the slab has, for prefetching.
    pub fn clipped(self, offset: usize, length: usize) -> &'a [f32] {
        let place = |offset: usize| offset.saturating_sub(self.start).min(self.elements.len());
        &self.elements[place(offset)..place(offset + length)]
    }

    /// Halves [`Slab::clipped`], as a GEMM prefetches two streams.
    pub fn halves(self, offset: usize, length: usize) -> [&'a [f32]; 2] {
        let run = self.clipped(offset, length);
        run.split_at(run.len() / 2).into()
    }
}

impl<'a> From<&'a [f32]> for Slab<'a> {
    fn from(elements: &'a [f32]) -> Self {
        Self { elements, start: 0 }
    }
}

/// An operand of a kernel: a whole tensor, or a [`Slab`] of one.
pub(crate) trait Operand<'a>: Copy + Into<Slab<'a>> {}

impl<'a, T: Copy + Into<Slab<'a>>> Operand<'a> for T {}
