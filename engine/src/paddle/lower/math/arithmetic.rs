//! Elementwise arithmetic, comparisons and logic.

use crate::dtype::DType;
use crate::error::{Fault, ensure};
use crate::graph::Binary::{And, Equal, Less, LessEqual, Max, Min, Or, Pow};
use crate::graph::Unary::Not;
use crate::graph::{Symbol, ValueId};
use crate::paddle::lower::call::{Combine, Scalar};
use crate::paddle::lower::{Call, Lowered, Rule, rule};

pub(super) const RULES: &[Rule] = &[
    rule("elementwise_add", "add(X, Y)", |op| binary(op, |x, y| x + y)),
    rule("elementwise_sub", "subtract(X, Y)", |op| binary(op, |x, y| x - y)),
    rule("elementwise_mul", "multiply(X, Y)", |op| binary(op, |x, y| x * y)),
    rule("elementwise_div", "divide(X, Y)", |op| binary(op, |x, y| x / y)),
    rule("elementwise_floordiv", "floor_divide(X, Y)", |op| of_integers(op, floor_divide)),
    rule("elementwise_mod", "remainder(X, Y)", |op| of_integers(op, remainder)),
    rule("elementwise_max", "maximum(X, Y)", |op| binary(op, |x, y| x.binary(Max, y))),
    rule("elementwise_min", "minimum(X, Y)", |op| binary(op, |x, y| x.binary(Min, y))),
    rule("elementwise_pow", "elementwise_pow(X, Y)", |op| binary(op, |x, y| x.binary(Pow, y))),
    rule("equal", "equal(X, Y)", |op| binary(op, |x, y| x.binary(Equal, y))),
    rule("not_equal", "not_equal(X, Y)", |op| binary(op, differ)),
    rule("less_than", "less_than(X, Y)", |op| binary(op, |x, y| x.binary(Less, y))),
    rule("less_equal", "less_equal(X, Y)", |op| binary(op, |x, y| x.binary(LessEqual, y))),
    rule("greater_than", "greater_than(X, Y)", |op| binary(op, |x, y| y.binary(Less, x))),
    rule("greater_equal", "greater_equal(X, Y)", |op| binary(op, |x, y| y.binary(LessEqual, x))),
    rule("logical_and", "logical_and(X, Y)", |op| {
        binary(op, |x, y| truth(x).binary(And, truth(y)))
    }),
    rule("logical_or", "logical_or(X, Y)", |op| binary(op, |x, y| truth(x).binary(Or, truth(y)))),
    rule("logical_xor", "logical_xor(X, Y)", |op| binary(op, |x, y| differ(truth(x), truth(y)))),
    rule("logical_not", "logical_not(X)", logical_not),
    rule("where", "where(Condition, X, Y)", select),
    rule("assign", "assign(X)", |op| op.tensor("X")),
    rule("cast", "cast(X)", cast),
    rule("clip", "clip(X, min, max)", clip),
    rule("dropout", "dropout(X, Seed, p)", dropout),
    rule("pow", "pow(X, y)", pow),
    rule("scale", "scale(X, scale)", scale),
    rule("sum", "add_n(X)", add_all),
];

fn binary(op: &mut Call, body: Combine) -> Lowered {
    let operands = aligned_operands(op)?;
    Ok(op.graph.map(operands, |[x, y]| body(x, y))?)
}

/// `X` and `Y`, shaped so that they broadcast as in NumPy.
pub(super) fn aligned_operands(op: &mut Call) -> Lowered<[ValueId; 2]> {
    let (mut x, mut y) = (op.tensor("X")?, op.tensor("Y")?);
    match op.integer("axis", -1)? {
        -1 => {}
        ..-1 => return Err(op.refuse("axis")),
        axis if op.rank(x) < op.rank(y) => x = align(op, x, axis as usize, op.rank(y))?,
        axis => y = align(op, y, axis as usize, op.rank(x))?,
    }
    Ok([x, y])
}

/// Makes `short` start at `axis` when it is broadcast to `rank`. Its trailing 1s may overhang.
fn align(op: &mut Call, short: ValueId, axis: usize, rank: usize) -> Result<ValueId, Fault> {
    ensure!(axis <= rank, "axis {axis} is out of range for rank {rank}");
    let (own, room) = (op.rank(short), rank - axis);
    let short = op.graph.squeeze(short, &(room..own).collect::<Vec<_>>())?;
    op.graph.unsqueeze(short, &(own..room).collect::<Vec<_>>())
}

