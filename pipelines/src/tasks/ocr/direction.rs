//! Which way the text of a page, and of each of its lines, runs.
//!
//! A direction is a number of quarter turns clockwise: text in direction 1 runs down the image, as
//! on a page that lies on its right side and in a column of Chinese. Shapes and models of
//! orientation only raise doubts. The recogniser settles them, as it reads a line far more surely
//! the right way up.

use std::collections::BTreeSet;

use crate::image::geometry::Rectangle;
use crate::layout::TextLine;
use crate::tasks::text_recognition::Text;

/// A box that is this many times as long as it is thick shows which way its text runs.
const ELONGATED: f64 = 2.0;

/// The score below which a reading may be of a line that is upside down.
pub(super) const DOUBTFUL: f32 = 0.9;

/// The score that a line must gain to be read against its page.
pub(super) const GAIN: f32 = 0.05;

/// The different letters or digits of a line that does not read alike upside down, as a row of
/// asterisks does.
const MIN_LETTERS: usize = 3;

/// The way that a box lies, to a reader who faces some direction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Along,
    Across,
    /// Too short to tell.
    Compact,
}

/// A line as it reads in one direction.
pub(super) struct Line {
    /// The line's box, whose top is the image's.
    pub rectangle: Rectangle,
    pub direction: usize,
    pub text: Text,
    /// What speaks for this direction beside the text's score, on the same scale.
    pub prior: f32,
}

/// A line in each of the directions in which it has been read.
pub(super) struct Readings(pub Vec<Line>);

impl Shape {
    /// A lone "1" is taller than wide too, but no taller than the `usual` thickness of a line.
    pub fn of(rectangle: &Rectangle, direction: usize, usual: f64) -> Self {
        match rectangle.turned(direction).sides() {
            [width, height] if width >= ELONGATED * height => Self::Along,
            [width, height] if height >= ELONGATED * width.max(usual) => Self::Across,
            _ => Self::Compact,
        }
    }
}

impl Readings {
    /// The position of the likeliest reading on a page of this direction.
    fn best(&self, page: usize) -> usize {
        let merit = |&at: &usize| {
            let line = &self.0[at];
            line.text.score + line.prior + if line.direction == page { GAIN } else { 0.0 }
        };
        (0..self.0.len())
            .rev()
            .max_by(|one, other| merit(one).total_cmp(&merit(other)))
            .unwrap_or(0)
    }

    pub fn into_best(mut self, page: usize) -> TextLine {
        let Line { rectangle, direction, text, .. } = self.0.swap_remove(self.best(page));
        let (words, score) = (text.words(), text.score);
        TextLine { rectangle, direction, text: text.string(), words, score, font: None }
    }

    /// The likeliest reading, unless it is doubtful.
    pub fn sure(&self, page: usize) -> Option<&Line> {
        Some(&self.0[self.best(page)]).filter(|line| line.text.score >= DOUBTFUL)
    }
}

impl Line {
    pub fn has_letters(&self) -> bool {
        let text = self.text.string();
        BTreeSet::from_iter(text.chars().filter(|each| each.is_alphanumeric())).len() >= MIN_LETTERS
    }
}

/// The first of the two directions at right angles to this one.
pub(super) fn across(direction: usize) -> usize {
    1 - direction % 2
}

pub(super) fn opposite(direction: usize) -> usize {
    (direction + 2) % 4
}

/// Returns `expected`, unless most of the text runs at right angles to that.
pub(super) fn by_shape(boxes: &[Rectangle], expected: usize) -> usize {
    let lead = boxes.iter().map(|each| {
        let [width, height] = each.turned(expected).sides();
        match Shape::of(each, expected, 0.0) {
            Shape::Along => width,
            Shape::Across => -height,
            Shape::Compact => 0.0,
        }
    });
    if lead.sum::<f64>() < 0.0 { across(expected) } else { expected }
}

/// Returns the direction of most of the `voters`, which in a tie is `current`.
pub(super) fn by_vote<'a>(voters: impl Iterator<Item = &'a Line>, current: usize) -> usize {
    let mut votes = [0; 4];
    voters.for_each(|line| votes[line.direction] += 1);
    (0..4).max_by_key(|&direction| (votes[direction], direction == current)).unwrap_or(current)
}
