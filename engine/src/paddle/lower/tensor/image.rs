//! Convolution, pooling and resizing.

use crate::error::{bail, ensure};
use crate::graph::Interpolation::{self, Linear, Nearest};
use crate::graph::{Conv, ConvTranspose, Op, Padding, Pool, PoolKind, Reduction};
use crate::graph::{Resize, Sampling, ValueId, Window};
use crate::paddle::lower::{Call, Lowered, Rule, rule};

pub(super) const RULES: &[Rule] = &[
    rule("conv2d", "conv2d(Input, Filter)", conv),
    rule("depthwise_conv2d", "depthwise_conv2d(Input, Filter)", conv),
    rule("conv2d_transpose", "conv2d_transpose(Input, Filter, output_size)", conv_transpose),
    rule(
        "depthwise_conv2d_transpose",
        "depthwise_conv2d_transpose(Input, Filter, output_size)",
        conv_transpose,
    ),
    rule("pool2d", "pool2d(X, ksize)", pool_of_stated_kind),
    rule("max_pool2d_with_index", "max_pool2d_with_index(X)", max_pool),
    rule("bilinear_interp", "", |op| resize(op, Linear, Version::One)),
    rule("nearest_interp", "", |op| resize(op, Nearest, Version::One)),
    rule("bilinear_interp_v2", "bilinear_interp(X, OutSize, SizeTensor, Scale)", |op| {
        resize(op, Linear, Version::Two)
    }),
    rule("nearest_interp_v2", "nearest_interp(X, OutSize, SizeTensor, Scale)", |op| {
        resize(op, Nearest, Version::Two)
    }),
];

/// Applies an op of the graph, whose images are NHWC, to an image in the program's layout.
fn in_nhwc(op: &mut Call, primitive: Op, image: ValueId, other: Option<ValueId>) -> Lowered {
    let (there, back) = match op.channels_last()? {
        true => ([0, 1, 2, 3], [0, 1, 2, 3]),
        false => ([0, 2, 3, 1], [0, 3, 1, 2]),
    };
    ensure!(op.rank(image) == 4, "expected an image of rank 4, not {}", op.graph.fact(image));
    let mut operands = vec![op.graph.transpose(image, &there)?];
    operands.extend(other);
    let result = op.graph.add(primitive, &operands)?;
    Ok(op.graph.transpose(result, &back)?)
}

fn conv(op: &mut Call) -> Lowered {
    let filter = op.tensor("Filter")?;
    let conv = Conv { window: filter_window(op, filter)?, groups: op.size("groups", 1)? };
    in_nhwc(op, Op::Conv(conv), op.tensor("Input")?, Some(filter))
}

fn conv_transpose(op: &mut Call) -> Lowered {
    let filter = op.tensor("Filter")?;
    let conv = ConvTranspose {
        window: filter_window(op, filter)?,
        groups: op.size("groups", 1)?,
        output_padding: pair(op, "output_padding")?.unwrap_or([0; 2]),
        output_size: pair(op, "output_size")?,
    };
    in_nhwc(op, Op::ConvTranspose(conv), op.tensor("Input")?, Some(filter))
}

fn filter_window(op: &Call, filter: ValueId) -> Lowered<Window> {
    let dilation = pair(op, "dilations")?.unwrap_or([1; 2]);
    match op.graph.fact(filter).dims[..] {
        [Some(_), Some(_), Some(height), Some(width)] => window(op, [height, width], dilation),
        [_, _, _, _] => Err(op.unsupported("with a filter whose shape varies")),
        _ => bail!("expected a filter of rank 4, not {}", op.graph.fact(filter)),
    }
}

fn window(op: &Call, size: [usize; 2], dilation: [usize; 2]) -> Lowered<Window> {
    let stride = pair(op, "strides")?.unwrap_or([1; 2]);
    let pads = match op.sizes("paddings")?[..] {
        [] => [[0; 2]; 2],
        [rows, columns] => [[rows; 2], [columns; 2]],
        [top, bottom, left, right] => [[top, bottom], [left, right]],
        _ => return Err(op.refuse("paddings")),
    };
    let (padding, dilation) = match op.text("padding_algorithm", "EXPLICIT")? {
        "EXPLICIT" => (Padding::Explicit(pads), dilation),
        "VALID" => (Padding::Explicit([[0; 2]; 2]), dilation),
        // Paddle drops the dilation here.
        "SAME" => (Padding::Same, [1; 2]),
        _ => return Err(op.refuse("padding_algorithm")),
    };
    Ok(Window { size, stride, dilation, padding })
}

