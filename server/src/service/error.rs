//! Why a request failed, and how each transport says so.

use std::fmt::Display;

use axum::http::StatusCode;
use tonic::Code;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    NotFound,
    TooLarge,
    /// The system refused the memory for a request that is otherwise sound.
    Exhausted,
    Internal,
}

impl ErrorKind {
    pub fn codes(self) -> (StatusCode, Code) {
        match self {
            Self::Invalid => (StatusCode::BAD_REQUEST, Code::InvalidArgument),
            Self::NotFound => (StatusCode::NOT_FOUND, Code::NotFound),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
            Self::Exhausted => (StatusCode::TOO_MANY_REQUESTS, Code::ResourceExhausted),
            Self::Internal => (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal),
        }
    }
}

/// A failed request. The message goes to the client.
#[derive(Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    /// Messages quote the request, and gRPC carries them in a header, where clients accept 8 KiB.
    const MESSAGE_BYTES: usize = 2000;

    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        let mut message = message.to_string();
        if message.len() > Self::MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(Self::MESSAGE_BYTES));
            message.push_str("...");
        }
        Self { kind, message }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Names the input that the error is about.
    pub fn in_input(self, name: &str) -> Self {
        Self::new(self.kind, format_args!("input {name:?}: {}", self.message))
    }
}

impl From<sampan_engine::Error> for Error {
    fn from(error: sampan_engine::Error) -> Self {
        let kind = match error {
            sampan_engine::Error::InvalidInput(_) => ErrorKind::Invalid,
            sampan_engine::Error::ResourceExhausted(_) => ErrorKind::Exhausted,
            _ => ErrorKind::Internal,
        };
        Self::new(kind, error)
    }
}

/// Returns an [`ErrorKind::Invalid`] error with a formatted message.
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::service::Error::invalid(format_args!($($message)+)))
    };
}

pub(crate) use refuse;
