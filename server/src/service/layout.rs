//! Which models a path holds, and what they are called.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sampan_engine::is_model;

/// The version of a model that has no numbered folders.
pub const ONLY_VERSION: u64 = 1;

/// A model on disk, not yet loaded.
pub struct Candidate {
    pub name: String,
    /// The highest first, and never none.
    pub versions: Vec<(u64, PathBuf)>,
}

pub enum Layout {
    /// A program file, a model's folder, or one model's folder of versions.
    Single(Candidate),
    /// A folder of `NAME/` or `NAME/VERSION/` models.
    Several(Vec<Candidate>),
}

pub fn discover(path: &Path) -> Result<Layout> {
    if !is_model(path) {
        let folders = subfolders(path)?;
        if folders.is_empty() || !folders.iter().all(|folder| version_of(folder).is_some()) {
            return Ok(Layout::Several(folders.iter().map(|folder| candidate(folder)).collect()));
        }
    }
    Ok(Layout::Single(candidate(path)))
}

/// Whatever has no versions is taken for a model, so that loading it says what is wrong with it.
fn candidate(path: &Path) -> Candidate {
    let folders = subfolders(path).unwrap_or_default();
    let numbered = folders.into_iter().filter_map(|folder| Some((version_of(&folder)?, folder)));
    let mut versions = Vec::from_iter(numbered);
    versions.sort_by_key(|&(version, _)| Reverse(version));
    if versions.is_empty() || is_model(path) {
        versions = vec![(ONLY_VERSION, path.to_owned())];
    }
    Candidate { name: name_of(path), versions }
}

fn name_of(path: &Path) -> String {
    // `.` and `..` must be resolved, but a link keeps its own name.
    let resolved = path.file_name().is_none().then(|| path.canonicalize().ok()).flatten();
    let path = resolved.as_deref().unwrap_or(path);
    let name = if path.is_file() { path.file_stem() } else { path.file_name() };
    name.map_or("model".into(), |name| name.to_string_lossy().into_owned())
}

fn version_of(folder: &Path) -> Option<u64> {
    folder.file_name()?.to_str()?.parse().ok()
}

/// In order of name, without the hidden ones.
fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    let visible = entries.iter().filter(|e| !e.file_name().as_encoded_bytes().starts_with(b"."));
    let mut folders = Vec::from_iter(visible.map(|e| e.path()).filter(|path| path.is_dir()));
    folders.sort();
    Ok(folders)
}
