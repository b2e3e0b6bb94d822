//! Where documents are written: to standard output, or each to a file of its own.

use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::{Context, Result};

use super::draft::Draft;
use super::formats::{Format, Sink};
use super::plan::Job;

pub struct Destination {
    /// Whether each document on standard output begins with its path.
    has_headings: bool,
    is_first: bool,
    stdout: Stdout,
}

/// Standard output, which remembers a failure: that is no document's fault, and ends the run.
#[derive(Default)]
struct Stdout {
    error: Option<io::Error>,
}

impl Destination {
    pub fn new(has_headings: bool) -> Self {
        Self { has_headings, is_first: true, stdout: Stdout::default() }
    }

    pub fn write<F: Format>(
        &mut self,
        format: &F,
        job: &Job,
        pages: impl Iterator<Item = Result<F::Page>>,
    ) -> Result<()> {
        let Some(target) = &job.target else {
            let mut out = BufWriter::new(&mut self.stdout);
            if let Some(heading) = format.heading(&job.source).filter(|_| self.has_headings) {
                let gap = if std::mem::take(&mut self.is_first) { "" } else { "\n" };
                write!(out, "{gap}{heading}")?;
            }
            format.write(pages, Sink { out: &mut out, draft: None })?;
            return Ok(out.flush()?);
        };
        let unwritable = || format!("cannot write {}", target.file.display());
        let (draft, file) = Draft::of(target).with_context(unwritable)?;
        let mut out = BufWriter::new(&file);
        // A page's own errors are the pipeline's, so a bare I/O error is from writing.
        match format.write(pages, Sink { out: &mut out, draft: Some(&draft) }) {
            Err(error) if error.is::<io::Error>() => Err(error.context(unwritable())),
            written => written,
        }?;
        out.flush().and_then(|()| draft.commit(&file)).with_context(unwritable)
    }

    pub fn is_open(&self) -> bool {
        self.stdout.error.is_none()
    }

    /// A reader that has left, as `head` does, is no error.
    pub fn finish(self) -> Result<()> {
        let error = self.stdout.error.filter(|error| error.kind() != ErrorKind::BrokenPipe);
        error.map_or(Ok(()), Err).context("cannot write to standard output")
    }
}

/// It has no buffer, so that the errors of all writes pass through here.
impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Ok(()) => Ok(bytes.len()),
            Err(error) => Err(self.error.insert(error).kind().into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
