//! Layout analysis: from a page's lines to its blocks in reading order.
//!
//! The lines' geometry decides the order and the paragraphs, so every line is in a block with or
//! without a layout model. A model adds what geometry cannot tell: figures, tables and labels.

mod axes;
mod blocks;
mod grids;
mod gutters;
mod hyphens;
mod label;
mod line;
mod margins;
mod markers;
mod order;
mod paragraphs;
mod pieces;
mod regions;
pub(crate) mod script;
mod spans;
#[cfg(test)]
mod tests;

use self::axes::Axes;
pub(crate) use self::blocks::{Block, Form};
use self::blocks::{BlockBuilder, as_lines, keep_checkboxes};
pub(crate) use self::gutters::split_at_gutters;
pub(crate) use self::hyphens::Vocabulary;
pub(crate) use self::label::Label;
pub(crate) use self::line::{Font, TextLine, Word, spell};
pub(crate) use self::markers::Marker;
use self::order::{Entry, by_rows, order};
use self::paragraphs::{Row, Typography, rows};
use self::pieces::join_pieces;
use self::regions::Object;
pub(crate) use self::regions::Region;
use self::spans::{Body, Span};
use crate::image::Size;
use crate::image::bounds::Bounds;
use crate::image::geometry::Rectangle;

/// The indices of boxes whose text is unknown, row by row.
pub(crate) fn row_order(boxes: &[Rectangle]) -> impl Iterator<Item = usize> + use<> {
    let axes = Axes::new(boxes.iter().copied(), 0, false);
    by_rows(boxes.iter().map(|&each| axes.place(each)).enumerate().collect())
}

/// The indices of a page's lines in reading order. The page's top is `direction` quarter turns
/// clockwise from the image's.
pub(crate) fn reading_order(lines: &[TextLine], direction: usize) -> Vec<usize> {
    let spans = join_pieces(spans_of(lines, &axes_of(lines, direction)));
    let lines_of = |entry| match entry {
        Entry::Span(at) => &spans[at].lines[..],
        Entry::Object(_) => &[],
    };
    order(&spans, &[], Body::of(spans.iter()).size)
        .into_iter()
        .flat_map(lines_of)
        .copied()
        .collect()
}

/// The blocks of a page of this `size`. `regions` are in its pixels, the likeliest first.
pub(crate) fn blocks(
    lines: &[TextLine],
    direction: usize,
    size: Size,
    regions: &[Region],
) -> Vec<Block> {
    let axes = axes_of(lines, direction);
    let place = |bounds: Bounds| axes.place(bounds.into());
    let page = place(size.into());
    let placed =
        Vec::from_iter(regions.iter().map(|&it| Region { bounds: place(it.bounds), ..it }));

    let mut spans = spans_of(lines, &axes);
    spans.retain(|span| !span.text.is_empty());
    let em = Body::of(spans.iter()).size;
    let objects = regions::take_objects(&mut spans, &placed, page, em);
    let mut spans = join_pieces(spans);
    regions::assign(&mut spans, &placed);
    let asides = margins::take_asides(&mut spans);
    let [heads, feet] = margins::take_margins(&mut spans, &placed, page, em);

    let body = Body::of(spans.iter());
    let object_bounds = Vec::from_iter(objects.iter().map(|object| placed[object.region].bounds));
    let entries = order(&spans, &object_bounds, if spans.is_empty() { em } else { body.size });
    let runs = Run::divide(&entries, &spans);
    let typography = Typography::new(runs.iter().map(|run| &run.rows[..]), body, &placed);

    let mut builder = BlockBuilder::new(lines, body, &placed);
    let mut blocks = Vec::new();
    for Run { rows, object } in &runs {
        for (rows, is_table) in grids::divide(rows) {
            match is_table {
                true => blocks.push(builder.table(rows)),
                false => blocks
                    .extend(typography.paragraphs(rows).iter().map(|it| builder.paragraph(it))),
            }
        }
        blocks.extend(object.map(|at| object_block(&objects[at], regions)));
    }
    keep_checkboxes(&mut blocks);
    follow_model_order(&mut blocks);
    let marginal = |(label, span): (Label, Span)| builder.plain(label, [&span].into_iter());
    let ends = asides.into_iter().chain(feet).map(marginal);
    heads.into_iter().map(marginal).chain(blocks).chain(ends).collect()
}

/// The rows of text up to a figure or a table, or to the end of the page.
struct Run {
    rows: Vec<Row>,
    object: Option<usize>,
}

impl Run {
    fn divide(entries: &[Entry], spans: &[Span]) -> Vec<Self> {
        let run = |entries: &[Entry]| {
            let mut object = None;
            let text = entries.iter().filter_map(|&entry| match entry {
                Entry::Span(at) => Some(&spans[at]),
                Entry::Object(at) => {
                    object = Some(at);
                    None
                }
            });
            Self { rows: rows(text), object }
        };
        entries.split_inclusive(|entry| matches!(entry, Entry::Object(_))).map(run).collect()
    }
}

fn axes_of(lines: &[TextLine], direction: usize) -> Axes {
    let lead = script::right_to_left_lead(lines.iter().flat_map(|line| line.text.chars()));
    Axes::new(lines.iter().map(|line| line.rectangle), direction, lead > 0)
}

fn spans_of(lines: &[TextLine], axes: &Axes) -> Vec<Span> {
    let mut spans =
        Vec::from_iter(lines.iter().enumerate().map(|(at, line)| Span::new(at, line, axes)));
    spans::snap_sizes(&mut spans);
    spans::sort_downwards(&mut spans);
    spans
}

fn object_block(object: &Object, regions: &[Region]) -> Block {
    let Region { label, bounds, order } = regions[object.region];
    let rows = rows(by_rows(object.spans.iter().map(|span| (span, span.bounds)).collect()));
    let lines = rows.iter().flat_map(|row| &row.span.lines).copied().collect();
    Block { order, ..Block::plain(label, as_lines(&rows), bounds, lines) }
}

/// Sorts by the model's reading order, if it gives one. A block that the model has missed stays
/// behind the one before it.
fn follow_model_order(blocks: &mut [Block]) {
    let mut latest = None;
    for block in blocks.iter_mut() {
        latest = block.order.or(latest);
        block.order = latest;
    }
    blocks.sort_by_key(|block| block.order);
}
