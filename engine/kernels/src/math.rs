//! Transcendental functions on vectors. The tests at the end state their error bounds.

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E, SQRT_2};

use crate::simd::Simd;

/// The natural logarithm of 2 in two parts, of which the first times any exponent is exact.
const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];

/// The exponential. Results below 2.5e-38 are flushed to 0, since arithmetic on subnormals is very
/// slow.
#[inline(always)]
pub(crate) fn exp<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    const LOWEST: f32 = -86.6;
    // Adding this rounds to an integer n, and leaves the exponent of 2^(n - 1) in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 126.0;
    // Twice the Taylor series, for the 2 that is missing above: so 2^128 need not exist.
    const SERIES: [f32; 7] = [2.0 / 720.0, 2.0 / 120.0, 2.0 / 24.0, 2.0 / 6.0, 1.0, 2.0, 2.0];

    let bounded = s.min(s.splat(89.0), s.max(s.splat(LOWEST), x));
    let shifted = s.mul_add(bounded, s.splat(LOG2_E), s.splat(ROUNDER));
    let n = s.sub(shifted, s.splat(ROUNDER));
    let rest = s.mul_add(n, s.splat(-LN_2[1]), s.mul_add(n, s.splat(-LN_2[0]), bounded));
    let result = s.mul(polynomial(s, rest, SERIES), s.into_exponent(shifted));
    s.if_less(x, s.splat(LOWEST), s.splat(0.0), result)
}

#[inline(always)]
pub(crate) fn log<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    // ln(m) = 2 atanh(t) with t = (m - 1) / (m + 1), as a series in t².
    const SERIES: [f32; 5] = [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
    let (zero, one, tiny) = (s.splat(0.0), s.splat(1.0), s.splat(f32::MIN_POSITIVE));

    // x = m * 2^n, with m within a factor of √2 of 1.
    let normal = s.mul(x, s.if_less(x, tiny, s.splat(16_777_216.0), one));
    let n = s.sub(s.exponent(normal), s.if_less(x, tiny, s.splat(127.0 + 24.0), s.splat(127.0)));
    let m = s.significand(normal);
    let n = s.if_less(m, s.splat(SQRT_2), n, s.add(n, one));
    let m = s.if_less(m, s.splat(SQRT_2), m, s.mul(m, s.splat(0.5)));

    let t = s.div(s.sub(m, one), s.add(m, one));
    let small = s.mul_add(t, polynomial(s, s.mul(t, t), SERIES), s.mul(n, s.splat(LN_2[1])));
    let result = s.if_less(x, s.splat(f32::INFINITY), s.mul_add(n, s.splat(LN_2[0]), small), x);
    s.if_less(zero, x, result, s.if_equal(x, zero, s.splat(f32::NEG_INFINITY), s.splat(f32::NAN)))
}

/// Rounds to the nearest integer, with halves away from zero.
#[inline(always)]
pub(crate) fn round<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    // A whole half would carry the float just below a half up to 1.
    let size = s.floor(s.add(s.abs(x), s.splat(0.5_f32.next_down())));
    s.if_less(x, s.splat(0.0), s.mul(size, s.splat(-1.0)), size)
}

#[inline(always)]
pub(crate) fn sigmoid<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    // Past this the quotient would be subnormal; an infinite divisor makes it 0 instead.
    let power =
        s.if_less(x, s.splat(-87.0), s.splat(f32::INFINITY), exp(s, s.sub(s.splat(0.0), x)));
    s.div(s.splat(1.0), s.add(s.splat(1.0), power))
}

#[inline(always)]
pub(crate) fn tanh<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    const ABOVE: [f32; 5] = [1.335_469_2e-8, 2.060_910_6e-5, 0.003_495_589_6, 0.133_810_27, 1.0];
    const BELOW: [f32; 5] = [7.776_571_4e-7, 3.285_637_4e-4, 0.025_876_988, 0.467_143_42, 1.0];
    saturating(s, x, 9.0, ABOVE, BELOW)
}

#[inline(always)]
pub(crate) fn erf<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    const ABOVE: [f32; 6] = [
        2.050_086_3e-6,
        2.848_834_3e-4,
        0.003_765_639_4,
        0.052_748_792,
        0.190_406_96,
        FRAC_2_SQRT_PI,
    ];
    const BELOW: [f32; 6] =
        [3.809_174e-5, 0.001_162_541_3, 0.014_969_261, 0.114_109_32, 0.502_076_5, 1.0];
    saturating(s, x, 3.92, ABOVE, BELOW)
}

