//! Winograd's transforms of the filter, the input and the output.

use super::Tiling;
use crate::conv::Geometry;
use crate::elementwise::PostOps;
use crate::matrix::Block;
use crate::simd::{Isa, Simd, Vectorized};
use crate::size::checked_product;
use crate::slab::Slab;

/// The six interpolation points are 0, ±NEAR, ±FAR and infinity. These are exact in binary, and
/// amplify rounding less than the usual 1 and 2. The four points are 0, ±1 and infinity.
const NEAR: f32 = 0.625;
const FAR: f32 = 1.5;

/// The 1-D filter transform: for each point, the factors of a part's taps.
pub(super) fn filter_transform(tiling: Tiling) -> Vec<Vec<f32>> {
    let points: &[f32] =
        if tiling.span() == 4 { &[0.0, 1.0, -1.0] } else { &[0.0, NEAR, -NEAR, FAR, -FAR] };
    let powers = |&point: &f32| {
        let others = points.iter().filter(|&&other| other != point);
        let divisor: f32 = others.map(|other| point - other).product();
        Vec::from_iter((0..tiling.taps).map(|tap| power(point, tap) / divisor))
    };
    let infinity = Vec::from_iter((1..=tiling.taps).map(|tap| f32::from(tap == tiling.taps)));
    points.iter().map(powers).chain([infinity]).collect()
}

/// Where a tile begins in the output.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub image: usize,
    pub top: usize,
    pub left: usize,
}

/// The input transform, which fills `patches` with a matrix of tiles by channels for each point.
/// The geometry must have been checked for the patches' reach.
pub(super) struct InputTransform<'a> {
    pub geometry: &'a Geometry,
    pub x: Slab<'a>,
    pub channels: usize,
    /// The first tap of the filter's part.
    pub corner: [usize; 2],
    pub tiles: &'a [Tile],
    /// The channels of a cell in the padding.
    pub zeros: &'a [f32],
    pub patches: &'a mut [f32],
    /// The distance between the points' matrices, each of which has a vector to spare.
    pub stride: usize,
}

struct OfPatches<'a, const SPAN: usize>(InputTransform<'a>);

impl InputTransform<'_> {
    pub fn apply(self, isa: Isa, tiling: Tiling) {
        match tiling.span() {
            4 => isa.run(OfPatches::<4>(self)),
            _ => isa.run(OfPatches::<6>(self)),
        }
    }
}

impl<const SPAN: usize> Vectorized for OfPatches<'_, SPAN> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let InputTransform { geometry, x, channels, corner, tiles, zeros, patches, stride } =
            self.0;
        let [height, width] = geometry.input;
        let [down, across] = [0, 1].map(|axis| geometry.stride[axis] * geometry.dilation[axis]);
        let (line, zeros) = (width * channels, &zeros[..channels]);
        assert!(checked_product([tiles.len(), channels]) + S::LANES <= stride);
        assert_eq!(patches.len(), checked_product([SPAN, SPAN, stride]));
        for (index, tile) in tiles.iter().enumerate() {
            let top = geometry.cell(0, tile.top, corner[0]) as usize;
            let left = geometry.cell(1, tile.left, corner[1]) as usize;
            let mut cells = [[zeros.as_ptr(); SPAN]; SPAN];
            for row in 0..SPAN {
                let y = top.wrapping_add(row * down);
                if y < height {
                    let from = x.at((tile.image * height + y) * line)[..line].as_ptr();
                    for column in 0..SPAN {
                        let x = left.wrapping_add(column * across);
                        cells[row][column] = if x < width {
                            from.wrapping_add(x * channels)
                        } else {
                            zeros.as_ptr()
                        };
                    }
                }
            }
            for channel in (0..channels).step_by(S::LANES) {
                let to = patches[index * channels + channel..].as_mut_ptr();
                // SAFETY: each cell has all the channels, and the assertions show that each point's
                // matrix has this tile and a vector more. What runs over, the next tile overwrites.
                unsafe {
                    match channels - channel {
                        rest if rest < S::LANES => {
                            transform_patch(s, &cells, channel, rest, to, stride)
                        }
                        _ => transform_patch(s, &cells, channel, S::LANES, to, stride),
                    }
                }
            }
        }
    }
}