fn of_integers(op: &mut Call, body: Combine) -> Lowered {
    if op.dtype_of(op.tensor("X")?).is_float() {
        return Err(op.unsupported("of floats"));
    }
    binary(op, body)
}

fn floor_divide<'e>(x: Symbol<'e>, y: Symbol<'e>) -> Symbol<'e> {
    let (truncated, zero) = (x / y, x.constant(0.0));
    let inexact = differ(truncated * y, x);
    let negative = differ(x.binary(Less, zero), y.binary(Less, zero));
    inexact.binary(And, negative).select(truncated - 1.0, truncated)
}

fn remainder<'e>(x: Symbol<'e>, y: Symbol<'e>) -> Symbol<'e> {
    x - floor_divide(x, y) * y
}

fn differ<'e>(x: Symbol<'e>, y: Symbol<'e>) -> Symbol<'e> {
    x.binary(Equal, y).unary(Not)
}

fn truth(x: Symbol) -> Symbol {
    x.cast(DType::Bool)
}

fn logical_not(op: &mut Call) -> Lowered {
    Ok(op.graph.map([op.tensor("X")?], |[x]| truth(x).unary(Not))?)
}

fn select(op: &mut Call) -> Lowered {
    let operands = [op.tensor("Condition")?, op.tensor("X")?, op.tensor("Y")?];
    Ok(op.graph.map(operands, |[condition, x, y]| condition.select(x, y))?)
}

fn cast(op: &mut Call) -> Lowered {
    op.ignore("in_dtype");
    let dtype = op.dtype("out_dtype|dtype")?.ok_or_else(|| op.refuse("out_dtype|dtype"))?;
    Ok(op.graph.cast(op.tensor("X")?, dtype)?)
}

fn clip(op: &mut Call) -> Lowered {
    let (low, high) = (op.scalar("Min|min", f64::MIN)?, op.scalar("Max|max", f64::MAX)?);
    let raised = op.map_with(op.tensor("X")?, low, |x, low| low.binary(Max, x))?;
    op.map_with(raised, high, |x, high| high.binary(Min, x))
}

fn dropout(op: &mut Call) -> Lowered {
    const MODE: &str = "dropout_implementation|mode";
    op.ignore("Seed|seed|fix_seed");
    let (x, rate) = (op.tensor("X")?, op.scalar("dropout_prob|p", 0.5)?);
    match op.text(MODE, "downgrade_in_infer")? {
        "upscale_in_train" => Ok(x),
        "downgrade_in_infer" | "downscale_in_infer" => match rate {
            Scalar::Known(rate) => Ok(op.graph.map([x], |[x]| x * (1.0 - rate))?),
            computed => op.map_with(x, computed, |x, rate| x * (x.constant(1.0) - rate)),
        },
        _ => Err(op.refuse(MODE)),
    }
}

fn pow(op: &mut Call) -> Lowered {
    let x = op.tensor("X")?;
    match op.scalar("FactorTensor|y|factor", 1.0)? {
        Scalar::Known(2.0) => Ok(op.graph.map([x], |[x]| x * x)?),
        exponent => op.map_with(x, exponent, |x, exponent| x.binary(Pow, exponent)),
    }
}

fn scale(op: &mut Call) -> Lowered {
    let multiply = (op.scalar("ScaleTensor|scale", 1.0)?, 1.0, (|x, y| x * y) as Combine);
    let add = (op.scalar("bias", 0.0)?, 0.0, (|x, y| x + y) as Combine);
    let steps = if op.flag("bias_after_scale", true)? { [multiply, add] } else { [add, multiply] };
    let mut x = op.tensor("X")?;
    for (operand, identity, body) in steps {
        if operand != Scalar::Known(identity) {
            x = op.map_with(x, operand, body)?;
        }
    }
    Ok(x)
}

fn add_all(op: &mut Call) -> Lowered {
    let terms = op.tensors("X")?;
    let add = |sum, &term| op.graph.map([sum, term], |[sum, term]| sum + term);
    Ok(terms[1..].iter().try_fold(terms[0], add)?)
}
