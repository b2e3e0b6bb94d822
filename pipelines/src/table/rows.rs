//! The rows: each line across the table either starts one or continues one. The model says which,
//! unless the text plainly says otherwise.

use std::collections::BTreeSet;
use std::ops::Range;

use super::baselines::{Baseline, baselines, is_full};
use super::columns::Columns;
use super::geometry::{Edges, Interval, median, quantile};
use super::phrase::{MAX_LEADING, Phrase};
use super::structure::Structure;

/// The share of the usual step between rows, under which a step is that of wrapped text.
const TIGHT: f64 = 0.87;

pub(super) struct Rows {
    pub edges: Edges,
    /// The model's row for each of ours, if it has one.
    predicted: Vec<Option<usize>>,
}

/// The distances between a table's baselines.
struct Spacing {
    /// The least distance between two rows.
    row_step: f64,
    /// Whether wrapped lines are closer than rows are, so that distance alone tells them apart.
    is_padded: bool,
}

struct Row {
    /// From its first baseline to its last.
    y: Interval,
    columns: BTreeSet<usize>,
    predicted: Option<usize>,
    has_span: bool,
}

impl Rows {
    pub fn new(
        structure: &Structure,
        phrases: &[Phrase],
        columns: &Columns,
        extent: Interval,
        height: f64,
    ) -> Self {
        let baselines = baselines(structure, phrases, columns, height);
        let spacing = Spacing::of(&baselines);
        let mut rows = Vec::<Row>::new();
        for (index, line) in baselines.iter().enumerate() {
            // Headings often wrap in every column at once.
            let is_header = line.predicted.is_some_and(|it| it < structure.header_rows.max(1))
                && line.pitch <= MAX_LEADING * height;
            let before = &baselines[index.saturating_sub(1)];
            match rows.last_mut() {
                Some(row) if !spacing.starts_row(line, before, row, columns.count(), is_header) => {
                    row.y.end = line.y;
                    row.columns.extend(&line.columns);
                    row.has_span |= line.has_span;
                }
                _ => rows.push(Row {
                    y: Interval::new(line.y, line.y),
                    columns: line.columns.clone(),
                    predicted: line.predicted,
                    has_span: line.has_span,
                }),
            }
        }

        let mut rows = Vec::from_iter(rows.into_iter().map(|row| (row.y, row.predicted)));
        // One of the model's rows that has no text is kept if there is room for it.
        for (index, band) in structure.bands(|_| true) {
            let y = band.centre();
            let room = Interval::new(y, y).widened(0.75 * band.length().max(height));
            if rows.iter().all(|(own, row)| *row != Some(index) && own.overlap(room) < 0.0) {
                rows.push((Interval::new(y, y), Some(index)));
            }
        }
        rows.sort_by(|one, other| one.0.start.total_cmp(&other.0.start));
        let inner = rows.windows(2).map(|pair| pair[0].0.end.midpoint(pair[1].0.start));
        let edges = Edges([extent.start].into_iter().chain(inner).chain([extent.end]).collect());
        Self { edges, predicted: rows.into_iter().map(|(_, predicted)| predicted).collect() }
    }

    pub fn count(&self) -> usize {
        self.edges.count()
    }

    /// The rows that stand for these of the model's.
    pub fn of_predicted(&self, rows: &Range<usize>) -> Range<usize> {
        let is_among = |it: &Option<usize>| it.is_some_and(|it| rows.contains(&it));
        let last = self.predicted.iter().rposition(is_among);
        self.predicted.iter().position(is_among).unwrap_or(0)..last.map_or(0, |last| last + 1)
    }
}

impl Spacing {
    fn of(baselines: &[Baseline]) -> Self {
        let pairs = baselines.windows(2).filter(|pair| pair[1].predicted.is_some());
        let (within, between): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| pair[0].predicted == pair[1].predicted);
        // Rows that the model has joined are among these, and have the longer pitches.
        let pitches = within.iter().map(|pair| pair[1].pitch).filter(|it| it.is_finite());
        let leading = quantile(pitches, 0.3);
        let step = median(between.iter().map(|pair| pair[1].step)).unwrap_or(0.0);
        match leading.filter(|&leading| leading < TIGHT * step) {
            Some(leading) => {
                Self { row_step: leading.midpoint(step).min(1.3 * leading), is_padded: true }
            }
            None => Self { row_step: TIGHT * step, is_padded: false },
        }
    }

    /// Whether `line`, which follows the baseline `before` of `row`, starts another row.
    fn starts_row(
        &self,
        line: &Baseline,
        before: &Baseline,
        row: &Row,
        width: usize,
        is_header: bool,
    ) -> bool {
        let both_are_full = is_full(&line.columns, width) && is_full(&row.columns, width);
        let is_tight = line.pitch < self.row_step;
        // A short cell that is centred beside a wrapped one lies between two of its lines.
        let is_staggered =
            line.step < 0.7 * self.row_step && line.columns.is_disjoint(&before.columns);

        if line.predicted != before.predicted {
            let fits = line.columns.is_subset(&row.columns) || !is_full(&row.columns, width);
            let is_wrapped = self.is_padded && is_tight && fits;
            let continues = (is_wrapped || is_staggered) && !line.has_span && !row.has_span;
            return !continues || (both_are_full && !is_tight);
        }
        if both_are_full && !is_tight && !is_header {
            return true;
        }
        let is_apart = line.step >= self.row_step;
        match line.predicted {
            Some(_) => is_apart && self.is_padded && !is_header && line.columns.len() > 1,
            None => is_apart && (self.is_padded || line.columns.contains(&0)),
        }
    }
}
