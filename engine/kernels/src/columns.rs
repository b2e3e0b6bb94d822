//! Concatenation and slicing of short rows, such as an image's channels.

use crate::matrix::task_of_rows;
use crate::simd::{CACHE_LINE, Isa, Simd, Vectorized};
use crate::thread_pool::ParallelContext;

/// The distance, in floats, at which the output is prefetched.
const LOOKAHEAD: usize = 32 * CACHE_LINE;

/// Some neighbouring columns of a matrix.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    /// The matrix, from the first of these elements on.
    pub elements: &'a [f32],
    /// The number of columns.
    pub width: usize,
    /// The distance between rows.
    pub stride: usize,
}

/// Sets `out` to `parts` side by side, without a call to copy each row.
pub fn join_columns(isa: Isa, parts: &[Columns], out: &mut [f32], parallel: &mut ParallelContext) {
    let width = parts.iter().map(|part| part.width).sum();
    parallel.for_chunks(out, task_of_rows(width), |start, out, _| {
        isa.run(JoinColumns { parts, first_row: start / width, out });
    });
}

pub(crate) struct JoinColumns<'a> {
    pub parts: &'a [Columns<'a>],
    pub first_row: usize,
    pub out: &'a mut [f32],
}

impl Vectorized for JoinColumns<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let (mut row, mut done) = (self.first_row, 0);
        while done < self.out.len() {
            for &Columns { elements, width, stride } in self.parts {
                // Whole vectors are copied, and the next part overwrites what is too much.
                let (part, padded) = (&elements[row * stride..], width.next_multiple_of(S::LANES));
                match (part.get(..padded), self.out.get_mut(done..done + padded)) {
                    (Some(from), Some(to)) => {
                        for (from, to) in
                            from.chunks_exact(S::LANES).zip(to.chunks_exact_mut(S::LANES))
                        {
                            s.prefetch(to.as_ptr().wrapping_add(LOOKAHEAD));
                            s.write(to, s.read(from));
                        }
                    }
                    _ => self.out[done..][..width].copy_from_slice(&part[..width]),
                }
                done += width;
            }
            row += 1;
        }
    }
}
