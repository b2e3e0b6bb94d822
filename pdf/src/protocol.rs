//! The messages between the parent and a child.
//!
//! The child's standard input is the PDF, and its standard output is a socket. A request is one
//! frame. An answer is two: a `Reply`, and then any pixels or part of a searchable copy.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Contents, Line};

/// The most bytes in a message, which is room for about two million words on a page.
const MAX_MESSAGE: usize = 32 << 20;
/// The most bytes of a searchable copy that go with one reply.
pub const MAX_PART: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Open(Settings),
    Contents { page: usize },
    Render { page: usize, area: [f32; 4], size: [u32; 2] },
    // A child that has begun a searchable copy takes only these three.
    AddText { page: usize, lines: Vec<Line> },
    FinishCopy,
    NextPart,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub password: Option<String>,
    pub font_folders: Vec<OsString>,
    pub memory_limit: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub outcome: Result<Output, Refusal>,
    /// Whether the child's caches have grown so much that a new child should take its place.
    pub is_spent: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Output {
    PageSizes(Vec<[f32; 2]>),
    Contents(Contents),
    Pixels,
    // Unless it is the last of its step, the child waits for `NextPart`.
    Part { is_last: bool },
}

/// Why a child cannot do what it was asked. The parent adds which page or file is meant.
#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    Invalid(String),
    TooLarge(String),
    System(String),
}

impl Refusal {
    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::Invalid(cause.into())
    }

    pub fn too_slow(limit: Duration) -> Self {
        Self::TooLarge(format!("it takes longer than the limit of {} s", limit.as_secs_f32()))
    }
}

pub fn send(socket: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    write_frame(socket, &postcard::to_stdvec(message).map_err(io::Error::other)?)
}

pub fn receive<T: DeserializeOwned>(socket: &mut impl Read) -> io::Result<T> {
    postcard::from_bytes(&read_frame(socket, MAX_MESSAGE)?)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

pub fn write_frame(socket: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(&(bytes.len() as u64).to_le_bytes())?;
    socket.write_all(bytes)
}

pub fn read_frame(socket: &mut impl Read, max_length: usize) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    socket.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > max_length as u64 {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the message is too long"));
    }
    let mut bytes = vec![0; length as usize];
    socket.read_exact(&mut bytes)?;
    Ok(bytes)
}
