//! The resolution that a file states, across and then down as its pixels are stored.
//!
//! The decoders' crates give none. Metadata that is damaged counts as absent.

use tiff::tags::Tag;

/// Dots per inch.
pub(super) type Dpi = [u32; 2];

const CENTIMETRES_PER_INCH: f64 = 2.54;

/// From the values of TIFF's tags, which EXIF shares. Unit 1 gives only the pixels' proportions.
pub(super) fn from_tags(dots: [f64; 2], unit: Option<u16>) -> Option<Dpi> {
    match unit {
        None | Some(2) => to_dpi(dots, 1.0),
        Some(3) => to_dpi(dots, CENTIMETRES_PER_INCH),
        _ => None,
    }
}

/// From a JPEG's JFIF segment, which is its first if it has one.
pub(super) fn from_jfif(jpeg: &[u8]) -> Option<Dpi> {
    let [_, _, 0xff, 0xe0, _, _, segment @ ..] = jpeg else { return None };
    let &[_, _, unit, x0, x1, y0, y1] = segment.strip_prefix(b"JFIF\0")?.first_chunk()?;
    let dots = [[x0, x1], [y0, y1]].map(|bytes| u16::from_be_bytes(bytes).into());
    // JFIF has TIFF's units, but counts them from 0.
    from_tags(dots, Some(u16::from(unit) + 1))
}

/// From the first directory of EXIF data, which is laid out as a TIFF file with no image.
pub(super) fn from_exif(exif: &[u8]) -> Option<Dpi> {
    const ENTRY_BYTES: usize = 12;
    const VALUE_OFFSET: usize = 8;
    let number = |at: usize, length: usize| {
        let bytes = exif.get(at..)?.get(..length)?.iter();
        let push = |number: usize, &byte: &u8| number << 8 | usize::from(byte);
        Some(if exif.starts_with(b"MM") { bytes.fold(0, push) } else { bytes.rfold(0, push) })
    };
    let directory = number(4, 4)?;
    let value_of = |tag: Tag| {
        let mut entries = (0..number(directory, 2)?).map(|at| directory + 2 + at * ENTRY_BYTES);
        Some(entries.find(|&entry| number(entry, 2) == Some(tag.to_u16().into()))? + VALUE_OFFSET)
    };
    let rational = |tag| {
        let at = number(value_of(tag)?, 4)?;
        Some(number(at, 4)? as f64 / number(at + 4, 4)? as f64)
    };
    let unit = value_of(Tag::ResolutionUnit).and_then(|at| number(at, 2)).map(|unit| unit as u16);
    from_tags([rational(Tag::XResolution)?, rational(Tag::YResolution)?], unit)
}

/// From a PNG's `pHYs` chunk, which comes before its pixels.
pub(super) fn from_png(png: &[u8]) -> Option<Dpi> {
    const METRE: u8 = 1;
    let mut rest = png.get(8..)?;
    loop {
        let (length, chunk) = rest.split_first_chunk()?;
        match chunk.split_first_chunk()? {
            (b"pHYs", &[x0, x1, x2, x3, y0, y1, y2, y3, METRE, ..]) => {
                let dots = [[x0, x1, x2, x3], [y0, y1, y2, y3]].map(u32::from_be_bytes);
                return to_dpi(dots.map(f64::from), CENTIMETRES_PER_INCH / 100.0);
            }
            (b"pHYs" | b"IDAT", _) => return None,
            // A checksum follows the data.
            (_, data) => rest = data.get(u32::from_be_bytes(*length) as usize..)?.get(4..)?,
        }
    }
}

/// Writers that know no resolution state 0 or 1.
fn to_dpi(dots_per_unit: [f64; 2], units_per_inch: f64) -> Option<Dpi> {
    let dpi = dots_per_unit.map(|dots| (dots * units_per_inch).round());
    dpi.iter().all(|&dots| dots.is_finite() && dots > 1.0).then(|| dpi.map(|dots| dots as u32))
}
