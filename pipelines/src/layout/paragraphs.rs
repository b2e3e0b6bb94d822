//! Divides lines, which are in reading order, into paragraphs.

use super::label::Label;
use super::markers::{self, Marker};
use super::regions::Region;
use super::script::{self, ends_sentence, runs_on};
use super::spans::{Body, MAX_PITCH, Span};
use crate::image::bounds::Bounds;
use crate::statistics::weighted_median;

/// The least indent, in ems.
const INDENT: f64 = 0.7;
/// The least size of a headline, over the body's.
const HEADLINE: f64 = 1.25;
/// A line of more ems may have been wrapped, whatever is around it.
const LONG_LINE: f64 = 16.0;

/// The spans that are read one after another on one baseline.
pub(super) struct Row {
    pub span: Span,
    /// The number of spans. Several make a row of a table or of a form.
    pub cells: usize,
}

pub(super) struct Paragraph<'a> {
    pub rows: &'a [Row],
    /// Whether its first line is set in from its column's edge.
    pub is_indented: bool,
    /// Whether its last line is full and ends in the middle of a sentence.
    pub is_open: bool,
}

/// What a whole page says about where its paragraphs end.
pub(super) struct Typography<'a> {
    /// The usual distance between the lines of a paragraph, in ems.
    leading: f64,
    body: Body,
    regions: &'a [Region],
}

pub(super) fn rows<'a>(spans: impl Iterator<Item = &'a Span>) -> Vec<Row> {
    let mut rows = Vec::<Row>::new();
    for span in spans {
        let goes_on = |row: &&mut Row| {
            row.span.is_level_with(span) && row.span.bounds.centre_x() < span.bounds.left
        };
        match rows.last_mut().filter(goes_on) {
            Some(row) => {
                row.span.absorb(span, " ");
                row.cells += 1;
            }
            None => rows.push(Row { span: span.clone(), cells: 1 }),
        }
    }
    rows
}

impl<'a> Typography<'a> {
    pub fn new<'r>(
        runs: impl Iterator<Item = &'r [Row]>,
        body: Body,
        regions: &'a [Region],
    ) -> Self {
        let pairs = runs.flat_map(|rows| rows.windows(2));
        let sample = |pair: &[Row]| {
            Some((pitch(&pair[0].span, &pair[1].span)?, pair[0].span.bounds.width()))
        };
        Self { leading: weighted_median(pairs.filter_map(sample)).unwrap_or(1.2), body, regions }
    }

    pub fn paragraphs<'r>(&self, rows: &'r [Row]) -> Vec<Paragraph<'r>> {
        let mut paragraphs = Vec::new();
        let mut start = 0;
        for end in 1..=rows.len() {
            if end == rows.len() || self.is_set_apart(rows, end) {
                paragraphs.extend(Passage::new(&rows[start..end], self.body).paragraphs());
                start = end;
            }
        }
        paragraphs
    }

    /// Whether space, a new column or a change of style parts a row from the one before.
    fn is_set_apart(&self, rows: &[Row], at: usize) -> bool {
        let (before, after) = (&rows[at - 1].span, &rows[at].span);
        let pitch_above =
            |at: usize| pitch(&rows.get(at.checked_sub(1)?)?.span, &rows.get(at)?.span);
        let is_plain = rows[at - 1].cells == 1
            && rows[at].cells == 1
            && !before.is_sideways
            && !after.is_sideways;
        let Some(own) = pitch_above(at).filter(|_| is_plain) else { return true };
        let around = [at - 1, at + 1].into_iter().filter_map(pitch_above).reduce(f64::min);
        if runs_on(&before.text, &after.text) && own < 1.3 * self.leading {
            return false;
        }
        let is_spaced = own > 1.22 * around.unwrap_or(self.leading).max(1.05)
            || own > 1.22 * self.leading && ends_sentence(&before.text);
        let is_restyled = !before.has_size_of(after)
            || (before.is_bold, before.is_monospaced) != (after.is_bold, after.is_monospaced);
        is_spaced || is_restyled || self.changes_region(before, after)
    }

    fn changes_region(&self, before: &Span, after: &Span) -> bool {
        let is_title =
            |span: &Span| span.region.is_some_and(|at| self.regions[at].label.is_title());
        let are_both_known = before.region.is_some() && after.region.is_some();
        before.region != after.region
            && (is_title(before)
                || is_title(after)
                || are_both_known && ends_sentence(&before.text))
    }
}

/// The distance in ems from a line to the next, if that is just below it.
fn pitch(before: &Span, after: &Span) -> Option<f64> {
    let pitch = before.pitch_to(after) / before.size.midpoint(after.size);
    ((0.5..MAX_PITCH).contains(&pitch) && before.bounds.overlap_x(after.bounds) > 0.0)
        .then_some(pitch)
}

