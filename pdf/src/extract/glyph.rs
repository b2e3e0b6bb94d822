//! A glyph on the page.

use hayro::kurbo::{Point, Rect, Vec2};

use crate::worker::font_table::FontId;

/// How far a line's box reaches above and below the baseline, in ems. Fonts' own figures are too
/// often wrong.
pub const ASCENT: f64 = 0.85;
pub const DESCENT: f64 = 0.2;
/// How far right of the baseline the middle of a vertical line is, in ems.
pub const MIDDLE: f64 = (ASCENT - DESCENT) / 2.0;
/// The narrowest gap that is a space, in ems. Kerning is less, and TeX's thin space is a sixth.
pub const SPACE: f64 = 0.14;

#[derive(Clone, Default)]
pub struct Glyph {
    /// The characters, or nothing if the glyph has no usable mapping.
    pub text: String,
    pub code: u32,
    pub font: FontId,
    /// The start of the glyph on its baseline.
    pub origin: Point,
    /// A unit vector along the baseline.
    pub direction: Vec2,
    pub advance: f64,
    pub size: f64,
    /// Where the middle of the ink is along the baseline, from `origin`. It tells which letter an
    /// accent is on.
    pub center: f64,
    /// Whether the page draws a space just before this glyph.
    pub follows_space: bool,
    /// Whether the glyph is made bold by a stroke or by drawing it again.
    pub is_thickened: bool,
    pub is_invisible: bool,
    /// Whether a rendering shows the glyph, which it does not if the font is missing.
    pub is_drawn: bool,
}

impl Glyph {
    pub fn is_mapped(&self) -> bool {
        !self.text.is_empty()
    }

    pub fn first_char(&self) -> char {
        self.text.chars().next().unwrap_or(char::REPLACEMENT_CHARACTER)
    }

    /// A point that is `along` the baseline from the origin, and `below` it.
    pub fn point(&self, along: f64, below: f64) -> Point {
        self.origin + self.direction * along + self.direction.turn_90() * below
    }

    /// The inverse of [`Self::point`].
    pub fn offset_to(&self, point: Point) -> Vec2 {
        let offset = point - self.origin;
        Vec2::new(offset.dot(self.direction), offset.dot(self.direction.turn_90()))
    }

    pub fn is_parallel_to(&self, other: &Self) -> bool {
        self.direction.dot(other.direction) > 0.999
    }

    pub fn middle(&self) -> Point {
        self.point(self.advance / 2.0, -MIDDLE * self.size)
    }

    pub fn bounds(&self) -> Rect {
        let (top, bottom) = (-ASCENT * self.size, DESCENT * self.size);
        Rect::from_points(self.point(0.0, top), self.point(self.advance, bottom))
            .union(Rect::from_points(self.point(0.0, bottom), self.point(self.advance, top)))
    }

    /// Makes an upright glyph one of a vertical line, which is a line turned a quarter clockwise.
    pub fn make_vertical(&mut self, width: f64) {
        self.origin = self.point(width / 2.0 - MIDDLE * self.size, -0.88 * self.size);
        self.direction = self.direction.turn_90();
        self.advance = self.size;
        self.center = self.size / 2.0;
    }
}
