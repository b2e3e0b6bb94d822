//! Gutters within lines. A detector joins the lines of neighbouring columns if little parts them.
//!
//! A gap is a gutter, and no space, if it stays open through the rows around it and the text begins
//! or ends at one of its edges in several of them.

use super::axes::Axes;
use super::line::BOX_THICKNESS;
use super::spans::{MAX_NEARBY, MIN_COLUMN};
use crate::image::Image;
use crate::image::bounds::Bounds;
use crate::image::geometry::Rectangle;
use crate::image::profile::Profile;
use crate::statistics::weighted_median;

// Lengths are in ems.

/// The narrowest gutter.
const MIN_WIDTH: f64 = 0.55;
/// How far the edges of a column's lines may be from one another.
const FLUSH: f64 = 0.22;
/// How far up and down a gap is followed.
const REACH: f64 = 20.0;
/// A shorter piece at the start of a line is a list's marker, which stays with its item.
const MIN_FIRST_PIECE: f64 = 2.5;
/// A narrower mark that stands alone is a rule.
const MAX_RULE: f64 = 0.2;
/// The longest scrap, in its own thicknesses.
const MAX_SCRAP: f64 = 2.5;
/// The margin that a piece gets at its new end.
const MARGIN: f64 = 0.25;

/// The rows that must be flush with a channel of each width. Spaces line up less often the wider it
/// is.
const EVIDENCE: [(f64, usize); 2] = [(0.65, 4), (0.4, 6)];
/// The share of a line's contrast from which a place counts as ink.
const INK: f64 = 0.3;

/// The boxes of a page's ink, one em high and sorted from the top down.
pub(super) struct Ink(Vec<Bounds>);

/// Divides the boxes that cross a gutter, and drops the scraps that a detector leaves in one. Most
/// boxes run in `direction`, or the opposite way.
pub(crate) fn split_at_gutters(
    page: &Image,
    boxes: &[Rectangle],
    direction: usize,
) -> Vec<Rectangle> {
    let axes = Axes::new(boxes.iter().copied(), direction, false);
    let profiles =
        Vec::from_iter(boxes.iter().map(|each| Profile::new(page, &each.turned(direction))));
    let usual = |values: Vec<f64>| {
        weighted_median(values.into_iter().zip(boxes.iter().map(Rectangle::longer_side)))
            .unwrap_or(0.0)
    };
    let body = usual(boxes.iter().map(Rectangle::shorter_side).collect()) / BOX_THICKNESS;
    let contrast = usual(profiles.iter().map(Profile::contrast).collect());

    let line = |(each, profile): (&Rectangle, &Profile)| {
        let ink = profile.ink(INK * profile.contrast().max(contrast / 2.0));
        Line::new(each.turned(direction), axes.place(*each), &ink, body)
    };
    let lines = Vec::from_iter(boxes.iter().zip(&profiles).map(line));
    let ink = Ink::new(lines.iter().flat_map(|line| line.chunks.iter().copied()));
    let pieces = Vec::from_iter(lines.iter().flat_map(|line| line.pieces(&ink)));
    let mut longer =
        Ink::new(pieces.iter().filter(|piece| !piece.is_short()).map(|piece| piece.placed));
    longer.0.retain(|bounds| bounds.height() < 2.0 * BOX_THICKNESS * body);
    let kept = pieces.iter().filter(|piece| !piece.is_scrap(&longer));
    kept.map(|piece| piece.rectangle.turned(4 - direction)).collect()
}

#[derive(Clone)]
struct Line {
    rectangle: Rectangle,
    /// The box in the page's axes.
    placed: Bounds,
    /// Its stretches of ink, between the gaps that are wide enough for a gutter.
    chunks: Vec<Bounds>,
}

impl Line {
    /// A gutter is as wide beside a heading as beside the `body`, whose size is therefore the most
    /// that an em is taken for.
    fn new(rectangle: Rectangle, placed: Bounds, ink: &[[f64; 2]], body: f64) -> Self {
        let em = body.min(rectangle.shorter_side() / BOX_THICKNESS);
        let core = placed.grown([0.0, (em - placed.height()) / 2.0]);
        let runs = Vec::from_iter(ink.iter().map(|run| {
            let [left, right] = run.map(|share| placed.left + share * placed.width());
            Bounds { left, right, ..core }
        }));
        let join = |runs: &[Bounds], gap: f64| {
            let parts = runs.chunk_by(|one, next| next.left - one.right < gap * em);
            Vec::from_iter(parts.map(|part| Bounds::around(part.iter().copied())))
        };
        let mut words = join(&runs, MARGIN);
        if words.len() > 2 {
            words.retain(|word| word.width() > MAX_RULE * em);
        }
        // The spaces of typewritten lines are wide and line up, but are all alike.
        let spaces =
            Vec::from_iter(words.windows(2).map(|pair| (pair[1].left - pair[0].right) / em));
        let usual = weighted_median(spaces.iter().map(|&space| (space, 1.0))).unwrap_or(0.0);
        let alike = spaces.iter().filter(|&&space| (space - usual).abs() < 0.25 * usual).count();
        let is_even = spaces.len() >= 4 && 5 * alike >= 4 * spaces.len() && usual < 0.9;
        let widest_space = if is_even { MIN_WIDTH.max(1.25 * usual) } else { MIN_WIDTH };
        Self { rectangle, placed, chunks: join(&words, widest_space) }
    }

