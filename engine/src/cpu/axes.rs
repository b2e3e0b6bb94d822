//! Sums and normalisations along axes.

use std::ops::Range;

use sampan_kernels::{self as kernels, Isa};

use super::primitive::{Kernel, Primitive, kernel};
use crate::graph::{Op, Reduction};
use crate::tensor::split_shape;

/// `floats` says that the first operand is `float32`.
pub(super) fn prepare(isa: Isa, op: &Op, floats: bool) -> Option<Kernel> {
    match *op {
        Op::Reduce { kind, ref axes } if floats => reduce(isa, kind, axes),
        Op::Softmax { axis } if floats => softmax(isa, axis),
        Op::LayerNorm { epsilon, .. } if floats => layer_norm(isa, epsilon),
        _ => None,
    }
}

fn reduce(isa: Isa, kind: Reduction, axes: &[usize]) -> Option<Kernel> {
    let run: Range<usize> = *axes.first()?..axes[0] + axes.len();
    if !matches!(kind, Reduction::Sum | Reduction::Mean) || !run.clone().eq(axes.iter().copied()) {
        return None;
    }
    kernel(move |step| {
        let sizes = split_shape(&step.inputs[0].shape, run.clone());
        let factor = if kind == Reduction::Mean { 1.0 / sizes[1] as f32 } else { 1.0 };
        Some(Primitive::of_floats(0, move |inputs, out, team| {
            kernels::sum(isa, inputs[0], sizes, factor, out, team)
        }))
    })
}

fn softmax(isa: Isa, axis: usize) -> Option<Kernel> {
    kernel(move |step| {
        let [_, width, 1] = split_shape(&step.inputs[0].shape, axis..axis + 1) else { return None };
        Some(Primitive::of_floats(0, move |inputs, out, team| {
            kernels::softmax(isa, inputs[0], width, out, team)
        }))
    })
}

fn layer_norm(isa: Isa, epsilon: f32) -> Option<Kernel> {
    kernel(move |_| {
        Some(Primitive::of_floats(0, move |inputs, out, team| {
            kernels::layer_norm(isa, [inputs[0], inputs[1], inputs[2]], epsilon, out, team);
        }))
    })
}
