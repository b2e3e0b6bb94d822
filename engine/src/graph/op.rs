//! The primitive ops. Images are NHWC, and axes are never negative.

use std::ops::Range;

use super::{Expr, Window};
use crate::tensor::broadcast_strides;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Op {
    /// Any number of operands, broadcast together as in NumPy. Of several outputs, each has the
    /// shape that the operands which it depends on broadcast to.
    Elementwise(Expr),
    /// `(lhs, rhs)`, of rank 2 or more. The dimensions before the last two broadcast.
    MatMul(MatMul),
    /// `(image, filter [out, in / groups, height, width])`.
    Conv(Conv),
    /// `(image, filter [in, out / groups, height, width])`.
    ConvTranspose(ConvTranspose),
    /// An op and the elementwise work that follows it.
    Fused(Box<Fused>),
    /// `(image)`.
    Pool(Pool),
    /// `(image)`. Cell `i` of `size` covers `floor(i * in / out)..ceil((i + 1) * in / out)`.
    AdaptivePool { kind: PoolKind, size: [usize; 2] },
    /// `(image)` or `(image, [height, width])`.
    Resize(Resize),
    /// `(x)`. The reduced axes, which ascend, stay with size 1.
    Reduce { kind: Reduction, axes: Vec<usize> },
    /// `(x)`: as `int64`, where the first maximum is. The axis stays with size 1.
    ArgMax { axis: usize },
    /// `(x)`.
    Softmax { axis: usize },
    /// `(x, scale, bias)`, over all the axes from `axis` on. Scale and bias have rank 1.
    LayerNorm { axis: usize, epsilon: f32 },
    /// `(x)`. An `exclusive` sum leaves out the element at its own position.
    CumSum { axis: usize, exclusive: bool, reverse: bool },
    /// `(x, indices)`. The indices' dimensions replace `axis`; one outside it fails the run.
    Gather { axis: usize },
    /// `(x)`. Output axis `i` is input axis `order[i]`.
    Transpose { order: Vec<usize> },
    /// `(x, shape)`. In `shape`, 0 copies the dimension at that index and one -1 is inferred.
    Reshape,
    /// `(x)`: squeeze, unsqueeze and flatten. Each output dimension is the product of a range of
    /// input dimensions, 1 for an empty range. The ranges ascend, and skip only axes of size 1.
    Regroup { groups: Vec<Range<usize>> },
    /// `(x, starts, ends)`, one entry for each of `axes`, counted and clamped as in Python.
    Slice { axes: Vec<usize>, steps: Vec<i64> },
    /// `(x, ...)`.
    Concat { axis: usize },
    /// `(x, shape)`: broadcasts `x` to `shape`, in which -1 keeps the dimension that `x` has.
    Expand,
    /// `(x)`: its dimensions, as `int64`.
    Shape,
}

impl Op {
    /// Whether its result is always its first operand's bytes, under another shape.
    pub fn only_renames(&self) -> bool {
        matches!(self, Self::Reshape | Self::Regroup { .. })
    }

    /// Whether it can be the anchor of [`Op::Fused`].
    pub fn takes_epilogue(&self) -> bool {
        matches!(self, Self::MatMul(_) | Self::Conv(_) | Self::ConvTranspose(_))
    }
}

/// Each operand is read as if transposed by its order; an empty one leaves it as it is.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct MatMul {
    pub lhs_order: Vec<usize>,
    pub rhs_order: Vec<usize>,
}

impl MatMul {
    /// An operand's dimensions or strides in the order in which the product sees them.
    pub fn arrange<T: Copy>(order: &[usize], per_axis: &[T]) -> Vec<T> {
        match order {
            [] => per_axis.to_vec(),
            _ => order.iter().map(|&axis| per_axis[axis]).collect(),
        }
    }

