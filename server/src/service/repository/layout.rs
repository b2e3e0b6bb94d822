//! Which models a path holds, what they are called, and whether their files have changed.

use std::cmp::Reverse;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sampan_engine::is_model;

/// The version of a model that has no numbered folders.
pub const ONLY_VERSION: u64 = 1;

/// A model on disk, not yet loaded.
pub struct Candidate {
    pub name: String,
    /// Where its `config.toml` would be.
    pub folder: PathBuf,
    /// The highest first, and never none.
    pub versions: Vec<(u64, PathBuf)>,
}

/// Changes whenever a file is written, added, removed or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp(u64);

impl Candidate {
    pub fn stamp(&self) -> Stamp {
        stamp(self.versions.iter().map(|(_, path)| folder_of(path)).chain([&*self.folder]))
    }

    /// Of the version at `path`, and of the files that all versions share.
    pub fn stamp_of(&self, path: &Path) -> Stamp {
        stamp([folder_of(path), &self.folder])
    }
}

/// `path` is a program file, a model's folder, one model's folder of versions, or a folder of
/// `NAME/` and `NAME/VERSION/` models.
pub fn discover(path: &Path) -> Result<Vec<Candidate>> {
    if !is_model(path) {
        let folders = subfolders(path)?;
        if folders.is_empty() || !folders.iter().all(|folder| version_of(folder).is_some()) {
            return Ok(folders.iter().map(|folder| candidate(folder)).collect());
        }
    }
    Ok(vec![candidate(path)])
}

/// Whatever has no versions is taken for a model, so that loading it says what is wrong with it.
fn candidate(path: &Path) -> Candidate {
    let folders = subfolders(path).unwrap_or_default();
    let numbered = folders.into_iter().filter_map(|folder| Some((version_of(&folder)?, folder)));
    let mut versions = Vec::from_iter(numbered);
    versions.sort_by_key(|&(version, _)| Reverse(version));
    versions.dedup_by_key(|&mut (version, _)| version);
    if versions.is_empty() || is_model(path) {
        versions = vec![(ONLY_VERSION, path.to_owned())];
    }
    Candidate { name: name_of(path), folder: folder_of(path).to_owned(), versions }
}

fn folder_of(path: &Path) -> &Path {
    match path.parent().filter(|_| path.is_file()) {
        Some(parent) if parent == "" => Path::new("."),
        Some(parent) => parent,
        None => path,
    }
}

fn stamp<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Stamp {
    let mut hasher = DefaultHasher::new();
    for folder in folders {
        folder.hash(&mut hasher);
        // What cannot be read counts as missing, and loading says why.
        for path in entries(folder).unwrap_or_default() {
            if let Some(file) = fs::metadata(&path).ok().filter(Metadata::is_file) {
                // Unlike the time of modification, these cannot be copied with a file.
                (path, file.len(), file.ino(), file.ctime(), file.ctime_nsec()).hash(&mut hasher);
            }
        }
    }
    Stamp(hasher.finish())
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

fn subfolders(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(entries(folder)?.into_iter().filter(|path| path.is_dir()).collect())
}

/// In order of name, without the hidden ones.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    let visible = entries.iter().filter(|e| !e.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths = Vec::from_iter(visible.map(|e| e.path()));
    paths.sort();
    Ok(paths)
}
