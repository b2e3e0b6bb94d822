//! Compiled kernels, kept on disk. The cache is only ever a shortcut: whatever goes wrong with it,
//! the source is compiled.

use std::fs;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::api::{Module, Nvrtc};
use super::source::Source;
use crate::error::Result;

/// Hands the cubin of `source`, and the names of its entry points, to `install`.
pub(super) fn load(
    nvrtc: &Nvrtc,
    folder: Option<&Path>,
    source: &Source,
    install: impl Fn(&[u8], &[String]) -> Result<Module>,
) -> Result<Module> {
    let (text, names) = (source.to_string(), Vec::from_iter(source.entry_names()));
    let key = format!("// {}\n{text}", nvrtc.identity());
    let path = folder.map(|folder| folder.join(format!("{:016x}.kernels", hash(key.as_bytes()))));

    let cached = path.as_deref().and_then(|path| read(path, &key));
    if let Some(module) = cached.and_then(|cubin| install(&cubin, &names).ok()) {
        return Ok(module);
    }
    let cubin = nvrtc.compile(&text)?;
    if let Some(path) = &path
        && let Err(cause) = write(path, &key, &cubin)
    {
        tracing::debug!("cannot keep the compiled kernels in {}: {cause}", path.display());
    }
    install(&cubin, &names)
}

/// A file holds its whole key, so that two that hash alike are told apart, then a checksum, as the
/// driver trusts what it is given, and then the cubin.
fn read(path: &Path, key: &str) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (checksum, cubin) = file.strip_prefix(key.as_bytes())?.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == hash(cubin)).then(|| cubin.to_vec())
}

fn write(path: &Path, key: &str, cubin: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(&[key.as_bytes(), &hash(cubin).to_le_bytes(), cubin].concat())?;
    file.persist(path)?;
    Ok(())
}

/// Another Rust may hash otherwise, which costs one compilation.
fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}
