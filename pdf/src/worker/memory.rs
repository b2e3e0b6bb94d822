//! The child's memory: its limit, its size, and files that are mapped so as not to add to it.

use std::fs::{self, File};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use memmap2::{Mmap, UncheckedAdvice};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Address space for what is not allocated: the program, fonts, and the allocator's reserves.
const SPARE_ADDRESS_SPACE: u64 = 1 << 30;
const TRIM_INTERVAL: Duration = Duration::from_millis(4);
/// A file of this size is left to become resident, which costs less than trimming it.
const SMALL_FILE: usize = 8 << 20;

/// Forbids core dumps, and allocations beyond `bytes`.
pub fn limit(bytes: u64, file: &File) -> io::Result<()> {
    let lower = |resource, value: u64| {
        let value = Some(getrlimit(resource).current.map_or(value, |old| old.min(value)));
        setrlimit(resource, Rlimit { current: value, maximum: value })
    };
    lower(Resource::Core, 0)?;
    // Where memory runs out, Linux is to end a child and not its parent. Other systems lack the
    // file.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    // A core dump that is piped to a program ignores the limit on its size.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    lower(Resource::Data, bytes)?;
    // Some sandboxes apply the limit on data to `brk` alone.
    lower(Resource::As, bytes.saturating_add(file.metadata()?.len() + SPARE_ADDRESS_SPACE))?;
    Ok(())
}

/// The resident bytes that no file backs, or 0 on a system that does not say.
pub fn private_bytes() -> u64 {
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages: Vec<u64> = statm.split(' ').map_while(|field| field.parse().ok()).collect();
    match pages[..] {
        [_, resident, shared, ..] => {
            resident.saturating_sub(shared) * rustix::param::page_size() as u64
        }
        _ => 0,
    }
}

/// A file that is mapped for reading.
pub struct Mapping(Mmap);

#[expect(unsafe_code, reason = "hayro needs a file as one slice, and a copy would cost its size")]
impl Mapping {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: Nothing in this process writes to the file. Another process might, which could
        // crash this one or spoil its answers. The parent is ready for both.
        unsafe { Mmap::map(file) }.map(Self)
    }

    /// Runs `work`, and meanwhile gives back the pages that it touches. Repairing a file reads all
    /// of it, so trimming only afterwards would leave a peak as large as the file.
    pub fn trim_during<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.0.len() <= SMALL_FILE {
            return work();
        }
        let (running, stopped) = mpsc::channel::<()>();
        let trimmer = move || {
            while stopped.recv_timeout(TRIM_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                self.trim();
            }
            self.trim();
        };
        thread::scope(|scope| {
            // The work is right without the thread, if there is none to be had.
            let _ = thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, trimmer);
            let result = work();
            drop(running);
            result
        })
    }

    /// Gives back the resident pages of a large file.
    pub fn trim(&self) {
        if self.0.len() <= SMALL_FILE {
            return;
        }
        // SAFETY: The mapping is shared and read-only, so a dropped page comes back unchanged.
        let _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
