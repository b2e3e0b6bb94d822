//! What the scheduler knows of one model, and the places in its queue.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Batching;
use crate::service::cost::CostModel;
use crate::service::{Error, ErrorKind, Result};

/// What the scheduler knows of a model, also while none of its requests is about.
pub struct ModelQueue {
    capacity: usize,
    permits: Arc<Semaphore>,
    batching: Option<Batching>,
    /// Nanoseconds of running, on the scheduler's clock.
    pub(super) used: AtomicU64,
    /// What the first batch showed of whether the outputs' rows are the inputs' rows.
    pub(super) rows_confirmed: AtomicBool,
    pub(super) rows_refuted: AtomicBool,
    history: Mutex<History>,
}

#[derive(Default)]
pub(super) struct History {
    /// The times of runs, by the number of elements in their inputs.
    pub run_times: CostModel,
    /// The times of a pipeline's steps, by the number of pixels in its image.
    step_times: CostModel,
    /// The inputs' dimensions in the last run, if that was brief and will be again.
    pub brief_dims: Option<Vec<usize>>,
}

/// A place in a model's queue, which a request holds until it starts to run.
pub struct QueuePermit {
    _permit: Option<OwnedSemaphorePermit>,
    left: Arc<OnceLock<Instant>>,
}

/// A request's time in the queue, which is known even if its run never finishes.
pub struct QueueWait {
    began: Instant,
    ended: Arc<OnceLock<Instant>>,
}

impl ModelQueue {
    pub fn new(capacity: usize, batching: Option<Batching>) -> Self {
        Self {
            capacity,
            permits: Arc::new(Semaphore::new(capacity)),
            batching,
            used: AtomicU64::new(0),
            rows_confirmed: AtomicBool::new(false),
            rows_refuted: AtomicBool::new(false),
            history: Mutex::default(),
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn depth(&self) -> usize {
        self.capacity - self.permits.available_permits()
    }

    pub fn batching(&self) -> Option<Batching> {
        self.batching
    }

    /// How long a run may wait for its batch to fill.
    pub fn batch_delay(&self) -> Duration {
        self.batching.map(|batching| batching.max_delay).unwrap_or_default()
    }

    /// How long a step of a request of this size should take, or zero if none has run.
    pub fn step_time(&self, size: usize) -> Duration {
        Duration::from_secs_f64(self.history().step_times.estimate(size).unwrap_or_default().mean)
    }

    pub fn record_step(&self, size: usize, time: Duration) {
        self.history().step_times.record(size, time.as_secs_f64(), false);
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enter(&self) -> Result<QueuePermit> {
        let permit = self.permits.clone().try_acquire_owned().map_err(|_| {
            let problem = format_args!("{} requests wait for this model", self.capacity);
            Error::new(
                ErrorKind::Exhausted,
                format_args!("{problem}, the limit of --queue-capacity"),
            )
        });
        Ok(QueuePermit { _permit: Some(permit?), left: Arc::default() })
    }
}

impl QueuePermit {
    /// A permit for a run of a request that is under way, and must not be refused halfway.
    pub fn admitted() -> Self {
        Self { _permit: None, left: Arc::default() }
    }

    pub fn begin_wait(&self) -> QueueWait {
        QueueWait { began: Instant::now(), ended: self.left.clone() }
    }
}

impl Drop for QueuePermit {
    fn drop(&mut self) {
        self.left.get_or_init(Instant::now);
    }
}

impl QueueWait {
    pub fn length(&self) -> Duration {
        self.ended.get().map_or_else(Instant::now, |&end| end) - self.began
    }
}
