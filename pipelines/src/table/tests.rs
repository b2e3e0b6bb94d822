//! Tables drawn in characters, each 10 pixels wide, on lines that are 20 pixels high.

use super::*;

/// The width of the model's columns.
const COLUMN: f64 = 100.0;

/// A structure from a letter for each token. A cell is `.`, which a digit spans across and `v` one
/// row down. `/` ends a row, and `|` the header too. Rows end at the heights `bottoms`.
fn predicted(code: &str, bottoms: &[f64]) -> Structure {
    let mut tokens = Vec::from_iter(code.contains('|').then_some(Token::HeadStart));
    tokens.extend(code.chars().map(|letter| match letter {
        '.' => Token::CellStart,
        'v' => Token::RowSpan(2),
        '/' => Token::RowEnd,
        '|' => Token::SectionEnd,
        digit => Token::ColumnSpan(digit.to_digit(10).unwrap() as usize),
    }));
    let mut structure = Structure::new(tokens.into_iter().map(|token| (token, [0.0; 4])));
    let y = |row: usize| row.checked_sub(1).map_or(0.0, |above| bottoms[above]);
    for cell in &mut structure.cells {
        let [left, right] = [cell.columns.start, cell.columns.end].map(|it| it as f64 * COLUMN);
        cell.bounds = Some([left, y(cell.rows.start), right, y(cell.rows.end)].into());
    }
    structure
}

/// One line, in which each character that is not ASCII is a word.
fn line(top: f64, text: &str) -> TableLine {
    let mut words = Vec::<TableWord>::new();
    let mut last = ' ';
    for (index, character) in text.chars().enumerate() {
        let (left, right) = (10.0 * index as f64, 10.0 * (index + 1) as f64);
        match words.last_mut() {
            _ if character == ' ' => {}
            Some(word) if last != ' ' && last.is_ascii() && character.is_ascii() => {
                word.text.push(character);
                word.right = right;
            }
            _ => words.push(TableWord {
                text: character.into(),
                left,
                right,
                follows_space: last == ' ',
            }),
        }
        last = character;
    }
    TableLine { bounds: [words[0].left, top, words[words.len() - 1].right, top + 20.0], words }
}

/// Lines that are 30 pixels apart.
fn lines(texts: &[&str]) -> Vec<TableLine> {
    texts.iter().enumerate().map(|(row, text)| line(30.0 * row as f64 + 5.0, text)).collect()
}

/// A table whose model has rows of 30 pixels.
fn table(code: &str, texts: &[&str]) -> Table {
    let bottoms = Vec::from_iter((1..=code.len()).map(|row| 30.0 * row as f64));
    Table::new(predicted(code, &bottoms), &lines(texts))
}

#[track_caller]
fn assert_rows(table: &Table, expected: &[&str]) {
    assert_eq!(Vec::from_iter(table.to_text().replace('\t', "|").lines()), expected);
}

#[test]
fn spans_and_the_header_are_kept() {
    let texts = ["Port            Cargo", "           in        out", "Macau      12        7"];
    let table = table(".v.2/..|...", &texts);
    assert_eq!(
        table.to_html(),
        "<table><thead><tr><td rowspan=\"2\">Port</td><td colspan=\"2\">Cargo</td></tr>\
         <tr><td>in</td><td>out</td></tr></thead>\
         <tbody><tr><td>Macau</td><td>12</td><td>7</td></tr></tbody></table>"
    );
    assert_rows(&table, &["Port|Cargo|", "|in|out", "Macau|12|7"]);
    assert_eq!(table.cell_bounds().last(), Some([200.0, 60.0, 300.0, 90.0]));
}

#[test]
fn text_stays_text() {
    let html = table(".", &["<b>&|#![](x)\t*\n\"a\""]).to_html();
    assert!(
        html.contains(">&lt;b&gt;&amp;&#124;&#35;!&#91;&#93;(x) &#42; &quot;a&quot;<"),
        "{html}"
    );
}

#[test]
fn a_line_that_crosses_cells_is_divided_between_words() {
    let texts = ["left side right", "old ferry new pier", "一二三四五六七八九十甲乙丙"];
    let expected = ["left side|right", "old ferry|new pier", "一二三四五六七八九十|甲乙丙"];
    assert_rows(&table("../../..", &texts), &expected);
}

#[test]
fn a_cells_lines_are_joined_as_their_script_has_it() {
    let mut lines =
        [line(0.0, "the old   港口      well-"), line(20.0, "pier      码头      known")];
    lines.reverse();
    assert_rows(
        &Table::new(predicted("...", &[40.0]), &lines),
        &["the old pier|港口码头|well-known"],
    );
}

#[test]
fn rows_that_the_model_joined_invented_or_never_reached_are_repaired() {
    let texts = ["a1        b1", "a2        b2", "a3        b3", "a4        b4", "a5        b5"];
    for (code, bottoms) in [
        ("../../../..", &[30.0, 90.0, 120.0, 150.0][..]),
        ("../../../../../..", &[30.0, 55.0, 65.0, 90.0, 120.0, 150.0]),
        ("../../.", &[30.0, 60.0, 90.0]),
    ] {
        let table = Table::new(predicted(code, bottoms), &lines(&texts));
        assert_rows(&table, &["a1|b1", "a2|b2", "a3|b3", "a4|b4", "a5|b5"]);
    }
}

