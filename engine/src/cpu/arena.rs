//! The memory that runs keep their intermediate tensors in, and the limit that it stays under.
//!
//! An arena is reused, so that a run takes no page faults. It is given back once no run has needed
//! it for a while, or as soon as a run needs the room.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use sampan_kernels::Buffer;

use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::plan::Peak;
use crate::run::RunOptions;
use crate::tensor::{Storage, Tensor};

/// Fresh memory for a result of this size or more would cost many page faults.
const MIN_REUSED_RESULT: usize = 1 << 20;

/// How often a run that waits for memory looks whether it is still wanted.
const POLL: Duration = Duration::from_millis(10);

/// What counts against [`EngineOptions::memory_limit`](crate::EngineOptions::memory_limit) now.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// The weights of the models that are loaded.
    pub weight_bytes: usize,
    /// The arenas and results of the runs that are under way.
    pub running_bytes: usize,
    /// Arenas, and the room of large results, that are kept for the next run.
    pub idle_bytes: usize,
    /// Runs that wait for room.
    pub waiting_runs: usize,
}

pub(crate) struct Arenas {
    shared: Arc<Shared>,
}

struct Shared {
    limit: usize,
    patience: Duration,
    state: Mutex<State>,
    room_made: Condvar,
    sweep_due: Condvar,
}

#[derive(Default)]
struct State {
    weights: usize,
    leased: usize,
    idle: Vec<Arena>,
    /// The memory of large results that their callers have dropped.
    spare: Vec<Arena>,
    /// Runs are let in by order of arrival, so that small ones cannot starve a large one.
    line: VecDeque<u64>,
    tickets: u64,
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

/// One run's share of the limit, with its arena.
pub(crate) struct Lease<'a> {
    shared: &'a Arc<Shared>,
    arena: Option<Arena>,
    arena_bytes: usize,
    charged: usize,
}

/// One model's share of the limit.
pub(crate) struct Weights {
    shared: Arc<Shared>,
    bytes: usize,
}

impl Arenas {
    /// An arena goes once no run has needed a fair part of it for `patience`.
    pub fn new(limit: usize, patience: Duration) -> io::Result<Self> {
        let (state, room_made, sweep_due) = Default::default();
        let shared = Arc::new(Shared { limit, patience, state, room_made, sweep_due });
        let sweeper = shared.clone();
        thread::Builder::new().name("sampan-sweeper".into()).spawn(move || sweeper.sweep())?;
        Ok(Self { shared })
    }

    pub fn hold_weights(&self, bytes: usize) -> Result<Weights> {
        let mut state = self.shared.lock();
        self.shared.check(&state, bytes)?;
        state.weights += bytes;
        state.free_idle(self.shared.limit);
        Ok(Weights { shared: self.shared.clone(), bytes })
    }

    /// Fails if `peak` would not fit even with nothing else running.
    pub fn check(&self, peak: Peak) -> Result<()> {
        self.shared.check(&self.shared.lock(), peak.total())
    }

    /// Waits until `peak` fits, for as long as `options` let it.
    pub fn lease(&self, peak: Peak, options: &RunOptions) -> Result<Lease<'_>> {
        let shared = &self.shared;
        let mut lease = Lease { shared, arena: None, arena_bytes: 0, charged: 0 };
        let mut state = shared.lock();
        state.tickets += 1;
        let ticket = state.tickets;
        state.line.push_back(ticket);
        let outcome = loop {
            if let Err(refusal) = shared.check(&state, peak.total()) {
                break Err(refusal);
            }
            if state.line[0] == ticket && peak.total() <= shared.room(&state) {
                break lease.take(&mut state, peak);
            }
            drop(shared.room_made.wait_timeout(state, POLL));
            // Without the lock, as this calls the caller's code.
            let wanted = options.check();
            state = shared.lock();
            if wanted.is_err() {
                break wanted;
            }
        };
        state.line.retain(|&other| other != ticket);
        shared.wake_line(state);
        outcome.map(|()| lease)
    }

    pub fn stats(&self) -> MemoryStats {
        let state = self.shared.lock();
        MemoryStats {
            weight_bytes: state.weights,
            running_bytes: state.leased,
            idle_bytes: state.idle_bytes(),
            waiting_runs: state.line.len(),
        }
    }
}

impl Drop for Arenas {
    fn drop(&mut self) {
        self.shared.lock().closed = true;
        self.shared.sweep_due.notify_one();
    }
}

