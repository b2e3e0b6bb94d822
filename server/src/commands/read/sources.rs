//! The documents that a command line names, itself or by their folders.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use sampan_pipelines::{Document, FileBytes, has_signature};

use super::draft::is_output;
use super::summary::Failure;

/// The extensions of files that are meant to be documents, whether or not they can be read.
const EXTENSIONS: [&str; 22] = [
    "avif", "bmp", "djvu", "gif", "heic", "heif", "j2k", "jfif", "jp2", "jpeg", "jpg", "jpx",
    "jxl", "pbm", "pdf", "pgm", "png", "pnm", "ppm", "tif", "tiff", "webp",
];

pub struct Source {
    /// The path as it was given or found.
    pub path: PathBuf,
    /// The path from the folder that was given, or else the file's name.
    pub name: PathBuf,
}

#[derive(Default)]
pub struct Sources {
    pub files: Vec<Source>,
    pub failures: Vec<Failure>,
    /// The number of files in folders that are not documents, beside those that are hidden.
    pub passed_over: usize,
    /// Whether the command line is of a kind that gives several files. The form of the output goes
    /// by this, so that it does not change with the number of files in a folder.
    pub may_be_several: bool,
    /// The real path of the output folder, if it exists.
    output: Option<PathBuf>,
}

impl Source {
    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// The file's contents. Those of a pipe are first copied to a file with no name.
    pub fn open(&self) -> Result<FileBytes> {
        let mut file = match self.is_stdin() {
            true => io::stdin().as_fd().try_clone_to_owned()?.into(),
            false => File::open(&self.path)?,
        };
        if file.metadata()?.is_file() {
            return Ok(FileBytes::on_disk(file)?);
        }
        // A stream that is no document may have no end, and its start is enough to refuse it.
        let start = read_start(&file)?;
        if !has_signature(&start) {
            return Ok(FileBytes::in_memory(start));
        }
        let mut copy = tempfile::tempfile().or_else(|_| sampan_pdf::anonymous_file(&[]))?;
        io::copy(&mut start.chain(&mut file), &mut copy).context("cannot keep a copy of it")?;
        Ok(FileBytes::on_disk(copy)?)
    }
}

impl Sources {
    pub fn find(paths: &[PathBuf], output: Option<&Path>) -> Self {
        let output = output.and_then(|folder| folder.canonicalize().ok());
        let mut all = Self { output, may_be_several: paths.len() > 1, ..Self::default() };
        for path in paths {
            let name = path.file_name().unwrap_or_default().into();
            let source = Source { path: path.clone(), name };
            match path.metadata() {
                _ if source.is_stdin() => all.files.push(Source { name: "stdin".into(), ..source }),
                Ok(metadata) if metadata.is_dir() => all.add_folder(path),
                Ok(_) => all.files.push(source),
                Err(error) => all.failures.push(Failure::new(path, error)),
            }
        }
        all
    }

    fn add_folder(&mut self, folder: &Path) {
        self.may_be_several = true;
        let before = (self.files.len(), self.failures.len());
        if let Err(error) = self.search(folder, Path::new(""), &[]) {
            self.failures.push(Failure::new(folder, error));
        }
        if (self.files.len(), self.failures.len()) == before {
            self.failures.push(Failure::new(folder, anyhow!("the folder has no PDF or image")));
        }
    }

    /// Adds what is in `folder`. `outer` has the real path of each folder that led to it.
    fn search(&mut self, folder: &Path, name: &Path, outer: &[PathBuf]) -> io::Result<()> {
        let real = folder.canonicalize()?;
        let leads_back = outer.iter().any(|outer| outer.starts_with(&real));
        if leads_back || !outer.is_empty() && self.output.as_ref() == Some(&real) {
            return Ok(());
        }
        // Outputs may be written beside their documents, and must not become documents in turn.
        let has_outputs = self.output.as_ref().is_some_and(|output| real.starts_with(output));
        let outer = [outer, &[real]].concat();

        let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(|entry| (natural_key(entry), entry.clone()));
        for entry in entries {
            let (path, name) = (folder.join(&entry), name.join(&entry));
            if entry.as_encoded_bytes().starts_with(b".") || has_outputs && is_output(&path) {
                continue;
            }
            let added = match path.is_dir() {
                true => self.search(&path, &name, &outer),
                false => is_document(&path).map(|is_document| match is_document {
                    true => self.files.push(Source { path: path.clone(), name }),
                    false => self.passed_over += 1,
                }),
            };
            self.failures.extend(added.err().map(|error| Failure::new(&path, error)));
        }
        Ok(())
    }
}

/// Whether a file in a folder is meant to be a document, by its extension or by its first bytes.
fn is_document(path: &Path) -> io::Result<bool> {
    let extension = path.extension().unwrap_or_default();
    let is_named_so = EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known));
    match path.metadata() {
        Ok(file) if file.is_file() && is_named_so => Ok(true),
        Ok(file) if file.is_file() => {
            // A note may speak of PDF's signature, or begin as PNM does with "P1 ".
            let start = read_start(&File::open(path)?)?;
            let may_be_note = Document::is_pdf(&start) || start.starts_with(b"P");
            Ok(start.starts_with(b"%PDF-") || has_signature(&start) && !may_be_note)
        }
        // Opening a pipe would wait for a writer.
        Ok(_) if is_named_so => Err(io::Error::other("it is not a regular file")),
        Err(error) if is_named_so || error.kind() == io::ErrorKind::PermissionDenied => Err(error),
        _ => Ok(false),
    }
}

fn read_start(file: &File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(sampan_pipelines::SIGNATURE_BYTES as u64).read_to_end(&mut start)?;
    Ok(start)
}

/// A key by which `page2` comes before `Page10`: the name in lower case, with its numbers padded.
fn natural_key(name: &OsStr) -> Vec<u8> {
    const DIGITS: usize = 20;
    let mut key = Vec::new();
    for run in name.as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
        let zeros = if run[0].is_ascii_digit() { DIGITS.saturating_sub(run.len()) } else { 0 };
        key.resize(key.len() + zeros, b'0');
        key.extend(run.iter().map(u8::to_ascii_lowercase));
    }
    key
}