/// A height and a width, unless the argument is absent or empty.
fn pair(op: &Call, names: &str) -> Lowered<Option<[usize; 2]>> {
    match op.sizes(names)?[..] {
        [] => Ok(None),
        [height, width] => Ok(Some([height, width])),
        _ => Err(op.refuse(names)),
    }
}

fn pool_of_stated_kind(op: &mut Call) -> Lowered {
    match op.text("pooling_type", "")? {
        "avg" => pool(op, PoolKind::Average, Reduction::Mean),
        // Paddle's kernel forgets to adapt here, and its exporters use the op below instead.
        "max" if op.flag("adaptive", false)? => Err(op.unsupported("as an adaptive maximum")),
        "max" => pool(op, PoolKind::Max, Reduction::Max),
        _ => Err(op.refuse("pooling_type")),
    }
}

fn max_pool(op: &mut Call) -> Lowered {
    op.require("dilations", 1.0)?;
    pool(op, PoolKind::Max, Reduction::Max)
}

fn pool(op: &mut Call, kind: PoolKind, reduction: Reduction) -> Lowered {
    const SIZE: &str = "ksize|kernel_size";
    let x = op.tensor("X")?;
    let (global, adaptive) = (op.flag("global_pooling", false)?, op.flag("adaptive", false)?);
    if global || adaptive {
        op.ignore("strides|paddings|padding_algorithm|ceil_mode|exclusive");
    }
    let whole_image = Op::Reduce { kind: reduction, axes: vec![1, 2] };
    if global {
        op.ignore(SIZE);
        op.ignore("data_format");
        // Paddle takes the image's size for the window's, which here means the output's.
        return if adaptive { Ok(x) } else { in_nhwc(op, whole_image, x, None) };
    }
    let primitive = match pair(op, SIZE)?.ok_or_else(|| op.refuse(SIZE))? {
        [1, 1] if adaptive => whole_image,
        size if adaptive => Op::AdaptivePool { kind, size },
        size => Op::Pool(Pool {
            kind,
            window: window(op, size, [1; 2])?,
            ceil: op.flag("ceil_mode", false)?,
            count_padding: !op.flag("exclusive", true)?,
        }),
    };
    in_nhwc(op, primitive, x, None)
}

/// The `_v2` ops step through the input by their scale, and the older ones by the ratio of sizes.
#[derive(PartialEq)]
enum Version {
    One,
    Two,
}

fn resize(op: &mut Call, named: Interpolation, version: Version) -> Lowered {
    // The attribute, not the op's name, picks Paddle's kernel.
    let method = match op.text("interp_method", "")? {
        "" => named,
        "nearest" => Nearest,
        "bilinear" => Linear,
        _ => return Err(op.refuse("interp_method")),
    };
    let sampling = match (op.flag("align_corners", true)?, op.integer("align_mode", 1)?, method) {
        (true, ..) => Sampling::AlignCorners,
        (false, 0, Linear) => Sampling::HalfPixel,
        (false, ..) => Sampling::Asymmetric,
    };
    op.ignore("Scale|scale|out_d|out_h|out_w");
    let scale = if op.has("SizeTensor") { None } else { resize_scale(op)? };
    let size = if op.has("SizeTensor|OutSize") {
        Some(op.integer_vector("SizeTensor|OutSize")?)
    } else if scale.is_none() {
        Some(op.graph.integers([op.integer("out_h", 0)?, op.integer("out_w", 0)?]))
    } else {
        None
    };
    let step_from_scale = scale.is_some() && version == Version::Two;
    let resize = Resize { method, sampling, scale, step_from_scale };
    in_nhwc(op, Op::Resize(resize), op.tensor("X")?, size)
}

/// A scale that is not above 0 is unset.
fn resize_scale(op: &Call) -> Lowered<Option<[f32; 2]>> {
    let scale = match op.numbers("Scale|scale")?[..] {
        [] => return Ok(None),
        [both] => [both; 2],
        [height, width] => [height, width],
        _ => return Err(op.refuse("Scale|scale")),
    };
    let scale = scale.map(|factor| factor.real() as f32);
    Ok(scale.iter().all(|&factor| factor > 0.0).then_some(scale))
}
