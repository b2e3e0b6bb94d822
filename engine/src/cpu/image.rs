//! Pooling and resizing.

use bytemuck::{cast_slice, cast_slice_mut};
use sampan_kernels::{Isa, Resample, ResampleMode};

use super::primitive::{Kernel, Primitive, kernel};
use crate::graph::{Extent, Op, PoolKind, Resize, adaptive_extents};
use crate::plan::Step;

/// The kernel for pooling or resizing a `float32` image.
pub(super) fn prepare(isa: Isa, op: Op) -> Option<Kernel> {
    kernel(move |step| {
        let resample = resampling(isa, &op, step)?;
        Some(Primitive::new(resample.heap_bytes(), move |inputs, out, parallel| {
            resample.run(cast_slice(inputs[0].bytes), cast_slice_mut(out), parallel);
        }))
    })
}

/// Binds `op` to the step, if it is a pooling or a resizing.
pub(super) fn resampling(isa: Isa, op: &Op, step: &Step) -> Option<Resample> {
    Some(match *op {
        Op::Pool(pool) => {
            pooling(isa, pool.kind, step, |axis, from, to| pool.extents(axis, from, to))
        }
        Op::AdaptivePool { kind, .. } => {
            pooling(isa, kind, step, |_, from, to| adaptive_extents(from, to))
        }
        Op::Resize(resize) => resizing(isa, resize, step),
        _ => return None,
    })
}

fn resizing(isa: Isa, resize: Resize, step: &Step) -> Resample {
    let (x, out) = (&step.inputs[0].shape, &step.outputs[0].shape);
    let mode = ResampleMode::Linear(resize.grid([x[1], x[2]], [out[1], out[2]]));
    Resample::new(isa, [x[1], x[2], x[3]], mode)
}

/// Builds the pooling kernel. `along` takes an axis, and its size in the input and in the output.
fn pooling(
    isa: Isa,
    kind: PoolKind,
    step: &Step,
    along: impl Fn(usize, usize, usize) -> Vec<Extent>,
) -> Resample {
    let (x, out) = (&step.inputs[0].shape, &step.outputs[0].shape);
    let extents = [0, 1].map(|axis| along(axis, x[axis + 1], out[axis + 1]).into_iter());
    let mode = match kind {
        PoolKind::Max => ResampleMode::Max(extents.map(|all| all.map(|one| one.cells).collect())),
        PoolKind::Average => ResampleMode::Average(
            extents.map(|all| all.map(|one| (one.cells, one.divisor)).collect()),
        ),
    };
    Resample::new(isa, [x[1], x[2], x[3]], mode)
}
