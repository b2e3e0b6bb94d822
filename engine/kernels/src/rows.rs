//! Normalisations of each row of a matrix.

use crate::math;
use crate::matrix::task_of_rows;
use crate::pool::Team;
use crate::simd::{Isa, MAX_LANES, Simd, Vectorized};

/// The softmax of each row of `width`.
pub fn softmax(isa: Isa, x: &[f32], width: usize, out: &mut [f32], team: &mut Team) {
    team.for_chunks(out, task_of_rows(width), |start, out, _| {
        isa.run(Softmax { x: &x[start..][..out.len()], width, out });
    });
}

/// Brings each row, as wide as `scale`, to mean 0 and variance 1, and then scales and shifts it.
pub fn layer_norm(
    isa: Isa,
    [x, scale, bias]: [&[f32]; 3],
    epsilon: f32,
    out: &mut [f32],
    team: &mut Team,
) {
    team.for_chunks(out, task_of_rows(scale.len()), |start, out, _| {
        isa.run(LayerNorm { x: &x[start..][..out.len()], scale, bias, epsilon, out });
    });
}

struct Softmax<'a> {
    x: &'a [f32],
    width: usize,
    out: &'a mut [f32],
}

impl Vectorized for Softmax<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let whole = self.width / S::LANES * S::LANES;
        for (x, out) in self.x.chunks_exact(self.width).zip(self.out.chunks_exact_mut(self.width)) {
            let tail = read_or(s, &x[whole..], f32::NEG_INFINITY);
            let mut max = tail;
            for x in x.chunks_exact(S::LANES) {
                max = s.max(s.read(x), max);
            }
            let max = s.splat(s.reduce(max, |a, b| if a > b { a } else { b }));

            let tail = math::exp(s, s.sub(tail, max));
            let mut sum = tail;
            for (x, out) in x.chunks_exact(S::LANES).zip(out.chunks_exact_mut(S::LANES)) {
                let exp = math::exp(s, s.sub(s.read(x), max));
                sum = s.add(sum, exp);
                s.write(out, exp);
            }
            let factor = s.splat(1.0 / s.reduce(sum, |a, b| a + b));
            for out in out.chunks_exact_mut(S::LANES) {
                s.write(out, s.mul(s.read(out), factor));
            }
            s.write(&mut out[whole..], s.mul(tail, factor));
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
            let tail = s.sub(read_or(s, &x[whole..], mean), s.splat(mean));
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

/// The floats of a short `tail`, and `filler` in the lanes after them.
#[inline(always)]
pub(crate) fn read_or<S: Simd>(s: S, tail: &[f32], filler: f32) -> S::Vector {
    const LANE_NUMBERS: [f32; MAX_LANES] =
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    s.if_less(s.read(&LANE_NUMBERS), s.splat(tail.len() as f32), s.read(tail), s.splat(filler))
}
