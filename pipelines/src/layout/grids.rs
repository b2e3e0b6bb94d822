//! Tables that no model has found: runs of rows that have several cells each.

use std::ops::Range;

use super::markers::is_caption;
use super::paragraphs::Row;

const MIN_ROWS: usize = 3;
/// The least number of cells in all, which takes five rows of a two-column table.
const MIN_CELLS: usize = 9;
/// The most rows in a row that have one cell, as a wrapped cell or a spanning one makes.
const MAX_LONE_ROWS: usize = 2;
/// The distances between two rows, in ems. The rows of a formula lie closer.
const MIN_ROW_PITCH: f64 = 0.95;
const MAX_ROW_PITCH: f64 = 4.0;

/// Divides rows that are in reading order into runs, and tells of each whether it is a table.
pub(super) fn divide(rows: &[Row]) -> Vec<(&[Row], bool)> {
    let (mut runs, mut start) = (Vec::new(), 0);
    for table in tables(rows) {
        runs.extend([(&rows[start..table.start], false), (&rows[table.clone()], true)]);
        start = table.end;
    }
    runs.push((&rows[start..], false));
    runs
}

fn tables(rows: &[Row]) -> Vec<Range<usize>> {
    let is_next = |pair: &[Row]| {
        (0.0..MAX_ROW_PITCH * pair[0].span.size).contains(&pair[0].span.pitch_to(&pair[1].span))
    };
    let are_of_one_table = |&one: &usize, &other: &usize| {
        let width = rows[one].span.bounds.union(rows[other].span.bounds).width();
        other - one <= MAX_LONE_ROWS + 1
            && rows[one].span.pitch_to(&rows[other].span) > MIN_ROW_PITCH * rows[one].span.size
            && !rows[one..=other].iter().any(|row| is_caption(&row.span.text))
            && rows[one..=other].windows(2).all(is_next)
            && rows[one + 1..other].iter().all(|row| row.span.bounds.width() < 0.7 * width)
    };
    let divided = Vec::from_iter((0..rows.len()).filter(|&at| rows[at].cells > 1));
    let is_table = |run: &&[usize]| {
        run.len() >= MIN_ROWS && run.iter().map(|&at| rows[at].cells).sum::<usize>() >= MIN_CELLS
    };
    divided
        .chunk_by(are_of_one_table)
        .filter(is_table)
        .map(|run| run[0]..run[run.len() - 1] + 1)
        .collect()
}
