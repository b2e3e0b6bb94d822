//! Simulated threads, which tell how a run would scale on more cores than there are.
//!
//! One real thread runs every task, and times it. Each task goes to the simulated thread that is
//! free first, by the pool's own rules for stealing. Shared caches and memory bandwidth are not
//! modelled.

use std::mem::swap;
use std::time::{Duration, Instant};

use super::shards::{self, Shard};
use crate::buffer::Scratch;
use crate::chain::LineBuffers;

/// The time that it takes to post a job to spinning workers and to learn that they have finished.
const FORK_AND_JOIN: Duration = Duration::from_micros(2);

/// Runs all `tasks` with a thread for each of `lines`, and returns the time that they would take.
/// The threads share the rest of the `scratch`, which on a core of its own would be as warm.
pub(super) fn run(
    tasks: usize,
    lines: &mut [LineBuffers],
    scratch: &mut Scratch,
    body: impl Fn(usize, &mut Scratch),
) -> Duration {
    let shards = Vec::from_iter(lines.iter().map(|_| Shard::default()));
    shards::deal(&shards, tasks);
    let mut clocks = vec![Duration::ZERO; shards.len()];
    while let Some(thread) = (0..clocks.len()).min_by_key(|&thread| clocks[thread])
        && let Some(task) = shards::claim(&shards, thread)
    {
        let start = Instant::now();
        swap(&mut scratch.lines, &mut lines[thread]);
        body(task, scratch);
        swap(&mut scratch.lines, &mut lines[thread]);
        clocks[thread] += start.elapsed();
    }
    FORK_AND_JOIN + clocks.into_iter().max().unwrap_or_default()
}
