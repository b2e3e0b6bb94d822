//! What an output was made from, by which a later run knows that it need not be made again.

use std::fmt::{self, Debug, Display};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A digest of files and settings. If the hash changes with Rust's version, that only costs a
/// rerun.
#[derive(Debug, Clone, Copy)]
pub struct Stamp(u64);

impl Stamp {
    /// A file counts by its real path, its size and the time of its last change. None is read.
    pub fn of(files: &[impl AsRef<Path>], settings: impl Debug) -> Self {
        let mut hasher = DefaultHasher::new();
        for path in files.iter().map(AsRef::as_ref) {
            let state = path.metadata().map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
            (path.canonicalize().ok(), state.ok()).hash(&mut hasher);
        }
        format!("{settings:?}").hash(&mut hasher);
        Self(hasher.finish())
    }
}

impl Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
