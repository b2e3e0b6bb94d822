//! The child's side of a searchable copy.

use std::collections::HashSet;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Receiver;

use hayro::hayro_syntax::Pdf;

use super::document::Document;
use super::memory::Mapping;
use crate::protocol::{self, MAX_PART, Output, Refusal, Reply, Request};
use crate::{Error, Overlay};

/// Sends what is written to the parent, a part at a time and only as fast as that takes them.
pub struct Parts<'a> {
    socket: UnixStream,
    requests: &'a Receiver<Request>,
    part: Vec<u8>,
}

/// Answers `request` and those after it, until the copy is finished.
pub fn serve(
    mut request: Request,
    pdf: &Pdf,
    document: &Document,
    mapping: &Mapping,
    mut parts: Parts,
) -> io::Result<()> {
    let (mut overlay, mut given) = (Overlay::new(pdf), HashSet::new());
    while let Request::AddText { page, lines } = request {
        // A page tree may list a page twice, which the parser's own list of pages does not.
        let index = pdf.pages().iter().position(|it| std::ptr::eq(it, document.page(page)));
        let outcome = match index.filter(|&index| given.insert(index)) {
            Some(index) => mapping.trim_during(|| overlay.add_page(index, &lines, &mut parts)),
            None => Ok(()),
        };
        parts.end_step(outcome)?;
        request = parts.requests.recv().map_err(io::Error::other)?;
    }
    let outcome = mapping.trim_during(|| overlay.finish(&mut parts));
    parts.end_step(outcome)
}

impl<'a> Parts<'a> {
    pub fn new(socket: UnixStream, requests: &'a Receiver<Request>) -> Self {
        Self { socket, requests, part: Vec::new() }
    }

    fn end_step(&mut self, outcome: crate::Result<()>) -> io::Result<()> {
        self.send(match outcome {
            Ok(()) => Ok(Output::Part { is_last: true }),
            Err(Error::Invalid(cause)) => Err(Refusal::Invalid(cause)),
            Err(Error::TooLarge(cause)) => Err(Refusal::TooLarge(cause)),
            Err(error @ Error::System { .. }) => Err(Refusal::System(error.to_string())),
        })
    }

    fn send(&mut self, outcome: Result<Output, Refusal>) -> io::Result<()> {
        protocol::send(&mut self.socket, &Reply { outcome, is_spent: false })?;
        protocol::write_frame(&mut self.socket, &self.part)?;
        self.part.clear();
        Ok(())
    }
}

impl Write for Parts<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == MAX_PART {
            self.send(Ok(Output::Part { is_last: false }))?;
            let Ok(Request::NextPart) = self.requests.recv() else {
                return Err(ErrorKind::BrokenPipe.into());
            };
        }
        let taken = bytes.len().min(MAX_PART - self.part.len());
        self.part.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
