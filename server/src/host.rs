//! What the server asks of the operating system and of the allocator.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

/// The container's limit if there is one, and otherwise the machine's memory.
pub fn total_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}

pub fn resident_memory() -> Option<u64> {
    let (mut system, own) = (System::new(), sysinfo::get_current_pid().ok()?);
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
    Some(system.process(own)?.memory())
}

/// The usual soft limit of 1024 open files would be reached before `--max-connections`.
pub fn allow_open_files(count: u64) -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < count) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(count), maximum })?;
    }
    Ok(())
}

/// Left alone, glibc raises these thresholds to the largest block that it has seen freed. Tensors
/// of ever-changing sizes then fragment its heaps, and the process grows.
#[allow(unsafe_code)]
pub fn keep_large_blocks_off_the_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these set two numbers, and are called before a second thread exists.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}

/// When dropped, hands the heap's free pages back to the system.
pub struct TrimHeap;

impl Drop for TrimHeap {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
