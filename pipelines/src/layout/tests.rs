//! Pages are drawn as text, in which two spaces or more part two lines and each row is 1.2 ems
//! high.

use super::*;
use crate::image::Image;
use crate::markdown::{Content, Markdown, Style};

const EM: f64 = 20.0;
const CELL: [f64; 2] = [EM / 2.0, 1.2 * EM];
const PAGE: Size = Size { width: 1200, height: 1600 };
/// Where a drawing begins, unless a test is about the margins.
const BODY: [f64; 2] = [100.0, 300.0];

/// A line that begins with `^` is large.
fn typeset(drawing: &str, [left, top]: [f64; 2]) -> Vec<TextLine> {
    let mut lines = Vec::new();
    for (row, whole) in drawing.lines().enumerate() {
        for text in whole.split("  ").map(str::trim).filter(|text| !text.is_empty()) {
            let column = whole[..text.as_ptr().addr() - whole.as_ptr().addr()].chars().count();
            let (x, y) = (left + column as f64 * CELL[0], top + row as f64 * CELL[1]);
            let bounds = Bounds::from([x, y, x + text.chars().count() as f64 * CELL[0], y + EM]);
            let size = if text.starts_with('^') { 1.4 * EM } else { EM };
            lines.push(TextLine {
                rectangle: bounds.into(),
                direction: 0,
                text: text.trim_start_matches('^').into(),
                words: Vec::new(),
                score: 1.0,
                font: Some(Font { size, is_bold: false, is_monospaced: false }),
            });
        }
    }
    // Nothing may depend on the order in which the lines come.
    lines.reverse();
    lines
}

fn markdown_of(lines: &[TextLine], regions: &[Region]) -> String {
    let blocks = blocks(lines, 0, PAGE, regions);
    let mut used = Vec::from_iter(blocks.iter().flat_map(|block| block.lines.iter().copied()));
    used.sort_unstable();
    assert!(used.into_iter().eq(0..lines.len()), "each line is in one block");
    let content = |block: &Block| match block.label.is_picture() {
        true => Content::Picture("x.jpg".into(), None),
        false => Content::Text,
    };
    let shown = blocks.iter().filter(|block| !Label::MARGINAL.contains(&block.label));
    let shown = Vec::from_iter(shown.map(|block| (block, content(block))));
    Markdown::new(&shown, Style { is_pretty: false, folder: Some("a b"), page_width: 1.0 }).text
}

fn markdown(drawing: &str) -> String {
    markdown_of(&typeset(drawing, BODY), &[])
}

/// The first letter of each line, in reading order.
fn initials(lines: &[TextLine], direction: usize) -> String {
    reading_order(lines, direction).into_iter().map(|at| &lines[at].text[..1]).collect()
}

#[track_caller]
fn assert_alphabetical(drawing: &str) {
    let read = initials(&typeset(drawing, BODY), 0);
    assert!(read.as_bytes().is_sorted(), "{read}");
}

fn region(label: Label, [left, top, right, bottom]: [f64; 4]) -> Region {
    let [[left, top], [right, bottom]] = [[left, top], [right, bottom]]
        .map(|at| [0, 1].map(|axis| BODY[axis] + at[axis] * CELL[axis]));
    Region { label, bounds: Bounds { left, top, right, bottom }, order: None }
}

const PAPER: &str = "
a line of the abstract that runs across both the columns
b and ends.

c some words in a column     h some words in a column
d some words in a column     i some words in a column
e some words.                j some words.

f some words in a column     k some words in a column
g some words in a column     l some words in a column

m caption

n cell     o cell            p cell      q cell
r cell     s cell            t cell      u cell
u cell     u cell            u cell      u cell

v some words in a column     x some words in a column
w some words in a column     y some words.
";

#[test]
fn columns_are_read_in_turn_between_what_spans_them() {
    assert_alphabetical(&PAPER.replace("\nm caption\n\n", "\nm caption\n"));
}

