//! Words, spaces and lines.

use crate::builder::{Builder, page, text};
use crate::{assert_near, open, read, texts};

fn lines(content: &str) -> Vec<String> {
    texts(&read(&page(content)).unwrap())
}

/// The lines of text operators, which start in 10-point Helvetica.
fn shown(operators: &str) -> Vec<String> {
    lines(&format!("BT /H 10 Tf 50 700 Td {operators} ET"))
}

/// The same, in a font whose codes from `a` on stand for `mapping`.
fn mapped(mapping: &[&str], operators: &str) -> Vec<String> {
    let content = format!("BT /T 10 Tf 50 700 Td {operators} ET");
    texts(&read(&Builder::new().font_of("T", mapping).page(&content).finish()).unwrap())
}

#[test]
fn a_line_has_its_box_its_words_and_its_style() {
    let contents =
        read(&page("BT /C 10 Tf 50 700 Td (ab cdefghi) Tj /B 20 Tf 0 -40 Td (Title) Tj ET"))
            .unwrap();
    let [code, title] = &contents.lines[..] else { panic!("{contents:?}") };
    assert_near(
        code.line.corners.as_flattened(),
        &[50.0, 91.5, 110.0, 91.5, 110.0, 102.0, 50.0, 102.0],
    );
    assert_near(
        &[code.line.words[0].span, code.line.words[1].span].concat(),
        &[0.0, 0.2, 0.3, 1.0],
    );
    assert_eq!((code.font_size, code.is_bold, code.is_monospaced), (10.0, false, true));
    assert_eq!((title.font_size, title.is_bold, title.is_monospaced), (20.0, true, false));
    assert!(code.is_drawn && contents.unread.is_empty() && contents.pictures.is_empty());
}

#[test]
fn gaps_are_spaces_and_kerning_is_not() {
    assert_eq!(
        shown("[(W) 80 (a) -40 (ter) -220 (is) -220 (a) -220 (b) -220 (word)] TJ"),
        ["Water is a b word"]
    );
    assert_eq!(shown("[(no ) 278 (gap   here )] TJ"), ["nogap here"]);
    assert_eq!(shown("/C 10 Tf [(y) -600 (~) -600 (A)] TJ"), ["y ~ A"]);
}

#[test]
fn letter_spacing_does_not_split_words() {
    assert_eq!(shown("4 Tc (ANNUAL REPORT) Tj"), ["ANNUAL REPORT"]);
    assert_eq!(shown("3 Tc [(ANNUAL) -300 (REPORT)] TJ"), ["ANNUAL REPORT"]);
}

#[test]
fn superscripts_and_drop_caps_stay_in_their_lines() {
    let formula = "(E = mc) Tj /H 7 Tf 4 Ts (2) Tj /H 10 Tf 0 Ts ( and H) Tj /H 7 Tf -2 Ts (2) Tj";
    assert_eq!(shown(formula), ["E = mc2 and H2"]);
    let initial =
        "/H 36 Tf (W) Tj /H 10 Tf 35 24 Td (hen we) Tj 0 -12 Td (two) Tj 0 -12 Td (three) Tj";
    assert_eq!(shown(initial), ["When we", "two", "three"]);
}

#[test]
fn words_that_are_drawn_out_of_order_make_one_line() {
    let content =
        "BT /C 10 Tf 50 700 Td [(one) -3000 (six)] TJ 0 -12 Td (next) Tj 24 12 Td (two) Tj ET";
    assert_eq!(lines(content), ["one two six", "next"]);
}

#[test]
fn a_loose_line_is_whole_but_columns_and_cells_are_apart() {
    let tight = "(an ordinary line of the same paragraph) Tj";
    let paragraph =
        shown(&format!("{tight} 0 -12 Td 16 Tw (very loose words here) Tj 0 Tw 0 -12 Td {tight}"));
    assert_eq!(paragraph[1], "very loose words here");

    let columns = "/C 10 Tf (left) Tj 0 -12 Td (more) Tj 33 12 Td (right) Tj 0 -12 Td (last) Tj";
    assert_eq!(shown(columns), ["left", "more", "right", "last"]);
    let table = "[(10) -1000 (20) -1000 (30)] TJ 0 -12 Td [(40) -1000 (50) -1000 (60)] TJ";
    assert_eq!(shown(table), ["10", "20", "30", "40", "50", "60"]);
    let ruled = "BT /C 10 Tf 50 700 Td [(ab) -500 (cd)] TJ ET 64 690 m 64 715 l S";
    assert_eq!(lines(ruled), ["ab", "cd"]);
}

#[test]
fn a_marker_stays_with_its_item() {
    let list =
        r"[(1.) -1500 (One)] TJ 0 -12 Td [(2.) -1500 (Two)] TJ 0 -12 Td [(\267) -2000 (Three)] TJ";
    assert_eq!(shown(list), ["1. One", "2. Two", "• Three"]);
}

#[test]
fn text_is_read_at_any_angle() {
    for degrees in [30.0_f32, 90.0, 180.0, 270.0] {
        let (sin, cos) = degrees.to_radians().sin_cos();
        let content = format!(
            "BT /C 10 Tf {cos:.6} {sin:.6} {:.6} {cos:.6} 300 400 Tm (turned one) Tj ET",
            -sin
        );
        let contents = read(&page(&content)).unwrap();
        assert_eq!(texts(&contents), ["turned one"]);
        let [start, end, ..] = contents.lines[0].line.corners;
        assert_near(&[end[0] - start[0], end[1] - start[1]], &[60.0 * cos, -60.0 * sin]);
    }
}

