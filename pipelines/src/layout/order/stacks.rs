//! Stacks: the lines of a paragraph, or one figure, which no cut of the page may divide.

use super::Entry;
use crate::image::bounds::Bounds;
use crate::layout::markers::{self, Marker};
use crate::layout::script::is_wordy;
use crate::layout::spans::{MIN_COLUMN, Neighbours, Span};

/// The width in ems from which a lone line is more likely prose than a cell.
const LONG_LINE: f64 = 11.0;
/// The lines of one width that show a column of prose.
const SOLID_LINES: usize = 3;

pub(super) struct Stack {
    /// The entries from the top down, each with its own box.
    pub entries: Vec<(Entry, Bounds)>,
    /// The box of them all, drawn in so that it touches none of its neighbours.
    pub bounds: Bounds,
    /// The total width of its lines, and of those that look like running text.
    pub length: f64,
    pub prose_length: f64,
    /// Whether it is a figure, a table, or several lines that fill one width.
    pub is_solid: bool,
    /// Whether several long lines go on from the one before and end at its right edge.
    pub is_justified: bool,
}

/// `em` is the font size of the page's body.
pub(super) fn stacks(spans: &[Span], objects: &[Bounds], em: f64) -> Vec<Stack> {
    let neighbours = Neighbours::of(spans);
    let next = Vec::from_iter((0..spans.len()).map(|at| next_line(spans, &neighbours, at, em)));
    let mut is_first = vec![true; spans.len()];
    next.iter().flatten().for_each(|&at| is_first[at] = false);

    let text = (0..spans.len()).filter(|&at| is_first[at]).map(|first| {
        let members = Vec::from_iter(std::iter::successors(Some(first), |&at| next[at]));
        Stack::of_text(spans, &members, em)
    });
    let objects = objects.iter().enumerate().map(|(at, &bounds)| Stack {
        entries: vec![(Entry::Object(at), bounds)],
        // A model's box is loose.
        bounds: bounds.grown([-0.7 * em; 2]),
        length: 0.0,
        prose_length: 0.0,
        is_solid: true,
        is_justified: false,
    });
    text.chain(objects).collect()
}

/// The span that continues a long line: the one below it, at the leading of those around.
fn next_line(spans: &[Span], neighbours: &Neighbours, at: usize, em: f64) -> Option<usize> {
    let (next, line) = (partner(spans, at, &neighbours.below[at])?, &spans[at]);
    let pitch = |one: usize, other: &usize| spans[one].pitch_to(&spans[*other]).abs();
    let around = [(at, &neighbours.above[at]), (next, &neighbours.below[next])];
    let pitches = around.into_iter().filter_map(|(own, row)| Some(pitch(own, row.first()?)));
    let is_regular = pitch(at, &next) <= 1.25 * pitches.fold(f64::INFINITY, f64::min);
    let is_long = line.bounds.width() >= MIN_COLUMN * em.min(line.size) && is_wordy(&line.text);
    let is_mutual = partner(spans, next, &neighbours.above[next]) == Some(at);
    (is_long && is_mutual && is_regular).then_some(next)
}

/// The span of a neighbouring `row` that is in the same font and column. Of several, as where a
/// column narrows around a quotation, that is the only one which shares an edge.
fn partner(spans: &[Span], at: usize, row: &[usize]) -> Option<usize> {
    let own = &spans[at];
    let mut alike = Vec::from_iter(row.iter().copied().filter(|&it| own.has_size_of(&spans[it])));
    if alike.len() > 1 {
        alike.retain(|&other| {
            let (own_box, other) = (own.bounds, spans[other].bounds);
            (own_box.left - other.left).abs().min((own_box.right - other.right).abs()) < own.size
        });
    }
    alike.first().copied().filter(|_| alike.len() == 1)
}

impl Stack {
    fn of_text(spans: &[Span], members: &[usize], em: f64) -> Self {
        let lines = members.iter().map(|&at| &spans[at]);
        let core = |span: &Span| span.bounds.grown([-0.3 * span.size, -0.15 * span.size]);
        let bounds = Bounds::around(lines.clone().map(core));
        let width = |span: &Span| span.bounds.width();
        let full = lines.clone().filter(|span| width(span) >= 0.85 * bounds.width()).count();
        let is_solid = full >= SOLID_LINES && 3 * full >= 2 * (members.len() - 1);
        let is_flush = |span: &&Span| {
            let is_entry = span.text.starts_with(|it: char| it.is_uppercase() || it.is_numeric());
            !is_entry
                && bounds.right - core(span).right < 0.3 * span.size
                && width(span) > LONG_LINE * span.size
        };
        let is_prose = |span: &&Span| {
            let is_long = width(span) >= LONG_LINE * em.min(span.size) && is_wordy(&span.text);
            let is_item = markers::list_item(&span.text)
                .is_some_and(|(marker, rest)| marker == Marker::Bullet && is_wordy(rest));
            is_solid || is_long || is_item || span.is_in_text_region
        };
        Self {
            entries: members.iter().map(|&at| (Entry::Span(at), spans[at].bounds)).collect(),
            bounds,
            length: lines.clone().map(width).sum(),
            prose_length: lines.clone().filter(is_prose).map(width).sum(),
            is_solid,
            is_justified: is_solid && lines.clone().filter(is_flush).count() >= SOLID_LINES,
        }
    }
}
