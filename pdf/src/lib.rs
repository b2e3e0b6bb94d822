//! PDF files: their pixels and their own text, and searchable copies.
//!
//! A renderer cannot be interrupted or bounded from inside, so only child processes parse a file.
//! `reader`, `copy` and `child` run in the parent, `worker` and `extract` in a child, and
//! `protocol` is what passes between them.

mod child;
mod contents;
mod copy;
mod error;
mod extract;
mod file;
mod protocol;
mod reader;
mod searchable;
mod text;
mod worker;

pub use self::contents::{Contents, StyledLine, Unread};
pub use self::copy::SearchableCopy;
pub use self::error::{Error, Result};
pub use self::file::{anonymous_file, has_signature};
pub use self::reader::{MAX_PAGES, Pdf, Reader};
pub use self::searchable::{Overlay, Picture, ScanWriter};
pub use self::text::{Line, Word};
pub use self::worker::worker_main;
