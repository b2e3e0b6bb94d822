//! Which of Winograd's algorithms suits a square filter.
//!
//! A wide filter is the sum of narrower *parts*, each applied to a shifted image, and a strided one
//! is the sum of a part for each phase of the stride. The parts share one output transform.

/// The most weights for which a larger tile pays. Beyond it, fetching them costs more than it
/// saves.
const MAX_WEIGHTS: usize = 36 * 192 * 192;

/// The cost of transforming one channel at one point, in multiply-adds of the GEMM.
const TRANSFORM_COST: usize = 14;

/// The most pixels that a dilated tile may spread over. A small image would leave a wider one
/// mostly empty.
const MAX_TILE_EXTENT: usize = 16;

/// The algorithm F(`side`, `taps`), applied to each part of a filter.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tiling {
    /// The side of an output tile.
    pub(super) side: usize,
    /// The side of a part.
    pub(super) taps: usize,
    /// The side of the whole filter.
    pub(crate) size: usize,
    pub(super) stride: usize,
}

impl Tiling {
    /// The most by which any tiling multiplies the number of weights.
    pub const MAX_GROWTH: usize = 6;

    /// The tiling of a 3x3 filter of stride 1, with tiles whose `side` is 2 or 4.
    pub fn of_3x3(side: usize) -> Self {
        assert!(side == 2 || side == 4, "no tile has a side of {side}");
        Self { side, taps: 3, size: 3, stride: 1 }
    }

    /// The cheapest tiling for a filter of one group, unless the direct algorithm is about as good.
    pub fn best(
        [outputs, inputs]: [usize; 2],
        size: usize,
        stride: usize,
        dilation: usize,
    ) -> Option<Self> {
        let mixes = outputs * inputs;
        if outputs.min(inputs) < 8 || size < 3 || size <= stride {
            return None;
        }
        if (size, stride) == (3, 1) {
            let side =
                if 36 * mixes <= MAX_WEIGHTS && 4 * dilation <= MAX_TILE_EXTENT { 4 } else { 2 };
            return (side * dilation <= MAX_TILE_EXTENT).then(|| Self::of_3x3(side));
        }
        let direct = size * size * mixes;
        let cost = |tiling: &Self| {
            let products = tiling.parts().pow(2) * (mixes + TRANSFORM_COST * inputs);
            36 * (products + TRANSFORM_COST * outputs) / tiling.side.pow(2)
        };
        let is_lean = |tiling: &Self| {
            tiling.weights() * mixes <= MAX_WEIGHTS.clamp(2 * direct, Self::MAX_GROWTH * direct)
                && tiling.side * dilation <= MAX_TILE_EXTENT
        };
        let tilings = (3..=5).map(|taps| Self { side: 7 - taps, taps, size, stride });
        tilings.filter(is_lean).min_by_key(cost).filter(|tiling| 3 * cost(tiling) < 2 * direct)
    }

    /// The number of packed weights for each pair of an input and an output channel.
    pub(super) fn weights(self) -> usize {
        (self.span() * self.parts()).pow(2)
    }

    /// The side of an input patch, which is the number of interpolation points.
    pub(super) fn span(self) -> usize {
        self.side + self.taps - 1
    }

    /// The first tap of each part along one axis. A part's taps are `stride` apart.
    pub(super) fn offsets(self) -> impl Iterator<Item = usize> + Clone {
        (0..self.size).filter(move |tap| (tap / self.stride).is_multiple_of(self.taps))
    }

    /// The number of parts along one axis.
    fn parts(self) -> usize {
        self.offsets().count()
    }

    /// The first tap of each part, as `[y, x]`.
    pub(super) fn corners(self) -> impl Iterator<Item = [usize; 2]> {
        self.offsets().flat_map(move |y| self.offsets().map(move |x| [y, x]))
    }
}
