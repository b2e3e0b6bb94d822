//! A line of text with its place on a page. Recognition and a PDF's own text both give these.

use super::script;
use crate::image::geometry::Rectangle;

/// A detector's box is about this many times as thick as its text's font size.
pub(super) const BOX_THICKNESS: f64 = 1.3;
/// The share of that thickness by which the box outruns the text at each end.
const BOX_MARGIN: f64 = 0.2;
/// The length in ems from which a line's width tells its font size.
const MEASURABLE: f64 = 4.0;

#[derive(Clone)]
pub(crate) struct TextLine {
    /// The line's box, whose top is the image's.
    pub rectangle: Rectangle,
    /// The quarter turns clockwise from the image's left-to-right to the way that the text runs.
    pub direction: usize,
    pub text: String,
    pub words: Vec<Word>,
    pub score: f32,
    /// The prevailing font, which is known only for a PDF's own text.
    pub font: Option<Font>,
}

/// A word, or one character of a script that has no spaces.
#[derive(Clone)]
pub(crate) struct Word {
    pub text: String,
    /// The left and right edges, as shares of the line's width.
    pub span: [f32; 2],
    pub follows_space: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Font {
    /// The size in pixels.
    pub size: f64,
    pub is_bold: bool,
    pub is_monospaced: bool,
}

impl TextLine {
    /// The box as a reader of the line sees it.
    pub fn upright(&self) -> Rectangle {
        self.rectangle.turned(self.direction)
    }

    /// The box of one of its words, whose top is the image's.
    pub fn word_rectangle(&self, word: &Word) -> Rectangle {
        self.upright().part(word.span.map(f64::from), [0.0, 1.0]).turned(4 - self.direction)
    }

    /// The length of the text itself, without the margin that a detector adds.
    pub fn length(&self) -> f64 {
        let [length, thickness] = self.upright().sides();
        let margins = if self.font.is_some() { 0.0 } else { 2.0 * BOX_MARGIN * thickness };
        (length - margins).max(length / 2.0)
    }

    /// The font size in pixels. For a recognised line it is estimated from both sides of its box,
    /// since the thickness depends on which letters rise or descend, and the length on the face.
    pub fn font_size(&self) -> f64 {
        if let Some(font) = self.font {
            return font.size;
        }
        let by_thickness = self.upright().sides()[1] / BOX_THICKNESS;
        let ems = script::width_in_ems(&self.text);
        if ems < MEASURABLE {
            return by_thickness;
        }
        let by_length = (self.length() / ems).clamp(0.6 * by_thickness, 1.4 * by_thickness);
        by_thickness.midpoint(by_length)
    }
}

/// The words with the spaces between them.
pub(crate) fn spell(words: &[Word]) -> String {
    let spaced =
        words.iter().flat_map(|word| [if word.follows_space { " " } else { "" }, &word.text]);
    String::from_iter(spaced).trim_start().to_owned()
}
