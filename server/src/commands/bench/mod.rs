//! `sampan bench`

mod operators;
mod throughput;
mod timing;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use sampan_engine::{Engine, Operator, Schedule};
use serde::Serialize;
use serde_json::{Value, json};

use self::timing::{Timing, TimingArgs};
use super::flags::{MachineArgs, SampleArgs};
use super::profile::Row;
use super::report::Report;
use crate::save;
use crate::service::model_files;

/// Time a model, from host tensors in to host tensors out, or single operators
///
/// Makes the untimed warm-up runs on the first input, then passes over all the inputs in order.
/// A run's time includes planning, where its shapes are not in the cache.
#[derive(clap::Args)]
pub struct Args {
    /// A Paddle or ONNX model's folder, or its program or .onnx file
    #[arg(required_unless_present = "ops")]
    model: Option<PathBuf>,

    /// Time these operators, or all of them, in place of a model; auto tunes each one first
    #[arg(long, value_name = "NAME", num_args = 0.., value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Operator::all().iter().map(|op| op.name)))]
    #[arg(conflicts_with_all = ["model", "inputs", "shape", "profile", "trace"])]
    ops: Option<Vec<String>>,

    #[command(flatten)]
    samples: SampleArgs,

    /// none, manual or auto; several take turns and must agree [default: manual, with --ops all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    schedule: Vec<Schedule>,

    #[command(flatten)]
    timing: TimingArgs,

    /// Print {"load_ms": ..., "runs_ms": [...]} instead of a table, under each name if there are
    /// several
    #[arg(long)]
    json: bool,

    /// Also print each primitive's time, share, GFLOP/s and GB/s
    #[arg(long)]
    profile: bool,

    /// Write the timed runs' steps as a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Have N callers run the model side by side, each for all the passes, and report runs a second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    #[arg(conflicts_with_all = ["ops", "profile", "trace", "simulate"])]
    concurrency: Option<u16>,

    /// Only simulate the --threads on one core, and report the times that so many cores could reach
    #[arg(long, conflicts_with_all = ["ops", "device"])]
    simulate: bool,

    #[command(flatten)]
    machine: MachineArgs,
}

#[derive(Serialize)]
struct Figures<'t> {
    load_ms: f64,
    runs_ms: &'t [f64],
    #[serde(skip_serializing_if = "Option::is_none")]
    runs_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<Vec<Row<'t>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cuda: Option<Value>,
}

/// Over all the schedules and runs of this command, if it has used a GPU.
fn cuda_counts(engine: &Engine) -> Option<Value> {
    let stats = engine.device_stats().pop()?;
    Some(json!({
        "captures": stats.captures,
        "failed_captures": stats.failed_captures,
        "graph_launches": stats.graph_launches,
        "unfused_products": stats.unfused_products,
        "fallback_products": stats.fallback_products,
    }))
}

pub fn main(args: &Args) -> Result<()> {
    let mut options = args.machine.engine_options();
    options.simulate_threads = args.simulate;
    let (engine, mut report) = (Engine::new(&options)?, Report::default());
    for (index, schedule) in args.schedule.iter().enumerate() {
        ensure!(!args.schedule[..index].contains(schedule), "--schedule names {schedule} twice");
    }
    match (&args.model, &args.ops) {
        (Some(path), _) => time_model(&engine, path, args, &mut report)?,
        (None, names) => {
            operators::time(&engine, names.as_deref().unwrap_or_default(), args, &mut report)?
        }
    }
    report.print()
}

impl Args {
    fn schedules<'a>(&'a self, default: &'a [Schedule]) -> &'a [Schedule] {
        if self.schedule.is_empty() { default } else { &self.schedule }
    }
}

