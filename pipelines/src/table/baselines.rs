//! Baselines: the phrases that are level across a table, and the model's row for each such line.

use std::collections::BTreeSet;

use super::columns::Columns;
use super::geometry::{Interval, cheapest};
use super::phrase::Phrase;
use super::structure::Structure;

/// How far apart the centres of phrases on one baseline may be, in line heights.
const TOLERANCE: f64 = 0.35;
/// The ratio from which one step between baselines is plainly longer than another.
const LONGER: f64 = 1.15;

pub(super) struct Baseline {
    pub y: f64,
    /// The columns in which it has text.
    pub columns: BTreeSet<usize>,
    /// The distance from the baseline before.
    pub step: f64,
    /// The distance from the nearest text above, in any of its own columns.
    pub pitch: f64,
    /// The model's row, or `None` above or below all of those.
    pub predicted: Option<usize>,
    /// Whether any of its text is in a cell of several columns.
    pub has_span: bool,
}

/// The baselines, from the top. `height` is that of a usual line.
pub(super) fn baselines(
    structure: &Structure,
    phrases: &[Phrase],
    columns: &Columns,
    height: f64,
) -> Vec<Baseline> {
    // Text in a cell of several rows is on no row's baseline.
    let is_in_one_row = |it: &&Phrase| it.holder.is_none_or(|cell| cell.rows.len() == 1);
    let mut phrases = Vec::from_iter(phrases.iter().filter(is_in_one_row));
    phrases.sort_by(|one, other| one.y().total_cmp(&other.y()));
    let reach = structure.boxes().map(|(_, bounds)| bounds.y).reduce(Interval::union);

    let mut baselines = Vec::<Baseline>::new();
    let mut last_in_column = vec![f64::NEG_INFINITY; columns.count()];
    let mut rest = &phrases[..];
    while !rest.is_empty() {
        let is_level = |&at: &usize| rest[at].y() - rest[at / 2].y() <= TOLERANCE * height;
        let level;
        (level, rest) = rest.split_at(1 + (1..rest.len()).take_while(is_level).count());
        let x = level.iter().map(|it| it.bounds.x).fold(level[0].bounds.x, Interval::union);
        let y = level.iter().map(|it| it.y()).sum::<f64>() / level.len() as f64;
        let own = BTreeSet::from_iter(level.iter().flat_map(|it| columns.reached_by(it.bounds.x)));
        let above = own.iter().map(|&it| std::mem::replace(&mut last_in_column[it], y));
        let is_reached = reach.is_some_and(|reach| reach.widened(height / 2.0).contains(y));
        baselines.push(Baseline {
            y,
            step: baselines.last().map_or(f64::INFINITY, |last| y - last.y),
            pitch: y - above.fold(f64::NEG_INFINITY, f64::max),
            columns: own,
            predicted: is_reached.then(|| nearest_row(structure, x, y)).flatten(),
            has_span: level.iter().filter_map(|it| it.holder).any(|cell| cell.columns.len() > 1),
        });
    }
    move_breaks_to_gaps(&mut baselines, columns.count());
    baselines
}

/// Whether text in these of `width` columns makes a row. Wrapped text seldom fills so many.
pub(super) fn is_full(columns: &BTreeSet<usize>, width: usize) -> bool {
    match columns.contains(&0) {
        true => 2 * columns.len() > width.max(2),
        false => 4 * columns.len() >= 3 * width,
    }
}

/// The model's row for text that covers `x` at the height `y`. Only the boxes above and below the
/// text count, since those of a row's shorter cells may not reach its wrapped lines.
fn nearest_row(structure: &Structure, x: Interval, y: f64) -> Option<usize> {
    let bands = structure.bands(|bounds| bounds.x.overlap(x) > 0.0);
    let bands = if bands.is_empty() { structure.bands(|_| true) } else { bands };
    let distance = |(_, band): &(usize, Interval)| {
        (band.nearest_to(y) - y).abs() + (band.centre() - y).abs() / 8.0
    };
    cheapest(bands, distance).map(|(row, _)| row)
}

/// Gives a wrapped line at the top or the bottom of a row to the next row, if it is nearer to that.
fn move_breaks_to_gaps(lines: &mut [Baseline], width: usize) {
    for index in 1..lines.len().saturating_sub(1) {
        let [above, line, below] = [index - 1, index, index + 1].map(|at| &lines[at]);
        if is_full(&line.columns, width) || line.has_span {
            continue;
        }
        if line.predicted == below.predicted && below.step > LONGER * line.step {
            lines[index].predicted = above.predicted;
        } else if line.predicted == above.predicted && line.step > LONGER * below.step {
            lines[index].predicted = below.predicted;
        }
    }
}
