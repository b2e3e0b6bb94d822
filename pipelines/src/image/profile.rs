//! The projection profile of a line of text: how much each place along its box differs from its
//! background.

use std::ops::Range;

use super::components::runs;
use super::geometry::Rectangle;
use super::{Image, grey};

/// The samples to each thickness of the box, along it and across.
const SAMPLES: usize = 16;
/// Those across that are in the middle of the box. Its edges may hold the lines above and below.
const MIDDLE: Range<usize> = 3..13;

/// The greatest contrast at each of some places, which are evenly spaced along the box's top side.
pub(crate) struct Profile(Vec<u8>);

impl Profile {
    pub fn new(image: &Image, rectangle: &Rectangle) -> Self {
        let [length, thickness] = rectangle.sides();
        let count = ((SAMPLES as f64 * length / thickness).min(length) as usize).max(1);
        let level = |along: usize, across: usize| {
            let shares =
                [(along as f64 + 0.5) / count as f64, (across as f64 + 0.5) / SAMPLES as f64];
            let [x, y] = rectangle.at(shares).map(|at| at as usize);
            grey(image.row(y.min(image.size.height - 1))[x.min(image.size.width - 1)])
        };
        let levels = Vec::from_iter(
            (0..count).flat_map(|along| MIDDLE.map(move |across| level(along, across))),
        );
        // Most of a line is its background, whether that is light or dark.
        let background = *levels.clone().select_nth_unstable(levels.len() / 2).1;
        let contrast =
            |column: &[u8]| column.iter().fold(0, |most, it| it.abs_diff(background).max(most));
        Self(levels.chunks(MIDDLE.len()).map(contrast).collect())
    }

    /// The contrast of the line's strokes.
    pub fn contrast(&self) -> f64 {
        (*self.0.clone().select_nth_unstable(self.0.len() * 9 / 10).1).into()
    }

    /// The stretches that have more contrast than `threshold`, as shares of the line's length.
    pub fn ink(&self, threshold: f64) -> Vec<[f64; 2]> {
        let share = |at: usize| at as f64 / self.0.len() as f64;
        runs(&self.0, |&own| f64::from(own) > threshold)
            .map(|run| [run.start, run.end].map(share))
            .collect()
    }
}
