//! A TrueType program whose glyphs draw nothing, with the tables that PDF requires of one.
//!
//! Without a program, viewers look for a substitute, and some warn when they find none.

/// The units of the metrics in an em, which are also those of a PDF font's dictionaries.
pub(super) const EM: i16 = 1000;
pub(super) const ADVANCE: i16 = 500;
pub(super) const ASCENT: i16 = 800;
pub(super) const DESCENT: i16 = ASCENT - EM;
/// The glyph of every character. The other one is `.notdef`.
pub(super) const GLYPH: u16 = 1;

const GLYPH_COUNT: i16 = 2;
const BOUNDS: [i16; 4] = [0, DESCENT, ADVANCE, ASCENT];
const VERSION: [i16; 2] = [1, 0];
/// Where `head` has the word that brings the file's checksum to `FILE_CHECKSUM`.
const ADJUSTMENT_OFFSET: usize = 8;
const FILE_CHECKSUM: u32 = 0xb1b0_afba;

pub(super) fn program() -> Vec<u8> {
    let glyph = glyph();
    let locations = words(&[&[0, 0, glyph.len() as i16 / 2]]);
    let tables = [
        (b"glyf", glyph),
        (b"head", font_header()),
        (b"hhea", horizontal_header()),
        (b"hmtx", words(&[&[ADVANCE, 0], &[ADVANCE, 0]])),
        (b"loca", locations),
        // Two points, two contours and one zone; no components or instructions.
        (b"maxp", words(&[&VERSION, &[GLYPH_COUNT, 2, 2, 0, 0, 1], &[0; 8]])),
    ];
    // The number of tables, and the hints for a binary search among six.
    let mut file = words(&[&VERSION, &[tables.len() as i16, 64, 2, 32]]);
    let (start, mut body, mut head) = (file.len() + 16 * tables.len(), Vec::new(), 0);
    for (tag, mut table) in tables {
        let (offset, length) = (start + body.len(), table.len());
        table.resize(length.next_multiple_of(4), 0);
        file.extend(tag);
        file.extend(
            [checksum(&table), offset as u32, length as u32].map(u32::to_be_bytes).concat(),
        );
        body.extend(table);
        if tag == b"head" {
            head = offset;
        }
    }
    file.extend(body);
    let adjustment = FILE_CHECKSUM.wrapping_sub(checksum(&file));
    file[head + ADJUSTMENT_OFFSET..][..4].copy_from_slice(&adjustment.to_be_bytes());
    file
}

/// Two contours of one point each, at opposite corners. They enclose no area, but give the glyph
/// the bounds that PDFium highlights.
fn glyph() -> Vec<u8> {
    let (contour_ends, instruction_length, on_curve_flags) = ([0, 1], [0], [0x0101]);
    let (x_steps, y_steps) = ([0, ADVANCE], [DESCENT, EM]);
    words(&[&[2], &BOUNDS, &contour_ends, &instruction_length, &on_curve_flags, &x_steps, &y_steps])
}

fn font_header() -> Vec<u8> {
    let (adjustment, magic, flags, dates) = ([0; 2], [0x5f0f, 0x3cf5], 0b11, [0; 8]);
    // A plain style, the least size in pixels, left to right, short offsets, the only glyph format.
    let formats = [0, 8, 2, 0, 0];
    words(&[&VERSION, &VERSION, &adjustment, &magic, &[flags, EM], &dates, &BOUNDS, &formats])
}

fn horizontal_header() -> Vec<u8> {
    let (heights, extents, caret) = ([ASCENT, DESCENT, 0], [ADVANCE, 0, 0, ADVANCE], [1, 0, 0]);
    words(&[&VERSION, &heights, &extents, &caret, &[0; 5], &[GLYPH_COUNT]])
}

fn words(fields: &[&[i16]]) -> Vec<u8> {
    fields.concat().into_iter().flat_map(i16::to_be_bytes).collect()
}

fn checksum(bytes: &[u8]) -> u32 {
    bytes.as_chunks().0.iter().fold(0, |sum, &word| sum.wrapping_add(u32::from_be_bytes(word)))
}
