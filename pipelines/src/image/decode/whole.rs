//! PNG, WebP, BMP, GIF and PNM, which the `image` crate decodes in one piece.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use super::resolution::{self, Dpi};
use super::{Decoder, Header, METADATA_BYTES, Raster, checked_size, unreadable, unsupported};
use crate::error::{Error, Result};
use crate::image::Size;

struct Whole<D> {
    decoder: D,
    size: Size,
    orientation: Orientation,
    dpi: Option<Dpi>,
    /// What the decoder allocates beside its output.
    scratch_bytes: usize,
}

pub(super) fn open(file: &[u8], format: ImageFormat) -> Result<impl Decoder> {
    let mut reader = ImageReader::with_format(Cursor::new(file), format);
    reader.limits(limited_to(METADATA_BYTES));
    let mut decoder = reader.into_decoder().map_err(failure)?;
    let (width, height) = decoder.dimensions();
    let size = checked_size(width, height)?;
    let scratch_bytes = scratch_bytes(file, format, size);
    decoder.set_limits(limited_to(scratch_bytes + METADATA_BYTES)).map_err(failure)?;
    // Viewers show an image whose metadata is damaged as it is stored.
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let dpi = if format == ImageFormat::Png { resolution::from_png(file) } else { None };
    Ok(Whole { decoder, size, orientation, dpi, scratch_bytes })
}

impl<D: ImageDecoder> Whole<D> {
    fn channels(&self) -> usize {
        self.decoder.color_type().channel_count().into()
    }

    fn buffer_bytes(&self) -> usize {
        Raster::bytes_for(self.size, self.decoder.color_type().bytes_per_pixel().into())
    }
}

impl<D: ImageDecoder> Decoder for Whole<D> {
    fn header(&self) -> Header {
        let turned = match self.orientation {
            Orientation::NoTransforms => 0,
            _ => Raster::bytes_for(self.size, self.channels()),
        };
        let peak = self.buffer_bytes() + self.scratch_bytes.max(turned);
        Header::new(self.size, self.orientation, self.dpi, peak)
    }

    fn decode(self: Box<Self>) -> Result<Raster> {
        let (channels, mut bytes) = (self.channels(), vec![0; self.buffer_bytes()]);
        let Self { decoder, size, orientation, .. } = *self;
        let (samples, length) = (size.area() * channels, decoder.total_bytes() as usize);
        decoder.read_image(&mut bytes[..length]).map_err(failure)?;
        // None of these formats has samples of over 16 bits.
        if length > samples {
            for index in 0..samples {
                let deep = u32::from(u16::from_ne_bytes(bytes.as_chunks().0[index]));
                bytes[index] = ((deep + 128) / 257) as u8;
            }
        }
        Ok(Raster::from_samples(size, orientation, channels, bytes))
    }
}

fn scratch_bytes(file: &[u8], format: ImageFormat, size: Size) -> usize {
    const ANIMATED: u8 = 2;
    match (format, file.get(12..21)) {
        // A frame that is narrower than the picture is decoded apart from it.
        (ImageFormat::Gif, _) => 4 * size.area(),
        // Lossy WebP has planes of YUV, lossless has RGBA, and an animation has a canvas too.
        (ImageFormat::WebP, Some([b'V', b'P', b'8', b' ', ..])) => file.len() + 2 * size.area(),
        (ImageFormat::WebP, Some([b'V', b'P', b'8', b'X', .., flags])) if flags & ANIMATED != 0 => {
            file.len() + 11 * size.area()
        }
        (ImageFormat::WebP, _) => file.len() + 7 * size.area(),
        _ => 0,
    }
}

fn limited_to(bytes: usize) -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(bytes as u64);
    limits
}

fn failure(cause: ImageError) -> Error {
    match cause {
        ImageError::Unsupported(_) => unsupported(cause),
        _ => unreadable(cause),
    }
}
