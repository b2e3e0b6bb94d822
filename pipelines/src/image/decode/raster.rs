//! The buffer that a decoder fills, and that then becomes the image without being copied.

use image::metadata::Orientation;

use super::alpha;
use crate::image::{Image, Size};

/// Upright pixels of 8-bit samples. By their number, the channels are grey, grey and alpha, RGB or
/// RGBA.
pub(super) struct Raster {
    /// The size in the file, before `orientation` is applied.
    stored: Size,
    orientation: Orientation,
    channels: usize,
    /// The samples, and after them any room that RGB will need.
    bytes: Vec<u8>,
}

impl Raster {
    pub fn new(stored: Size, orientation: Orientation, channels: usize) -> Self {
        Self { stored, orientation, channels, bytes: vec![0; Self::bytes_for(stored, channels)] }
    }

    /// A raster of the samples at the start of `bytes`, which is at least [`Self::bytes_for`] long.
    /// The samples are copied only if they have to be turned.
    pub fn from_samples(
        stored: Size,
        orientation: Orientation,
        channels: usize,
        bytes: Vec<u8>,
    ) -> Self {
        if orientation == Orientation::NoTransforms {
            return Self { stored, orientation, channels, bytes };
        }
        let mut raster = Self::new(stored, orientation, channels);
        raster.paste([0, 0], stored.width, &bytes[..stored.area() * channels]);
        raster
    }

    pub fn samples(&self) -> &[u8] {
        &self.bytes[..self.stored.area() * self.channels]
    }

    pub fn bytes_for(size: Size, channels: usize) -> usize {
        size.area() * channels.max(3)
    }

    /// Takes rows of `width` pixels as the file stores them, and puts each where it is upright.
    pub fn paste(&mut self, corner: [usize; 2], width: usize, rows: &[u8]) {
        match self.channels {
            1 => self.paste_pixels::<1>(corner, width, rows.as_chunks().0),
            2 => self.paste_pixels::<2>(corner, width, rows.as_chunks().0),
            3 => self.paste_pixels::<3>(corner, width, rows.as_chunks().0),
            _ => self.paste_pixels::<4>(corner, width, rows.as_chunks().0),
        }
    }

    fn paste_pixels<const N: usize>(
        &mut self,
        [left, top]: [usize; 2],
        width: usize,
        rows: &[[u8; N]],
    ) {
        let (stored, pixels) = (self.stored, self.bytes.as_chunks_mut::<N>().0);
        let exif = self.orientation.to_exif();
        let (flips_x, flips_y) = (matches!(exif, 2 | 3 | 7 | 8), matches!(exif, 3 | 4 | 6 | 7));
        let to_x = |x: usize| if flips_x { stored.width - 1 - left - x } else { left + x };
        let to_y = |y: usize| if flips_y { stored.height - 1 - top - y } else { top + y };
        if transposes(self.orientation) {
            // A column at a time, so that the writes lie side by side.
            for x in 0..width {
                let line = &mut pixels[to_x(x) * stored.height..][..stored.height];
                for (y, row) in rows.chunks_exact(width).enumerate() {
                    line[to_y(y)] = row[x];
                }
            }
            return;
        }
        let start = to_x(0).min(to_x(width - 1));
        for (y, row) in rows.chunks_exact(width).enumerate() {
            let line = &mut pixels[to_y(y) * stored.width + start..][..width];
            line.copy_from_slice(row);
            if flips_x {
                line.reverse();
            }
        }
    }

    pub fn into_image(self) -> Image {
        let Self { stored, orientation, channels, mut bytes } = self;
        let count = stored.area();
        match channels {
            1 => to_rgb(&mut bytes, count, |[grey]| [grey; 3]),
            2 => flatten(&mut bytes, count, |[grey, alpha]| [grey, grey, grey, alpha]),
            3 => {}
            _ => flatten(&mut bytes, count, |rgba| rgba),
        }
        bytes.truncate(stored.bytes());
        bytes.shrink_to_fit();
        Image { size: upright(stored, orientation), bytes }
    }
}

pub(super) fn upright(stored: Size, orientation: Orientation) -> Size {
    match transposes(orientation) {
        true => Size { width: stored.height, height: stored.width },
        false => stored,
    }
}

pub(super) fn transposes(orientation: Orientation) -> bool {
    orientation.to_exif() >= 5
}

fn flatten<const N: usize>(bytes: &mut [u8], count: usize, rgba: impl Fn([u8; N]) -> [u8; 4]) {
    match alpha::background(bytes.as_chunks().0[..count].iter().map(|&pixel| rgba(pixel))) {
        Some(level) => to_rgb(bytes, count, |pixel| alpha::composite(rgba(pixel), level)),
        None => to_rgb(bytes, count, |pixel| alpha::without(rgba(pixel))),
    }
}

/// Converts `count` pixels in place, in the order that overwrites none before it is read.
fn to_rgb<const N: usize>(bytes: &mut [u8], count: usize, convert: impl Fn([u8; N]) -> [u8; 3]) {
    let step = |index: usize| {
        let pixel = convert(bytes.as_chunks().0[index]);
        bytes.as_chunks_mut().0[index] = pixel;
    };
    if N < 3 { (0..count).rev().for_each(step) } else { (0..count).for_each(step) }
}