/// Transforms `lanes` channels of a patch.
///
/// # Safety
/// Each of `cells` must have those channels, and `to` room for a vector at each point.
#[inline(always)]
unsafe fn transform_patch<S: Simd, const SPAN: usize>(
    s: S,
    cells: &[[*const f32; SPAN]; SPAN],
    channel: usize,
    lanes: usize,
    mut to: *mut f32,
    stride: usize,
) {
    let mut rows = [[s.splat(0.0); SPAN]; SPAN];
    for row in 0..SPAN {
        let mut values = rows[row];
        for column in 0..SPAN {
            // SAFETY: the cell has these channels.
            values[column] = unsafe { s.load_first(cells[row][column].add(channel), lanes) };
        }
        rows[row] = input_transform(s, values);
    }
    for column in 0..SPAN {
        let values = input_transform(s, column_of(&rows, column));
        for row in 0..SPAN {
            // SAFETY: it is one of the points.
            unsafe { s.store(to.add(row * SPAN * stride), values[row]) };
        }
        to = to.wrapping_add(stride);
    }
}

/// The output transform, which writes the tiles from `products`, laid out as the patches are.
pub(super) struct OutputTransform<'a, 'b> {
    pub geometry: &'a Geometry,
    pub tiles: &'a [Tile],
    pub products: &'a [f32],
    pub stride: usize,
    pub post_ops: PostOps<'a>,
    pub out: &'a mut Block<'b>,
}

struct OfTiles<'a, 'b, const SPAN: usize, const SIDE: usize>(OutputTransform<'a, 'b>);

impl OutputTransform<'_, '_> {
    pub fn apply(self, isa: Isa, tiling: Tiling) {
        match (tiling.span(), tiling.side) {
            (4, _) => isa.run(OfTiles::<4, 2>(self)),
            (_, 2) => isa.run(OfTiles::<6, 2>(self)),
            (_, 3) => isa.run(OfTiles::<6, 3>(self)),
            _ => isa.run(OfTiles::<6, 4>(self)),
        }
    }
}

