//! Telling a file's format from its first bytes.

use image::ImageFormat;

use crate::error::{Result, bail};

/// The formats that are read, as a message lists them.
pub const FORMATS: &str = "JPEG, PNG, TIFF, WebP, BMP, GIF, JPEG 2000 or PNM";

/// The start of a file that tells its format. A PDF's signature may follow 1 KiB of other bytes.
pub const SIGNATURE_BYTES: usize = 2048;

pub(super) enum Format {
    Jpeg,
    Jpeg2000,
    Tiff,
    /// One that the `image` crate decodes in one piece.
    Whole(ImageFormat),
}

impl Format {
    pub fn of(file: &[u8]) -> Result<Self> {
        let problem = match (Self::by_signature(file), refused_name(file)) {
            (Some(format), _) => return Ok(format),
            _ if is_pdf(file) => "one image is expected here, and not a PDF".into(),
            (None, Some(name)) => format!("{name} files are not supported"),
            (None, None) if file.is_empty() => "the file is empty".into(),
            (None, None) => "the file is not an image of a known format".into(),
        };
        bail!(InvalidImage, "{problem}: send a {FORMATS} image")
    }

    fn by_signature(file: &[u8]) -> Option<Self> {
        let whole = match file {
            [0xff, 0xd8, 0xff, ..] => return Some(Self::Jpeg),
            [0, 0, 0, 12, b'j', b'P', b' ', b' ', ..] | [0xff, 0x4f, 0xff, 0x51, ..] => {
                return Some(Self::Jpeg2000);
            }
            // 43 is BigTIFF.
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => return Some(Self::Tiff),
            [0x89, b'P', b'N', b'G', ..] => ImageFormat::Png,
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => ImageFormat::Gif,
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => ImageFormat::WebP,
            // Text can begin with the two letters that mark BMP or PNM, so more is checked.
            [b'B', b'M', ..] if file.get(15..18) == Some(&[0; 3]) => ImageFormat::Bmp,
            [b'P', b'1'..=b'7', gap, ..] if gap.is_ascii_whitespace() => ImageFormat::Pnm,
            _ => return None,
        };
        Some(Self::Whole(whole))
    }
}

/// Whether a file begins as some format does that is read, or that is refused by name.
pub fn has_signature(file: &[u8]) -> bool {
    Format::by_signature(file).is_some() || is_pdf(file) || refused_name(file).is_some()
}

pub(crate) fn is_pdf(file: &[u8]) -> bool {
    Format::by_signature(file).is_none() && sampan_pdf::has_signature(file)
}

pub(crate) fn is_tiff(file: &[u8]) -> bool {
    matches!(Format::by_signature(file), Some(Format::Tiff))
}

/// The name of a format that people take for an image, and that is not read.
fn refused_name(file: &[u8]) -> Option<&'static str> {
    match file.get(4..11) {
        Some(b"ftypavi") => Some("AVIF"),
        Some(b"ftyphei" | b"ftyphev" | b"ftypmif" | b"ftypmsf") => Some("HEIC"),
        _ => None,
    }
}
