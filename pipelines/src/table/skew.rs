//! The slight turn of a scanned table, which over a row's length can amount to a whole line.

use super::geometry::{Area, cheapest, median};

/// How many boxes on either side, in their order from the top, are tried as a box's neighbour.
const CANDIDATES: usize = 32;
/// Fewer pairs of neighbours than this say more of their letters' shapes than of the page.
const MIN_PAIRS: usize = 8;
/// About five degrees.
const MAX_SLOPE: f64 = 0.09;

/// How far a row falls for each pixel to the right.
#[derive(Clone, Copy)]
pub(super) struct Skew(f64);

impl Skew {
    /// The median slope from each line of text to the next on its right.
    pub fn of(lines: impl Iterator<Item = Area>) -> Self {
        let mut lines = Vec::from_iter(lines);
        lines.sort_by(|one, other| one.y.centre().total_cmp(&other.y.centre()));
        let slope_from = |(index, line): (usize, &Area)| {
            let near = lines[index.saturating_sub(CANDIDATES)..].iter().take(2 * CANDIDATES);
            let level = near.filter(|it| it.x.start > line.x.end && it.y.contains(line.y.centre()));
            let next = cheapest(level, |it| it.x.start)?;
            Some((next.y.centre() - line.y.centre()) / (next.x.centre() - line.x.centre()))
        };
        let slopes = Vec::from_iter(lines.iter().enumerate().filter_map(slope_from));
        let is_sure = slopes.len() >= MIN_PAIRS;
        Self(median(slopes).filter(|slope| is_sure && slope.abs() <= MAX_SLOPE).unwrap_or(0.0))
    }

    /// Moves a box to where it would be if the rows were level.
    pub fn level(self, Area { x, y }: Area) -> Area {
        Area { x: x.shifted(self.0 * y.centre()), y: y.shifted(-self.0 * x.centre()) }
    }

    pub fn restore(self, bounds: Area) -> Area {
        Self(-self.0).level(bounds)
    }
}
