//! The kernels of [`Sequence`].

mod recurrence;

use std::io;

use bytemuck::{cast_slice, cast_slice_mut};
use sampan_kernels::Isa;

use super::primitive::{Kernel, Primitive, kernel};
use super::weights::Packer;
use crate::dtype::DType;
use crate::graph::sequence::{Sequence, sequences};
use crate::graph::{Graph, Node, Op};

pub(super) fn prepare(
    isa: Isa,
    node: Node,
    graph: &mut Graph,
    packer: &mut Packer,
) -> io::Result<Option<Kernel>> {
    let floats = graph.fact(node.inputs[0]).dtype == DType::F32;
    match node.op {
        Op::Sequence(Sequence::Recurrence { cell, reverse }) if floats => {
            recurrence::prepare(isa, cell, reverse, &node.inputs, graph, packer)
        }
        Op::Sequence(Sequence::Sum) if floats => Ok(reduce(|sum, x| sum + x)),
        Op::Sequence(Sequence::Max) if floats => Ok(reduce(|max, x| if x > max { x } else { max })),
        _ => Ok(None),
    }
}

fn reduce(combine: impl Fn(f32, f32) -> f32 + Copy + Send + Sync + 'static) -> Option<Kernel> {
    kernel(move |step| {
        let count = step.outputs[0].shape[0];
        Some(Primitive::new(0, move |inputs, out, _| {
            let (x, out): (&[f32], &mut [f32]) = (cast_slice(inputs[0].bytes), cast_slice_mut(out));
            let width = out.len() / count;
            out.fill(0.0);
            for (owner, rows) in sequences(cast_slice(inputs[1].bytes), count) {
                let (first, rest) = x[rows.start * width..rows.end * width].split_at(width);
                let result = &mut out[owner * width..][..width];
                result.copy_from_slice(first);
                for row in rest.chunks_exact(width) {
                    result
                        .iter_mut()
                        .zip(row)
                        .for_each(|(result, &x)| *result = combine(*result, x));
                }
            }
        }))
    })
}
