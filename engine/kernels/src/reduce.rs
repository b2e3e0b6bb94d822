//! Sums along one axis.

use crate::matrix::TASK_ELEMENTS;
use crate::pool::Team;
use crate::simd::{Isa, Simd, Vectorized};

/// Sums `x`, of shape `[outer, size, inner]`, along its middle axis, and multiplies by `factor`.
pub fn sum(
    isa: Isa,
    x: &[f32],
    [outer, size, inner]: [usize; 3],
    factor: f32,
    out: &mut [f32],
    team: &mut Team,
) {
    // A long axis is summed in spans first. They depend on the shape alone, never on the threads.
    let span = (TASK_ELEMENTS / inner).max(32);
    if size <= span {
        let task = TASK_ELEMENTS.div_ceil(size.max(1) * inner) * inner;
        return team.for_chunks(out, task, |start, out, _| {
            isa.run(Sum { x: &x[start * size..], size, inner, factor, out });
        });
    }
    let spans = size.div_ceil(span);
    let mut partial = vec![0.0; outer * spans * inner];
    team.for_chunks(&mut partial, inner, |start, out, _| {
        let (image, first) = (start / inner / spans, start / inner % spans * span);
        let x = &x[(image * size + first) * inner..];
        isa.run(Sum { x, size: span.min(size - first), inner, factor: 1.0, out });
    });
    sum(isa, &partial, [outer, spans, inner], factor, out, team);
}

struct Sum<'a> {
    x: &'a [f32],
    size: usize,
    inner: usize,
    factor: f32,
    out: &'a mut [f32],
}

impl Vectorized for Sum<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let Self { size, inner, factor, .. } = self;
        for (index, out) in self.out.chunks_exact_mut(inner).enumerate() {
            let x = &self.x[index * size * inner..][..size * inner];
            if inner == 1 {
                let mut sum = s.splat(0.0);
                // Partial sums of short runs keep the rounding error of a long row small.
                for run in x.chunks(16 * S::LANES) {
                    let mut partial = s.splat(0.0);
                    for x in run.chunks(S::LANES) {
                        partial = s.add(partial, s.read(x));
                    }
                    sum = s.add(sum, partial);
                }
                out[0] = s.reduce(sum, |a, b| a + b) * factor;
                continue;
            }
            for column in (0..inner).step_by(S::LANES) {
                // Four sums, so that each addition need not wait for the last.
                let mut sums = [s.splat(0.0); 4];
                let mut fours = x.chunks_exact(4 * inner);
                for rows in &mut fours {
                    for (row, sum) in sums.iter_mut().enumerate() {
                        *sum = s.add(*sum, s.read(&rows[row * inner..][column..inner]));
                    }
                }
                for row in fours.remainder().chunks_exact(inner) {
                    sums[0] = s.add(sums[0], s.read(&row[column..]));
                }
                let sum = s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3]));
                s.write(&mut out[column..], s.mul(sum, s.splat(factor)));
            }
        }
    }
}
