//! The memory that runs keep their intermediate tensors in. It is reused, so that a run takes no
//! page faults, and given back once no run has needed it for a while.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use sampan_kernels::Buffer;

pub(super) struct Arenas {
    shared: Arc<Shared>,
}

struct Shared {
    patience: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Arena>,
    /// The sweeper has nothing to wait for, and must be woken when an arena comes back.
    sweeper_asleep: bool,
    closed: bool,
}

struct Arena {
    buffer: Buffer,
    /// The most that any run has used, which is how much is resident.
    touched: usize,
    expiry: Instant,
}

impl Arenas {
    /// An arena goes once no run has needed a fair part of it for `patience`.
    pub fn new(patience: Duration) -> io::Result<Self> {
        let shared =
            Arc::new(Shared { patience, state: Mutex::default(), changed: Condvar::new() });
        let sweeper = shared.clone();
        thread::Builder::new().name("sampan-sweeper".into()).spawn(move || sweeper.sweep())?;
        Ok(Self { shared })
    }

    /// Lends `work` that many bytes, aligned to a page. What they hold is arbitrary.
    pub fn lend<R>(&self, bytes: usize, work: impl FnOnce(&mut [u8]) -> R) -> io::Result<R> {
        if bytes == 0 {
            // Empty, yet aligned for every element type.
            return Ok(work(bytemuck::cast_slice_mut::<u64, u8>(&mut [])));
        }
        let now = Instant::now();
        let last = self.shared.lock().idle.pop();
        let mut arena = match last.filter(|last| last.buffer.len() >= bytes && last.expiry > now) {
            Some(arena) => arena,
            // Pages that are never touched cost nothing, so leave room to grow.
            None => Arena { buffer: Buffer::zeroed(bytes + bytes / 2)?, touched: 0, expiry: now },
        };
        let result = work(&mut arena.buffer[..bytes]);

        // Small runs do not keep alive what one large run left behind.
        arena.touched = arena.touched.max(bytes);
        if bytes >= arena.touched / 4 {
            arena.expiry = Instant::now() + self.shared.patience;
        }
        let mut state = self.shared.lock();
        state.idle.push(arena);
        if std::mem::take(&mut state.sweeper_asleep) {
            self.shared.changed.notify_one();
        }
        Ok(result)
    }
}

impl Drop for Arenas {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn sweep(&self) {
        let mut state = self.lock();
        while !state.closed {
            let now = Instant::now();
            state.idle.retain(|arena| arena.expiry > now);
            let next = state.idle.iter().map(|arena| arena.expiry - now).min();
            state.sweeper_asleep = next.is_none();
            let woken = self.changed.wait_timeout(state, next.unwrap_or(Duration::MAX));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arena_is_reused_while_it_is_large_enough() {
        let arenas = Arenas::new(Duration::from_secs(3600)).unwrap();
        arenas.lend(8192, |bytes| bytes[0] = 7).unwrap();
        assert_eq!(arenas.lend(100, |bytes| bytes[0]).unwrap(), 7);
        assert_eq!(arenas.lend(1 << 20, |bytes| bytes[0]).unwrap(), 0);
        assert_eq!(arenas.shared.lock().idle.len(), 1);
    }

    #[test]
    fn an_idle_arena_is_given_back() {
        let arenas = Arenas::new(Duration::from_millis(1)).unwrap();
        arenas.lend(8192, |_| ()).unwrap();
        let swept = (0..6000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            arenas.shared.lock().idle.is_empty()
        });
        assert!(swept);
    }

    #[test]
    fn memory_that_the_system_refuses_is_an_error() {
        assert!(Arenas::new(Duration::ZERO).unwrap().lend(1 << 61, |_| ()).is_err());
    }
}
