//! What can go wrong with a PDF.

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or to write a PDF. Its text is complete, and fit to show to a user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is damaged, or needs a password or a font that was not given.
    #[error("{0}")]
    Invalid(String),
    /// The file has too many pages, or a page takes too much time or memory.
    #[error("{0}")]
    TooLarge(String),
    /// The system failed, through no fault of the file.
    #[error("{context}: {source}")]
    System {
        /// What was being done.
        context: &'static str,
        /// The system's error.
        source: std::io::Error,
    },
}
