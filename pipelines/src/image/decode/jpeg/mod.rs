//! JPEG, which is decoded from the file's own bytes straight into the image.
//!
//! The decoder forgives small faults, as viewers do. It would also fill in a file that is cut
//! short, and the text there would be lost without a word, so that is checked here.

mod markers;

use std::hash::{DefaultHasher, Hash, Hasher};

use image::metadata::Orientation;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineReadStatus};

use self::markers::{END_OF_IMAGE, has_all_scans, has_end_marker};
use super::resolution::{self, Dpi};
use super::{Decoder, Header, MAX_SIDE, Raster, checked_size, unreadable};
use crate::error::{Error, Result};
use crate::image::Size;

/// The rows that are decoded at a time, of an image that has to be turned.
const BAND_ROWS: usize = 64;

pub(super) struct Jpeg<'a> {
    file: &'a [u8],
    size: Size,
    orientation: Orientation,
    dpi: Option<Dpi>,
    has_end_marker: bool,
    /// A progressive file's coefficients are all kept until its last scan.
    coefficient_bytes: usize,
}

impl<'a> Jpeg<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self> {
        let mut decoder = read_headers(file)?;
        let (width, height) = decoder.dimensions().unwrap_or_default();
        let size = checked_size(width as u32, height as u32)?;
        // Viewers show an image whose metadata is damaged as it is stored.
        let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        let orientation = orientation.unwrap_or(Orientation::NoTransforms);
        let dpi = resolution::from_jfif(file).or_else(|| resolution::from_exif(decoder.exif()?));
        let has_end_marker = has_end_marker(file);
        let components = decoder.input_colorspace().map_or(0, |space| space.num_components());
        if !has_end_marker && !has_all_scans(file, components) {
            return Err(cut_short());
        }
        let mut coefficient_bytes = 0;
        if decoder.buffers_all_coefficients() == Some(true) {
            let planes = decoder.raw_output().layout().into_iter().flatten();
            coefficient_bytes = planes.map(|plane| plane.byte_size * size_of::<i16>()).sum();
        }
        Ok(Self { file, size, orientation, dpi, has_end_marker, coefficient_bytes })
    }

    /// The decoder gives a progressive file in bands only by keeping its coefficients twice.
    fn is_turned_in_bands(&self) -> bool {
        self.orientation != Orientation::NoTransforms && self.coefficient_bytes == 0
    }

    fn decode_from(&self, file: &[u8]) -> Result<Raster> {
        let (&Self { size, orientation, .. }, mut decoder) = (self, read_headers(file)?);
        decoder.set_options(decoder.options().jpeg_set_out_colorspace(ColorSpace::RGB));
        if !self.is_turned_in_bands() {
            let mut bytes = vec![0; size.bytes()];
            decoder.decode_into(&mut bytes).map_err(failure)?;
            drop(decoder);
            return Ok(Raster::from_samples(size, orientation, 3, bytes));
        }
        let (mut raster, stride) = (Raster::new(size, orientation, 3), 3 * size.width);
        let (mut session, mut band) = (decoder.scanline_output(), vec![0; BAND_ROWS * stride]);
        while let top = session.output_scanline()
            && top < size.height
        {
            match session.read_scanlines(&mut band, stride).map_err(failure)? {
                ScanlineReadStatus::RowsProcessed { rows: rows @ 1.. } => {
                    raster.paste([0, top], size.width, &band[..rows * stride]);
                }
                _ => return Err(cut_short()),
            }
        }
        Ok(raster)
    }

    /// The last scan is whole if the picture is the same whatever follows it. The decoder cannot
    /// tell, since it reads ahead.
    fn decode_unterminated(&self) -> Result<Raster> {
        let decode_with = |filler: u8| {
            // A file may be cut where a restart marker is due, and the decoder would skip to one.
            let restarts = (0xd0..=0xd7).flat_map(|marker| [[filler; 2], [0xff, marker]]);
            let tail = [[filler; 2]; 32].into_iter().chain(restarts).chain([END_OF_IMAGE]);
            let file = [self.file, Vec::from_iter(tail).as_flattened()].concat();
            self.decode_from(&file).map_err(|_| cut_short())
        };
        let digest = |raster: &Raster| {
            let mut hasher = DefaultHasher::new();
            raster.samples().hash(&mut hasher);
            hasher.finish()
        };
        let first = digest(&decode_with(0)?);
        Some(decode_with(0xaa)?).filter(|raster| digest(raster) == first).ok_or_else(cut_short)
    }
}

impl Decoder for Jpeg<'_> {
    fn header(&self) -> Header {
        // One band is ours, and the decoder's rows of blocks take less than another.
        let bands = 2 * Size { height: BAND_ROWS, ..self.size }.bytes();
        let is_copied = self.orientation != Orientation::NoTransforms && !self.is_turned_in_bands();
        let scratch = self.coefficient_bytes.max(if is_copied { self.size.bytes() } else { 0 });
        let terminated = if self.has_end_marker { 0 } else { self.file.len() };
        let peak = self.size.bytes() + bands + scratch + terminated;
        Header::new(self.size, self.orientation, self.dpi, peak)
    }

    fn decode(self: Box<Self>) -> Result<Raster> {
        if self.has_end_marker { self.decode_from(self.file) } else { self.decode_unterminated() }
    }
}

/// A decoder for a JPEG within another format, which must be whole.
pub(super) fn embedded(file: &[u8]) -> Result<JpegDecoder<ZCursor<&[u8]>>> {
    if has_end_marker(file) { read_headers(file) } else { Err(cut_short()) }
}

fn read_headers(file: &[u8]) -> Result<JpegDecoder<ZCursor<&[u8]>>> {
    let options = DecoderOptions::default().set_strict_mode(false);
    let options = options.set_max_width(MAX_SIDE).set_max_height(MAX_SIDE);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
    decoder.decode_headers().map_err(failure)?;
    Ok(decoder)
}

fn failure(cause: DecodeErrors) -> Error {
    if cause.is_recoverable_eof() { cut_short() } else { unreadable(cause) }
}

fn cut_short() -> Error {
    Error::InvalidImage("the JPEG file is cut short".into())
}