#[test]
fn a_page_has_one_order_however_it_is_turned_and_tilted() {
    let lines = typeset(PAPER, BODY);
    for (quarters, tilt) in [(0, 4.0), (1, -3.0), (2, 2.0), (3, 0.0)] {
        let (sin, cos) = f64::to_radians(90.0 * quarters as f64 + tilt).sin_cos();
        let turn = |line: &TextLine| {
            let corners =
                line.rectangle.corners.map(|[x, y]| [x * cos - y * sin, x * sin + y * cos]);
            TextLine {
                rectangle: Rectangle { corners }.turned(4 - quarters),
                direction: quarters,
                ..line.clone()
            }
        };
        assert_eq!(
            initials(&Vec::from_iter(lines.iter().map(turn)), quarters),
            initials(&lines, 0)
        );
    }
}

#[test]
fn a_tilted_stamp_does_not_tilt_the_rows() {
    let cell = |at: usize| {
        let [x, y] = [at % 5 * 200, at / 5 * 40].map(|at| at as f64);
        Rectangle::from(Bounds::from([x, y, x + 60.0, y + 20.0]))
    };
    let stamp =
        Rectangle { corners: [[0.0, 400.0], [470.0, 570.0], [463.0, 589.0], [-7.0, 419.0]] };
    assert!(row_order(&Vec::from_iter((0..20).map(cell).chain([stamp]))).eq(0..21));
}

#[test]
fn a_newspaper_is_read_article_by_article() {
    assert_alphabetical(
        "
a headline that runs over two of the columns        n headline of a column

b some words in a column  e some words in a column  o some words in a column
c some words in a column  f some words in a column  p some words in a column
d some words in a column  g some words.             q some words in a column
                                                    r some words in a column
h another headline that runs over two columns       s some words in a column
                                                    t some words in a column
i some words in a column  l some words in a column  u some words in a column
j some words in a column  m some words.             v some words in a column
k some words in a column                            w some words.
",
    );
}

#[test]
fn columns_flow_around_what_is_set_between_them() {
    let page = "
a some words in a wide column     i some words in a wide column
b some words in a wide column     j some words in a wide column
c some words in a wide column     k some words in a wide column
d some words in less   ^Q a quote in the   l some words in less
e some words in less   ^R middle.          m some words in less
f some words in a wide column     n some words in a wide column
g some words in a wide column     o some words in a wide column
";
    assert_eq!(initials(&typeset(page, BODY), 0).replace("QR", ""), "abcdefgijklmno");
}

#[test]
fn receipts_and_contents_are_read_across() {
    assert_alphabetical(
        "
A LONG NAME OF WHAT WAS BOUGHT     B 1     C 12.00
D LONG NAME OF WHAT WAS BOUGHT     E 2     F 3.50
G LONG NAME OF WHAT WAS BOUGHT     H 1     I 9.00
J LONG NAME OF WHAT WAS BOUGHT     K 1     L 1.00
M TOTAL                                    N 25.50
",
    );
}

#[test]
fn right_to_left_columns_are_read_from_the_right() {
    let [first, second] = ["שלום עולם שלום עולם שלום עולם", "עולם שלום עולם שלום עולם שלום"];
    let lines = typeset(&format!("{second}    {first}\n").repeat(3), BODY);
    let read = reading_order(&lines, 0).into_iter().map(|at| &*lines[at].text);
    assert!(read.eq([[first; 3], [second; 3]].concat()));
}

#[test]
fn lines_become_headings_paragraphs_and_lists() {
    let page = "
^2 Results of it

  The first paragraph has an exam-     runs on in the next column and
ple of a broken word, and it ends      ends there.
with a line that is nearly full.       •  One item, whose text is long
  The second one is told from the         enough to wrap.
first by its indent alone, and it         •  An inner item
is so long that its last sentence      3. A numbered item
";
    let expected = "## 2 Results of it

The first paragraph has an example of a broken word, and it ends with a line that is nearly full.

The second one is told from the first by its indent alone, and it is so long that its last sentence \
runs on in the next column and ends there.

- One item, whose text is long enough to wrap.
    - An inner item
3. A numbered item";
    assert_eq!(markdown(page), expected);
}

