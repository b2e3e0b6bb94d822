//! Expressions, one element at a time, rounded to its type after every term.

use super::access::{for_each_index, offset};
use crate::dtype::DType;
use crate::error::Fault;
use crate::graph::Number::{self, Integer, Real};
use crate::graph::{Binary, Expr, Term, Unary};
use crate::tensor::{View, ViewMut, broadcast_strides};

pub(super) fn map(expr: &Expr, inputs: &[View], outputs: &mut [ViewMut]) -> Result<(), Fault> {
    if let [out] = outputs {
        return map_one(expr, inputs, out);
    }
    outputs.iter_mut().enumerate().try_for_each(|(output, out)| {
        let (part, read) = expr.only(output);
        map_one(&part, &Vec::from_iter(read.into_iter().map(|input| inputs[input])), out)
    })
}

pub(crate) fn division_by_zero() -> Fault {
    Fault("an integer is divided by zero".into())
}

fn map_one(expr: &Expr, inputs: &[View], out: &mut ViewMut) -> Result<(), Fault> {
    let shape = out.shape;
    let strides: Vec<_> = inputs.iter().map(|x| broadcast_strides(x.shape, shape.len())).collect();
    let mut values = vec![Integer(0); expr.terms().len()];
    let mut divided_by_zero = false;
    for_each_index(shape, |flat, at| {
        for (index, &(term, dtype)) in expr.terms().iter().enumerate() {
            let value = match term {
                Term::Input(input) => inputs[input].get(offset(at, &strides[input])),
                Term::Constant(number) => number,
                Term::Cast(a) => match (values[a], expr.terms()[a].1) {
                    (Integer(bits), DType::U64) if dtype.is_float() => Real(bits as u64 as f64),
                    (value, _) => value,
                },
                Term::Unary(op, a) => unary(op, values[a]),
                Term::Binary(op, a, b) => {
                    divided_by_zero |= op == Binary::Div && values[b] == Integer(0);
                    binary(op, values[a], values[b])
                }
                Term::Select(condition, a, b) => {
                    values[if values[condition] == Integer(0) { b } else { a }]
                }
            };
            values[index] = value.cast(dtype);
        }
        out.set(flat, values[expr.outputs()[0]]);
    });
    if divided_by_zero { Err(division_by_zero()) } else { Ok(()) }
}

fn unary(op: Unary, value: Number) -> Number {
    let x = value.real();
    match (op, value) {
        (Unary::Abs, Integer(n)) => Integer(n.wrapping_abs()),
        (Unary::Abs, _) => Real(x.abs()),
        (Unary::Sqrt, _) => Real(x.sqrt()),
        (Unary::Exp, _) => Real(x.exp()),
        (Unary::Expm1, _) => Real(x.exp_m1()),
        (Unary::Log, _) => Real(x.ln()),
        (Unary::Log1p, _) => Real(x.ln_1p()),
        (Unary::Sin, _) => Real(x.sin()),
        (Unary::Cos, _) => Real(x.cos()),
        (Unary::Atan, _) => Real(x.atan()),
        (Unary::Tanh, _) => Real(x.tanh()),
        (Unary::Sigmoid, _) => Real(1.0 / (1.0 + (-x).exp())),
        (Unary::Erf, _) => Real(libm::erf(x)),
        (Unary::Floor, _) => Real(x.floor()),
        (Unary::Round, _) => Real(x.round()),
        (Unary::RoundEven, _) => Real(x.round_ties_even()),
        (Unary::Not, _) => truth(x == 0.0),
    }
}

pub(super) fn binary(op: Binary, a: Number, b: Number) -> Number {
    let (x, y) = (a.real(), b.real());
    let integers = match (a, b) {
        (Integer(m), Integer(n)) => Some((m, n)),
        _ => None,
    };
    let order = integers.map_or(x.partial_cmp(&y), |(m, n)| Some(m.cmp(&n)));
    let either = |exact: fn(i64, i64) -> i64, real| {
        integers.map_or(Real(real), |(m, n)| Integer(exact(m, n)))
    };
    match op {
        Binary::Add => either(i64::wrapping_add, x + y),
        Binary::Sub => either(i64::wrapping_sub, x - y),
        Binary::Mul => either(i64::wrapping_mul, x * y),
        Binary::Div => either(|m, n| if n == 0 { 0 } else { m.wrapping_div(n) }, x / y),
        Binary::Pow if integers.is_some() => Real(x.powf(y).round()),
        Binary::Pow => Real(x.powf(y)),
        Binary::Min if order.is_some_and(|order| order.is_lt()) => a,
        Binary::Max if order.is_some_and(|order| order.is_gt()) => a,
        Binary::Min | Binary::Max => b,
        Binary::Equal => truth(order.is_some_and(|order| order.is_eq())),
        Binary::Less => truth(order.is_some_and(|order| order.is_lt())),
        Binary::LessEqual => truth(order.is_some_and(|order| order.is_le())),
        Binary::And => either(|m, n| m & n, f64::NAN),
        Binary::Or => either(|m, n| m | n, f64::NAN),
    }
}

fn truth(holds: bool) -> Number {
    Integer(holds.into())
}