fn time_model(engine: &Engine, path: &Path, args: &Args, report: &mut Report) -> Result<()> {
    let schedules = args.schedules(&[Schedule::Manual]);
    ensure!(args.trace.is_none() || schedules.len() == 1, "--trace takes one schedule");
    ensure!(args.concurrency.is_none() || schedules.len() == 1, "--concurrency takes one schedule");
    if let Some(trace) = &args.trace {
        let named = args.samples.inputs.iter().chain(&args.machine.tuning_file);
        save::check("--trace", trace, named.cloned().chain(model_files(path)))?;
    }
    let (mut timings, mut loads_ms) = (Vec::new(), Vec::new());
    for &schedule in schedules {
        let (mut options, start) = (args.machine.load_options(schedule), Instant::now());
        options
            .tuning_file
            .take_if(|_| schedule != Schedule::Auto && schedules.contains(&Schedule::Auto));
        let timing = Timing::new(schedule, engine.load(path, &options)?);
        timings.push(if args.simulate { timing.simulated() } else { timing });
        loads_ms.push(start.elapsed().as_secs_f64() * 1e3);
    }
    let samples = args.samples.read(timings[0].model.inputs())?;
    let profiled = args.profile || args.trace.is_some() || args.simulate;
    let runs_per_second = match args.concurrency {
        Some(callers) => {
            Some(throughput::measure(&args.timing, &mut timings[0], &samples, callers)?)
        }
        None => {
            args.timing.take_turns(
                &mut timings,
                &samples,
                args.machine.device.precision,
                profiled,
            )?;
            None
        }
    };
    if let Some(path) = &args.trace {
        timings[0].profile.write_trace(path)?;
    }

    if args.json {
        let figures = timings.iter().zip(loads_ms).map(|(timing, load_ms)| {
            let profile = args.profile.then(|| timing.profile.rows());
            let (runs_ms, cuda) = (&timing.runs_ms, cuda_counts(engine));
            (
                timing.schedule.to_string(),
                Figures { load_ms, runs_ms, runs_per_second, profile, cuda },
            )
        });
        let figures = BTreeMap::from_iter(figures);
        report.line(match figures.first_key_value() {
            Some((_, only)) if figures.len() == 1 => serde_json::to_string(only)?,
            _ => serde_json::to_string(&figures)?,
        });
        return Ok(());
    }
    describe_machine(engine, &timings[0], report);
    report.line("schedule\tload\tmean\tmin\tp50\tp90\tp99\tmax\truns\tcache");
    for (timing, load_ms) in timings.iter().zip(loads_ms) {
        let (Timing { schedule, runs_ms, .. }, cache) = (timing, timing.model.cache_stats());
        let mean = runs_ms.iter().sum::<f64>() / runs_ms.len() as f64;
        let cells = [0, 50, 90, 99, 100].map(|rank| format!("{:.3}", percentile(runs_ms, rank)));
        let (cells, runs, hits, misses) =
            (cells.join("\t"), runs_ms.len(), cache.hits, cache.misses);
        report.line(format_args!(
            "{schedule}\t{load_ms:.1}\t{mean:.3}\t{cells}\t{runs}\t{hits} hits, {misses} misses"
        ));
    }
    report.line(conclusion(schedules));
    if let Some(rate) = runs_per_second {
        report.line(format_args!("The callers together made {rate:.1} runs a second."));
    }
    if args.simulate {
        report.line("The threads were simulated, with no limit on memory bandwidth.");
    }
    for Timing { schedule, profile, .. } in timings.iter().filter(|_| args.profile) {
        report.line(format_args!("\nUnder {schedule}:"));
        profile.tabulate(report);
    }
    Ok(())
}

fn describe_machine(engine: &Engine, timing: &Timing, report: &mut Report) {
    report.line(format_args!("Device\t{}", timing.model.device()));
    report.line(format_args!("Threads\t{} ({})\n", engine.threads(), engine.instruction_set()));
}

fn conclusion(schedules: &[Schedule]) -> &'static str {
    match schedules {
        [_] => "\nTimes are in milliseconds.",
        _ => "\nTimes are in milliseconds. The schedules' outputs agree.",
    }
}

/// A percentile by nearest rank, so that it is the time of a real run.
fn percentile(times: &[f64], percent: usize) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100).saturating_sub(1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let ten = Vec::from_iter((1..=10).rev().map(f64::from));
        assert_eq!([0, 50, 90, 99, 100].map(|p| percentile(&ten, p)), [1.0, 5.0, 9.0, 10.0, 10.0]);
        assert_eq!([0, 50, 100].map(|p| percentile(&[4.0], p)), [4.0; 3]);
    }
}