impl Lease<'_> {
    /// As many bytes as were asked for, aligned for every element type. They hold anything.
    pub fn arena(&mut self) -> &mut [u8] {
        match &mut self.arena {
            Some(arena) => &mut arena.buffer[..self.arena_bytes],
            None => bytemuck::cast_slice_mut::<u64, u8>(&mut []),
        }
    }

    /// Room for a result, which this share covers. It holds anything.
    pub fn result(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let bytes = shape.iter().product::<usize>() * dtype.size();
        if bytes < MIN_REUSED_RESULT {
            return Tensor::zeros(dtype, shape).map_err(|fault| Error::ResourceExhausted(fault.0));
        }
        let mut state = self.shared.lock();
        let suits = |spare: &Arena| spare.buffer.len() >= bytes && spare.touched <= 2 * bytes;
        // One that does not suit makes way, so there are never more than were once in use together.
        let found = state.spare.iter().rposition(suits).unwrap_or(0);
        let spare = (found < state.spare.len()).then(|| state.spare.remove(found));
        drop(state);
        let mut room = spare.filter(suits).map_or_else(|| Arena::new(bytes, Instant::now()), Ok)?;
        room.touched = room.touched.max(bytes);
        Ok(Tensor::over(
            dtype,
            shape,
            Loan { room: Some(room), bytes, shared: self.shared.clone() },
        ))
    }

    /// Trades this share for another, ahead of the line. It never waits: two runs that each held
    /// memory and waited for more would wait for ever.
    pub fn renew(&mut self, peak: Peak) -> Result<()> {
        let (shared, needed) = (self.shared, peak.total());
        let mut state = shared.lock();
        self.release(&mut state);
        let outcome = shared.check(&state, needed).and_then(|()| match shared.room(&state) {
            available if available < needed => Err(Error::MemoryBusy { needed, available }),
            _ => self.take(&mut state, peak),
        });
        shared.wake_line(state);
        outcome
    }

    fn take(&mut self, state: &mut State, peak: Peak) -> Result<()> {
        if peak.arena > 0 {
            let (now, room) = (Instant::now(), self.shared.room(state) - peak.tensors);
            let suits = |last: &Arena| {
                last.buffer.len() >= peak.arena && last.touched <= room && last.expiry > now
            };
            let mut arena = match state.idle.pop().filter(suits) {
                Some(arena) => arena,
                None => Arena::new(peak.arena, now)?,
            };
            arena.touched = arena.touched.max(peak.arena);
            self.arena = Some(arena);
        }
        self.arena_bytes = peak.arena;
        self.charged = peak.tensors + self.arena.as_ref().map_or(0, |arena| arena.touched);
        state.leased += self.charged;
        state.free_idle(self.shared.limit);
        Ok(())
    }

    fn release(&mut self, state: &mut State) {
        state.leased -= std::mem::take(&mut self.charged);
        let Some(mut arena) = self.arena.take() else { return };
        // Small runs do not keep alive what one large run left behind.
        if self.arena_bytes >= arena.touched / 4 {
            arena.expiry = Instant::now() + self.shared.patience;
        }
        state.idle.push(arena);
        self.shared.wake_sweeper(state);
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let shared = self.shared;
        let mut state = shared.lock();
        self.release(&mut state);
        shared.wake_line(state);
    }
}

/// A result's memory, which comes back once the last clone of its tensor is dropped.
struct Loan {
    room: Option<Arena>,
    bytes: usize,
    shared: Arc<Shared>,
}

impl Storage for Loan {
    fn bytes(&self) -> &[u8] {
        self.room.as_ref().map_or(&[], |room| &room.buffer[..self.bytes])
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.room.as_mut().map(|room| &mut room.buffer[..self.bytes])
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (mut state, expiry) = (self.shared.lock(), Instant::now() + self.shared.patience);
        if let Some(room) = self.room.take().filter(|_| !state.closed) {
            state.spare.push(Arena { expiry, ..room });
            state.free_idle(self.shared.limit);
            self.shared.wake_sweeper(&mut state);
        }
    }
}

impl Drop for Weights {
    fn drop(&mut self) {
        self.shared.lock().weights -= self.bytes;
    }
}

impl Arena {
    fn new(bytes: usize, expiry: Instant) -> Result<Self> {
        // Pages that are never touched cost nothing, so leave room to grow.
        let buffer = Buffer::zeroed(bytes + bytes / 2).map_err(|cause| {
            Error::ResourceExhausted(format!("these inputs need {bytes} bytes of memory: {cause}"))
        })?;
        Ok(Self { buffer, touched: 0, expiry })
    }
}

impl State {
    fn idle_bytes(&self) -> usize {
        self.idle.iter().chain(&self.spare).map(|arena| arena.touched).sum()
    }