/// Rows in one style and evenly spaced, in which only indents and short lines mark paragraphs.
struct Passage<'a> {
    rows: &'a [Row],
    bounds: Bounds,
    is_centred: bool,
    /// Whether several lines reach its right edge, which is then a column's.
    has_measure: bool,
    body: Body,
}

impl<'a> Passage<'a> {
    fn new(rows: &'a [Row], body: Body) -> Self {
        let spans = rows.iter().map(|row| &row.span);
        let bounds = Bounds::around(spans.clone().map(|span| span.bounds));
        let is_centred = spans
            .clone()
            .all(|span| (span.bounds.centre_x() - bounds.centre_x()).abs() < 0.6 * span.size)
            && spans.clone().any(|span| span.bounds.left - bounds.left > INDENT * span.size);
        let is_full = |span: &&Span| {
            bounds.right - span.bounds.right < 2.0 * span.size && script::is_wordy(&span.text)
        };
        let has_measure =
            spans.filter(is_full).count() >= 3 && bounds.width() > 6.0 * rows[0].span.size;
        Self { rows, bounds, is_centred, has_measure, body }
    }

    fn paragraphs(&self) -> Vec<Paragraph<'a>> {
        let (mut paragraphs, mut start) = (Vec::new(), 0);
        for end in 1..=self.rows.len() {
            if end == self.rows.len() || self.starts_paragraph(start, end) {
                let (first, last) = (&self.rows[start].span, &self.rows[end - 1]);
                paragraphs.push(Paragraph {
                    rows: &self.rows[start..end],
                    is_indented: first.bounds.left - self.bounds.left > INDENT * first.size,
                    is_open: last.cells == 1
                        && self.is_full(&last.span, "word")
                        && !ends_sentence(&last.span.text),
                });
                start = end;
            }
        }
        paragraphs
    }

    /// Whether the row `at` ends the paragraph that began at the row `start`.
    fn starts_paragraph(&self, start: usize, at: usize) -> bool {
        let [first, before, row] = [start, at - 1, at].map(|at| &self.rows[at].span);
        if row.is_monospaced && !self.body.is_monospaced {
            return false;
        }
        let next_word = script::first_word(&row.text);
        let is_wrapped = self.is_full(before, next_word);
        let is_in_list = markers::list_item(&first.text).is_some();
        let shift = (row.bounds.left - before.bounds.left) / row.size;
        if let Some((marker, _)) = markers::list_item(&row.text) {
            let is_next_item =
                is_in_list && (row.bounds.left - first.bounds.left).abs() < INDENT * row.size;
            let is_certain = marker == Marker::Bullet && !row.text.starts_with(['-', '–']);
            if is_certain
                || is_next_item
                || !is_wrapped
                || ends_sentence(&before.text)
                || shift.abs() > INDENT
            {
                return true;
            }
        }
        let may_be_wrapped =
            self.has_measure || self.is_centred || self.leaves_no_room(before, next_word);
        if runs_on(&before.text, &row.text) && may_be_wrapped {
            return false;
        }
        // A headline is broken wherever it reads best.
        if row.size > HEADLINE * self.body.size && self.rows.len() <= 4 {
            return ends_sentence(&before.text) || markers::section_depth(&row.text).is_some();
        }
        if self.is_centred {
            return ends_sentence(&before.text) || !self.is_full(before, &row.text);
        }
        // The first line is the one that stands out, whether it is set in or hangs.
        let is_second = at == start + 1;
        let is_shifted = shift > INDENT
            && (!is_second || !is_in_list && ends_sentence(&before.text))
            || shift < -INDENT && !is_second;
        !is_wrapped || is_shifted
    }

    /// Whether a line ends because `next` would not fit on it. The longest of a few short lines
    /// does not.
    fn is_full(&self, line: &Span, next: &str) -> bool {
        let is_column = self.has_measure || self.bounds.width() > LONG_LINE * line.size;
        is_column && self.leaves_no_room(line, next)
    }

    fn leaves_no_room(&self, line: &Span, next: &str) -> bool {
        let room =
            (self.bounds.right - line.bounds.right) * if self.is_centred { 2.0 } else { 1.0 };
        room / line.size < 1.15 * script::width_in_ems(next) + 1.0
    }
}

impl Paragraph<'_> {
    pub fn spans(&self) -> impl Iterator<Item = &Span> + Clone {
        self.rows.iter().map(|row| &row.span)
    }

    /// The region that holds most of its rows.
    pub fn region<'r>(&self, regions: &'r [Region]) -> Option<&'r Region> {
        let middle = self.rows[self.rows.len() / 2].span.region?;
        let count = self.spans().filter(|span| span.region == Some(middle)).count();
        (2 * count > self.rows.len()).then(|| &regions[middle])
    }

    /// The model's label, unless that is one which its place on the page has ruled out.
    pub fn label(&self, regions: &[Region]) -> Label {
        let label = self.region(regions).map(|region| region.label);
        label.filter(|label| !Label::MARGINAL.contains(label)).unwrap_or(Label::Text)
    }
}
