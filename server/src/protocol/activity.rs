//! Whether a connection has a request in progress.
//!
//! Closing those that have had none for a while is one rule for a client that says nothing, one
//! that never ends its headers, and one that does not read its reply.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// When a connection's last request ended. Each request in progress shares it.
pub struct Activity(Arc<Mutex<Instant>>);

/// A request in progress.
pub struct Busy(Arc<Mutex<Instant>>);

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub fn begin(&self) -> Busy {
        Busy(self.0.clone())
    }

    pub async fn idle_for(&self, time: Duration) {
        loop {
            let idle = match Arc::strong_count(&self.0) {
                1 => self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed(),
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
