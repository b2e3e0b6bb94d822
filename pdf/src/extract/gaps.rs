//! Cutting rows into lines, at the gaps between columns and between cells.
//!
//! Width alone does not tell, since a loose justified line has wider spaces than a table has
//! between its cells. So the order of drawing, rules, and the rows above and below all count.

use hayro::kurbo::Rect;

use super::glyph::Glyph;
use super::rows::{MAX_SIZE_RATIO, Row};
use super::words::tracking;

/// Gaps are in ems. One that is narrower than this is a space, even in a monospaced font.
const WIDE: f64 = 0.68;
/// The widest gap in a line whose other spaces are narrower, such as after a section's number.
const MAX_ODD_SPACE: f64 = 1.4;
/// The widest space in a justified line, or after a list's marker.
const MAX_SPACE: f64 = 3.5;
/// The most that rows of one table or column are apart.
const MAX_ROW_PITCH: f64 = 3.0;
/// How many rows each way are searched for the same gap.
const MAX_NEIGHBOURS: usize = 12;

pub fn cut(rows: Vec<Row>, rules: &[Rect]) -> Vec<Row> {
    let cuts: Vec<_> = (0..rows.len()).map(|index| find_cuts(&rows, index, rules)).collect();
    let mut lines = Vec::new();
    for (mut row, cuts) in rows.into_iter().zip(cuts) {
        lines.extend(cuts.into_iter().rev().map(|index| row.split_off(index)));
        lines.push(row);
    }
    lines
}

/// The glyphs of a row that start a new line.
fn find_cuts(rows: &[Row], row_index: usize, rules: &[Rect]) -> Vec<usize> {
    let row = &rows[row_index];
    let tracking = tracking(row);
    let width = |index: usize| (row.gap_before(index) - tracking[index]) / row.size_at(index);
    let mut cuts = Vec::new();
    for index in 1..row.glyphs.len() {
        let (gap, run) = (width(index), row.places[index].run);
        let is_same_run = row.places[index - 1].run == run;
        let smaller = row.glyphs[index - 1].size.min(row.glyphs[index].size);
        let line_start = cuts.last().copied().unwrap_or(0);
        let is_justified = || {
            let others = (1..row.glyphs.len()).filter(|&other| {
                other != index && row.places[other].run == run && row.places[other - 1].run == run
            });
            let mut spaces: Vec<f64> = others.map(width).filter(|gap| *gap > 0.2).collect();
            spaces.sort_by(f64::total_cmp);
            // TeX stretches the space after a sentence three times as much as the others.
            let ends_clause = ".?!:;,".contains(row.glyphs[index - 1].first_char());
            spaces.len() >= 2
                && gap < spaces[spaces.len() / 2] * if ends_clause { 3.0 } else { 1.2 }
        };
        let is_cut = if !is_same_run && row.size_at(index) > MAX_SIZE_RATIO * smaller
            || gap > MAX_SPACE
            || gap > 0.25 && has_rule(row, index, rules)
        {
            true
        } else if gap * row.size_at(index) < WIDE * smaller
            || is_same_run && is_marker(&row.glyphs[line_start..index], &row.glyphs[index])
        {
            false
        } else {
            // Columns are nearly always drawn one after the other.
            !is_same_run
                || is_channel(rows, row_index, index)
                || gap > MAX_ODD_SPACE && !is_justified()
        };
        if is_cut {
            cuts.push(index);
        }
    }
    cuts
}

/// Whether a rule crosses the gap before a glyph.
fn has_rule(row: &Row, index: usize, rules: &[Rect]) -> bool {
    let (start, end) = (row.places[index - 1].end, row.places[index].start);
    let size = row.size_at(index);
    // The rule has to be taller than the letters, as the side of a tick box is not.
    let at = |rise: f64| {
        Rect::from_points(
            row.point(start, row.baseline - rise * size),
            row.point(end, row.baseline - rise * size),
        )
    };
    let (top, bottom) = (at(0.7), at(-0.15));
    rules.iter().any(|rule| rule.overlaps(top) && rule.overlaps(bottom))
}

/// Whether `glyphs` are the bullet or the number of a list's item that starts with `next`.
fn is_marker(glyphs: &[Glyph], next: &Glyph) -> bool {
    if let [glyph] = glyphs {
        return match glyph.first_char() {
            // In a table, a dash stands for a missing number.
            '-' | '–' | '—' | '*' | 'o' => next.first_char().is_alphabetic(),
            c => {
                !glyph.is_mapped()
                    || matches!(c, '•' | '·' | '‣' | '⁃' | '∙' | '∗' | '■'..='◿' | '★'..='➿')
            }
        };
    }
    if glyphs.len() > 6 || next.first_char().is_ascii_digit() {
        return false;
    }
    let text: String = glyphs.iter().map(|glyph| glyph.text.as_str()).collect();
    let label = text.trim_start_matches(['(', '[', '（']).strip_suffix(['.', ')', ']', '）', '、']);
    label.is_some_and(|label| {
        label.chars().count() == 1
            || label.chars().all(|c| c.is_ascii_digit() || "ivxIVX".contains(c))
    })
}

/// Whether the gap before a glyph goes on through the rows above or below.
fn is_channel(rows: &[Row], row_index: usize, index: usize) -> bool {
    let row = &rows[row_index];
    let size = row.glyphs[index - 1].size.min(row.glyphs[index].size);
    let gap = (row.places[index - 1].end, row.places[index].start);
    let (mut sharing, mut is_aligned, mut is_blocked) = (0, false, false);
    for step in [-1, 1] {
        let (mut channel, mut baseline) = (gap, row.baseline);
        let neighbours = (1..=MAX_NEIGHBOURS as isize)
            .map_while(|n| rows.get(row_index.checked_add_signed(n * step)?));
        for other in neighbours {
            if other.direction != row.direction
                || (other.baseline - baseline).abs() > MAX_ROW_PITCH * size
            {
                break;
            }
            let (after, open) = widest_opening(other, channel);
            if open.1 - open.0 < WIDE * size {
                is_blocked = true;
                break;
            }
            channel = open;
            let (left, right) = (other.places[..after].last(), other.places.get(after));
            let edges = [left.map(|it| it.end - gap.0), right.map(|it| it.start - gap.1)];
            let is_flush = edges.into_iter().flatten().any(|offset| offset.abs() < 0.02 * size);
            // The lines of neighbouring columns need not be level with each other.
            if is_flush || left.is_some() && right.is_some() {
                sharing += 1;
                baseline = other.baseline;
                is_aligned |= is_flush;
            }
        }
    }
    // Two loose lines of a paragraph may share a gap by chance, but hardly an edge of it.
    sharing >= 2 || sharing == 1 && (is_aligned || !is_blocked)
}

/// The widest part of `span` that a row leaves open, and the index of the glyph after that part.
fn widest_opening(row: &Row, span: (f64, f64)) -> (usize, (f64, f64)) {
    let first = row.places.partition_point(|place| place.end <= span.0);
    let last = row.places.partition_point(|place| place.end < span.1).max(first);
    let opening = |index: usize| {
        let start = row.places[..index].last().map_or(span.0, |left| left.end.max(span.0));
        (index, (start, row.places.get(index).map_or(span.1, |right| right.start.min(span.1))))
    };
    let width = |(_, (start, end)): &(usize, (f64, f64))| end - start;
    (first..=last)
        .map(opening)
        .max_by(|a, b| width(a).total_cmp(&width(b)))
        .unwrap_or((first, span))
}
