//! Data movement ops for any element type, and scatter-add.

use bytemuck::{cast_slice, cast_slice_mut};
use sampan_kernels::{Columns, Isa, StridedCopy, concatenate, join_columns, pick_rows};

use super::primitive::{Kernel, Primitive, kernel};
use crate::dtype::DType;
use crate::graph::{Binary, Op, slice_range};
use crate::plan::Step;
use crate::reference::checked_indices;
use crate::tensor::{broadcast_strides, permuted, split_shape, strides};

/// The kernel for a data movement op, if there is one. `floats` says that the first operand is
/// `float32`.
pub(super) fn prepare(isa: Isa, op: &Op, floats: bool) -> Option<Kernel> {
    match op {
        Op::Transpose { order } => transpose(order.clone()),
        Op::Slice { axes, steps } => slice(isa, axes.clone(), steps.clone()),
        &Op::Concat { axis } => concat(isa, axis),
        Op::Expand => expand(),
        &Op::Gather { axis } => gather(axis),
        &Op::Scatter { axis, combine: Some(Binary::Add) } if floats => scatter_add(axis),
        _ => None,
    }
}

fn transpose(order: Vec<usize>) -> Option<Kernel> {
    kernel(move |step| Some(copy(step, 0, &permuted(&order, &strides(&step.inputs[0].shape)))))
}

fn expand() -> Option<Kernel> {
    kernel(|step| {
        Some(copy(step, 0, &broadcast_strides(&step.inputs[0].shape, step.outputs[0].shape.len())))
    })
}

fn slice(isa: Isa, axes: Vec<usize>, steps: Vec<i64>) -> Option<Kernel> {
    kernel(move |step| {
        let (shape, starts, ends) =
            (&step.inputs[0].shape, step.inputs[1].integers()?, step.inputs[2].integers()?);
        let (mut strides, mut first) = (strides(shape), 0);
        for (entry, &axis) in axes.iter().enumerate() {
            first += strides[axis]
                * slice_range(shape[axis], starts[entry], ends[entry], steps[entry]).0;
            strides[axis] *= usize::try_from(steps[entry]).ok()?.min(shape[axis]);
        }
        let columns = StridedCopy::new(&step.outputs[0].shape, &strides).as_columns();
        let Some([width, stride]) = columns.filter(|&[width, _]| has_short_rows(step, width))
        else {
            return Some(copy(step, first, &strides));
        };
        Some(Primitive::new(0, move |inputs, out, parallel| {
            let elements = &cast_slice(inputs[0].bytes)[first..];
            join_columns(
                isa,
                &[Columns { elements, width, stride }],
                cast_slice_mut(out),
                parallel,
            );
        }))
    })
}

fn concat(isa: Isa, axis: usize) -> Option<Kernel> {
    kernel(move |step| {
        let rows: usize = step.outputs[0].shape[..axis].iter().product();
        if has_short_rows(step, step.outputs[0].count() / rows) {
            return Some(Primitive::of_floats(0, move |parts, out, parallel| {
                let columns = |&elements: &_| {
                    let width = <[f32]>::len(elements) / rows;
                    Columns { elements, width, stride: width }
                };
                join_columns(isa, &Vec::from_iter(parts.iter().map(columns)), out, parallel);
            }));
        }
        Some(Primitive::new(0, move |parts, out, parallel| {
            concatenate(&Vec::from_iter(parts.iter().map(|part| part.bytes)), rows, out, parallel);
        }))
    })
}

/// Whether the step's result is of floats, in rows that are too short to be worth a call each.
fn has_short_rows(step: &Step, width: usize) -> bool {
    step.outputs[0].dtype == DType::F32 && width <= 256
}

fn gather(axis: usize) -> Option<Kernel> {
    kernel(move |step| {
        let [_, size, width] = split_shape(&step.inputs[0].shape, axis..axis + 1);
        Some(Primitive::fallible(0, move |inputs, out, parallel| {
            let (x, sizes, picks) =
                (inputs[0].bytes, [size, width], checked_indices(inputs[1], size)?);
            match inputs[0].dtype.size() {
                1 => pick_rows(x, sizes, &picks, out, parallel),
                2 => pick_rows::<u16>(cast_slice(x), sizes, &picks, cast_slice_mut(out), parallel),
                4 => pick_rows::<u32>(cast_slice(x), sizes, &picks, cast_slice_mut(out), parallel),
                _ => pick_rows::<u64>(cast_slice(x), sizes, &picks, cast_slice_mut(out), parallel),
            }
            Ok(())
        }))
    })
}

/// The scatter-add kernel, which an embedding's gradient runs on many rows.
fn scatter_add(axis: usize) -> Option<Kernel> {
    kernel(move |step| {
        let [_, size, width] = split_shape(&step.inputs[0].shape, axis..axis + 1);
        Some(Primitive::fallible(0, move |inputs, out, _| {
            let (x, picks) = (inputs[0].bytes, checked_indices(inputs[1], size)?);
            // In place, `x` has no bytes and is in `out` already.
            out[..x.len()].copy_from_slice(x);
            let mut rows = cast_slice::<u8, f32>(inputs[2].bytes).chunks_exact(width);
            for matrix in cast_slice_mut::<u8, f32>(out).chunks_exact_mut(size * width) {
                for (pick, row) in picks.iter().zip(&mut rows) {
                    matrix[pick * width..].iter_mut().zip(row).for_each(|(sum, x)| *sum += x);
                }
            }
            Ok(())
        }))
    })
}

fn copy(step: &Step, first: usize, strides: &[usize]) -> Primitive {
    let (copy, size) =
        (StridedCopy::new(&step.outputs[0].shape, strides), step.outputs[0].dtype.size());
    Primitive::new(copy.heap_bytes(), move |inputs, out, parallel| {
        let x = &inputs[0].bytes[first * size..];
        match size {
            1 => copy.run(x, out, parallel),
            2 => copy.run::<u16>(cast_slice(x), cast_slice_mut(out), parallel),
            4 => copy.run::<u32>(cast_slice(x), cast_slice_mut(out), parallel),
            _ => copy.run::<u64>(cast_slice(x), cast_slice_mut(out), parallel),
        }
    })
}
