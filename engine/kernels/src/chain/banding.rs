//! Whether a chain pays, and the size of its bands. Heights here are shares of a stage's whole
//! result, so that one band is the same share of every stage, whatever their strides.

use super::Outline;

/// The bytes of line buffers and weights that stay in the L2 cache.
const CACHE_BYTES: f64 = (1 << 20) as f64;

/// A large image may use this share of its bytes for them, as a chain saves memory even past the
/// cache.
const LARGE_SHARE: f64 = 1.0 / 12.0;

/// The least bytes of the largest intermediate. Any chain saves the threads a meeting after each
/// stage, but one that keeps rows must also repay moving them, which it does once images outgrow
/// the cache.
const MIN_BYTES: f64 = (48 << 10) as f64;
const MIN_SLIDING_BYTES: f64 = (512 << 10) as f64;

/// The most work that all threads may repeat where they begin, as a share of the chain's.
const MAX_REPEATED: f64 = 0.05;

/// The bytes that a band should have in its widest stage, and its most pixels.
const BAND_BYTES: f64 = (96 << 10) as f64;
const MAX_BAND_PIXELS: f64 = 240.0;

/// The fewest bands for each thread.
const BANDS_PER_THREAD: usize = 2;

/// The usual height of a GEMM's register tile.
const TILE_ROWS: usize = 6;

/// How a chain is cut into bands.
#[derive(Debug, Clone, Copy)]
pub struct Banding {
    /// The last stage's pixels in one band.
    pub(super) pixels: usize,
    /// Whether bands are whole rows, which a thread should take one after another.
    pub(super) slides: bool,
    /// About the most bytes that the line buffers of all threads hold.
    pub buffer_bytes: usize,
}

impl Banding {
    /// Chooses the bands for these stages, if they pay as a chain on so many threads.
    pub fn of(stages: &[Outline], threads: usize) -> Option<Self> {
        let (last, between) = stages.split_last()?;
        let slides = stages.iter().any(|stage| stage.window.is_some() || stage.row_unit.is_some());
        let even_share = ((BANDS_PER_THREAD * threads) as f64).recip();
        let (band, Overlaps { kept, lead }) =
            (band(stages, slides, even_share), Overlaps::of(stages));
        let buffer_bytes = |extra: &[f64]| -> f64 {
            between
                .iter()
                .zip(extra)
                .map(|(stage, extra)| (band + extra).min(1.0) * stage.bytes())
                .sum()
        };

        let largest = most(between, Outline::bytes);
        let is_large = largest
            >= if kept.iter().any(|&rows| rows > 0.0) { MIN_SLIDING_BYTES } else { MIN_BYTES };
        // A single GEMM streams its weights in any case.
        let is_pair = !slides && stages.iter().filter(|stage| stage.is_gemm).count() == 1;
        let fixed: f64 = stages.iter().map(|stage| stage.fixed_bytes as f64).sum();
        let fits = is_pair || buffer_bytes(&kept) + fixed <= CACHE_BYTES.max(LARGE_SHARE * largest);
        // Each thread reads all the weights, so they must not be the larger operand.
        let is_tall =
            stages.iter().all(|stage| !stage.is_gemm || stage.pixels() >= stage.shape[3] as f64);
        let work = stages.iter().map(|stage| stage.pixels() * stage.work as f64);
        let repeated: f64 =
            work.clone().zip(&lead).map(|(work, lead)| threads as f64 * lead * work).sum();
        let is_shared =
            threads == 1 || band <= even_share && repeated <= MAX_REPEATED * work.sum::<f64>();
        if !(between.is_empty() || is_large && fits && is_tall && is_shared) {
            return None;
        }

        // A few bands must still come out even among the threads.
        let bands = match band.recip().ceil() as usize {
            bands if slides => (bands / threads * threads).max(1),
            bands => bands.next_multiple_of(threads),
        };
        let pixels = (last.pixels() as usize).div_ceil(bands);
        let pixels = if slides { pixels } else { pixels.next_multiple_of(TILE_ROWS) };
        Some(Self { pixels, slides, buffer_bytes: (threads as f64 * buffer_bytes(&lead)) as usize })
    }
}

/// The height of a band: at most `even_share`, unless some stage needs more.
fn band(stages: &[Outline], slides: bool, even_share: f64) -> f64 {
    let least = most(stages, |stage| {
        let rows = if slides { stage.row_unit.unwrap_or(1) } else { 0 };
        stage.rows(rows).max(stage.min_pixels as f64 / stage.pixels())
    });
    let usual = (BAND_BYTES / most(stages, Outline::bytes))
        .min(MAX_BAND_PIXELS / stages[stages.len() - 1].pixels());
    let best =
        if slides { 0.0 } else { most(stages, |stage| stage.best_pixels as f64 / stage.pixels()) };
    usual.max(best).min(even_share).max(least)
}

fn most(stages: &[Outline], size: impl Fn(&Outline) -> f64) -> f64 {
    stages.iter().map(size).fold(0.0, f64::max)
}

/// The rows of each stage beyond its band.
struct Overlaps {
    /// Those that its buffer keeps from one band to the next.
    kept: Vec<f64>,
    /// Those that a thread computes besides its first band, and that its neighbour computes too.
    lead: Vec<f64>,
}

impl Overlaps {
    fn of(stages: &[Outline]) -> Self {
        let (mut kept, mut lead) = (vec![0.0_f64; stages.len()], vec![0.0_f64; stages.len()]);
        for (index, stage) in stages.iter().enumerate().rev() {
            // Bands begin at the last stage's units, but anywhere within the others'.
            if let Some(unit) = stage.row_unit.filter(|_| index + 1 < stages.len()) {
                lead[index] += stage.rows(unit - 1);
            }
            let window = stage.window.map(|it| (it.source, stages[it.source].rows(it.halo)));
            for (source, halo) in stage.sources.iter().map(|&source| (source, 0.0)).chain(window) {
                kept[source] = kept[source].max(halo);
                lead[source] = lead[source].max(lead[index] + halo);
            }
        }
        Self { kept, lead }
    }
}
