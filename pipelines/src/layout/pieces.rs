//! Joins the pieces into which a wide space has broken a line.
//!
//! A loose justified line has wider spaces than a newspaper has gutters, so width alone does not
//! tell them apart. A gutter goes on through the rows around it, and a space does not.

use super::gutters::Ink;
use super::spans::{MAX_NEARBY, MIN_COLUMN, Span, sort_downwards};
use super::{markers, script};

// Lengths are in ems.

/// The widest gap after a list's marker, or in the first or last line of a paragraph.
const MAX_SPACE: f64 = 3.0;
/// A narrower gap is a space, unless the rows around have it too.
const MIN_GUTTER: f64 = 0.8;
/// The longest river, in which the spaces of several rows happen to line up.
const MAX_RIVER: f64 = 8.0;
/// The greatest distance between two rows of one paragraph.
const MAX_LEADING: f64 = 1.9;

/// Joins markers to their items, and the pieces of a line whose spaces are wide. Spans come and go
/// sorted from the top down.
pub(super) fn join_pieces(spans: Vec<Span>) -> Vec<Span> {
    let ink = Ink::new(spans.iter().map(|span| span.bounds));
    let mut next = Vec::from_iter((0..spans.len()).map(|at| {
        next_in_row(&spans, at).filter(|&next| belong_together(&spans, [at, next], &ink))
    }));
    // Two spans may have the same one after them, which only the first can take.
    let mut is_taken = vec![false; spans.len()];
    for link in &mut next {
        *link = link.filter(|&next| !std::mem::replace(&mut is_taken[next], true));
    }
    let joined = |first: usize| {
        let mut span = spans[first].clone();
        for piece in std::iter::successors(next[first], |&at| next[at]).map(|at| &spans[at]) {
            let separator = script::separator(&span.text, &piece.text);
            span.absorb(piece, separator);
        }
        span
    };
    let mut joined = Vec::from_iter((0..spans.len()).filter(|&at| !is_taken[at]).map(joined));
    sort_downwards(&mut joined);
    joined
}

/// The nearest span to the right, among `spans` that are sorted from the top down.
fn next_in_row(spans: &[Span], at: usize) -> Option<usize> {
    let span = &spans[at];
    let is_near = |&other: &usize| span.pitch_to(&spans[other]).abs() < 0.5 * span.size;
    let (above, below) = ((0..at).rev().take(MAX_NEARBY), (at + 1..spans.len()).take(MAX_NEARBY));
    let row = above.take_while(is_near).chain(below.take_while(is_near));
    let is_after = |&other: &usize| {
        spans[other].bounds.left > span.bounds.centre_x().max(span.bounds.right - span.size)
    };
    row.filter(is_after)
        .min_by(|&one, &other| spans[one].bounds.left.total_cmp(&spans[other].bounds.left))
}

fn belong_together(spans: &[Span], [left, right]: [usize; 2], ink: &Ink) -> bool {
    let (first, second) = (&spans[left], &spans[right]);
    let gap = (second.bounds.left - first.bounds.right) / second.size;
    if first.is_sideways || second.is_sideways {
        return false;
    }
    let is_number = markers::section_depth(&format!("{} A", first.text)).is_some();
    if markers::is_lone_marker(&first.text) && gap < MAX_SPACE {
        // The number of a formula ends its column, and marks nothing in the next.
        return !ink.ends_column(first.bounds);
    }
    if !first.has_size_of(second) {
        return false;
    }
    let above = bridge([first, second], spans[..left.min(right)].iter().rev());
    let below = bridge([first, second], spans[left.max(right) + 1..].iter());
    let is_wordy = script::is_wordy(&format!("{}{}", first.text, second.text));
    let is_justified =
        |line: &Span| (line.bounds.right - second.bounds.right).abs() < 0.4 * line.size;
    let is_column = |piece: &Span| piece.bounds.width() > MIN_COLUMN * piece.size;
    match (above, below) {
        (Some(above), Some(below)) if above.pitch_to(below) < (MAX_RIVER + 2.0) * above.size => {
            is_wordy
        }
        _ if ink.ends_column(first.bounds) || ink.has_gutter(first.bounds, second.bounds) => false,
        (None, None) if is_column(first) && is_column(second) => false,
        (None, None) => gap < if is_number { 2.0 } else { MIN_GUTTER },
        _ => gap < MAX_SPACE || is_wordy && above.into_iter().chain(below).any(is_justified),
    }
}

/// The line of the same paragraph that closes the gap between two pieces, among the `others` that
/// lie ever further to one side of them.
fn bridge<'a>(
    [first, second]: [&Span; 2],
    others: impl Iterator<Item = &'a Span>,
) -> Option<&'a Span> {
    let (row, em) = (first.bounds.union(second.bounds), first.size.max(second.size));
    let (mut start, mut end, mut reached) = (first.bounds.right, second.bounds.left, 0.0);
    for other in others.take(MAX_NEARBY) {
        let distance = first.pitch_to(other).abs() / em;
        if distance > MAX_RIVER.min(reached + MAX_LEADING) {
            break;
        }
        if distance < 0.6 || other.bounds.overlap_x(row) <= 0.0 {
            continue;
        }
        reached = distance;
        match other.bounds.left - start > end - other.bounds.right {
            true => end = end.min(other.bounds.left),
            false => start = start.max(other.bounds.right),
        }
        if end - start < 0.1 * em {
            let is_own =
                [first, second].iter().any(|piece| piece.bounds.overlap_x(other.bounds) > 0.0);
            return Some(other)
                .filter(|it| is_own && it.has_size_of(first) && it.has_size_of(second));
        }
    }
    None
}
