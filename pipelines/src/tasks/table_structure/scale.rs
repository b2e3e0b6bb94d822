//! What a model's boxes are fractions of. SLANet's are of the image, and SLANet_plus's of the
//! padded canvas. Nothing in their files says which, but a table ends about where its ink does.

use serde::Deserialize;

use crate::image::{Image, Size, grey};

/// The least difference from the paper's grey level that counts as ink.
const INK_CONTRAST: u8 = 48;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum BoxScale {
    Image,
    Canvas,
}

/// Where an image lies on the model's canvas.
pub(super) struct Placement {
    /// The share of the canvas's width and height that the image takes.
    filled: [f64; 2],
    /// Where its ink ends, as shares of its own width and height.
    ink_end: [f64; 2],
}

impl Placement {
    pub fn new(pixels: &Image, canvas: Size) -> Self {
        let Size { width, height } = pixels.size;
        let paper = grey(pixels.row(height - 1)[width - 1]);
        let last_ink = |y: usize| {
            let is_ink = |&pixel| grey(pixel).abs_diff(paper) >= INK_CONTRAST;
            Some([pixels.row(y).iter().rposition(is_ink)? + 1, y + 1])
        };
        let ends = (0..height).filter_map(last_ink);
        let end = ends.reduce(|[right, _], [x, y]| [right.max(x), y]).unwrap_or([width, height]);
        let shares = |[x, y]: [usize; 2], of: Size| {
            [x as f64 / of.width as f64, y as f64 / of.height as f64]
        };
        Self { filled: shares([width, height], canvas), ink_end: shares(end, pixels.size) }
    }

    /// The scale that puts the boxes' far `corner` nearer to the ink's, along the padded axis.
    pub fn likely_scale(&self, corner: [f64; 2]) -> BoxScale {
        let axis = usize::from(self.filled[1] < self.filled[0]);
        let between = self.ink_end[axis] * self.filled[axis].sqrt();
        if corner[axis] > between { BoxScale::Image } else { BoxScale::Canvas }
    }

    /// What takes a box to the pixels of the image, which had this size before it was resized.
    pub fn factors(&self, scale: BoxScale, source: Size) -> [f64; 2] {
        let sides = [source.width as f64, source.height as f64];
        match scale {
            BoxScale::Image => sides,
            BoxScale::Canvas => [0, 1].map(|axis| sides[axis] / self.filled[axis]),
        }
    }
}
