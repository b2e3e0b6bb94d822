//! What a page holds. Areas are `[left, top, right, bottom]`, in points.

use serde::{Deserialize, Serialize};

use crate::Line;

/// The share of a line's box that a page's own lines must cover to hold its text.
const MIN_COVER: f32 = 0.4;

/// A page's own text, and the parts of it that have to be read from pixels.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// The text that is sound and seen, in the order of the content stream.
    pub lines: Vec<StyledLine>,
    /// The visible areas of the raster images, merged where they tile.
    pub pictures: Vec<[f32; 4]>,
    /// The areas that may show text which is not in `lines`. They may show some of `lines` too.
    pub unread: Vec<Unread>,
}

/// A line, and the font that most of it is in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StyledLine {
    /// The words and their place. A vertical line is given as one turned a quarter clockwise.
    pub line: Line,
    /// The height of an em, in points.
    pub font_size: f32,
    /// Whether the font is bold, or is made to look so.
    pub is_bold: bool,
    /// Whether all letters of the font have one width.
    pub is_monospaced: bool,
    /// Whether a rendering shows all of the line. If its font is missing, only this text has it.
    pub is_drawn: bool,
}

/// An area that has to be read from its pixels.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Unread {
    /// The area, which is inside the page.
    pub area: [f32; 4],
    /// The resolution of the finest image there, or `None` if some of the area is drawn by curves.
    pub pixels_per_point: Option<f32>,
}

impl Contents {
    /// Whether `line`, which was read from the page's pixels, lies over the page's own text.
    pub fn covers(&self, line: &Line) -> bool {
        // The upright box of a slanted watermark would cover much of its page.
        let is_alike =
            |own: &&StyledLine| upright_thickness(&own.line) < 2.5 * upright_thickness(line);
        let shared = self.lines.iter().filter(is_alike).map(|own| shared_area(&own.line, line));
        shared.sum::<f32>() >= MIN_COVER * shared_area(line, line)
    }

    /// Whether every number is one that a page of this size can give.
    pub(crate) fn is_valid(&self, [width, height]: [f32; 2]) -> bool {
        let is_positive = |value: f32| value.is_finite() && value > 0.0;
        let is_within = |low: f32, high: f32, end: f32| 0.0 <= low && low <= high && high <= end;
        let is_on_page = |&[left, top, right, bottom]: &[f32; 4]| {
            is_within(left, right, width) && is_within(top, bottom, height)
        };
        let is_valid_line = |StyledLine { line, font_size, .. }: &StyledLine| {
            is_positive(*font_size)
                && line.corners.as_flattened().iter().all(|value| value.is_finite())
                && line.words.iter().all(|word| is_within(word.span[0], word.span[1], 1.0))
        };
        self.lines.iter().all(is_valid_line)
            && self.pictures.iter().all(is_on_page)
            && self.unread.iter().all(|unread| {
                is_on_page(&unread.area) && unread.pixels_per_point.is_none_or(is_positive)
            })
    }
}

/// The least and the greatest coordinate of a line on an axis.
fn extent(line: &Line, axis: usize) -> [f32; 2] {
    let [a, b, c, d] = line.corners.map(|corner| corner[axis]);
    [a.min(b).min(c).min(d), a.max(b).max(c).max(d)]
}

/// The shorter side of the upright box around a line.
fn upright_thickness(line: &Line) -> f32 {
    let [width, height] = [0, 1].map(|axis| extent(line, axis)).map(|[low, high]| high - low);
    width.min(height)
}

/// The area that the upright boxes around two lines have in common.
fn shared_area(one: &Line, other: &Line) -> f32 {
    let shared_length = |axis: usize| {
        let [[low, high], [other_low, other_high]] = [one, other].map(|line| extent(line, axis));
        (high.min(other_high) - low.max(other_low)).max(0.0)
    };
    shared_length(0) * shared_length(1)
}
