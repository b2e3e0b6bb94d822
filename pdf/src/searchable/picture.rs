//! The picture of a scanned page, as an image object that loses nothing of it.

use std::borrow::Cow;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use image::metadata::Orientation;
use pdf_writer::types::Predictor;
use pdf_writer::{Filter, Name, Ref};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::file::{FileWriter, deflate, write_failure};
use crate::{Error, Result};

/// PNG's number for the filter that subtracts the row above.
const FILTER_UP: u8 = 2;

/// The picture of a page, encoded for a PDF. Pictures can be made on any thread.
pub struct Picture<'a> {
    data: Cow<'a, [u8]>,
    encoding: Encoding,
    size: [i32; 2],
    channels: usize,
    icc_profile: Option<Vec<u8>>,
    orientation: Orientation,
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    /// A JPEG file, and whether its channels are luma and chroma.
    Jpeg { is_transformed: bool },
    /// Deflated rows of one bit a pixel.
    Bilevel,
    /// Deflated rows of one byte a sample, each less the row above.
    Predicted,
}

impl<'a> Picture<'a> {
    /// A JPEG file, which is embedded untouched and shown as its EXIF orientation says. Only its
    /// headers are checked. It is refused if PDF has no filter for it, as for a lossless one.
    pub fn jpeg(file: &'a [u8]) -> Result<Self> {
        let refusal =
            |cause: &str| Error::Invalid(format!("the JPEG file cannot go into a PDF: {cause}"));
        let options = DecoderOptions::default().set_strict_mode(false);
        let options = options.set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
        decoder.decode_headers().map_err(|cause| refusal(&cause.to_string()))?;
        let info = decoder.info().filter(|info| info.width > 0 && info.height > 0);
        let info = info.ok_or_else(|| refusal("its header has no size"))?;
        // The decoder's `pixel_density` is the bits in a sample.
        if info.sof.is_lossless() || info.pixel_density != 8 {
            return Err(refusal("it is lossless, or has more than 8 bits a sample"));
        }
        let (channels, is_transformed, signature) = match decoder.input_colorspace() {
            Some(ColorSpace::Luma) => (1, false, b"GRAY"),
            Some(ColorSpace::RGB) => (3, false, b"RGB "),
            Some(ColorSpace::YCbCr) => (3, true, b"RGB "),
            Some(ColorSpace::CMYK) => (4, false, b"CMYK"),
            Some(ColorSpace::YCCK) => (4, true, b"CMYK"),
            _ => return Err(refusal("it is not grey, RGB or CMYK")),
        };
        let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        Ok(Self {
            data: file.into(),
            encoding: Encoding::Jpeg { is_transformed },
            size: [info.width.into(), info.height.into()],
            channels,
            // A file that was converted to grey often keeps the profile of its colours.
            icc_profile: decoder
                .icc_profile()
                .filter(|profile| profile.get(16..20) == Some(signature)),
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
        })
    }