/// GELU as `max(x, 0) - |x| Φ(-|x|)`, which needs no division.
#[inline(always)]
pub(crate) fn gelu<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    /// A fit of the eighth root of `Φ(-a)` up to `LIMIT`, which is far smoother than that itself.
    const ROOT: [f32; 9] = [
        -2.918_597_5e-7,
        7.418_175_3e-6,
        -5.987_642e-5,
        3.304_935_3e-5,
        0.001_506_672_1,
        -0.000_674_396_1,
        -0.031_926_684,
        -0.091_457_784,
        0.917_004_05,
    ];
    const LIMIT: f32 = 6.0;

    let (size, half) = (s.abs(x), s.splat(0.5));
    let bounded = s.min(s.splat(LIMIT), size);
    let mut tail = polynomial(s, bounded, ROOT);
    for _ in 0..3 {
        tail = s.mul(tail, tail);
    }
    // Unlike a maximum, this sum gives NaN for minus infinity, as GELU's definition does.
    let positive = s.mul_add(size, half, s.mul(x, half));
    s.mul_add(s.mul(bounded, s.splat(-1.0)), tail, positive)
}

/// The rational approximation `x * above(x²) / below(x²)` within `limit`, and -1 or 1 beyond it.
/// The coefficients are fits that minimise the largest relative error.
#[inline(always)]
fn saturating<S: Simd, const N: usize>(
    s: S,
    x: S::Vector,
    limit: f32,
    above: [f32; N],
    below: [f32; N],
) -> S::Vector {
    let square = s.mul(x, x);
    let ratio = s.div(s.mul(x, polynomial(s, square, above)), polynomial(s, square, below));
    s.min(s.splat(1.0), s.max(s.splat(-1.0), s.if_less(square, s.splat(limit * limit), ratio, x)))
}

/// Evaluates a polynomial by Horner's rule. The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::Vector, coefficients: [f32; N]) -> S::Vector {
    let mut sum = s.splat(coefficients[0]);
    for index in 1..N {
        sum = s.mul_add(sum, x, s.splat(coefficients[index]));
    }
    sum
}

/// Applies a scalar function lane by lane, for those too rare in models to deserve a vector form.
#[inline(always)]
pub(crate) fn by_lane<S: Simd>(
    s: S,
    a: S::Vector,
    b: S::Vector,
    f: fn(f32, f32) -> f32,
) -> S::Vector {
    let (mut a, b) = (s.lanes(a), s.lanes(b));
    for lane in 0..S::LANES {
        a[lane] = f(a[lane], b[lane]);
    }
    s.read(&a)
}

/// Flushes a subnormal weight to 0. It could not change a sum, but would slow every multiplication
/// that it is in.
#[inline(always)]
pub(crate) fn flush(weight: f32) -> f32 {
    if weight.abs() < f32::MIN_POSITIVE { 0.0 } else { weight }
}

#[cfg(test)]
mod tests {
    use crate::{Formula, Isa, Map, Term, ThreadPool, Unary};

    /// Checks `op` on every 1,021st float and the special ones, on each instruction set.
    fn check(op: Unary, exact: fn(f64) -> f64, relative: f64) {
        check_within(op, exact, |_, y| relative * y.abs());
    }

    /// Does as [`check`] does, with a bound on the error for each operand and its exact result.
    fn check_within(op: Unary, exact: fn(f64) -> f64, bound: impl Fn(f64, f64) -> f64) {
        let special = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, 88.72, 88.73];
        let halves = [0.5_f32, 1.5, -2.5, 8_388_607.5].map(|x| [x.next_down(), x, x.next_up()]);
        let sample = (0..=u32::MAX).step_by(1021).map(f32::from_bits);
        let x: Vec<_> = sample.chain(special).chain(halves.concat()).collect();
        let formula = Formula { terms: vec![Term::Input(0), Term::Unary(op, 0)], output: 1 };
        for isa in Isa::available() {
            let mut y = vec![0.0; x.len()];
            Map::new(isa, &formula, &[x.len()], &[vec![1]]).run(
                &[&x],
                &mut y,
                &mut ThreadPool::new(1).unwrap().enter(),
            );
            for (&x, &y) in x.iter().zip(&y) {
                let exact = exact(x.into());
                let close = (f64::from(y) - exact).abs() <= bound(x.into(), exact) + 2.5e-38;
                assert!(
                    close || y == exact as f32 || (y.is_nan() && exact.is_nan()),
                    "{isa:?}: {op:?}({x}) = {y}, not {exact}"
                );
            }
        }
    }

    #[test]
    fn exp() {
        check(Unary::Exp, f64::exp, 3e-7);
    }

    #[test]
    fn log() {
        check(Unary::Log, f64::ln, 3e-7);
    }

    #[test]
    fn rounding() {
        check(Unary::Floor, f64::floor, 0.0);
        check(Unary::Round, f64::round, 0.0);
        check(Unary::RoundEven, f64::round_ties_even, 0.0);
    }

    #[test]
    fn sigmoid() {
        check(Unary::Sigmoid, |x| 1.0 / (1.0 + (-x).exp()), 4e-7);
    }

    #[test]
    fn tanh() {
        check(Unary::Tanh, f64::tanh, 5e-7);
    }

    #[test]
    fn gelu() {
        let exact = |x: f64| x / 2.0 * libm::erfc(-x / 2_f64.sqrt());
        check_within(Unary::Gelu, exact, |x, _| 5e-7 * x.abs().min(1.0));
    }

    #[test]
    fn erf() {
        check(Unary::Erf, libm::erf, 5e-7);
    }
}