impl<const SPAN: usize, const SIDE: usize> Vectorized for OfTiles<'_, '_, SPAN, SIDE> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let OutputTransform { geometry, tiles, products, stride, post_ops, out } = self.0;
        let ([height, width], [down, across]) = (geometry.output, geometry.dilation);
        let (channels, pixel_stride, post_ops) =
            (out.columns().len(), out.stride(), post_ops.within(out));
        assert!(checked_product([tiles.len(), channels]) + S::LANES <= stride);
        assert_eq!(products.len(), checked_product([SPAN, SPAN, stride]));
        let fitting = |room: usize, spacing: usize| {
            if room >= SIDE * spacing { SIDE } else { room.div_ceil(spacing) }
        };
        for (index, tile) in tiles.iter().enumerate() {
            let (high, wide) =
                (fitting(height - tile.top, down), fitting(width - tile.left, across));
            let corner = (tile.image * height + tile.top) * width + tile.left;
            let last = corner + (high - 1) * down * width + (wide - 1) * across;
            assert!(out.rows().start <= corner && last < out.rows().end);
            for channel in (0..channels).step_by(S::LANES) {
                let lanes = S::LANES.min(channels - channel);
                let bias = match post_ops.bias {
                    Some(bias) => s.read(&bias[channel..]),
                    None => s.splat(0.0),
                };
                // SAFETY: the assertions show that the products have this tile and that its
                // pixels are in the block, to which the residual has been cut.
                unsafe {
                    let mut from = products.as_ptr().add(index * channels + channel);
                    let mut columns = [[bias; SIDE]; SPAN];
                    for column in 0..SPAN {
                        let mut values = [bias; SPAN];
                        for row in 0..SPAN {
                            values[row] = s.load(from.add(row * SPAN * stride));
                        }
                        columns[column] = output_transform(s, values);
                        from = from.add(stride);
                    }
                    for row in 0..high {
                        let mut sums: [_; SIDE] = output_transform(s, column_of(&columns, row));
                        let at = (corner + row * down * width - out.rows().start) * pixel_stride
                            + channel;
                        for column in 0..SIDE {
                            sums[column] = s.add(sums[column], bias);
                            if let Some(residual) = post_ops.residual.filter(|_| column < wide) {
                                let from = residual
                                    .elements
                                    .as_ptr()
                                    .add(at + column * across * pixel_stride);
                                sums[column] = s.add(sums[column], s.load_first(from, lanes));
                            }
                        }
                        post_ops.activation.apply(s, &mut sums);
                        for column in 0..SIDE {
                            if column < wide {
                                let to = out.as_mut_ptr().add(at + column * across * pixel_stride);
                                s.store_first(to, lanes, sums[column]);
                            }
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn column_of<T: Copy, const WIDTH: usize, const HEIGHT: usize>(
    rows: &[[T; WIDTH]; HEIGHT],
    column: usize,
) -> [T; HEIGHT] {
    let mut cells = [rows[0][column]; HEIGHT];
    for row in 1..HEIGHT {
        cells[row] = rows[row][column];
    }
    cells
}

/// The 1-D input transform: each point weights the cells by the polynomial that is 0 at all others.
#[inline(always)]
fn input_transform<S: Simd, const SPAN: usize>(
    s: S,
    cells: [S::Vector; SPAN],
) -> [S::Vector; SPAN] {
    let (d, mut values) = (&cells[..], cells);
    if SPAN == 4 {
        values.copy_from_slice(&[
            s.sub(d[2], d[0]),
            s.add(d[2], d[1]),
            s.sub(d[2], d[1]),
            s.sub(d[3], d[1]),
        ]);
        return values;
    }
    let (product, sum) = (s.splat(NEAR * NEAR * FAR * FAR), s.splat(-(NEAR * NEAR + FAR * FAR)));
    for (point, first) in [(0, 0), (SPAN - 1, 1)] {
        values[point] = s.mul_add(product, d[first], s.mul_add(sum, d[first + 2], d[first + 4]));
    }
    for (point, own, other) in [(1, NEAR, FAR), (3, FAR, NEAR)] {
        let square = s.splat(-other * other);
        let (even, odd) = (s.mul_add(square, d[2], d[4]), s.mul_add(square, d[1], d[3]));
        (values[point], values[point + 1]) =
            (s.mul_add(s.splat(own), odd, even), s.mul_add(s.splat(-own), odd, even));
    }
    values
}

/// The 1-D output transform: output `i` is the sum of the products, each times its point to the
/// power `i`. The point at infinity counts only toward the last.
#[inline(always)]
fn output_transform<S: Simd, const SPAN: usize, const SIDE: usize>(
    s: S,
    products: [S::Vector; SPAN],
) -> [S::Vector; SIDE] {
    let m = &products[..];
    let near = [s.add(m[1], m[2]), s.sub(m[1], m[2])];
    let mut sums = [s.add(m[0], near[0]); SIDE];
    if SPAN == 4 {
        sums[1] = s.add(near[1], m[3]);
        return sums;
    }
    let far = [s.add(m[3], m[4]), s.sub(m[3], m[4])];
    sums[0] = s.add(sums[0], far[0]);
    for i in 1..SIDE {
        let (factor, far) = (s.splat(power(FAR, i)), far[i % 2]);
        let far = if i + 1 == SIDE { s.mul_add(factor, far, m[5]) } else { s.mul(factor, far) };
        sums[i] = s.mul_add(s.splat(power(NEAR, i)), near[i % 2], far);
    }
    sums
}

/// A small power, which is exact for these points. `powi` promises no particular rounding.
#[inline(always)]
fn power(point: f32, exponent: usize) -> f32 {
    [1.0, point, point * point, point * point * point, point * point * point * point][exponent]
}
