//! Pooling and resizing.

use sampan_kernels::{Isa, Resample, Rule};

use super::primitive::{Kernel, Primitive, kernel};
use crate::graph::{Extent, Op, Pool, PoolKind, Resize, adaptive_extents};

pub(super) fn prepare(isa: Isa, op: &Op) -> Option<Kernel> {
    match *op {
        Op::Pool(spec) => pool(isa, spec),
        Op::AdaptivePool { kind, .. } => adaptive_pool(isa, kind),
        Op::Resize(spec) => resize(isa, spec),
        _ => None,
    }
}

fn pool(isa: Isa, pool: Pool) -> Option<Kernel> {
    resample(isa, move |input, output| {
        pooling(pool.kind, [0, 1].map(|axis| pool.extents(axis, input[axis], output[axis])))
    })
}

fn adaptive_pool(isa: Isa, kind: PoolKind) -> Option<Kernel> {
    resample(isa, move |input, output| {
        pooling(kind, [0, 1].map(|axis| adaptive_extents(input[axis], output[axis])))
    })
}

fn resize(isa: Isa, resize: Resize) -> Option<Kernel> {
    resample(isa, move |input, output| Rule::Blend(resize.grid(input, output)))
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

/// `rule` takes the height and width of the input and of the output.
fn resample(
    isa: Isa,
    rule: impl Fn([usize; 2], [usize; 2]) -> Rule + Send + Sync + 'static,
) -> Option<Kernel> {
    kernel(move |step| {
        let (x, out) = (&step.inputs[0].shape, &step.outputs[0].shape);
        let resample = Resample::new(isa, [x[1], x[2], x[3]], rule([x[1], x[2]], [out[1], out[2]]));
        Some(Primitive::new(resample.heap_bytes(), move |inputs, out, team| {
            resample.run(
                bytemuck::cast_slice(inputs[0].bytes),
                bytemuck::cast_slice_mut(out),
                team,
            );
        }))
    })
}
