//! A searchable copy of a PDF, which a child process makes and hands over in parts.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::child::Child;
use crate::protocol::{Output, Refusal, Request};
use crate::reader::{explain, nonsense};
use crate::searchable::write_failure;
use crate::{Line, Pdf, Result};

/// Each step of a copy gets the time limit once, and once more for so many bytes of the file.
const BYTES_PER_TIME_LIMIT: u64 = 32 << 20;

const FAILURE: &str = "cannot make a searchable copy";

/// Drives an [`Overlay`](crate::Overlay) in a child of its own, and is used as one is.
pub struct SearchableCopy {
    child: Child,
    time_limit: Duration,
}

impl SearchableCopy {
    /// Starts a copy of `pdf`.
    pub async fn new(pdf: &Pdf) -> Result<Self> {
        let child = pdf.take_child().await.map_err(|refusal| explain(FAILURE, refusal))?;
        let limits = 1.0 + (pdf.file_size() / BYTES_PER_TIME_LIMIT) as f64;
        Ok(Self { child, time_limit: pdf.time_limit().mul_f64(limits) })
    }

    /// Gives `lines` to the page at `page`, from 0, in place of any invisible text that it has.
    pub async fn add_page(
        &mut self,
        page: usize,
        lines: Vec<Line>,
        out: &mut impl Write,
    ) -> Result<()> {
        self.step(Request::AddText { page, lines }, out).await
    }

    /// Writes the rest of the copy, which is most of it.
    pub async fn finish(mut self, out: &mut impl Write) -> Result<()> {
        self.step(Request::FinishCopy, out).await
    }

    /// Only the child's time counts, since `out` may be a pipe whose reader is slow.
    async fn step(&mut self, mut request: Request, out: &mut impl Write) -> Result<()> {
        let mut spent = Duration::ZERO;
        while spent <= self.time_limit {
            let start = Instant::now();
            let answer = self.child.call(request).await;
            spent += start.elapsed();
            let part = answer.and_then(|(reply, bytes)| match reply.outcome? {
                Output::Part { is_last } => Ok((bytes, is_last)),
                _ => Err(nonsense()),
            });
            let (bytes, is_last) = part.map_err(|refusal| explain(FAILURE, refusal))?;
            out.write_all(&bytes).map_err(write_failure)?;
            if is_last {
                return Ok(());
            }
            request = Request::NextPart;
        }
        Err(explain(FAILURE, Refusal::too_slow(self.time_limit)))
    }
}