    /// Both operands' strides as the product sees them: at its rank, and 0 where they broadcast.
    pub fn strides(&self, lhs: &[usize], rhs: &[usize]) -> [Vec<usize>; 2] {
        let rank = lhs.len().max(rhs.len());
        [(&self.lhs_order, lhs), (&self.rhs_order, rhs)].map(|(order, shape)| {
            let own = Self::arrange(order, &broadcast_strides(shape, shape.len()));
            [vec![0; rank - shape.len()], own].concat()
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Conv {
    pub window: Window,
    pub groups: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ConvTranspose {
    /// Its padding is cut from the output. `Same` is worked out from the input's size.
    pub window: Window,
    pub groups: usize,
    /// Cells added after the last row and column.
    pub output_padding: [usize; 2],
    /// The output's size, which overrides `output_padding`. It may add less than one stride.
    pub output_size: Option<[usize; 2]>,
}

/// The first `arity` operands go to `anchor`. Its result, and then the other operands, are the
/// inputs of `epilogue`, which has one output.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Fused {
    pub anchor: Op,
    pub arity: usize,
    pub epilogue: Expr,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Pool {
    pub kind: PoolKind,
    /// Its dilation is 1.
    pub window: Window,
    /// Rounds the number of positions up, even where the last one then misses the input.
    pub ceil: bool,
    /// An average counts the padding too, up to as much after the input as there is before it.
    pub count_padding: bool,
}

/// What one output cell of a pooling covers along one axis.
pub(crate) struct Extent {
    pub cells: Range<usize>,
    /// How many cells an average takes them for.
    pub divisor: usize,
}

impl Pool {
    pub fn extents(&self, axis: usize, input: usize, output: usize) -> Vec<Extent> {
        let [before, _] = self.window.pads(axis, input);
        let extent = |position: usize| {
            let start = position * self.window.stride[axis];
            let end = (start + self.window.size[axis]).min(input + 2 * before);
            let [first, last] = [start, end].map(|padded| padded.saturating_sub(before).min(input));
            // A window wholly past the end averages to 0, as Paddle's divisor is then negative.
            let counted =
                if self.count_padding { [start, end] } else { [start.max(before), last + before] };
            let divisor = counted[1].abs_diff(counted[0]);
            Extent { cells: first..last, divisor }
        };
        (0..output).map(extent).collect()
    }
}

pub(crate) fn adaptive_extents(input: usize, output: usize) -> Vec<Extent> {
    let cells = |cell: usize| cell * input / output..((cell + 1) * input).div_ceil(output);
    (0..output).map(cells).map(|cells| Extent { divisor: cells.len(), cells }).collect()
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum PoolKind {
    Max,
    Average,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Reduction {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Resize {
    pub method: Interpolation,
    pub sampling: Sampling,
    /// Without a size operand, the output's size is `floor(input * scale)`.
    pub scale: Option<[f32; 2]>,
    /// The step between samples is `1 / scale` instead of `input / output`.
    pub step_from_scale: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Interpolation {
    Nearest,
    Linear,
}

/// Where in the input output cell `i` lies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sampling {
    /// `i * (input - 1) / (output - 1)`. Nearest rounds it; in the other two it takes the floor.
    AlignCorners,
    /// `max((i + 0.5) * step - 0.5, 0)`.
    HalfPixel,
    /// `i * step`.
    Asymmetric,
}

impl Resize {
    /// For each output cell along an axis, the two input cells around it and the weight of the
    /// second. The arithmetic is in `f32`, as a wider type picks other cells at the boundaries.
    fn samples(&self, axis: usize, input: usize, output: usize) -> Vec<(usize, usize, f32)> {
        let step = match (self.sampling, self.scale) {
            _ if output <= 1 => 0.0,
            (Sampling::AlignCorners, _) => (input - 1) as f32 / (output - 1) as f32,
            (_, Some(scale)) if self.step_from_scale => 1.0 / scale[axis],
            _ => input as f32 / output as f32,
        };
        let sample = |cell: usize| {
            let at = match self.sampling {
                Sampling::HalfPixel => ((cell as f32 + 0.5) * step - 0.5).max(0.0),
                _ => cell as f32 * step,
            };
            let rounds =
                (self.method, self.sampling) == (Interpolation::Nearest, Sampling::AlignCorners);
            let low = ((f64::from(at) + if rounds { 0.5 } else { 0.0 }) as usize).min(input - 1);
            match self.method {
                Interpolation::Linear if low + 1 < input => (low, low + 1, at - low as f32),
                _ => (low, low, 0.0),
            }
        };
        (0..output).map(sample).collect()
    }

    /// [`Resize::samples`] for both axes. An image that keeps its size is copied as it is.
    pub fn grid(&self, input: [usize; 2], output: [usize; 2]) -> [Vec<(usize, usize, f32)>; 2] {
        [0, 1].map(|axis| match input == output {
            true => (0..input[axis]).map(|cell| (cell, cell, 0.0)).collect(),
            false => self.samples(axis, input[axis], output[axis]),
        })
    }
}
