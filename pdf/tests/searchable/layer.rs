//! Where the words go, and in what order.

use hayro_syntax::Pdf;
use hayro_syntax::content::UntypedIter;
use hayro_syntax::object::{Array, Dict, Object, Stream};
use sampan_pdf::{Error, Line, Picture, Result, ScanWriter};

use crate::support::{Shown, assert_near, line, open, shown};

const BOX: [f32; 4] = [100.0, 100.0, 300.0, 120.0];

/// A page of 600 x 800 points.
fn write(lines: &[Line]) -> Result<Pdf> {
    let mut writer = ScanWriter::new(Vec::new())?;
    writer.add_page(&Picture::rgb(1, 1, &[255; 3])?, [600.0, 800.0], lines)?;
    writer.finish().map(open)
}

fn layer(lines: &[Line]) -> Vec<Shown> {
    shown(&write(lines).unwrap().pages()[0])
}

fn texts(lines: &[Line]) -> Vec<String> {
    layer(lines).into_iter().map(|shown| shown.text).collect()
}

#[test]
fn words_fill_their_boxes_at_any_angle() {
    for degrees in [0.0f32, 15.0, 45.0, 90.0, 180.0, 250.0] {
        let (sin, cos) = degrees.to_radians().sin_cos();
        let corners = |left: f32, right: f32| {
            [[left, 0.0], [right, 0.0], [right, 20.0], [left, 20.0]]
                .map(|[x, y]| [300.0 + x * cos - y * sin, 400.0 + x * sin + y * cos])
        };
        let words = line(BOX, &[("one", [0.1, 0.3]), (" (two)", [0.4, 1.0])]).words;
        let found = layer(&[Line { corners: corners(0.0, 200.0), words }]);
        let expected = [("one", 20.0, 60.0), (" ", 60.0, 80.0), ("(two)", 80.0, 200.0)];
        assert_eq!(found.len(), expected.len());
        for (found, (text, left, right)) in found.iter().zip(expected) {
            assert_eq!(found.text, text);
            assert_near(found.corners, corners(left, right).map(|[x, y]| [x, 800.0 - y]));
        }
    }
}

#[test]
fn the_words_of_a_skewed_line_are_level_and_near_their_boxes() {
    let words =
        Vec::from_iter((0..10).map(|at| (" word", [at as f32 / 10.0, (at as f32 + 0.8) / 10.0])));
    for drop in [-30.0, 6.0] {
        let corners =
            [[100.0, 100.0], [500.0, 100.0 + drop], [500.0, 120.0 + drop], [100.0, 120.0]];
        let found = layer(&[Line { corners, ..line(BOX, &words) }]);
        assert_eq!(found.len(), 19);
        for (word, (_, [start, end])) in found.iter().step_by(2).zip(&words) {
            let [[left, top], [_, top_at_right], ..] = word.corners;
            assert_eq!(top, top_at_right);
            assert!((left - (100.0 + 400.0 * start)).abs() < 1.0);
            assert!((800.0 - top - (100.0 + drop * start.midpoint(*end))).abs() < 0.21 * 20.0);
            // A slight skew leaves the whole line at one height.
            assert!(drop < 0.0 || (top - found[0].corners[0][1]).abs() < 0.01);
        }
    }
}

#[test]
fn only_a_space_leaves_a_gap() {
    let words = [("中", [0.0, 0.08]), ("𠮷", [0.12, 0.2]), (" a", [0.2, 0.3])];
    let [first, second, space, _] = &layer(&[line(BOX, &words)])[..] else { panic!() };
    assert_eq!([&first.text, &second.text, &space.text], ["中", "𠮷", " "]);
    assert!((second.corners[0][0] - first.corners[1][0]).abs() < 0.01);
    assert!(space.corners[1][0] - space.corners[0][0] > 0.15 * 20.0);
}