    /// The same picture, with its own copy of any file that it borrows.
    pub fn into_owned(self) -> Picture<'static> {
        let Self { data, encoding, size, channels, icc_profile, orientation } = self;
        let data = data.into_owned().into();
        Picture { data, encoding, size, channels, icc_profile, orientation }
    }

    /// Upright rows of RGB pixels, which are stored exactly: in one bit each if all are black or
    /// white, and in one byte if all are grey.
    pub fn rgb(width: usize, height: usize, bytes: &[u8]) -> Result<Picture<'static>> {
        let (pixels, rest) = bytes.as_chunks::<3>();
        let is_whole = rest.is_empty() && width.checked_mul(height) == Some(pixels.len());
        let (true, Ok(columns @ 1..), Ok(rows @ 1..)) =
            (is_whole, i32::try_from(width), i32::try_from(height))
        else {
            let count = bytes.len();
            return Err(Error::Invalid(format!(
                "{count} bytes are not an RGB picture of {width} x {height}"
            )));
        };
        let is_grey = pixels.iter().all(|[red, green, blue]| red == green && green == blue);
        let channels = if is_grey { 1 } else { 3 };
        let (encoding, data) = if is_grey && pixels.iter().all(|pixel| matches!(pixel[0], 0 | 255))
        {
            (Encoding::Bilevel, deflate(&pack_bits(pixels, width))?)
        } else {
            (Encoding::Predicted, predict(pixels, width, channels).map_err(write_failure)?)
        };
        let (size, orientation) = ([columns, rows], Orientation::NoTransforms);
        Ok(Picture { data: data.into(), encoding, size, channels, icc_profile: None, orientation })
    }

    /// The matrix that takes the image's unit square, as it is stored, to the upright page.
    pub(super) fn matrix(&self, [width, height]: [f32; 2]) -> [f32; 6] {
        match self.orientation {
            Orientation::NoTransforms => [width, 0.0, 0.0, height, 0.0, 0.0],
            Orientation::FlipHorizontal => [-width, 0.0, 0.0, height, width, 0.0],
            Orientation::Rotate180 => [-width, 0.0, 0.0, -height, width, height],
            Orientation::FlipVertical => [width, 0.0, 0.0, -height, 0.0, height],
            Orientation::Rotate90FlipH => [0.0, -height, -width, 0.0, width, height],
            Orientation::Rotate90 => [0.0, -height, width, 0.0, 0.0, height],
            Orientation::Rotate270FlipH => [0.0, height, width, 0.0, 0.0, 0.0],
            Orientation::Rotate270 => [0.0, height, -width, 0.0, width, 0.0],
        }
    }

    pub(super) fn write(&self, file: &mut FileWriter, out: &mut dyn Write) -> Result<Ref> {
        let (profile, id) = (self.write_profile(file, out)?, file.reserve());
        let ([width, height], channels) = (self.size, self.channels as i32);
        file.object(id, out, |chunk| {
            let mut image = chunk.image_xobject(id, &self.data);
            image.width(width).height(height);
            image.bits_per_component(if self.encoding == Encoding::Bilevel { 1 } else { 8 });
            match (profile, channels) {
                (Some(profile), _) => image.color_space().icc_based(profile),
                (None, 1) => image.color_space().device_gray(),
                (None, 3) => image.color_space().device_rgb(),
                (None, _) => image.color_space().device_cmyk(),
            }
            if channels == 4 {
                // JPEG files store inks inverted, as Adobe's programs do.
                image.decode([1.0, 0.0].repeat(4));
            }
            match self.encoding {
                Encoding::Jpeg { is_transformed } => {
                    image.filter(Filter::DctDecode).decode_parms().color_transform(is_transformed);
                }
                Encoding::Bilevel => {
                    image.filter(Filter::FlateDecode);
                }
                Encoding::Predicted => {
                    let mut parameters = image.filter(Filter::FlateDecode).decode_parms();
                    parameters.predictor(Predictor::PngUp).colors(channels).columns(width);
                }
            }
        })?;
        Ok(id)
    }

    fn write_profile(&self, file: &mut FileWriter, out: &mut dyn Write) -> Result<Option<Ref>> {
        let Some(profile) = &self.icc_profile else { return Ok(None) };
        let (id, data) = (file.reserve(), deflate(profile)?);
        file.object(id, out, |chunk| {
            chunk
                .stream(id, &data)
                .filter(Filter::FlateDecode)
                .pair(Name(b"N"), self.channels as i32);
        })?;
        Ok(Some(id))
    }
}

/// Rows of bits, each padded to a whole byte, in which 1 is white.
fn pack_bits(pixels: &[[u8; 3]], width: usize) -> Vec<u8> {
    let pack = |eight: &[[u8; 3]]| {
        eight.iter().zip(0..).map(|(pixel, x)| pixel[0] & (0x80 >> x)).sum::<u8>()
    };
    pixels.chunks(width).flat_map(|row| row.chunks(8).map(pack)).collect()
}

/// Deflates the first `channels` samples of each pixel, less those of the pixel above.
fn predict(pixels: &[[u8; 3]], width: usize, channels: usize) -> io::Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    let (black, mut filtered) = (vec![[0; 3]; width], Vec::new());
    let rows_above = [&black[..]].into_iter().chain(pixels.chunks(width));
    for (row, above) in pixels.chunks(width).zip(rows_above) {
        filtered.clear();
        filtered.push(FILTER_UP);
        for (pixel, above) in row.iter().zip(above) {
            filtered
                .extend((0..channels).map(|channel| pixel[channel].wrapping_sub(above[channel])));
        }
        encoder.write_all(&filtered)?;
    }
    encoder.finish()
}
