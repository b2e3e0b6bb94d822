//! The activations that a kernel applies in registers: ReLU and other clamps, leaky ReLU, hard
//! sigmoid and hard swish.

use super::{Binary, Formula, Term};
use crate::simd::Simd;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Activation {
    #[default]
    None,
    Clamp(f32, f32),
    /// `max(x, 0)`, which unlike a clamp turns NaN into 0.
    Relu,
    /// `x`, times this slope where it is negative.
    Leaky(f32),
    ClampedAffine(ClampedAffine),
    /// A clamp of an affine function that turns NaN into its `low`.
    Rectifier(ClampedAffine),
    /// `x * clamp(before(x)) + shift`: a gated clamp whose scale is folded into its bounds.
    HardSwish(ClampedAffine),
}

/// The function `after(clamp(before(x)))`, with the clamped value times `x` if `gated`. It covers
/// hard sigmoid, hard swish, and either of them or a clamp followed by a scale and shift.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ClampedAffine {
    before: Affine,
    /// The lower bound. It is never above `high`, so that a negative factor can just swap the two.
    low: f32,
    high: f32,
    /// Whether the clamp turns NaN into `low`, and does not pass it on.
    floors_nan: bool,
    gated: bool,
    after: Affine,
}

/// The affine function `slope * x + offset`.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Affine(f32, f32);

/// A term as a function of the first input.
#[derive(Clone, Copy)]
enum Form {
    Constant(f32),
    Affine(Affine),
    ClampedAffine(ClampedAffine),
    /// The condition `x < 0`.
    IsNegative,
    Leaky(f32),
}

/// The activation that `formula` applies to its first input, if it is one.
pub(super) fn recognize(formula: &Formula) -> Option<Activation> {
    let mut forms: Vec<Option<Form>> = Vec::with_capacity(formula.terms.len());
    for &term in &formula.terms {
        forms.push(match term {
            Term::Input(0) => Some(Form::Affine(Affine::IDENTITY)),
            Term::Constant(value) => Some(Form::Constant(value)),
            Term::Binary(op, a, b) => {
                forms[a].zip(forms[b]).and_then(|(a, b)| Form::combine(op, a, b))
            }
            Term::Select(condition, a, b) => match [condition, a, b].map(|term| forms[term]) {
                [
                    Some(Form::IsNegative),
                    Some(Form::Affine(Affine(slope, 0.0))),
                    Some(Form::Affine(Affine::IDENTITY)),
                ] => Some(Form::Leaky(slope)),
                _ => None,
            },
            _ => None,
        });
    }
    Some(match forms[formula.output]? {
        Form::Constant(_) | Form::IsNegative => return None,
        Form::Leaky(slope) => Activation::Leaky(slope),
        Form::Affine(Affine::IDENTITY) => Activation::None,
        Form::Affine(affine) => Activation::ClampedAffine(ClampedAffine::unbounded(affine)),
        Form::ClampedAffine(ClampedAffine {
            before: Affine::IDENTITY,
            low,
            high,
            floors_nan: false,
            gated: false,
            after: Affine::IDENTITY,
        }) => Activation::Clamp(low, high),
        Form::ClampedAffine(clamped) if clamped == ClampedAffine::RELU => Activation::Relu,
        Form::ClampedAffine(clamped @ ClampedAffine { floors_nan: true, gated: false, .. }) => {
            Activation::Rectifier(clamped)
        }
        // The gate passes NaN on, whatever the clamp does with it.
        Form::ClampedAffine(ClampedAffine {
            before,
            low,
            high,
            gated: true,
            after: Affine(slope, shift),
            ..
        }) => {
            let [low, high] =
                if slope > 0.0 { [low, high] } else { [high, low] }.map(|x| x * slope);
            let before = Affine(before.0 * slope, before.1 * slope);
            let exact = before.0.is_normal() && before.1.is_finite();
            exact.then_some(Activation::HardSwish(ClampedAffine {
                before,
                low,
                high,
                floors_nan: false,
                gated: true,
                after: Affine(1.0, shift),
            }))?
        }
        Form::ClampedAffine(clamped) => Activation::ClampedAffine(clamped),
    })
}