#[test]
fn lines_keep_their_order() {
    let lines = [
        line([300.0, 500.0, 400.0, 520.0], &[("low", [0.0, 1.0])]),
        line(BOX, &[(" high", [0.0, 1.0])]),
    ];
    assert_eq!(texts(&lines), ["low", "high"]);
}

#[test]
fn right_to_left_words_come_in_logical_order_and_their_glyphs_in_visual_order() {
    let words =
        [("אבג", [0.8, 1.0]), (" PDF", [0.3, 0.45]), (" file", [0.5, 0.7]), (" ד12.", [0.0, 0.2])];
    let mut found = layer(&[line(BOX, &words)]);
    let joined = |found: &[Shown]| String::from_iter(found.iter().map(|shown| &*shown.text));
    assert_eq!(joined(&found), "גבא PDF file .12ד");
    found.sort_by(|a, b| a.corners[0][0].total_cmp(&b.corners[0][0]));
    assert_eq!(joined(&found), ".12ד PDF file גבא");
}

#[test]
fn degenerate_boxes_keep_their_words() {
    let values = [0.0, -5.0, 1e-40, f32::MAX, f32::MIN, f32::INFINITY, f32::NAN];
    let mut lines = vec![line(BOX, &[]), line(BOX, &[("", [0.0, 1.0])])];
    for (a, b) in values.iter().flat_map(|&a| values.map(|b| (a, b))) {
        lines.push(line([a, a, b, b], &[("a", [0.0, 0.5]), (" b", [0.5, 1.0])]));
        lines.push(line([a, 0.0, b, 0.0], &[("a", [a, b]), ("", [a, a]), (" b", [b, a])]));
    }
    assert_eq!(texts(&lines).concat(), "a b".repeat(lines.len() - 2));
    // `NaN` or `inf` would be read as an operator, and an overlong integer breaks some readers.
    let pdf = write(&lines).unwrap();
    let mut instructions = UntypedIter::new(pdf.pages()[0].page_stream().unwrap());
    while let Some(instruction) = instructions.next() {
        assert!(instruction.operator.len() <= 2);
        let mut numbers = instruction.operands().cloned().filter_map(Object::into_f32);
        assert!(numbers.all(|number| number.abs() < 1e12));
    }
}

#[test]
fn the_font_holds_65535_characters_of_any_plane() {
    let characters = |count| String::from_iter(('\u{20000}'..).take(count));
    assert_eq!(texts(&[line(BOX, &[(&characters(65_535), [0.0, 1.0])])]), [characters(65_535)]);
    let one_more = write(&[line(BOX, &[(&characters(65_536), [0.0, 1.0])])]);
    assert!(matches!(one_more, Err(Error::TooLarge(_))));
}

#[test]
fn the_font_program_has_whole_tables_and_the_right_checksum() {
    let pdf = write(&[]).unwrap();
    let fonts = &pdf.pages()[0].resources().fonts;
    let font = fonts.get::<Dict>(fonts.keys().next().unwrap()).unwrap();
    let descendant = font.get::<Array>("DescendantFonts").unwrap().iter::<Dict>().next().unwrap();
    let descriptor = descendant.get::<Dict>("FontDescriptor").unwrap();
    let program = descriptor.get::<Stream>("FontFile2").unwrap().decoded().unwrap();
    let words = Vec::from_iter(program.as_chunks().0.iter().map(|&word| u32::from_be_bytes(word)));
    assert_eq!(words.iter().fold(0u32, |sum, &word| sum.wrapping_add(word)), 0xb1b0_afba);
    let tables = words[3..].chunks(4).take(6).map(|record| (record[0].to_be_bytes(), record[3]));
    let expected = [
        (*b"glyf", 26),
        (*b"head", 54),
        (*b"hhea", 36),
        (*b"hmtx", 8),
        (*b"loca", 6),
        (*b"maxp", 32),
    ];
    assert_eq!(Vec::from_iter(tables), expected);
}
