//! The ops on NHWC images: their settings, and where their windows and samples lie.

use std::ops::Range;

use super::Window;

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
