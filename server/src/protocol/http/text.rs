//! The JSON of a reply, written within the memory budget: it can be many times its tensors' size.

use std::io::{self, Write};

use serde::Serialize;

use crate::service::{Charge, Error, Result};

/// Text is charged this much at a time. The first step is free, so that a short reply is never
/// refused once its run is done.
const STEP: usize = 64 << 10;

pub fn write(document: &impl Serialize, charge: &mut Charge) -> Result<Vec<u8>> {
    let mut text = Text { bytes: Vec::new(), allowed: STEP, charge, refusal: None };
    match (serde_json::to_writer(&mut text, document), text.refusal) {
        (Ok(()), _) => Ok(text.bytes),
        (Err(error), None) => Err(Error::internal(error)),
        (Err(_), Some(Error { kind, message })) => {
            let advice = "ask /v2 for binary outputs, with the parameter binary_data_output";
            Err(Error::new(kind, format_args!("with its reply as JSON, {message}; {advice}")))
        }
    }
}

struct Text<'a> {
    bytes: Vec<u8>,
    allowed: usize,
    charge: &'a mut Charge,
    refusal: Option<Error>,
}

impl Write for Text<'_> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + piece.len() > self.allowed {
            let more = piece.len().max(STEP);
            if let Err(refusal) = self.charge.grow(more) {
                self.refusal = Some(refusal);
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            self.allowed += more;
        }
        self.bytes.extend_from_slice(piece);
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