    fn pieces(&self, ink: &Ink) -> Vec<Self> {
        let belong_together = |one: &Bounds, next: &Bounds| {
            let is_marker = one.right - self.chunks[0].left < MIN_FIRST_PIECE * one.height();
            is_marker && !ink.ends_column(*one)
                || !ink.has_gutter(*one, *next)
                || !ink.has_prose_beside(*one, *next)
        };
        let parts = Vec::from_iter(self.chunks.chunk_by(belong_together));
        let (Some(&first), Some(&last)) = (self.chunks.first(), self.chunks.last()) else {
            return vec![self.clone()];
        };
        // A box may also run on through a gutter, and stop short of the next column.
        let (em, row) = (first.height(), ink.rows_around(first.centre_y(), 0.4 * first.height()));
        let is_near = |other: &&Bounds| other.overlap_x(self.placed) > -em;
        let near = || row.iter().filter(is_near);
        let keeps_left = first.left - self.placed.left < MIN_WIDTH * em
            || !near().any(|it| it.right < first.left);
        let keeps_right = self.placed.right - last.right < MIN_WIDTH * em
            || !near().any(|it| it.left > last.right);
        if parts.len() == 1 && keeps_left && keeps_right {
            return vec![self.clone()];
        }
        let piece = |(index, chunks): (usize, &&[Bounds])| {
            let own = Bounds::around(chunks.iter().copied()).grown([MARGIN * em, 0.0]);
            let left = if index == 0 && keeps_left { self.placed.left } else { own.left };
            let right =
                if index + 1 == parts.len() && keeps_right { self.placed.right } else { own.right };
            let shares = [left, right].map(|x| (x - self.placed.left) / self.placed.width());
            Self {
                rectangle: self.rectangle.part(shares, [0.0, 1.0]),
                placed: Bounds { left, right, ..self.placed },
                chunks: chunks.to_vec(),
            }
        };
        parts.iter().enumerate().map(piece).collect()
    }

    fn is_short(&self) -> bool {
        self.placed.width() < MAX_SCRAP * self.placed.height()
    }

    /// Whether it is a short box that overlaps `longer` ones of its row, and has no ink outside
    /// them.
    fn is_scrap(&self, longer: &Ink) -> bool {
        let row = longer.rows_around(self.placed.centre_y(), 0.3 * self.placed.height());
        let touched = || row.iter().filter(|other| other.overlap_x(self.placed) > 0.0);
        let is_covered = |ink: &Bounds| {
            touched().any(|other| other.left <= ink.left && ink.right <= other.right)
        };
        self.is_short() && touched().next().is_some() && self.chunks.iter().all(is_covered)
    }
}

impl Ink {
    pub fn new(boxes: impl Iterator<Item = Bounds>) -> Self {
        let mut boxes = Vec::from_iter(boxes);
        boxes.sort_by(|one, other| one.centre_y().total_cmp(&other.centre_y()));
        Self(boxes)
    }

    /// The nearest of the boxes whose centres are within `reach` of the height `y`.
    fn rows_around(&self, y: f64, reach: f64) -> &[Bounds] {
        let [first, middle, end] =
            [y - reach, y, y + reach].map(|y| self.0.partition_point(|it| it.centre_y() < y));
        &self.0[first.max(middle.saturating_sub(MAX_NEARBY))..end.min(middle + MAX_NEARBY)]
    }

    /// Whether several long lines around a box end where it does.
    pub fn ends_column(&self, own: Bounds) -> bool {
        let em = own.height();
        let is_flush = |it: &&Bounds| {
            (it.right - own.right).abs() < FLUSH * em && it.width() > MIN_COLUMN * em
        };
        self.rows_around(own.centre_y(), REACH * em).iter().filter(is_flush).count() >= 3
    }

    /// Whether there are long lines on both sides of a gap. The fields of a receipt or a form line
    /// up too, but are recognised better in one piece.
    fn has_prose_beside(&self, before: Bounds, after: Bounds) -> bool {
        let em = before.height();
        let around = self.rows_around(before.centre_y(), REACH * em);
        let long = || around.iter().filter(|it| it.width() > MIN_COLUMN * em);
        long().filter(|it| it.right < after.left).count() >= 3
            && long().filter(|it| it.left > before.right).count() >= 3
    }

    /// Whether a gutter runs between two boxes of one row.
    pub fn has_gutter(&self, before: Bounds, after: Bounds) -> bool {
        let (y, em) = (after.centre_y(), before.height().min(after.height()));
        let around = self.rows_around(y, REACH * em);
        let (above, below) = around.split_at(around.partition_point(|it| it.centre_y() < y));
        // The second view is a mirror's, in which the columns' ends are their starts.
        [1.0, -1.0].into_iter().any(|side: f64| {
            let view =
                |it: &Bounds| if side > 0.0 { [it.left, it.right] } else { [-it.right, -it.left] };
            let [start, end] = view(&Bounds { left: before.right, right: after.left, ..after });
            // The line itself may be indented, so the edge is sought in the rows nearby too.
            let near = above.iter().chain(below).filter(|it| (it.centre_y() - y).abs() < 4.0 * em);
            let mut edges =
                near.map(|it| view(it)[0]).filter(|&edge| start < edge && edge < end + FLUSH * em);
            let is_flush = |edge: f64, (width, rows): (f64, usize)| {
                let channel = [edge - width * em, edge];
                flush_rows(above.iter().rev().map(view), channel, em)
                    + flush_rows(below.iter().map(view), channel, em)
                    >= rows
                    && start < channel[0]
            };
            edges.any(|edge| EVIDENCE.into_iter().any(|evidence| is_flush(edge, evidence)))
        })
    }
}

/// How many of `extents` start where a channel ends, before one of them closes it.
fn flush_rows(extents: impl Iterator<Item = [f64; 2]>, [from, edge]: [f64; 2], em: f64) -> usize {
    let is_clear = |&[start, end]: &[f64; 2]| start > edge - FLUSH * em || end < from;
    extents.take_while(is_clear).filter(|[start, _]| (start - edge).abs() < FLUSH * em).count()
}
