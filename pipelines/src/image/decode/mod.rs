//! From a file's bytes to upright RGB.

mod alpha;
mod format;
mod jpeg;
mod jpeg2000;
mod raster;
mod resolution;
mod tiff;
mod whole;

use std::fmt::Display;

use image::metadata::Orientation;

use self::format::Format;
pub use self::format::{FORMATS, SIGNATURE_BYTES, has_signature};
pub(crate) use self::format::{is_pdf, is_tiff};
use self::raster::{Raster, transposes, upright};
use self::resolution::Dpi;
pub(crate) use self::tiff::TiffPages;
use super::{Image, Size};
use crate::error::{Error, Result, bail};

/// JPEG's own limit. It bounds every buffer of one row.
const MAX_SIDE: usize = 65_535;
/// What a decoder may spend on metadata, such as a compressed colour profile.
const METADATA_BYTES: usize = 16 << 20;

/// What an image file says of itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Header {
    /// The width in pixels, once the image is upright.
    pub width: u32,
    /// The height in pixels, once the image is upright.
    pub height: u32,
    /// The dots per inch across and down the upright image, if a TIFF, JPEG or PNG file states
    /// them.
    pub dpi: Option<[u32; 2]>,
    decoding_bytes: usize,
}

/// A file of one format, whose header has been read.
trait Decoder {
    fn header(&self) -> Header;

    fn decode(self: Box<Self>) -> Result<Raster>;
}

impl Header {
    /// Decodes no pixels, so that the caller can refuse a large image first.
    pub fn read(file: &[u8]) -> Result<Self> {
        Ok(open(file)?.header())
    }

    /// The width times the height.
    pub fn pixels(&self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    /// The memory to set aside for [`Image::decode`], its result included.
    pub fn decoding_bytes(&self) -> usize {
        self.decoding_bytes
    }

    /// The size at which the image has square pixels. Those of a fax are twice as high as wide.
    pub(crate) fn square_size(&self) -> Size {
        let Size { width, height } = self.size();
        let stretch = |side: usize, by: f64| ((side as f64 * by) as usize).min(MAX_SIDE).max(side);
        match self.dpi.map(|[across, down]| f64::from(across) / f64::from(down)) {
            Some(ratio @ 1.4..=4.0) => Size { width, height: stretch(height, ratio) },
            Some(ratio @ 0.25..=0.7) => Size { width: stretch(width, 1.0 / ratio), height },
            _ => self.size(),
        }
    }

    /// The header of a page that is drawn, and not decoded.
    pub(crate) fn drawn(size: Size, dpi: [u32; 2], drawing_bytes: usize) -> Self {
        Self::new(size, Orientation::NoTransforms, Some(dpi), drawing_bytes)
    }

    pub(crate) fn size(&self) -> Size {
        Size { width: self.width as usize, height: self.height as usize }
    }

    fn new(
        stored: Size,
        orientation: Orientation,
        dpi: Option<Dpi>,
        decoding_bytes: usize,
    ) -> Self {
        let Size { width, height } = upright(stored, orientation);
        let dpi = dpi.map(|[x, y]| if transposes(orientation) { [y, x] } else { [x, y] });
        Self { width: width as u32, height: height as u32, dpi, decoding_bytes }
    }
}

impl Image {
    /// Reads a file of one of [`FORMATS`], of any size: check its [`Header`] first. EXIF rotation
    /// is applied, and what is transparent is laid over a ground that contrasts with it.
    pub fn decode(file: &[u8]) -> Result<Self> {
        Ok(open(file)?.decode()?.into_image())
    }
}

fn open(file: &[u8]) -> Result<Box<dyn Decoder + '_>> {
    Ok(match Format::of(file)? {
        Format::Jpeg => Box::new(jpeg::Jpeg::open(file)?),
        Format::Jpeg2000 => Box::new(jpeg2000::Jpeg2000::open(file)?),
        Format::Tiff => Box::new(tiff::Tiff::only_page(file)?),
        Format::Whole(format) => Box::new(whole::open(file, format)?),
    })
}

fn checked_size(width: u32, height: u32) -> Result<Size> {
    let size = Size { width: width as usize, height: height as usize };
    if size.area() == 0 {
        bail!(InvalidImage, "the image has no pixels");
    }
    if size.longer() > MAX_SIDE {
        bail!(TooLarge, "the image is {width}x{height} pixels, and a side may have {MAX_SIDE}");
    }
    Ok(size)
}

fn unreadable(cause: impl Display) -> Error {
    Error::InvalidImage(format!("cannot read the image: {}", cause.to_string().trim_end()))
}

/// The error for a sound file that uses a rare part of its format.
fn unsupported(cause: impl Display) -> Error {
    Error::InvalidImage(format!("{}; save it as PNG", unreadable(cause)))
}
