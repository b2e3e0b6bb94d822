//! Settings. Start from `default()` and set the fields that should differ.

use std::num::NonZeroUsize;

/// What all the models of an [`Engine`](crate::Engine) share.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EngineOptions {
    /// How many threads compute at once, over all runs. The default is one for each core that the
    /// process may use, by its affinity and its cgroup's quota.
    pub threads: Option<NonZeroUsize>,
    /// The most bytes that the primitive cache holds, over all models. The default is 256 MiB.
    pub cache_bytes: usize,
    /// The most bytes of host memory that models' weights and runs' arenas and results take
    /// together. A run waits until its part fits. The default is no limit.
    pub memory_limit: Option<usize>,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self { threads: None, cache_bytes: 256 << 20, memory_limit: None }
    }
}

/// What is chosen for each model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LoadOptions {
    /// For how many sets of input shapes the primitive cache keeps a plan. The default is 64, and
    /// 0 sets no limit on their number.
    pub cache_capacity: usize,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { cache_capacity: 64 }
    }
}
