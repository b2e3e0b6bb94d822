//! An output in a folder, which appears whole or not at all.
//!
//! A hidden folder beside the outputs has a record of each, and their drafts. A record marks a path
//! as this command's, is locked while that is written, and then holds its [`Stamp`]. A draft's name
//! is fixed, so the run that resumes an interrupted one replaces what that has left.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::stamp::Stamp;

const HIDDEN_FOLDER: &str = ".sampan";
const RECORD: &str = "stamp";
const DRAFT: &str = "part";

/// The place of one document's output.
pub struct Target {
    pub file: PathBuf,
    /// The folder for its pictures, if the format has any.
    pub pictures: Option<PathBuf>,
    /// `None` if the output can never count as done.
    pub stamp: Option<Stamp>,
}

/// An output that is being written. Dropping it leaves the old one as it was.
pub struct Draft<'a> {
    target: &'a Target,
    record: File,
}

impl Target {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&*self.file].into_iter().chain(self.pictures.as_deref())
    }

    pub fn is_done(&self) -> bool {
        let recorded = fs::read_to_string(hidden(&self.file, RECORD)).unwrap_or_default();
        self.stamp.is_some_and(|stamp| stamp.to_string() == recorded) && self.file.is_file()
    }
}

/// Whether this command has written to `path`.
pub fn is_output(path: &Path) -> bool {
    hidden(path, RECORD).exists()
}

impl<'a> Draft<'a> {
    /// Starts a draft, and gives its empty file. Until it is committed the output is not done.
    pub fn of(target: &'a Target) -> io::Result<(Self, File)> {
        fs::create_dir_all(target.file.with_file_name(HIDDEN_FOLDER))?;
        let record =
            File::options().create(true).append(true).open(hidden(&target.file, RECORD))?;
        // Some network file systems have no locks, and one run at a time needs none.
        if let Err(TryLockError::WouldBlock) = record.try_lock() {
            return Err(io::Error::other("another run is writing it"));
        }
        if record.metadata()?.len() > 0 {
            record.set_len(0)?;
            record.sync_all()?;
        }
        let draft = Self { target, record };
        draft.discard()?;
        let file = File::create_new(hidden(&target.file, DRAFT))?;
        if let Ok(old) = target.file.metadata() {
            file.set_permissions(old.permissions())?;
        }
        Ok((draft, file))
    }

    pub fn add_picture(&self, name: &str, contents: &[u8]) -> io::Result<()> {
        let folder = hidden(self.target.pictures.as_ref().expect("the format has a folder"), DRAFT);
        fs::create_dir_all(&folder)?;
        let mut file = File::create(folder.join(name))?;
        file.write_all(contents)?;
        file.sync_all()
    }

    /// Puts the pictures in their place, then `file`, and then the stamp.
    pub fn commit(mut self, file: &File) -> io::Result<()> {
        file.sync_all()?;
        let Target { file: path, pictures, stamp } = self.target;
        if let Some(folder) = pictures {
            if folder.exists() {
                let old = pictures_in(folder)?;
                // The old text must not be left with another reading's pictures.
                if_found(fs::remove_file(path))?;
                old.iter().try_for_each(fs::remove_file)?;
                fs::remove_dir(folder)?;
            }
            if hidden(folder, DRAFT).exists() {
                File::create(hidden(folder, RECORD))?;
                fs::rename(hidden(folder, DRAFT), folder)?;
            }
        }
        fs::rename(hidden(path, DRAFT), path)?;
        stamp.map_or(Ok(()), |stamp| write!(self.record, "{stamp}"))
    }

    fn discard(&self) -> io::Result<()> {
        if let Some(folder) = &self.target.pictures {
            if_found(fs::remove_dir_all(hidden(folder, DRAFT)))?;
        }
        if_found(fs::remove_file(hidden(&self.target.file, DRAFT)))
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        let _ = self.discard();
    }
}

/// The files of a folder of pictures. It is an error if somebody has put anything else there.
fn pictures_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let picture = |entry: io::Result<fs::DirEntry>| {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        // A file manager leaves hidden files wherever it has looked.
        match path.extension() == Some("jpg".as_ref()) || name.as_encoded_bytes()[0] == b'.' {
            true => Ok(path),
            false => Err(io::Error::other(format!("{} would be lost", path.display()))),
        }
    };
    fs::read_dir(folder)?.map(picture).collect()
}

/// The record or the draft of the output at `path`.
fn hidden(path: &Path, extension: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(HIDDEN_FOLDER).join(name).with_added_extension(extension)
}

fn if_found(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
