//! Work that is done side by side, and whose results are taken in order.

use std::sync::{Mutex, mpsc};
use std::thread;

/// The results that may be waiting or under way, for each worker. More than one lets the others go
/// on while the oldest job is slow.
const WINDOW: usize = 2;

/// Does `work` on each job in `workers` threads, and gives `take` the results in the jobs' order.
/// A job is drawn only when a worker is free, and no more are once `take` has returned.
pub fn map<J, T: Send>(
    jobs: impl Iterator<Item = J> + Send,
    workers: usize,
    work: impl Fn(J) -> T + Sync,
    take: impl FnOnce(&mut dyn Iterator<Item = T>),
) {
    let jobs = Mutex::new(jobs);
    // Each result has a channel of its own, and those are queued in the jobs' order.
    let (queue, queued) = mpsc::sync_channel(WINDOW * workers);
    let next_job = |queue: &mpsc::SyncSender<_>| {
        let mut jobs = jobs.lock().ok()?;
        let (result, pending) = mpsc::sync_channel(1);
        queue.send(pending).ok()?;
        Some((jobs.next()?, result))
    };
    thread::scope(|scope| {
        for queue in vec![queue; workers] {
            let (next_job, work) = (&next_job, &work);
            scope.spawn(move || {
                while let Some((job, result)) = next_job(&queue) {
                    let _ = result.send(work(job));
                }
            });
        }
        take(&mut queued.into_iter().map_while(|pending| pending.recv().ok()));
    });
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn jobs_run_side_by_side_and_their_results_keep_their_order() {
        let (together, mut results) = (Barrier::new(3), Vec::new());
        let work = |job| {
            together.wait();
            job
        };
        map(0..30, 3, work, |done| results.extend(done));
        assert_eq!(results, Vec::from_iter(0..30));
    }

    #[test]
    fn no_more_than_the_window_is_done_ahead() {
        let started = AtomicUsize::new(0);
        map(0.., 3, |_| started.fetch_add(1, Relaxed), |done| done.take(5).for_each(drop));
        assert!((5..=5 + 3 * WINDOW).contains(&started.into_inner()));
    }
}