#[test]
fn running_heads_and_page_numbers_are_told_from_the_body() {
    let body = &"some words in a column of running prose\n".repeat(8);
    let labels = |head: &str, top: f64| {
        let lines =
            [typeset(head, [100.0, top]), typeset(body, BODY), typeset("- 7 -", [550.0, 1400.0])];
        let blocks = blocks(&lines.concat(), 0, PAGE, &[]);
        [blocks[0].label, blocks[blocks.len() - 1].label]
    };
    assert_eq!(labels("Journal of Things", 80.0), [Label::Header, Label::Number]);
    assert_eq!(labels("Journal of Things          7", 200.0)[0], Label::Header);
    assert_eq!(labels("Journal of Things", 200.0)[0], Label::Text);
    assert_eq!(labels("the end of a sentence.", 80.0)[0], Label::Text);
    assert_eq!(labels("^A heading", 80.0)[0], Label::ParagraphTitle);
}

#[test]
fn the_first_and_last_rows_of_an_invoice_are_kept() {
    let lines = [
        typeset("Invoice no. 2024-0173", [100.0, 80.0]),
        typeset("Paper     2     600\nInk       1     600", BODY),
        typeset("Discount          -50\n\n\nTotal due         1150", [100.0, 1400.0]),
    ];
    let markdown = markdown_of(&lines.concat(), &[]);
    assert!(["2024-0173", "Discount -50", "Total due 1150"].iter().all(|it| markdown.contains(it)));
}

#[test]
fn a_forms_boxes_signs_and_numbers_are_kept() {
    assert_eq!(markdown("□ Single\n■ Married"), "□ Single\n\n■ Married");
    assert_eq!(markdown("● Outer\n   ○ Inner"), "- Outer\n    - Inner");
    assert_eq!(markdown("- 250.00 EUR"), r"\- 250.00 EUR");
    assert_eq!(markdown("3. Three\n7. Seven\n8. Eight"), "3. Three\n\n7\\. Seven\n\n8. Eight");
}

#[test]
fn a_watermark_comes_after_the_text_that_it_crosses() {
    let mut lines = typeset(&"some words in a column of running prose\n".repeat(3), BODY);
    let plain = markdown_of(&lines, &[]);
    let corners = [[100.0, 420.0], [300.0, 220.0], [330.0, 250.0], [130.0, 450.0]];
    lines.push(TextLine { rectangle: Rectangle { corners }, ..typeset("^DRAFT", BODY).remove(0) });
    assert_eq!(markdown_of(&lines, &[]), plain + "\n\nDRAFT");
}

#[test]
fn boxes_are_divided_at_a_gutter_and_not_at_spaces() {
    // Each row has words of ink from 20 to 200 and from 220 to 400, whose spaces fall anywhere.
    let mut page = Image::black(Size { width: 420, height: 260 });
    for (y, row) in page.rows_mut().enumerate().filter(|(y, _)| (8..24).contains(&(y % 30))) {
        let is_ink = |x: &usize| {
            x.is_multiple_of(2)
                && ((x + y / 30 * 23) % 70 > 6 || !(20..170).contains(&((x - 20) % 200)))
        };
        (20..200).chain(220..400).filter(is_ink).for_each(|x| row[x] = [255; 3]);
    }
    let row = |at: usize| {
        Rectangle::from(Bounds::from([
            14.0,
            30.0 * at as f64 + 3.0,
            406.0,
            30.0 * at as f64 + 29.0,
        ]))
    };
    let ends = |rows: usize| {
        let pieces = split_at_gutters(&page, &Vec::from_iter((0..rows).map(row)), 0);
        Vec::from_iter(
            pieces.into_iter().map(|piece| Bounds::from(piece).right / 20.0).map(f64::round),
        )
    };
    assert_eq!(ends(8), [10.0, 20.0].repeat(8));
    assert_eq!(ends(2), [20.0, 20.0]);
}

