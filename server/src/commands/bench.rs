//! `sampan bench`

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use sampan_engine::{Device, Model, RunOptions};
use serde::Serialize;

use super::EngineArgs;
use super::profile::{Profile, Row};
use super::report::Report;
use crate::samples::Sample;
use crate::samples::seeded::NamedShape;

/// Time a model, from host tensors in to host tensors out
///
/// Makes the untimed warm-up runs on the first input, then passes over all the inputs in order.
/// A run's time includes planning, where its shapes are not in the cache.
#[derive(clap::Args)]
pub struct Args {
    /// A folder that Paddle exported, or the program file in it
    model: PathBuf,

    /// .npz files whose arrays are named as the model's inputs [default: seeded random inputs]
    #[arg(long, value_name = "FILE", num_args = 1..)]
    inputs: Vec<PathBuf>,

    /// The shape of a seeded input, such as x=1x3x224x224; needed where more than the batch is free
    #[arg(long, value_name = "NAME=SHAPE", conflicts_with = "inputs")]
    shape: Vec<NamedShape>,

    /// Untimed runs of the first input
    #[arg(long, value_name = "N", default_value_t = 3)]
    warmup: usize,

    /// Timed passes over all the inputs
    #[arg(long, value_name = "N", default_value = "20")]
    repeats: NonZeroUsize,

    /// Print {"load_ms": ..., "runs_ms": [...]} instead of a table
    #[arg(long)]
    json: bool,

    /// Also print each primitive's time, share, GFLOP/s and GB/s
    #[arg(long)]
    profile: bool,

    /// Write the timed runs' steps as a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(Serialize)]
struct Timings<'p> {
    load_ms: f64,
    runs_ms: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Vec<Row<'p>>>,
}

pub fn main(args: &Args) -> Result<()> {
    let engine = args.engine.start()?;
    let (model, load_ms) = timed(|| Ok(engine.load(&args.model, &args.engine.load_options())?))?;
    let (runs_ms, profile) = time_runs(&model, args)?;
    if let Some(path) = &args.trace {
        profile.write_trace(path)?;
    }
    let timings = Timings { load_ms, runs_ms, profile: args.profile.then(|| profile.rows()) };

    let mut report = Report::default();
    if args.json {
        report.line(serde_json::to_string(&timings)?);
    } else {
        let cache = model.cache_stats();
        report.line(format_args!("Device\t{}", model.device()));
        report.line(format_args!("Threads\t{} ({})", engine.threads(), engine.instruction_set()));
        report.line(format_args!("Load\t{load_ms:.1} ms"));
        report.line(format_args!(
            "Runs\t{}, after {} to warm up",
            timings.runs_ms.len(),
            args.warmup
        ));
        report.line(format_args!("Cache\t{} hits, {} misses\n", cache.hits, cache.misses));
        tabulate(timings.runs_ms, &mut report);
        if args.profile {
            profile.tabulate(&mut report);
        }
    }
    report.print()
}

fn time_runs(model: &Model, args: &Args) -> Result<(Vec<f64>, Profile)> {
    let mut options = RunOptions::default();
    options.profile = args.profile || args.trace.is_some();
    ensure!(
        !options.profile || model.device() == Device::Cpu,
        "--profile and --trace need --device cpu"
    );
    let samples = if args.inputs.is_empty() {
        vec![Sample::seeded(model.inputs(), &args.shape)?]
    } else {
        args.inputs.iter().map(|path| Sample::from_npz(path)).collect::<Result<_>>()?
    };
    for _ in 0..args.warmup {
        samples[0].run(model)?;
    }
    let passes = (0..args.repeats.get()).flat_map(|_| &samples);
    let time = |sample: &Sample| {
        timed(|| sample.run_with(model, &options)).map(|(run, ms)| (ms, run.steps))
    };
    let (runs_ms, steps) = passes.map(time).collect::<Result<_>>()?;
    Ok((runs_ms, Profile(steps)))
}

/// The result of `work`, and the milliseconds that it took.
fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    let result = work()?;
    Ok((result, start.elapsed().as_secs_f64() * 1e3))
}

fn tabulate(mut runs_ms: Vec<f64>, report: &mut Report) {
    runs_ms.sort_by(f64::total_cmp);
    let mean = runs_ms.iter().sum::<f64>() / runs_ms.len() as f64;
    let cells = [0, 50, 90, 99, 100].map(|rank| format!("{:.3}", percentile(&runs_ms, rank)));
    report.line("\tmean\tmin\tp50\tp90\tp99\tmax");
    report.line(format_args!("ms\t{mean:.3}\t{}", cells.join("\t")));
}

/// By nearest rank, so that it is the time of a real run.
fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100).saturating_sub(1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let ten = Vec::from_iter((1..=10).map(f64::from));
        assert_eq!([0, 50, 90, 99, 100].map(|p| percentile(&ten, p)), [1.0, 5.0, 9.0, 10.0, 10.0]);
        assert_eq!([0, 50, 100].map(|p| percentile(&[4.0], p)), [4.0; 3]);
    }
}
