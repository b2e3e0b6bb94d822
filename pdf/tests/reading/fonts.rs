//! Fonts with no mapping, and fonts that are not embedded.

use crate::builder::{Builder, page, text};
use crate::{assert_fails, read, texts};

fn composite_font(encoding: &str, ordering: &str) -> String {
    format!(
        "<< /Subtype /Type0 /BaseFont /Nowhere-Song /Encoding /{encoding} /DescendantFonts [<< \
         /Subtype /CIDFontType0 /CIDSystemInfo << /Registry (Adobe) /Ordering ({ordering}) >> >>] >>"
    )
}

#[test]
fn a_line_with_no_usable_mapping_is_left_unread() {
    for mapping in [&[][..], &["\u{fffd}"], &["\u{e000}"], &["\u{1}"]] {
        let content = text(50.0, 700.0, "sound") + "BT /T 10 Tf 50 600 Td (aaaa) Tj ET";
        let contents = read(&Builder::new().font_of("T", mapping).page(&content).finish()).unwrap();
        assert_eq!(texts(&contents), ["sound"]);
        let [unread] = contents.unread[..] else { panic!("{contents:?}") };
        assert_eq!((unread.area, unread.pixels_per_point), ([47.0, 188.5, 73.0, 205.0], None));
    }
}

#[test]
fn a_lone_symbol_does_not_condemn_its_line_but_a_lost_letter_does() {
    let content = "BT 50 700 Td /S 10 Tf (a) Tj /H 10 Tf ( if x ) Tj 0 -20 Td (x ) Tj /S 10 Tf (c) Tj \
                   0 -20 Td /T 10 Tf (aaba) Tj ET";
    let file = Builder::new().font_of("S", &[]).font_of("T", &["e"]).page(content).finish();
    let contents = read(&file).unwrap();
    assert_eq!(texts(&contents), ["• if x", "x \u{fffd}"]);
    assert_eq!(contents.unread.len(), 1);
}

#[test]
fn a_mapping_that_spells_no_language_is_garbage() {
    let sentence = "when the subset of a font is mapped to the numbers of its glyphs the words come out shifted";
    let shifted: String =
        sentence.bytes().map(|c| char::from(if c == b' ' { c } else { c - 29 })).collect();
    assert_eq!(texts(&read(&page(&text(20.0, 700.0, sentence))).unwrap()), [sentence]);
    let contents = read(&page(&text(20.0, 700.0, &shifted.replace('\\', r"\\")))).unwrap();
    assert_eq!((contents.lines.len(), contents.unread.len()), (0, 1));
}

#[test]
fn text_in_a_missing_font_comes_from_its_mapping() {
    for (encoding, end) in [("UniGB-UCS2-H", [20.0, 0.0]), ("UniGB-UCS2-V", [0.0, 20.0])] {
        let mut file = Builder::new();
        file.resource("Font", "S", &composite_font(encoding, "GB1"));
        let contents = read(&file.page("BT /S 10 Tf 50 700 Td <4e2d6587> Tj ET").finish()).unwrap();
        assert_eq!(texts(&contents), ["中文"]);
        let [first, second, ..] = contents.lines[0].line.corners;
        crate::assert_near(&[second[0] - first[0], second[1] - first[1]], &end);
    }
}

#[test]
fn text_that_is_neither_drawn_nor_mapped_is_an_error() {
    let file = |mode: u8| {
        let content = format!("BT {mode} Tr /S 10 Tf 50 700 Td <012301240125> Tj ET");
        Builder::new()
            .resource("Font", "S", &composite_font("Identity-H", "Identity"))
            .page(&content)
            .finish()
    };
    assert_fails(read(&file(0)), "page 1: its font Nowhere-Song is not embedded");
    assert_fails(read(&file(0)), "a folder of fonts");
    assert!(read(&file(3)).unwrap().lines.is_empty());
}

#[test]
fn a_damaged_font_is_an_error() {
    let mut file = Builder::new();
    file.resource("Font", "S", &composite_font("No-Such-CMap", "GB1"));
    assert_fails(
        read(&file.page("BT /S 10 Tf 50 700 Td <0123> Tj ET").finish()),
        "font Nowhere-Song is damaged",
    );
}
