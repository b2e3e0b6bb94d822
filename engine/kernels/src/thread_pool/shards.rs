//! Work stealing over a range of tasks.
//!
//! Each thread starts with a contiguous shard, so it gets the same part of one tensor after
//! another, which is still in its cache. One that runs out steals the far half of another's. Both
//! then go on through consecutive tasks, as a chain's line buffers need.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A range of unclaimed tasks, with both ends in one word.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard(AtomicU64);

impl Shard {
    fn set(&self, tasks: Range<usize>) {
        self.0.store(pack(tasks), Relaxed);
    }

    /// Leaves what `keep` keeps of the tasks, if there are any, and returns them as they were.
    fn shrink(&self, keep: impl Fn(Range<usize>) -> Range<usize>) -> Option<Range<usize>> {
        let shrunk =
            |word| Some(unpack(word)).filter(|tasks| !tasks.is_empty()).map(&keep).map(pack);
        self.0.fetch_update(Relaxed, Relaxed, shrunk).ok().map(unpack)
    }
}

fn pack(tasks: Range<usize>) -> u64 {
    (tasks.start as u64) << 32 | tasks.end as u64
}

fn unpack(word: u64) -> Range<usize> {
    (word >> 32) as usize..word as u32 as usize
}

/// Divides `0..tasks` evenly.
pub(super) fn deal(shards: &[Shard], tasks: usize) {
    assert!(u32::try_from(tasks).is_ok(), "a size overflows");
    for (index, shard) in shards.iter().enumerate() {
        shard.set(tasks * index / shards.len()..tasks * (index + 1) / shards.len());
    }
}

/// Claims a task for the thread `own`. A thread that has no shard steals one task at a time.
pub(super) fn claim(shards: &[Shard], own: usize) -> Option<usize> {
    let shard = shards.get(own);
    if let Some(tasks) = shard.and_then(|shard| shard.shrink(|tasks| tasks.start + 1..tasks.end)) {
        return Some(tasks.start);
    }
    let cut = |tasks: &Range<usize>| match shard {
        Some(_) => tasks.start + tasks.len() / 2,
        None => tasks.end - 1,
    };
    let mut victims = (own + 1..=own + shards.len()).map(|victim| &shards[victim % shards.len()]);
    let tasks = victims.find_map(|victim| victim.shrink(|tasks| tasks.start..cut(&tasks)))?;
    if let Some(shard) = shard {
        shard.set(cut(&tasks) + 1..tasks.end);
    }
    Some(cut(&tasks))
}
