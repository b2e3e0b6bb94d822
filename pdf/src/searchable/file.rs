//! The frame of a PDF file, written as a stream: `pdf_writer::Pdf` would hold all of it in memory.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use pdf_writer::{Chunk, Filter, Ref};

use crate::{Error, Result};

/// An entry of a cross-reference table has ten digits for its offset.
const MAX_OFFSET: u64 = 9_999_999_999;

/// Numbers a file's objects, and records where each is written.
#[derive(Default)]
pub(super) struct FileWriter {
    position: u64,
    /// The offsets of the objects from number 1 on, or `None` for one that is only reserved.
    offsets: Vec<Option<u64>>,
}

impl FileWriter {
    pub fn start(version: &str, out: &mut dyn Write) -> Result<Self> {
        let mut file = Self::default();
        // The comment of high bytes marks the file as binary.
        file.write(&[b"%PDF-", version.as_bytes(), b"\n%\x80\x80\x80\x80\n"], out)?;
        Ok(file)
    }

    pub fn reserve(&mut self) -> Ref {
        self.offsets.push(None);
        Ref::new(self.offsets.len() as i32)
    }

    pub fn is_written(&self, id: Ref) -> bool {
        self.offsets[id.get() as usize - 1].is_some()
    }

    /// Writes the object `id`, and no other, as `build` adds it to a chunk.
    pub fn object(
        &mut self,
        id: Ref,
        out: &mut dyn Write,
        build: impl FnOnce(&mut Chunk),
    ) -> Result<()> {
        let mut chunk = Chunk::new();
        build(&mut chunk);
        debug_assert!(chunk.refs().eq([id]));
        self.record(id)?;
        self.write(&[chunk.as_bytes()], out)
    }

    /// Writes the object `id` from the parts of a body that is in PDF syntax already.
    pub fn raw_object(&mut self, id: Ref, body: &[&[u8]], out: &mut dyn Write) -> Result<()> {
        self.record(id)?;
        self.write(&[format!("{} 0 obj\n", id.get()).as_bytes()], out)?;
        self.write(body, out)?;
        self.write(&[b"\nendobj\n"], out)
    }

    /// Writes `data` as a new compressed stream.
    pub fn stream(&mut self, data: &[u8], out: &mut dyn Write) -> Result<Ref> {
        let (id, data) = (self.reserve(), deflate(data)?);
        self.object(id, out, |chunk| {
            chunk.stream(id, &data).filter(Filter::FlateDecode);
        })?;
        Ok(id)
    }

    /// Writes the cross-reference table, and a trailer with `entries` beside its `/Size`.
    pub fn finish(self, entries: &[u8], out: &mut dyn Write) -> Result<()> {
        let (size, mut out) = (self.offsets.len() + 1, io::BufWriter::new(out));
        let mut write = || {
            write!(out, "xref\n0 {size}\n0000000000 65535 f \n")?;
            for offset in &self.offsets {
                match offset {
                    Some(offset) => writeln!(out, "{offset:010} 00000 n ")?,
                    None => writeln!(out, "0000000000 65535 f ")?,
                }
            }
            write!(out, "trailer\n<</Size {size}")?;
            out.write_all(entries)?;
            write!(out, ">>\nstartxref\n{}\n%%EOF\n", self.position)?;
            out.flush()
        };
        write().map_err(write_failure)
    }

    fn record(&mut self, id: Ref) -> Result<()> {
        if self.position > MAX_OFFSET {
            return Err(Error::TooLarge("the searchable PDF would be larger than 10 GB".into()));
        }
        self.offsets[id.get() as usize - 1] = Some(self.position);
        Ok(())
    }

    fn write(&mut self, parts: &[&[u8]], out: &mut dyn Write) -> Result<()> {
        for part in parts {
            out.write_all(part).map_err(write_failure)?;
            self.position += part.len() as u64;
        }
        Ok(())
    }
}

pub(super) fn deflate(data: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(data).and_then(|()| encoder.finish()).map_err(write_failure)
}

pub(crate) fn write_failure(source: io::Error) -> Error {
    Error::System { context: "cannot write the searchable PDF", source }
}
