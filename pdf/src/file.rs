//! A PDF as bytes, before anything parses it.

use std::fs::File;
use std::io::{self, Seek, Write};

use crate::{Error, Result};

const SIGNATURE: &[u8] = b"%PDF-";
/// How many bytes viewers allow before the signature.
const MAX_JUNK: usize = 1024;

/// Whether a file that starts so is a PDF. Up to 1 KiB of junk may come before the signature.
pub fn has_signature(start_of_file: &[u8]) -> bool {
    find_signature(start_of_file).is_some()
}

pub(crate) fn find_signature(bytes: &[u8]) -> Option<usize> {
    bytes.windows(SIGNATURE.len()).take(MAX_JUNK + 1).position(|window| window == SIGNATURE)
}

/// A file with no name that holds `bytes`. On Linux it is in memory, and needs no writable folder.
pub fn anonymous_file(bytes: &[u8]) -> Result<File> {
    let write = || {
        let mut file = create()?;
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(file)
    };
    write().map_err(|source| Error::System { context: "cannot store the PDF", source })
}

#[cfg(target_os = "linux")]
fn create() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("pdf", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
fn create() -> io::Result<File> {
    tempfile::tempfile()
}
