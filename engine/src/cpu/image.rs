//! Pooling and resizing.

use sampan_kernels::{Isa, Resample, Rule};

use super::primitive::{Kernel, Primitive, kernel};
use crate::graph::{Extent, Op, PoolKind, adaptive_extents};
use crate::plan::Step;

pub(super) fn prepare(isa: Isa, op: Op) -> Option<Kernel> {
    kernel(move |step| {
        let resample = resample(isa, &op, step)?;
        Some(Primitive::new(resample.heap_bytes(), move |inputs, out, team| {
            resample.run(
                bytemuck::cast_slice(inputs[0].bytes),
                bytemuck::cast_slice_mut(out),
                team,
            );
        }))
    })
}

/// For a step of `float32`.
pub(super) fn resample(isa: Isa, op: &Op, step: &Step) -> Option<Resample> {
    let (x, out) = (&step.inputs[0].shape, &step.outputs[0].shape);
    let (input, output) = ([x[1], x[2]], [out[1], out[2]]);
    let rule = match *op {
        Op::Pool(pool) => {
            pooling(pool.kind, [0, 1].map(|axis| pool.extents(axis, input[axis], output[axis])))
        }
        Op::AdaptivePool { kind, .. } => {
            pooling(kind, [0, 1].map(|axis| adaptive_extents(input[axis], output[axis])))
        }
        Op::Resize(resize) => Rule::Blend(resize.grid(input, output)),
        _ => return None,
    };
    Some(Resample::new(isa, [x[1], x[2], x[3]], rule))
}

fn pooling(kind: PoolKind, extents: [Vec<Extent>; 2]) -> Rule {
    match kind {
        PoolKind::Max => {
            Rule::Max(extents.map(|all| all.into_iter().map(|one| one.cells).collect()))
        }
        PoolKind::Average => Rule::Average(
            extents.map(|all| all.into_iter().map(|one| (one.cells, one.divisor)).collect()),
        ),
    }
}
