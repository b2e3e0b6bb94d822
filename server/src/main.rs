//! The `sampan` binary: an inference server for exported PaddlePaddle models, and commands to run,
//! time and look into one.

mod commands;
mod element;
mod protocol;
mod samples;
mod service;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::commands::{bench, inspect, run, serve};

/// Serves exported PaddlePaddle models, with no Paddle and no Python.
#[derive(Parser)]
#[command(name = "sampan", version, max_term_width = 100)]
enum Command {
    Serve(serve::Args),
    Run(run::Args),
    Bench(bench::Args),
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve::main(&args),
        Command::Run(args) => run::main(&args),
        Command::Bench(args) => bench::main(&args),
        Command::Inspect(args) => inspect::main(&args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // `eprintln!` would panic on a closed pipe.
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