    fn free_idle(&mut self, limit: usize) {
        while self.idle_bytes() > limit.saturating_sub(self.weights + self.leased) {
            let kept = if self.spare.is_empty() { &mut self.idle } else { &mut self.spare };
            kept.remove(0);
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check(&self, state: &State, needed: usize) -> Result<()> {
        let available = self.limit - state.weights;
        if needed <= available { Ok(()) } else { Err(Error::OverMemoryLimit { needed, available }) }
    }

    /// Idle arenas are in nobody's way.
    fn room(&self, state: &State) -> usize {
        (self.limit - state.weights).saturating_sub(state.leased)
    }

    fn wake_line(&self, state: MutexGuard<State>) {
        if !state.line.is_empty() {
            self.room_made.notify_all();
        }
    }

    fn wake_sweeper(&self, state: &mut State) {
        if std::mem::take(&mut state.sweeper_asleep) {
            self.sweep_due.notify_one();
        }
    }

    fn sweep(&self) {
        let mut state = self.lock();
        while !state.closed {
            let now = Instant::now();
            state.idle.retain(|arena| arena.expiry > now);
            state.spare.retain(|room| room.expiry > now);
            let next = state.idle.iter().chain(&state.spare).map(|arena| arena.expiry - now).min();
            state.sweeper_asleep = next.is_none();
            let woken = self.sweep_due.wait_timeout(state, next.unwrap_or(Duration::MAX));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arenas(limit: usize) -> Arenas {
        Arenas::new(limit, Duration::from_secs(3600)).unwrap()
    }

    fn lease(arenas: &Arenas, arena: usize, tensors: usize) -> Result<Lease<'_>> {
        arenas.lease(Peak { arena, tensors }, &RunOptions::default())
    }

    fn eventually(condition: impl Fn() -> bool) {
        assert!((0..60_000).any(|_| {
            thread::sleep(Duration::from_millis(1));
            condition()
        }));
    }

    #[test]
    fn an_arena_is_reused_while_it_is_large_enough() {
        let arenas = arenas(usize::MAX);
        lease(&arenas, 8192, 0).unwrap().arena()[0] = 7;
        assert_eq!(lease(&arenas, 100, 0).unwrap().arena()[0], 7);
        assert_eq!(lease(&arenas, 1 << 20, 0).unwrap().arena()[0], 0);
        assert_eq!(arenas.stats(), MemoryStats { idle_bytes: 1 << 20, ..Default::default() });
    }

    #[test]
    fn a_large_result_takes_the_room_of_one_that_was_dropped() {
        let (arenas, size) = (arenas(usize::MAX), MIN_REUSED_RESULT);
        let lease = lease(&arenas, 0, 0).unwrap();
        let mut first = lease.result(DType::U8, &[size]).unwrap();
        first.bytes_mut()[0] = 7;
        let second = lease.result(DType::U8, &[size]).unwrap();
        assert_eq!(second.as_bytes()[0], 0);
        drop(first);
        assert_eq!(lease.result(DType::U8, &[size + 1]).unwrap().as_bytes()[0], 7);
        drop(lease.result(DType::U8, &[8 * size]));
        assert_eq!(arenas.stats().idle_bytes, 8 * size);
    }

    #[test]
    fn an_idle_arena_is_given_back() {
        let arenas = Arenas::new(usize::MAX, Duration::from_millis(1)).unwrap();
        drop(lease(&arenas, 8192, 0).unwrap());
        eventually(|| arenas.stats().idle_bytes == 0);
    }

    #[test]
    fn memory_that_the_system_refuses_is_an_error() {
        let arenas = arenas(usize::MAX);
        assert!(matches!(lease(&arenas, 1 << 61, 0), Err(Error::ResourceExhausted(_))));
        assert_eq!(arenas.stats(), MemoryStats::default());
    }

    #[test]
    fn idle_arenas_make_way() {
        let arenas = arenas(1000);
        drop([lease(&arenas, 500, 0).unwrap(), lease(&arenas, 500, 0).unwrap()]);
        let _running = lease(&arenas, 100, 800).unwrap();
        assert_eq!(arenas.stats(), MemoryStats { running_bytes: 900, ..Default::default() });
    }

    #[test]
    fn a_small_run_does_not_pass_a_large_one_that_waits() {
        let (arenas, order) = (arenas(1000), Mutex::new(Vec::new()));
        let running = lease(&arenas, 600, 0).unwrap();
        thread::scope(|scope| {
            for (ahead, bytes) in [900, 200].into_iter().enumerate() {
                let (arenas, order) = (&arenas, &order);
                scope.spawn(move || {
                    let _lease = lease(arenas, bytes, 0).unwrap();
                    order.lock().unwrap().push(bytes);
                });
                eventually(|| arenas.stats().waiting_runs == ahead + 1);
            }
            drop(running);
        });
        assert_eq!(order.into_inner().unwrap(), [900, 200]);
    }

    #[test]
    fn a_run_that_is_cancelled_leaves_the_line() {
        let arenas = arenas(1000);
        let _running = lease(&arenas, 600, 0).unwrap();
        let options = RunOptions { is_cancelled: Some(&|| true), ..Default::default() };
        let outcome = arenas.lease(Peak { arena: 600, tensors: 0 }, &options);
        assert!(matches!(outcome, Err(Error::Cancelled)));
        assert_eq!(arenas.stats().waiting_runs, 0);
    }

    #[test]
    fn a_later_segment_fails_rather_than_waits() {
        let arenas = arenas(1000);
        let (_other, mut own) = (lease(&arenas, 600, 0).unwrap(), lease(&arenas, 300, 0).unwrap());
        own.renew(Peak { arena: 300, tensors: 100 }).unwrap();
        let outcome = own.renew(Peak { arena: 500, tensors: 0 });
        assert!(matches!(outcome, Err(Error::MemoryBusy { needed: 500, available: 400 })));
    }
}