#[test]
fn a_page_is_cropped_turned_and_scaled() {
    let entries = "/CropBox [100 100 400 300] /Rotate 90 /UserUnit 2";
    let file =
        Builder::new().page_with(entries, "BT /C 10 Tf 0 1 -1 0 150 110 Tm (up) Tj ET").finish();
    assert_eq!(open(&file).unwrap().page_sizes(), [[400.0, 600.0]]);
    let corners = read(&file).unwrap().lines[0].line.corners;
    assert_near(&[corners[0], corners[2]].concat(), &[20.0, 83.0, 44.0, 104.0]);
}

#[test]
fn characters_come_in_their_plain_forms() {
    assert_eq!(mapped(&["ﬁ", "t", "\u{ad}"], "(abc) Tj"), ["fit-"]);
    assert_eq!(mapped(&["⼈", "⻓"], "(ab) Tj"), ["人长"]);
    assert_eq!(shown(r"[(caf) -110 (\302) 443 (e na) (\310) 305 (\365ve)] TJ"), ["café naïve"]);
    assert_eq!(shown("/Span << /ActualText (ck) >> BDC (k-) Tj EMC (er) Tj"), ["cker"]);
}

#[test]
fn one_glyph_may_speak_for_a_cluster() {
    assert_eq!(mapped(&["one two", ""], "(abbb) Tj"), ["one two"]);
    assert!(mapped(&["x", ""], "(abbb) Tj").is_empty());
}

#[test]
fn copies_that_embolden_or_shade_are_dropped() {
    let contents =
        read(&page(&(text(50.0, 700.0, "fill all") + &text(50.3, 700.0, "fill all")))).unwrap();
    assert_eq!(texts(&contents), ["fill all"]);
    assert!(contents.lines[0].is_bold);
    assert_eq!(lines(&(text(51.0, 699.0, "shadow") + &text(50.0, 700.0, "shadow"))), ["shadow"]);
}

#[test]
fn chinese_has_no_invented_spaces_and_may_be_vertical() {
    assert_eq!(mapped(&["中", "文", "字", "A"], "[(a) -300 (bc) -250 (d)] TJ"), ["中文字A"]);
    assert_eq!(mapped(&["中", "文", "字"], "10 TL (a) Tj (b) ' (c) '"), ["中文字"]);
}

#[test]
fn hebrew_and_arabic_come_in_logical_order() {
    assert_eq!(mapped(&["ם", "ו", "ל", "ש", "1", "2"], "[(ef) -300 (abcd)] TJ"), ["שלום 12"]);
    assert_eq!(mapped(&["\u{fee1}", "\u{fefc}", "\u{feb3}"], "(abc) Tj"), ["سلام"]);
}

#[test]
fn unseen_text_is_left_out() {
    let content = [
        format!("q 3 Tr {} Q", text(50.0, 700.0, "invisible")),
        format!("q /Clear gs {} Q", text(50.0, 680.0, "transparent")),
        text(-200.0, 660.0, "outside"),
        format!("q 0 0 10 10 re W n {} Q", text(50.0, 640.0, "clipped")),
        text(50.0, 620.0, "covered") + "40 610 100 25 re f",
        text(50.0, 500.0, "scanned") + "q 200 0 0 50 40 480 cm /Scan Do Q",
        text(50.0, 490.0, "stamped"),
        format!("q 7 Tr {} 40 390 100 25 re f Q", text(50.0, 400.0, "as a clip")),
    ];
    let mut file = Builder::new();
    file.resource("ExtGState", "Clear", "<< /ca 0 >>").image("Scan", [200, 50], "", &[0; 10_000]);
    let contents = read(&file.page(&content.join("\n")).finish()).unwrap();
    assert_eq!(texts(&contents), ["stamped", "as a clip"]);
}

#[test]
fn form_fields_are_read_with_or_without_an_appearance() {
    let mut file = Builder::new();
    let look = file.stream("/Subtype /Form /BBox [0 0 100 20]", text(2.0, 5.0, "Drawn"));
    let blank = file.stream("/Subtype /Form /BBox [0 0 100 20]", "/Tx BMC EMC");
    let field = |y: u32, rest: &str| {
        format!("<< /Subtype /Widget /FT /Tx /Rect [50 {y} 150 {}] {rest} >>", y + 20)
    };
    let fields = [
        field(700, &format!("/V (Drawn) /AP << /N {look} >>")),
        field(600, &format!("/V (Not drawn) /AP << /N {blank} >>")),
        field(500, "/V (Bare)"),
        field(400, "/V (Secret) /Ff 8192"),
    ];
    let contents = read(&file.page_with(&format!("/Annots [{}]", fields.join(" ")), "").finish());
    assert_eq!(texts(&contents.unwrap()), ["Drawn", "Not drawn", "Bare"]);
}

#[test]
fn a_form_may_share_the_resources_of_its_page() {
    let mut file = Builder::new();
    let form = file
        .stream("/Subtype /Form /BBox [0 0 600 800] /Resources 3 0 R", text(50.0, 700.0, "inside"));
    let contents = read(&file.resource("XObject", "F", &form).page("/F Do").finish());
    assert_eq!(texts(&contents.unwrap()), ["inside"]);
}
