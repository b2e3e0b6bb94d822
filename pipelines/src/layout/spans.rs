//! Spans: the lines of a page in its own axes.

use std::mem::take;

use super::axes::Axes;
use super::line::TextLine;
use crate::image::bounds::Bounds;
use crate::statistics::weighted_median;

/// The most spans or boxes that are searched for a neighbour, which keeps the work on any page
/// linear.
pub(super) const MAX_NEARBY: usize = 400;
/// The least width of a column of prose, in ems.
pub(super) const MIN_COLUMN: f64 = 7.0;
/// The greatest distance from one line of a paragraph to the next, in ems.
pub(super) const MAX_PITCH: f64 = 2.4;

/// Text on one baseline, within one column or cell.
#[derive(Clone)]
pub(super) struct Span {
    /// The indices of its lines on the page, in reading order.
    pub lines: Vec<usize>,
    pub text: String,
    /// A box that is one em high.
    pub bounds: Bounds,
    /// The font size, which is the length of an em.
    pub size: f64,
    /// Whether `size` is the font's own, and not an estimate.
    pub is_exact: bool,
    pub is_bold: bool,
    pub is_monospaced: bool,
    /// Whether it runs across the page's direction. Its box is then only that of its start.
    pub is_sideways: bool,
    /// Whether it is neither level nor upright. It then counts as sideways too.
    pub is_slanted: bool,
    /// The index of the layout model's region that it lies in.
    pub region: Option<usize>,
    /// Whether that region is one column of several lines of words.
    pub is_in_text_region: bool,
}

/// The font of most of a text.
#[derive(Clone, Copy)]
pub(super) struct Body {
    pub size: f64,
    pub is_bold: bool,
    pub is_monospaced: bool,
}

/// For each span, those in the row just above it and in the row just below.
pub(super) struct Neighbours {
    pub above: Vec<Vec<usize>>,
    pub below: Vec<Vec<usize>>,
}

impl Span {
    pub fn new(index: usize, line: &TextLine, axes: &Axes) -> Self {
        let (placed, size) = (axes.place(line.rectangle), line.font_size().max(1e-3));
        let is_slanted = axes.is_slanted(line.rectangle);
        let is_sideways = is_slanted || (line.direction + axes.direction) % 2 == 1;
        let (centre_y, width) = match is_sideways {
            true => (placed.top + size / 2.0, size),
            false => (placed.centre_y(), line.length()),
        };
        Self {
            lines: vec![index],
            text: line.text.trim().to_owned(),
            bounds: Bounds::centred([placed.centre_x(), centre_y], [width, size]),
            size,
            is_exact: line.font.is_some(),
            is_bold: line.font.is_some_and(|font| font.is_bold),
            is_monospaced: line.font.is_some_and(|font| font.is_monospaced),
            is_sideways,
            is_slanted,
            region: None,
            is_in_text_region: false,
        }
    }

    /// The distance down to another span's baseline.
    pub fn pitch_to(&self, other: &Self) -> f64 {
        other.bounds.centre_y() - self.bounds.centre_y()
    }

    pub fn is_level_with(&self, other: &Self) -> bool {
        self.pitch_to(other).abs() < 0.55 * self.size.max(other.size)
    }

    /// Whether the fonts have one size, as far as can be told.
    pub fn has_size_of(&self, other: &Self) -> bool {
        let tolerance = if self.is_exact && other.is_exact { 1.07 } else { 1.25 };
        self.size.max(other.size) <= tolerance * self.size.min(other.size)
    }

    /// Adds the span that follows in its row. The longer one's font prevails.
    pub fn absorb(&mut self, next: &Self, separator: &str) {
        let Bounds { left, right, .. } = self.bounds.union(next.bounds);
        let (mut text, mut lines) = (take(&mut self.text), take(&mut self.lines));
        text.extend([separator, &next.text]);
        lines.extend(&next.lines);
        let longer = if next.bounds.width() > self.bounds.width() { next } else { &*self };
        *self =
            Self { lines, text, bounds: Bounds { left, right, ..longer.bounds }, ..longer.clone() };
    }
}

impl Body {
    pub fn of<'a>(spans: impl Iterator<Item = &'a Span> + Clone) -> Self {
        let ems = |span: &Span| span.bounds.width() / span.size;
        let is_most = |has: fn(&Span) -> bool| {
            spans.clone().map(|span| if has(span) { ems(span) } else { -ems(span) }).sum::<f64>()
                > 0.0
        };
        Self {
            size: weighted_median(spans.clone().map(|span| (span.size, ems(span)))).unwrap_or(1.0),
            is_bold: is_most(|span| span.is_bold),
            is_monospaced: is_most(|span| span.is_monospaced),
        }
    }
}

/// Gives the body's size to the spans whose own may differ from it only by the error of its
/// estimate.
pub(super) fn snap_sizes(spans: &mut [Span]) {
    let em = Body::of(spans.iter()).size;
    for span in spans.iter_mut().filter(|span| !span.is_exact) {
        let is_short = span.bounds.width() < 4.0 * em;
        if (if is_short { 0.55..1.35 } else { 0.84..1.17 }).contains(&(span.size / em)) {
            (span.bounds, span.size) = (span.bounds.grown([0.0, (em - span.size) / 2.0]), em);
        }
    }
}

pub(super) fn sort_downwards(spans: &mut [Span]) {
    spans.sort_by(|one, other| one.bounds.centre_y().total_cmp(&other.bounds.centre_y()));
}

impl Neighbours {
    /// `spans` must be sorted from the top down.
    pub fn of(spans: &[Span]) -> Self {
        let side = |at: usize, others: &mut dyn Iterator<Item = usize>| {
            let span = &spans[at];
            let distance = |other: usize| span.pitch_to(&spans[other]).abs() / span.size;
            let near = others.take(MAX_NEARBY).take_while(|&other| distance(other) < MAX_PITCH);
            let mut row = Vec::from_iter(near.filter(|&other| {
                distance(other) > 0.6 && span.bounds.overlap_x(spans[other].bounds) > 0.0
            }));
            let nearest = row.first().map_or(0.0, |&first| distance(first));
            row.retain(|&other| distance(other) < nearest + 0.6);
            row
        };
        let all = 0..spans.len();
        Self {
            above: all.clone().map(|at| side(at, &mut (0..at).rev())).collect(),
            below: all.map(|at| side(at, &mut (at + 1..spans.len()))).collect(),
        }
    }
}