#[test]
fn no_region_swallows_prose() {
    let lines = typeset(&"some words in a column of running prose\n".repeat(5), BODY);
    let plain = markdown_of(&lines, &[]);
    for label in [
        Label::Image,
        Label::Table,
        Label::Formula,
        Label::Header,
        Label::Seal,
        Label::ParagraphTitle,
    ] {
        assert_eq!(
            markdown_of(&lines, &[region(label, [-1.0, -1.0, 45.0, 6.0])]),
            plain,
            "{label:?}"
        );
    }
}

#[test]
fn a_figure_keeps_its_text_and_its_place() {
    let lines = typeset("Before it.\n\n\n    [y]\n\n\n\n\n\nFigure 1: A chart\n\nAfter it.", BODY);
    let figure = region(Label::Chart, [0.0, 2.0, 30.0, 10.0]);
    let expected = "Before it.\n\n![\\[y\\]](a%20b/x.jpg)\n\nFigure 1: A chart\n\nAfter it.";
    assert_eq!(markdown_of(&lines, &[figure, figure]), expected);
}

#[test]
fn a_models_own_order_wins() {
    let lines = typeset("First.\n\nSecond.\n\nMissed.\n\nThird.", BODY);
    let text = |row: f64, order| Region {
        order: Some(order),
        ..region(Label::Text, [0.0, row, 9.0, row + 1.0])
    };
    let regions = [text(0.0, 2), text(2.0, 0), text(6.0, 1)];
    assert_eq!(markdown_of(&lines, &regions), "Second.\n\nMissed.\n\nThird.\n\nFirst.");
}

#[test]
fn a_documents_text_stays_text() {
    for (text, expected) in [
        ("<script>alert(1)</script>", "&lt;script>alert(1)&lt;/script>"),
        ("# a | b", r"\# a \| b"),
        ("![](http://x/y.png)", r"!\[\](http://x/y.png)"),
        ("*a* _b_ snake_case `c` ~d~ $e$", r"\*a\* \_b\_ snake_case \`c\` \~d\~ \$e\$"),
        ("&amp; R&D", r"\&amp; R&D"),
        ("> quoted", r"\> quoted"),
        ("===", r"\==="),
        ("2020. A year", r"2020\. A year"),
        ("• 1. first", r"- 1\. first"),
    ] {
        assert_eq!(markdown(text), expected);
    }
}

#[test]
fn scattered_and_degenerate_lines_all_come_back() {
    let mut state = 1_u64;
    let mut next = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state >> 33) % limit) as f64
    };
    let texts =
        ["some words in a column of text", "•", "1.", "12", "^Large", "Figure 2: x", "中文", "a-"];
    for count in [1, 2, 5, 30, 30, 30, 200, 3000] {
        let mut lines = Vec::new();
        for _ in 0..count {
            let mut line = typeset(texts[next(8) as usize], [next(1200), next(1600)]).remove(0);
            line.direction = if next(10) == 0.0 { next(4) as usize } else { 0 };
            line.font.take_if(|_| next(2) == 0.0);
            if next(20) == 0.0 {
                line.rectangle.corners = [line.rectangle.corners[0]; 4];
            }
            lines.push(line);
        }
        let labels = [Label::Table, Label::Image, Label::Text, Label::Footer];
        let regions = labels
            .map(|label| region(label, [next(40), next(20), 40.0 + next(60), 20.0 + next(30)]));
        markdown_of(&lines, &regions);
        assert_eq!(reading_order(&lines, 0).len(), count);
    }
}
