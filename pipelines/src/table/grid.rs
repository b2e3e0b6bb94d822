//! The cells on a table's rows and columns: joining them into spans, and giving each its words.

use std::ops::Range;

use super::Cell;
use super::columns::Columns;
use super::geometry::{Area, Interval, cheapest};
use super::phrase::{MAX_LEADING, Phrase, join};
use super::rows::Rows;
use super::structure::Structure;
use crate::layout::script::is_unspaced;

/// The share of the phrases that the model's boxes must cover, to be believed over the columns.
const TRUSTED: f64 = 0.9;
/// Text that runs through a gutter of this many line heights is not two cells' text.
const WIDE_GUTTER: f64 = 2.0;

pub(super) struct Grid<'a> {
    rows: &'a Rows,
    columns: &'a Columns,
    /// The usual height of a line.
    height: f64,
    /// Each row's phrases, with the columns that each reaches.
    text: Vec<Vec<(Range<usize>, Phrase<'a>)>>,
    spans: Vec<Span>,
    /// For each row and column, the index of the span that has it.
    owners: Vec<Vec<Option<usize>>>,
}

#[derive(Clone)]
struct Span {
    rows: Range<usize>,
    columns: Range<usize>,
}

impl<'a> Grid<'a> {
    pub fn new(
        structure: &Structure,
        phrases: &[Phrase<'a>],
        (rows, columns): (&'a Rows, &'a Columns),
        height: f64,
    ) -> Self {
        let covered = phrases.iter().filter(|it| it.is_covered()).count();
        // The cells of a form need not line up. Their boxes decide, if they fit the text well.
        let trusts_boxes = columns.are_as_predicted()
            && structure.cells.iter().all(|cell| cell.is_regular)
            && covered as f64 >= TRUSTED * phrases.len() as f64;
        let mut text = vec![Vec::new(); rows.count()];
        for phrase in phrases {
            let mut reached = columns.reached_by(phrase.bounds.x);
            if let Some(cell) = phrase.holder.filter(|_| trusts_boxes && phrase.is_covered()) {
                let inside = |it: usize| it.clamp(cell.columns.start, cell.columns.end - 1);
                reached = inside(reached.start)..inside(reached.end - 1) + 1;
            }
            text[rows.edges.index_at(phrase.y())].push((reached, *phrase));
        }
        text.iter_mut().for_each(|row| trim_overhangs(row));

        let owners = vec![vec![None; columns.count()]; rows.count()];
        let mut grid = Self { rows, columns, height, text, spans: Vec::new(), owners };
        grid.add_predicted_spans(structure);
        grid.add_missed_spans();
        grid
    }

    /// The cells, row by row. They cover the grid, and each word is in one of them.
    pub fn into_cells(mut self) -> Vec<Cell> {
        for row in 0..self.rows.count() {
            for column in 0..self.columns.count() {
                self.add(Span { rows: row..row + 1, columns: column..column + 1 });
            }
        }
        let mut contents = vec![Vec::new(); self.spans.len()];
        for (row, text) in self.text.iter().enumerate() {
            for (reached, phrase) in text {
                let cuts = (reached.start + 1..reached.end).map(|edge| self.cut(phrase, edge));
                let cuts = Vec::from_iter(cuts);
                let owner = |x: f64| {
                    let column = reached.start + cuts.iter().filter(|&&cut| cut < x).count();
                    self.owners[row][column].expect("every place has been given a cell")
                };
                phrase.divide(owner).into_iter().for_each(|(cell, part)| contents[cell].push(part));
            }
        }
        let cell = |(Span { rows, columns }, phrases): (Span, Vec<Phrase>)| {
            let (x, y) = (self.columns.edges.extent(&columns), self.rows.edges.extent(&rows));
            Cell { rows, columns, bounds: Area { x, y }, text: join(phrases) }
        };
        let mut cells = Vec::from_iter(self.spans.into_iter().zip(contents).map(cell));
        cells.sort_by_key(|cell| (cell.rows.start, cell.columns.start));
        cells
    }

    /// Makes a cell of `span`, unless part of it is taken.
    fn add(&mut self, span: Span) {
        let rows = &mut self.owners[span.rows.clone()];
        if rows.iter().all(|row| row[span.columns.clone()].iter().all(Option::is_none)) {
            rows.iter_mut().for_each(|row| row[span.columns.clone()].fill(Some(self.spans.len())));
            self.spans.push(span);
        }
    }

    fn add_predicted_spans(&mut self, structure: &Structure) {
        for cell in structure.cells.iter().filter(|it| it.rows.len() * it.columns.len() > 1) {
            let (rows, columns) = (self.rows.of_predicted(&cell.rows), self.columns.of_cell(cell));
            // If the cell's one row has become several, each is judged by itself.
            let step = if cell.rows.len() == 1 { 1 } else { rows.len().max(1) };
            for start in rows.step_by(step) {
                let span = Span { rows: start..start + step, columns: columns.clone() };
                if span.rows.len() * span.columns.len() > 1 && !self.has_separate_texts(&span) {
                    self.add(span);
                }
            }
        }
    }

    /// Whether the text in a span is plainly that of several cells.
    fn has_separate_texts(&self, span: &Span) -> bool {
        let mut inside = Vec::new();
        for row in span.rows.clone() {
            let own = self.text[row].iter().filter(|(it, _)| span.columns.contains(&it.start));
            inside.extend(own.map(|(reached, phrase)| (row, reached, phrase)));
        }
        // Chinese headings are often spaced out, a character at a time.
        inside.retain(|(.., it)| it.words.len() > 1 || !it.words[0].text.starts_with(is_unspaced));
        inside.sort_by(|one, other| one.2.y().total_cmp(&other.2.y()));
        inside.windows(2).any(|pair| {
            let [(row, columns, phrase), (next_row, next_columns, next)] = [pair[0], pair[1]];
            let is_beside = columns.end <= next_columns.start || next_columns.end <= columns.start;
            match phrase.is_level_with(next) {
                true => is_beside,
                false => row != next_row && next.y() - phrase.y() > MAX_LEADING * self.height,
            }
        })
    }

    /// Joins the cells under a heading, which runs through their gutters without a pause.
    fn add_missed_spans(&mut self) {
        let cores = &self.columns.cores;
        let is_wide =
            |edge: usize| cores[edge].start - cores[edge - 1].end > WIDE_GUTTER * self.height;
        let mut missed = Vec::new();
        for (row, text) in self.text.iter().enumerate() {
            let is_sparse = 2 * text.len() <= self.columns.count();
            for (reached, _) in text {
                if is_sparse && (reached.start + 1..reached.end).any(is_wide) {
                    missed.push(Span { rows: row..row + 1, columns: reached.clone() });
                }
            }
        }
        missed.into_iter().for_each(|span| self.add(span));
    }

    /// Where to divide a phrase at the edge of a column: at the widest gap that is near it.
    fn cut(&self, phrase: &Phrase, edge: usize) -> f64 {
        let x = self.columns.edges.0[edge];
        let cost = |gap: &Interval| (gap.nearest_to(x) - x).abs() - 4.0 * gap.length();
        let between =
            Interval::new(self.columns.cores[edge - 1].start, self.columns.cores[edge].end);
        cheapest(phrase.gaps().filter(|gap| between.contains(gap.centre())), cost)
            .map_or(x, Interval::centre)
    }
}

/// Keeps a phrase out of a column at either of its ends that has other text on the same line.
fn trim_overhangs(row: &mut [(Range<usize>, Phrase)]) {
    for index in 0..row.len() {
        let (mut reached, phrase) = row[index].clone();
        let has_own = |column: usize| {
            row.iter()
                .any(|(it, other)| *it == (column..column + 1) && other.is_level_with(&phrase))
        };
        if reached.len() > 1 && has_own(reached.end - 1) {
            reached.end -= 1;
        }
        if reached.len() > 1 && has_own(reached.start) {
            reached.start += 1;
        }
        row[index].0 = reached;
    }
}
