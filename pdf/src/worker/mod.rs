//! The child process: it opens one PDF, and answers requests until its socket closes.

mod copy;
mod document;
mod font_library;
pub(crate) mod font_table;
mod memory;
mod page_tree;
mod streams;
pub(crate) mod survey;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::{self, ExitCode};
use std::sync::{Arc, mpsc};
use std::{panic, thread};

use self::copy::Parts;
use self::document::Document;
use self::memory::Mapping;
use crate::protocol::{self, Output, Refusal, Reply, Request};

/// The stack of the thread that parses. Deeper nesting than fits is an error for that call.
const STACK_SIZE: usize = 8 << 20;
/// hayro's caches cannot be emptied, so a child that has grown by this much asks to be replaced.
const MAX_GROWTH: u64 = 64 << 20;
/// The most calls that a child answers, for systems that do not say how much it has grown.
const MAX_CALLS: usize = 2_000;

/// The body of the child process. A [`Reader`](crate::Reader)'s program has to call this.
pub fn worker_main() -> ExitCode {
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(101);
    }));
    match listen() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!(
                "this command reads PDFs for another process, which has to start it: {error}"
            );
            ExitCode::FAILURE
        }
    }
}

/// Passes requests to another thread, so that this one sees the parent go even during a call.
fn listen() -> io::Result<()> {
    let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut socket = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let replies = socket.try_clone()?;
    let (requests, queue) = mpsc::channel();
    thread::Builder::new().stack_size(STACK_SIZE).spawn(move || serve(&file, &queue, replies))?;
    loop {
        match protocol::receive(&mut socket) {
            Ok(request) => requests.send(request).map_err(io::Error::other)?,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn serve(
    file: &File,
    requests: &mpsc::Receiver<Request>,
    mut socket: UnixStream,
) -> io::Result<()> {
    let mut answer = |outcome, pixels: &[u8], is_spent| {
        protocol::send(&mut socket, &Reply { outcome, is_spent })?;
        protocol::write_frame(&mut socket, pixels)
    };
    let Ok(Request::Open(settings)) = requests.recv() else { return Ok(()) };
    let mapping = match memory::limit(settings.memory_limit, file).and_then(|()| Mapping::new(file))
    {
        Ok(mapping) => Arc::new(mapping),
        Err(error) => {
            return answer(
                Err(Refusal::System(format!("cannot map the file: {error}"))),
                &[],
                true,
            );
        }
    };
    let pdf = match mapping.trim_during(|| document::parse(&mapping, settings.password.as_deref()))
    {
        Ok(pdf) => pdf,
        Err(refusal) => return answer(Err(refusal), &[], true),
    };
    let mut document = match mapping.trim_during(|| Document::new(&pdf, settings.font_folders)) {
        Ok(document) => document,
        Err(refusal) => return answer(Err(refusal), &[], true),
    };
    answer(Ok(Output::PageSizes(document.page_sizes())), &[], false)?;

    let size_when_open = memory::private_bytes();
    for (calls, request) in requests.iter().enumerate() {
        if matches!(request, Request::AddText { .. } | Request::FinishCopy) {
            return copy::serve(request, &pdf, &document, &mapping, Parts::new(socket, requests));
        }
        let mut pixels = Vec::new();
        let outcome = mapping.trim_during(|| match request {
            Request::Contents { page } => document.contents(page).map(Output::Contents),
            Request::Render { page, area, size } => {
                pixels = document.render(page, area, size)?;
                Ok(Output::Pixels)
            }
            _ => Err(Refusal::System("the request is out of order".into())),
        });
        let growth =
            memory::private_bytes().saturating_sub(size_when_open + pixels.capacity() as u64);
        answer(outcome, &pixels, growth > MAX_GROWTH || calls >= MAX_CALLS)?;
    }
    Ok(())
}
