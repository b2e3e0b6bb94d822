//! Whether a connection has a request in progress.
//!
//! Closing those that have had none for a while is one rule for a client that says nothing, one
//! that never ends its headers, and one that does not read its reply.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub struct Activity {
    /// When the connection's last request ended. Each request in progress shares it.
    last_end: Arc<Mutex<Instant>>,
    has_begun: AtomicBool,
}

/// A request in progress.
pub struct Busy(Arc<Mutex<Instant>>);

impl Activity {
    pub fn new() -> Self {
        Self { last_end: Arc::new(Mutex::new(Instant::now())), has_begun: AtomicBool::new(false) }
    }

    pub fn begin(&self) -> Busy {
        self.has_begun.store(true, Relaxed);
        Busy(self.last_end.clone())
    }

    /// Whether there has ever been a request.
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    pub async fn idle_for(&self, time: Duration) {
        loop {
            let idle = match Arc::strong_count(&self.last_end) {
                1 => self.last_end.lock().unwrap_or_else(PoisonError::into_inner).elapsed(),
                _ => Duration::ZERO,
            };
            if idle >= time {
                return;
            }
            tokio::time::sleep(time - idle).await;
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }
}
