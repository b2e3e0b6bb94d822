//! Summaries of measurements that hold outliers.

/// The value that has half of the total weight below it, of pairs of a value and its weight.
pub(crate) fn weighted_median(samples: impl IntoIterator<Item = (f64, f64)>) -> Option<f64> {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut below = samples.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    let median = samples.iter().find(|(_, weight)| {
        below -= weight;
        below < 0.0
    });
    median.or(samples.last()).map(|&(value, _)| value)
}
