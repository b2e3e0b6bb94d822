//! Timed runs of one model by several callers at once.

use std::thread;
use std::time::Instant;

use anyhow::Result;

use super::timing::{Timing, TimingArgs};
use crate::samples::Sample;

/// Returns the runs a second of all `callers` together, and records each run's time in `timing`.
pub fn measure(
    args: &TimingArgs,
    timing: &mut Timing,
    samples: &[Sample],
    callers: u16,
) -> Result<f64> {
    let (model, (passes, patience)) = (&timing.model, args.repeats());
    // All callers warm up, as each needs an arena of its own.
    side_by_side(callers, || args.warm_up(model, &samples[0]))?;
    let start = Instant::now();
    let time = |sample: &Sample| {
        let start = Instant::now();
        sample.run(model)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    let runs_ms = side_by_side(callers, || {
        let passes = (0..passes).take_while(|&pass| pass == 0 || start.elapsed() < patience);
        passes.flat_map(|_| samples).map(time).collect::<Result<Vec<_>>>()
    })?;
    timing.runs_ms = runs_ms.concat();
    Ok(timing.runs_ms.len() as f64 / start.elapsed().as_secs_f64())
}

fn side_by_side<T: Send>(callers: u16, work: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let threads = (0..callers).map(|_| thread::Builder::new().spawn_scoped(scope, &work));
        let threads = threads.collect::<Result<Vec<_>, _>>()?;
        threads.into_iter().map(|thread| thread.join().expect("a caller has panicked")).collect()
    })
}
