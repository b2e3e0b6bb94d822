//! Finding a TIFF file's pages, and reading their tags.

use std::collections::HashSet;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use tiff::TiffError;
use tiff::decoder::ifd::Value;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::{ByteOrder, IfdPointer, Tag};

use crate::error::{Error, Result, bail};
use crate::file_bytes::{FileCursor, FileView};
use crate::image::decode::{METADATA_BYTES, unreadable, unsupported};

/// No page has this many reduced copies and masks.
const MAX_EXTRAS_IN_A_ROW: usize = 64;
/// Room for a usual directory, which is then one read from disk.
const BUFFER_BYTES: usize = 512;

/// The chain of a file's directories.
pub(super) struct Directories<'a> {
    decoder: Decoder<TagReader<'a>>,
    next: Option<IfdPointer>,
    visited: HashSet<u64>,
}

/// An image file directory (IFD).
pub(super) struct Directory<'d, 'a> {
    decoder: &'d mut Decoder<TagReader<'a>>,
    entries: tiff::Directory,
}

/// Reads a limited number of bytes in all. Directories that overlap, or that share long lists,
/// would otherwise cost time out of proportion to the file.
struct TagReader<'a> {
    file: BufReader<FileCursor<'a>>,
    bytes_left: u64,
}

impl<'a> Directories<'a> {
    pub fn open(file: FileView<'a>) -> Result<Self> {
        let mut limits = Limits::default();
        limits.decoding_buffer_size = METADATA_BYTES;
        let reader = TagReader {
            file: BufReader::with_capacity(BUFFER_BYTES, file.cursor()),
            bytes_left: 2 * (file.len() + METADATA_BYTES as u64),
        };
        let mut decoder = Decoder::new(reader).map_err(failure)?.with_limits(limits);
        Ok(Self { next: decoder.ifd_pointer(), decoder, visited: HashSet::new() })
    }

    /// Where the next page's directory is. Thumbnails and masks are passed over, unless the file
    /// has nothing else.
    pub fn next_page(&mut self) -> Result<Option<IfdPointer>> {
        let fallback = self.next.filter(|_| self.visited.is_empty());
        for _ in 0..=MAX_EXTRAS_IN_A_ROW {
            let Some(pointer) = self.next else { return Ok(fallback) };
            if !self.visited.insert(pointer.0) {
                return Err(unreadable("its directories form a cycle"));
            }
            let mut directory = self.read(pointer)?;
            let (is_page, next) = (directory.is_page()?, directory.entries.next());
            self.next = next;
            if is_page {
                return Ok(Some(pointer));
            }
        }
        bail!(InvalidImage, "a TIFF page may have {MAX_EXTRAS_IN_A_ROW} thumbnails and masks")
    }

    pub fn read(&mut self, pointer: IfdPointer) -> Result<Directory<'_, 'a>> {
        let entries = self.decoder.read_directory(pointer).map_err(failure)?;
        Ok(Directory { decoder: &mut self.decoder, entries })
    }
}

impl Directory<'_, '_> {
    pub fn is_big_endian(&self) -> bool {
        self.decoder.byte_order() == ByteOrder::BigEndian
    }

    /// The first of a tag's values.
    pub fn get<T: TryFrom<u64>>(&mut self, tag: Tag) -> Result<Option<T>> {
        Ok(self.list(tag)?.into_iter().next())
    }

    pub fn require<T: TryFrom<u64>>(&mut self, tag: Tag) -> Result<T> {
        self.get(tag)?.ok_or_else(|| unreadable(format_args!("it lacks the tag {tag:?}")))
    }

    /// A tag's values, of which one that is absent has none.
    pub fn list<T: TryFrom<u64>>(&mut self, tag: Tag) -> Result<Vec<T>> {
        let values = self.decoder.read_directory_tags(&self.entries).find_tag_unsigned_vec(tag);
        Ok(values.map_err(failure)?.unwrap_or_default())
    }

    /// The value of a tag that holds one sound fraction.
    pub fn rational(&mut self, tag: Tag) -> Option<f64> {
        match self.decoder.read_directory_tags(&self.entries).find_tag(tag).ok()?? {
            Value::Rational(above, below) => Some(f64::from(above) / f64::from(below)),
            _ => None,
        }
    }

    fn is_page(&mut self) -> Result<bool> {
        const REDUCED_OR_MASK: u32 = 0b101;
        const OLD_REDUCED: u32 = 2;
        let kind: u32 = self.get(Tag::NewSubfileType)?.unwrap_or(0);
        Ok(kind & REDUCED_OR_MASK == 0 && self.get(Tag::SubfileType)? != Some(OLD_REDUCED))
    }
}

impl Read for TagReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        let left = self.bytes_left.checked_sub(count as u64);
        self.bytes_left = left.ok_or_else(|| io::Error::other("its directories overlap"))?;
        Ok(count)
    }
}

impl Seek for TagReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}

fn failure(cause: TiffError) -> Error {
    match cause {
        TiffError::UnsupportedError(_) => unsupported(cause),
        TiffError::IoError(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
            unreadable("the file is cut short")
        }
        _ => unreadable(cause),
    }
}
