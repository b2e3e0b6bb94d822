//! Running heads, page numbers and the text beside a page's body.
//!
//! Markdown leaves running heads out, and the total of an invoice stands where a page number does.
//! So in doubt a row belongs to the body.

use super::label::Label;
use super::order::prose_shares;
use super::regions::Region;
use super::spans::Span;
use super::{markers, script};
use crate::image::bounds::Bounds;

/// The share of a page's height, at its top or its foot, that is outside the body of nearly any
/// page.
const MARGIN: f64 = 0.085;
/// The share in which a page number is looked for.
const WIDE_MARGIN: f64 = 0.16;
/// The most rows that a running head has.
const MAX_ROWS: usize = 2;
/// A page of running text has this many lines, and this share of its text in full columns.
const MIN_LINES: usize = 8;
const MIN_SOLID: f64 = 0.25;
/// The size of fine print, over the body's.
const FINE_PRINT: f64 = 0.82;

/// Moves the running heads and page numbers out of `spans`, which are sorted from the top down.
pub(super) fn take_margins(
    spans: &mut Vec<Span>,
    regions: &[Region],
    page: Bounds,
    em: f64,
) -> [Vec<(Label, Span)>; 2] {
    let is_running_text = spans.len() >= MIN_LINES && prose_shares(spans, em)[0] > MIN_SOLID;
    let margin = |edge| Margin { regions, edge, page_height: page.height(), em, is_running_text };
    let heads = margin(page.top).count(&Vec::from_iter(spans.iter()));
    let feet = margin(page.bottom).count(&Vec::from_iter(spans[heads..].iter().rev()));
    let foot = spans.split_off(spans.len() - feet);
    [(Label::Header, spans.drain(..heads).collect()), (Label::Footer, foot)].map(
        |(label, mut row)| {
            row.sort_by(|one, other| one.bounds.left.total_cmp(&other.bounds.left));
            let label = |span: &Span| {
                if markers::is_page_number(&span.text) { Label::Number } else { label }
            };
            row.into_iter().map(|span| (label(&span), span)).collect()
        },
    )
}

/// The top or the foot of a page.
struct Margin<'a> {
    regions: &'a [Region],
    edge: f64,
    page_height: f64,
    em: f64,
    is_running_text: bool,
}

impl Margin<'_> {
    /// How many of `spans`, which are sorted from the edge inwards, are outside the body.
    fn count(&self, spans: &[&Span]) -> usize {
        let (mut count, mut end) = (0, 0);
        for row in spans.chunk_by(|one, next| one.is_level_with(next)).take(MAX_ROWS) {
            end += row.len();
            if !self.is_marginal(row) {
                break;
            }
            if spans
                .get(end)
                .is_none_or(|next| -spans[end - 1].bounds.overlap_y(next.bounds) > self.em)
            {
                count = end;
            }
        }
        count
    }

    fn is_marginal(&self, row: &[&Span]) -> bool {
        let depth = (row[0].bounds.centre_y() - self.edge).abs() / self.page_height;
        let (numbers, words): (Vec<&Span>, Vec<&Span>) =
            row.iter().partition(|span| markers::is_page_number(&span.text));
        let is_labelled =
            |span: &&Span| self.label(span).is_some_and(|it| Label::MARGINAL.contains(&it));
        let is_vouched_for = numbers.len() == 1 && words.len() <= 2 || row.iter().all(is_labelled);
        let max_size = self.em * if self.is_running_text { 1.1 } else { FINE_PRINT };
        let is_head = |span: &&Span| span.size <= max_size && !self.is_body(span, is_vouched_for);
        depth
            < if is_vouched_for && (self.is_running_text || words.is_empty()) {
                WIDE_MARGIN
            } else {
                MARGIN
            }
            && numbers.iter().all(|span| span.size < 1.5 * self.em)
            && words.iter().all(is_head)
    }

    /// Whether a span is an account's number, a heading, a footnote or the end of a paragraph.
    fn is_body(&self, span: &Span, is_vouched_for: bool) -> bool {
        let digits = span.text.chars().filter(char::is_ascii_digit).count();
        let is_own_text = script::ends_sentence(&span.text) && script::is_wordy(&span.text)
            || markers::is_caption(&span.text)
            || span.is_bold && span.size >= self.em
            || self.label(span).is_some_and(Label::is_title);
        digits > if self.is_running_text { 12 } else { 6 } || is_own_text && !is_vouched_for
    }

    fn label(&self, span: &Span) -> Option<Label> {
        span.region.map(|at| self.regions[at].label)
    }
}

/// Moves out of `spans` the lines that run up or down beside the body, such as an archive's stamp,
/// and those that slant across it, such as a watermark.
pub(super) fn take_asides(spans: &mut Vec<Span>) -> Vec<(Label, Span)> {
    let level = spans.iter().filter(|span| !span.is_sideways).map(|span| span.bounds);
    let Some(body) = level.reduce(Bounds::union) else { return Vec::new() };
    let is_aside =
        |span: &mut Span| span.is_slanted || span.is_sideways && span.bounds.overlap_x(body) < 0.0;
    let asides = spans.extract_if(.., is_aside);
    asides.map(|span| (Label::AsideText, span)).collect()
}