#[test]
fn a_wrapped_line_stays_with_the_row_that_it_is_nearer_to() {
    let texts =
        [(5.0, "a         b"), (40.0, "long      1"), (61.0, "name"), (96.0, "c         2")];
    let lines = texts.map(|(top, text)| line(top, text));
    let table = Table::new(predicted("../../..", &[30.0, 62.0, 120.0]), &lines);
    assert_rows(&table, &["a|b", "long name|1", "c|2"]);
}

#[test]
fn blank_rows_and_columns_of_a_form_are_kept() {
    let lines = [line(5.0, "Name"), line(65.0, "Date")];
    let table = Table::new(predicted("../../..", &[30.0, 60.0, 90.0]), &lines);
    assert_rows(&table, &["Name|", "|", "Date|"]);
}

#[test]
fn a_missed_column_needs_a_heading_of_its_own() {
    let body = ["a         $      1", "b         $      2"];
    let with = |heading| table("../../..", &[heading, body[0], body[1]]);
    assert_rows(&with("id        in   sum"), &["id|in|sum", "a|$|1", "b|$|2"]);
    assert_rows(&with("id             sum"), &["id|sum", "a|$ 1", "b|$ 2"]);
}

#[test]
fn a_blank_column_among_several_was_invented() {
    assert_rows(&table("..../....", &["a         b                   c"; 2]), &["a|b|c"; 2]);
}

#[test]
fn the_text_adds_a_span_and_breaks_one() {
    let texts = ["a         b         c", "a long title here", "d         e         f"];
    let html = table(".../.../.2.", &texts).to_html();
    assert!(html.contains("<td colspan=\"2\">a long title here</td><td></td>"), "{html}");
    assert!(html.contains("<td>d</td><td>e</td><td>f</td>"), "{html}");
}

#[test]
fn a_long_skewed_table_is_read_far_past_the_models_end() {
    let name = |row: usize, column: usize| format!("r{row}c{column}");
    let mut lines = Vec::new();
    for (row, column) in (0..400).flat_map(|row| (0..10).map(move |column| (row, column))) {
        let (x, y) = (COLUMN * column as f64 + 10.0, 30.0 * row as f64 + 5.0);
        let (left, top) = (x - 0.03 * y, y + 0.03 * x);
        let word =
            TableWord { text: name(row, column), left, right: left + 60.0, follows_space: false };
        lines.push(TableLine { bounds: [left, top, word.right, top + 20.0], words: vec![word] });
    }
    let mut structure = predicted(&"........../".repeat(3), &[30.0, 60.0, 90.0]);
    structure.map_boxes(|Area { x, y }| Area { x, y: y.shifted(0.03 * x.centre()) });
    let rows = (0..400).map(|row| Vec::from_iter((0..10).map(|it| name(row, it))).join("\t"));
    assert_eq!(Table::new(structure, &lines).to_text(), Vec::from_iter(rows).join("\n"));
}

#[test]
fn a_structure_with_no_cells_says_so_and_loses_no_text() {
    assert!(predicted("/3/", &[]).is_empty() && !predicted(".", &[30.0]).is_empty());
    assert_rows(&table("", &["a    b", "c    d"]), &["a|b", "c|d"]);
    assert_eq!(table("", &[]).to_html(), "<table></table>");
}

#[test]
fn any_tokens_and_boxes_give_a_whole_grid_with_every_word_once() {
    let mut state = 1_u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    for round in 0..2000 {
        let mut tokens = Vec::new();
        for _ in 0..random(60) {
            let (across, down) = (Token::ColumnSpan(1 + random(5)), Token::RowSpan(1 + random(5)));
            let others =
                [Token::HeadStart, Token::SectionEnd, Token::RowEnd, Token::RowStart, across, down];
            let token = others.get(random(14)).copied().unwrap_or(Token::CellStart);
            let [x, y, width, height] = [400, 200, 150, 50].map(|most| random(most) as f64);
            tokens.push((token, [x, y, x + width - 10.0, y + height]));
        }
        let (mut lines, mut words) = (Vec::new(), Vec::new());
        for row in 0..random(20) {
            let own = Vec::from_iter((0..=random(5)).map(|index| format!("w{row}x{index}")));
            let text = String::from_iter(own.iter().map(|word| " ".repeat(1 + random(8)) + word));
            lines.push(line(random(300) as f64, &text));
            words.extend(own);
        }
        if let Some(first) = lines.first_mut().filter(|_| round % 10 == 0) {
            let odd = [f64::NAN, f64::INFINITY, -1e300][random(3)];
            (first.bounds[random(4)], first.words[0].left) = (odd, odd);
        }

        let table = Table::new(Structure::new(tokens), &lines);
        let mut covers = vec![vec![0; table.columns]; table.rows];
        for Cell { rows, columns, .. } in &table.cells {
            assert_eq!(rows.start < table.header_rows, rows.end <= table.header_rows);
            rows.clone().for_each(|row| columns.clone().for_each(|it| covers[row][it] += 1));
        }
        assert!(covers.concat().iter().all(|&count| count == 1), "round {round}");
        let mut found = Vec::from_iter(table.to_text().split_whitespace().map(String::from));
        found.sort();
        words.sort();
        assert_eq!(found, words, "round {round}");
    }
}
