//! The parent's handle on one child process.
//!
//! Each child has a thread that starts it, waits for its answers and reaps it, so that the futures
//! need no runtime and never block.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use rustix::process::Signal;

use crate::Reader;
use crate::protocol::{self, Refusal, Reply, Request};

/// A running child. Dropping this kills it, even in the middle of a call.
pub struct Child {
    calls: mpsc::Sender<Call>,
    socket: Arc<UnixStream>,
}

/// A child's reply, and the bytes that follow it.
pub type Answer = (Reply, Vec<u8>);

struct Call {
    request: Request,
    answer: oneshot::Sender<Result<Answer, Refusal>>,
}

impl Child {
    pub fn start(reader: &Reader, file: &File) -> io::Result<Self> {
        let (socket, childs_socket) = UnixStream::pair()?;
        let mut command = Command::new(&reader.program);
        command.args(&reader.arguments).env_clear();
        command.stdin(file.try_clone()?).stdout(OwnedFd::from(childs_socket));
        command.stderr(Stdio::piped());
        // Ctrl-C is for the parent, which may want to finish the pages that it has begun.
        command.process_group(0);

        let (calls, queue) = mpsc::channel();
        let child = Self { calls, socket: Arc::new(socket) };
        let (socket, reader) = (child.socket.clone(), reader.clone());
        thread::Builder::new()
            .name("pdf-child".into())
            .spawn(move || supervise(command, &socket, &queue, &reader))?;
        Ok(child)
    }

    /// Sends a request and waits for the answer. After an error the child is dead.
    pub async fn call(&self, request: Request) -> Result<Answer, Refusal> {
        let (answer, pending) = oneshot::channel();
        // A call that cannot be sent is dropped, which cancels `pending`.
        let _ = self.calls.send(Call { request, answer });
        pending.await.unwrap_or_else(|_| Err(Refusal::System("the child process is gone".into())))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // Wakes the thread if it is waiting for an answer.
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn supervise(
    mut command: Command,
    socket: &UnixStream,
    calls: &mpsc::Receiver<Call>,
    reader: &Reader,
) {
    let spawned = command.spawn();
    // The command holds the child's end of the socket, which has to close when the child dies.
    drop(command);
    let mut process = match spawned {
        Ok(process) => process,
        Err(error) => {
            if let Ok(call) = calls.recv() {
                let cause = format!("cannot start {}: {error}", reader.program.display());
                let _ = call.answer.send(Err(Refusal::System(cause)));
            }
            return;
        }
    };
    for call in calls {
        let answer = exchange(socket, &call.request, reader.time_limit)
            .map_err(|error| diagnose(&mut process, &error, reader));
        let is_dead = answer.is_err();
        let _ = call.answer.send(answer);
        if is_dead {
            break;
        }
    }
    let _ = process.kill();
    let _ = process.wait();
}

fn exchange(mut socket: &UnixStream, request: &Request, limit: Duration) -> io::Result<Answer> {
    let max_bytes = match *request {
        Request::Render { size: [width, height], .. } => width as usize * height as usize * 3,
        Request::AddText { .. } | Request::FinishCopy | Request::NextPart => protocol::MAX_PART,
        _ => 0,
    };
    let mut answer = TimedSocket { socket, start: Instant::now(), limit };
    socket.set_write_timeout(Some(answer.time_left()?))?;
    protocol::send(&mut socket, request)?;
    Ok((protocol::receive(&mut answer)?, protocol::read_frame(&mut answer, max_bytes)?))
}

/// A socket whose reads share one time limit.
struct TimedSocket<'a> {
    socket: &'a UnixStream,
    start: Instant,
    limit: Duration,
}

impl TimedSocket<'_> {
    fn time_left(&self) -> io::Result<Duration> {
        let left = self.limit.saturating_sub(self.start.elapsed());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

impl Read for TimedSocket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(Some(self.time_left()?))?;
        self.socket.read(buffer)
    }
}

/// Kills a child that gave no answer, and works out why it gave none.
fn diagnose(process: &mut process::Child, error: &io::Error, reader: &Reader) -> Refusal {
    let _ = process.kill();
    let status = process.wait();
    match error.kind() {
        ErrorKind::TimedOut | ErrorKind::WouldBlock => return Refusal::too_slow(reader.time_limit),
        ErrorKind::InvalidData => {
            return Refusal::invalid(format!("the child process's answer is unusable: {error}"));
        }
        _ => {}
    }

    // Rust aborts on a failed allocation and on a stack overflow, and only its last words say
    // which.
    let mut last_words = Vec::new();
    if let Some(stderr) = process.stderr.take()
        && rustix::io::ioctl_fionbio(&stderr, true).is_ok()
    {
        let _ = stderr.take(4096).read_to_end(&mut last_words);
    }
    let last_words = String::from_utf8_lossy(&last_words);
    let signal = status.as_ref().ok().and_then(ExitStatusExt::signal);
    if last_words.contains("memory allocation of") || last_words.contains("capacity overflow") {
        let limit = reader.memory_limit >> 20;
        Refusal::TooLarge(format!("it needs more memory than the limit of {limit} MiB"))
    } else if last_words.contains("overflowed its stack") {
        Refusal::invalid("its objects are nested too deeply")
    } else if last_words.contains("panicked") {
        Refusal::invalid("the renderer failed on it, so it is probably damaged")
    } else if signal == Some(Signal::BUS.as_raw()) {
        Refusal::invalid("the file was cut short while it was being read")
    } else {
        let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        Refusal::System(format!("the child process ended with no answer ({status})"))
    }
}
