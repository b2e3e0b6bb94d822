//! Activations, and the other functions of one tensor's elements.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::normalize::with_channels;
use crate::graph::{Binary, Symbol, Unary};
use crate::paddle::lower::{Call, Lowered, Rule, rule};

pub(super) const RULES: &[Rule] = &[
    rule("abs", "abs(X)", |op| unary(op, Unary::Abs)),
    rule("erf", "erf(X)", |op| unary(op, Unary::Erf)),
    rule("exp", "exp(X)", |op| unary(op, Unary::Exp)),
    rule("gelu", "gelu(X)", gelu),
    rule("hard_sigmoid", "hardsigmoid(X)", hard_sigmoid),
    rule("hard_swish", "hardswish(X)", hard_swish),
    rule("leaky_relu", "leaky_relu(X)", leaky_relu),
    rule("log", "log(X)", |op| unary(op, Unary::Log)),
    rule("prelu", "prelu(X, Alpha)", prelu),
    rule("reciprocal", "reciprocal(X)", |op| map(op, |x| x.constant(1.0) / x)),
    rule("relu", "relu(X)", |op| map(op, |x| x.at_least(0.0))),
    rule("relu6", "relu6(X)", relu6),
    rule("rsqrt", "rsqrt(X)", |op| map(op, |x| x.constant(1.0) / x.unary(Unary::Sqrt))),
    rule("sigmoid", "sigmoid(X)", |op| unary(op, Unary::Sigmoid)),
    rule("silu", "silu(X)", swish),
    rule("sqrt", "sqrt(X)", |op| unary(op, Unary::Sqrt)),
    rule("square", "square(X)", |op| map(op, |x| x * x)),
    rule("swish", "swish(X)", swish),
    rule("tanh", "tanh(X)", |op| unary(op, Unary::Tanh)),
];

fn map(op: &mut Call, body: impl FnOnce(Symbol) -> Symbol) -> Lowered {
    Ok(op.graph.map([op.tensor("X")?], |[x]| body(x))?)
}

fn unary(op: &mut Call, function: Unary) -> Lowered {
    map(op, |x| x.unary(function))
}

fn gelu(op: &mut Call) -> Lowered {
    let approximate = op.flag("approximate", false)?;
    map(op, |x| {
        let curve = if approximate {
            ((x + x * x * x * 0.044715) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2)).unary(Unary::Tanh)
        } else {
            (x * FRAC_1_SQRT_2).unary(Unary::Erf)
        };
        x * 0.5 * (curve + 1.0)
    })
}

fn hard_sigmoid(op: &mut Call) -> Lowered {
    let (slope, offset) = (op.real("slope", 0.2)?, op.real("offset", 0.5)?);
    map(op, |x| (x * slope + offset).at_least(0.0).at_most(1.0))
}

// Paddle 1 honours the constants of the next three and later versions do not, so any value but
// the default has two meanings.

fn hard_swish(op: &mut Call) -> Lowered {
    op.require("offset", 3.0)?;
    op.require("threshold", 6.0)?;
    op.require("scale", 6.0)?;
    map(op, |x| x * (x + 3.0).at_least(0.0).at_most(6.0) * (1.0 / 6.0))
}

fn relu6(op: &mut Call) -> Lowered {
    op.require("threshold", 6.0)?;
    map(op, |x| x.at_least(0.0).at_most(6.0))
}

fn swish(op: &mut Call) -> Lowered {
    op.require("beta", 1.0)?;
    map(op, |x| x * x.unary(Unary::Sigmoid))
}

fn leaky_relu(op: &mut Call) -> Lowered {
    let slope = op.real("alpha|negative_slope", 0.02)?;
    map(op, |x| leak(x, x.constant(slope)))
}

fn prelu(op: &mut Call) -> Lowered {
    let (x, slopes) = (op.tensor("X")?, op.tensor("Alpha")?);
    let channels_last = op.channels_last()?;
    match op.text("mode", "all")? {
        "all" | "channel" => with_channels(op, x, slopes, channels_last, leak),
        "element" => Ok(op.graph.map([x, slopes], |[x, slope]| leak(x, slope))?),
        _ => Err(op.refuse("mode")),
    }
}

fn leak<'e>(x: Symbol<'e>, slope: Symbol<'e>) -> Symbol<'e> {
    x.binary(Binary::Less, x.constant(0.0)).select(x * slope, x)
}
