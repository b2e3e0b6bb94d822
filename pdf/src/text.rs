//! Text on a page. Places are in points, from the top left corner of the page as it is shown.

use serde::{Deserialize, Serialize};

/// A run of words on one baseline, which ends at a gap as wide as one between columns or cells.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// The corners as `[x, y]`, clockwise from the top left one as a reader of the line sees it.
    pub corners: [[f32; 2]; 4],
    /// The words, in the order in which they are read.
    pub words: Vec<Word>,
}

/// A word, or one character of a script that has no spaces.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Word {
    /// The characters, in the order in which they are read.
    pub text: String,
    /// The left and right edges, as shares of the line's width.
    pub span: [f32; 2],
    /// Whether a space comes between the word before and this one.
    pub follows_space: bool,
}
