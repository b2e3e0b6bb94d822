//! A file's contents, which are in memory or are read from disk a range at a time.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::error::{Error, Result};

/// The contents of a file that may be too large to hold. Clones share them, and any number of
/// threads may read at once.
#[derive(Clone)]
pub struct FileBytes(Storage);

#[derive(Clone)]
enum Storage {
    Memory(Arc<dyn AsRef<[u8]> + Send + Sync>),
    Disk { file: Arc<File>, len: u64 },
}

/// A borrowed [`FileBytes`], which a plain slice can be too.
#[derive(Clone, Copy)]
pub(crate) enum FileView<'a> {
    Memory(&'a [u8]),
    Disk { file: &'a File, len: u64 },
}

/// A [`FileView`] as a stream, with a position of its own.
pub(crate) struct FileCursor<'a> {
    view: FileView<'a>,
    position: u64,
}

impl FileBytes {
    /// Contents that are already in memory.
    pub fn in_memory(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self(Storage::Memory(Arc::new(bytes)))
    }

    /// Contents that stay on disk. A pipe is refused, since it cannot be read by position.
    pub fn on_disk(file: File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        Ok(Self(Storage::Disk { file: Arc::new(file), len: metadata.len() }))
    }

    /// The length in bytes. That of a file on disk is the one it had when it was opened.
    pub fn len(&self) -> u64 {
        self.view().len()
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes of `range`, as far as the file goes. Those from disk are a copy.
    pub fn read(&self, range: Range<u64>) -> io::Result<Cow<'_, [u8]>> {
        self.view().read(range)
    }

    /// The same contents in memory.
    pub(crate) fn into_memory(self) -> io::Result<Self> {
        match self.0 {
            Storage::Memory(_) => Ok(self),
            Storage::Disk { .. } => Ok(Self::in_memory(self.read(0..u64::MAX)?.into_owned())),
        }
    }

    /// The same contents as a file that another process can be given.
    pub(crate) fn to_file(&self) -> Result<File> {
        match self.view() {
            FileView::Memory(bytes) => Ok(sampan_pdf::anonymous_file(bytes)?),
            FileView::Disk { file, .. } => file.try_clone().map_err(Error::unreadable_file),
        }
    }

    pub(crate) fn view(&self) -> FileView<'_> {
        match &self.0 {
            Storage::Memory(bytes) => FileView::Memory((**bytes).as_ref()),
            Storage::Disk { file, len } => FileView::Disk { file, len: *len },
        }
    }
}

impl<'a> FileView<'a> {
    pub fn len(self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Disk { len, .. } => len,
        }
    }

    /// The part of `range` that lies within the file.
    pub fn clip(self, range: Range<u64>) -> Range<u64> {
        let end = range.end.min(self.len());
        range.start.min(end)..end
    }

    pub fn read(self, range: Range<u64>) -> io::Result<Cow<'a, [u8]>> {
        let Range { start, end } = self.clip(range);
        match self {
            Self::Memory(bytes) => Ok(bytes[start as usize..end as usize].into()),
            Self::Disk { file, .. } => {
                let mut bytes = vec![0; (end - start) as usize];
                file.read_exact_at(&mut bytes, start)?;
                Ok(bytes.into())
            }
        }
    }

    /// The memory that [`Self::read`] allocates for a range of this length.
    pub fn reading_bytes(self, length: usize) -> usize {
        if matches!(self, Self::Disk { .. }) { length } else { 0 }
    }

    pub fn cursor(self) -> FileCursor<'a> {
        FileCursor { view: self, position: 0 }
    }
}

impl Read for FileCursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.position.saturating_add(buffer.len() as u64);
        let bytes = self.view.read(self.position..end)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Seek for FileCursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.view.len().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl fmt::Debug for FileBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FileBytes({} bytes)", self.len())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_range_is_read_as_far_as_the_file_goes() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"sampan").unwrap();
        for bytes in [FileBytes::in_memory(b"sampan"), FileBytes::on_disk(file).unwrap()] {
            assert_eq!(bytes.len(), 6);
            for (range, expected) in [(1..4, "amp"), (3..u64::MAX, "pan"), (7..9, "")] {
                assert_eq!(bytes.read(range).unwrap(), expected.as_bytes());
            }
        }
    }

    #[test]
    fn a_file_that_has_shrunk_is_an_error() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(8).unwrap();
        let bytes = FileBytes::on_disk(file.try_clone().unwrap()).unwrap();
        file.set_len(4).unwrap();
        assert!(bytes.read(0..8).is_err());
    }
}