impl Form {
    fn combine(op: Binary, a: Self, b: Self) -> Option<Self> {
        let bare = |clamped: ClampedAffine| !clamped.gated && clamped.after == Affine::IDENTITY;
        match (op, a, b) {
            (Binary::Add, Self::Constant(c), x) | (Binary::Add, x, Self::Constant(c)) => {
                x.then(Affine(1.0, c))
            }
            (Binary::Mul, Self::Constant(c), x) | (Binary::Mul, x, Self::Constant(c)) => {
                x.then(Affine(c, 0.0))
            }
            (Binary::Less, Self::Affine(Affine::IDENTITY), Self::Constant(0.0)) => {
                Some(Self::IsNegative)
            }
            (Binary::Sub, x, Self::Constant(c)) => x.then(Affine(1.0, -c)),
            (Binary::Div, x, Self::Constant(c)) => x.then(Affine(1.0 / c, 0.0)),
            (Binary::Max, Self::Constant(low), Self::Affine(affine)) => {
                Some(Self::ClampedAffine(ClampedAffine { low, ..ClampedAffine::unbounded(affine) }))
            }
            (Binary::Max, Self::Affine(affine), Self::Constant(low)) if !low.is_nan() => {
                Some(Self::ClampedAffine(ClampedAffine {
                    low,
                    floors_nan: true,
                    ..ClampedAffine::unbounded(affine)
                }))
            }
            (Binary::Min, Self::Constant(high), Self::Affine(affine)) => {
                Some(Self::ClampedAffine(ClampedAffine {
                    high,
                    ..ClampedAffine::unbounded(affine)
                }))
            }
            (Binary::Min, Self::Constant(high), Self::ClampedAffine(clamped))
                if bare(clamped) && high <= clamped.high =>
            {
                let low = if high < clamped.low { high } else { clamped.low };
                Some(Self::ClampedAffine(ClampedAffine { low, high, ..clamped }))
            }
            (Binary::Mul, Self::Affine(Affine::IDENTITY), Self::ClampedAffine(clamped))
            | (Binary::Mul, Self::ClampedAffine(clamped), Self::Affine(Affine::IDENTITY))
                if !clamped.gated && clamped.after.1 == 0.0 =>
            {
                Some(Self::ClampedAffine(ClampedAffine { gated: true, ..clamped }))
            }
            _ => None,
        }
    }

    fn then(self, Affine(slope, offset): Affine) -> Option<Self> {
        let compose = |Affine(inner_slope, inner_offset)| {
            let affine = Affine(slope * inner_slope, slope * inner_offset + offset);
            (affine.0.is_normal() && affine.1.is_finite()).then_some(affine)
        };
        match self {
            Self::Constant(_) | Self::IsNegative | Self::Leaky(_) => None,
            Self::Affine(affine) => compose(affine).map(Self::Affine),
            Self::ClampedAffine(clamped) => compose(clamped.after)
                .map(|after| Self::ClampedAffine(ClampedAffine { after, ..clamped })),
        }
    }
}

impl Affine {
    const IDENTITY: Self = Self(1.0, 0.0);
}

impl ClampedAffine {
    const RELU: Self = Self { low: 0.0, floors_nan: true, ..Self::unbounded(Affine::IDENTITY) };

    const fn unbounded(before: Affine) -> Self {
        Self {
            before,
            low: f32::NEG_INFINITY,
            high: f32::INFINITY,
            floors_nan: false,
            gated: false,
            after: Affine::IDENTITY,
        }
    }
}

impl Activation {
    #[inline(always)]
    pub fn apply<S: Simd>(&self, s: S, sums: &mut [S::Vector]) {
        match *self {
            Self::None => {}
            Self::Clamp(low, high) => {
                for x in sums {
                    *x = s.min(s.splat(high), s.max(s.splat(low), *x));
                }
            }
            Self::Relu => {
                for x in sums {
                    *x = s.max(*x, s.splat(0.0));
                }
            }
            Self::Leaky(slope) => {
                for x in sums {
                    *x = s.if_less(*x, s.splat(0.0), s.mul(*x, s.splat(slope)), *x);
                }
            }
            Self::Rectifier(ClampedAffine { before, low, high, after, .. }) => {
                for x in sums {
                    *x = after.at(s, s.min(s.splat(high), s.max(before.at(s, *x), s.splat(low))));
                }
            }
            Self::HardSwish(clamped) => {
                for x in sums {
                    *x = s.mul_add(*x, clamped.clamp_at(s, *x), s.splat(clamped.after.1));
                }
            }
            Self::ClampedAffine(clamped) => {
                for x in sums {
                    *x = clamped.after.at(s, clamped.clamp_at(s, *x));
                }
            }
        }
    }
}

impl ClampedAffine {
    #[inline(always)]
    fn clamp_at<S: Simd>(&self, s: S, x: S::Vector) -> S::Vector {
        s.min(s.splat(self.high), s.max(s.splat(self.low), self.before.at(s, x)))
    }
}

impl Affine {
    #[inline(always)]
    fn at<S: Simd>(self, s: S, x: S::Vector) -> S::Vector {
        s.mul_add(x, s.splat(self.0), s.splat(self.1))
    }
}
