//! Dynamic batching: which requests share a run, and how each gets its own rows back.
//!
//! Only requests that differ in nothing but their number of rows are merged. Padding would change
//! what a model computes.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use sampan_engine::{Run, RunOptions, Tensor};

use super::{Finished, Job, Lane, Place, Runnable};
use crate::element::{elements, with_element};
use crate::service::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Batching {
    pub max_rows: usize,
    /// How long a request waits for company while a thread is free.
    pub max_delay: Duration,
}

impl Job {
    /// The first dimension, if all the inputs have the same one. Otherwise 0, which never merges.
    fn rows(&self) -> usize {
        let mut sizes = self.inputs.iter().map(|input| input.shape().first().copied());
        let first = sizes.next().flatten();
        first.filter(|_| sizes.all(|size| size == first)).unwrap_or(0)
    }

    fn merges_with(&self, other: &Self) -> bool {
        let mut pairs = self.inputs.iter().zip(&other.inputs);
        self.rows() > 0 && pairs.all(|(own, other)| own.shape()[1..] == other.shape()[1..])
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }

    fn answer(self, start: Instant, outcome: Result<(Vec<Tensor>, &Run)>) {
        let finished = outcome.map(|(outputs, &Run { waiting, planning, compute, .. })| Finished {
            outputs,
            queue: start - self.arrival + waiting,
            planning,
            compute,
        });
        // It fails only if nobody is listening any more.
        let _ = self.reply.send(finished);
    }
}

/// Takes the oldest job and those that can join it, or tells how long to wait for more.
pub fn take(lane: &Lane, waiting: &mut VecDeque<(Job, Place)>) -> Result<Vec<Job>, Duration> {
    let (oldest, _) = waiting.front().ok_or(Duration::MAX)?;
    let mut chosen = vec![0];
    let batching = lane.batching.filter(|_| !lane.rows_refuted.load(Relaxed) && oldest.rows() > 0);
    if let Some(Batching { max_rows, max_delay }) = batching {
        let mut room = max_rows.saturating_sub(oldest.rows());
        let mut some_left_behind = false;
        for (index, (job, _)) in waiting.iter().enumerate().skip(1) {
            if job.merges_with(oldest) && job.rows() <= room {
                room -= job.rows();
                chosen.push(index);
            } else {
                some_left_behind = true;
            }
        }
        // Waiting would hold up whoever cannot join.
        let patience = max_delay.saturating_sub(oldest.arrival.elapsed());
        if room > 0 && !some_left_behind && !patience.is_zero() {
            return Err(patience);
        }
    }
    let places = chosen.iter().enumerate().map(|(removed, index)| index - removed);
    Ok(places.filter_map(|place| waiting.remove(place)).map(|(job, _)| job).collect())
}

/// Answers every job. If anything is wrong with the batch they run one by one, so that a failure
/// reaches only the request that causes it.
///
/// Tells whether some job ran to its end.
pub fn run(model: &dyn Runnable, mut jobs: Vec<Job>) -> bool {
    jobs.retain(|job| !job.is_abandoned());
    let start = Instant::now();
    if jobs.len() > 1
        && let Ok(Some((run, parts))) = contain(|| run_together(model, &jobs))
    {
        for (job, outputs) in jobs.into_iter().zip(parts) {
            job.answer(start, Ok((outputs, &run)));
        }
        return true;
    }
    let mut succeeded = false;
    for mut job in jobs {
        let (start, inputs) = (Instant::now(), std::mem::take(&mut job.inputs));
        let outcome = contain(|| run_for(model, std::slice::from_ref(&job), inputs));
        succeeded |= outcome.is_ok();
        match outcome {
            Ok(mut run) => job.answer(start, Ok((std::mem::take(&mut run.outputs), &run))),
            Err(error) => job.answer(start, Err(error)),
        }
    }
    succeeded
}

/// A run goes on for as long as any of its jobs wants it.
fn run_for(model: &dyn Runnable, jobs: &[Job], inputs: Vec<Tensor>) -> Result<Run> {
    let all_abandoned = || jobs.iter().all(Job::is_abandoned);
    let mut options = RunOptions::default();
    options.is_cancelled = Some(&all_abandoned);
    options.deadline = jobs.iter().map(|job| job.deadline).max();
    model.run(inputs, &options)
}

/// The run and each job's outputs, or `None` if the outputs' rows are not the inputs' rows.
fn run_together(model: &dyn Runnable, jobs: &[Job]) -> Result<Option<(Run, Vec<Vec<Tensor>>)>> {
    let total = jobs.iter().map(Job::rows).sum();
    let inputs = (0..jobs[0].inputs.len()).map(|input| join(jobs, input, total));
    let run = run_for(model, jobs, inputs.collect::<Result<_>>()?)?;

    let lane = model.lane();
    let mut by_row = run.outputs.iter().all(|output| output.shape().first() == Some(&total));
    // Some other size may equal the batch's by chance, but it will not follow it to another size.
    if by_row && !lane.rows_confirmed.load(Relaxed) {
        let alone = run_for(model, jobs, jobs[0].inputs.clone())?;
        let mut pairs = alone.outputs.iter().zip(&run.outputs);
        by_row = pairs.all(|(own, all)| own.shape() == with_rows(all, jobs[0].rows()));
    }
    if !by_row {
        if !lane.rows_refuted.swap(true, Relaxed) {
            let reason = "an output's first dimension is not the batch";
            tracing::warn!(model = model.name(), reason, "requests will run singly");
        }
        return Ok(None);
    }
    lane.rows_confirmed.store(true, Relaxed);

    let (mut parts, mut first) = (Vec::new(), 0);
    for job in jobs {
        let own = run.outputs.iter().map(|output| cut(output, first, job.rows()));
        parts.push(own.collect::<Result<_>>()?);
        first += job.rows();
    }
    Ok(Some((run, parts)))
}

fn join(jobs: &[Job], input: usize, rows: usize) -> Result<Tensor> {
    let first = &jobs[0].inputs[input];
    with_element!(first.dtype(), T => {
        let parts = Vec::from_iter(jobs.iter().map(|job| elements::<T>(&job.inputs[input])));
        Ok(Tensor::new(with_rows(first, rows), parts.concat())?)
    })
}

fn cut(tensor: &Tensor, first: usize, rows: usize) -> Result<Tensor> {
    let row_bytes = tensor.as_bytes().len() / tensor.shape()[0];
    let bytes = &tensor.as_bytes()[first * row_bytes..][..rows * row_bytes];
    Ok(Tensor::from_bytes(tensor.dtype(), with_rows(tensor, rows), bytes)?)
}

fn with_rows(tensor: &Tensor, rows: usize) -> Vec<usize> {
    [&[rows], &tensor.shape()[1..]].concat()
}

/// A run owns all that it writes to, so nothing half done outlives a panic.
fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    outcome
        .unwrap_or_else(|_| Err(Error::internal("the run panicked; the server's log says where")))
}
