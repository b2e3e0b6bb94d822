//! Opening a PDF and asking for its pages, through a pool of child processes.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::child::Child;
use crate::protocol::{Output, Refusal, Request, Settings};
use crate::{Contents, Error, Result};

/// The most pages that a PDF may have.
pub const MAX_PAGES: usize = 10_000;
/// The most pixels on a side of a rendering. The rasteriser counts them in 16 bits.
const MAX_SIDE: u32 = 65_000;
/// The most characters of a child's words that go into an error.
const MAX_CAUSE: usize = 400;

/// How to start the child processes that read PDFs, and what each may use.
#[derive(Debug, Clone)]
pub struct Reader {
    /// A program that calls [`worker_main`](crate::worker_main).
    pub program: PathBuf,
    /// The arguments that make it do so.
    pub arguments: Vec<OsString>,
    /// Where to look first for fonts that a PDF does not embed. The system's fonts come next.
    pub font_folders: Vec<PathBuf>,
    /// The time allowed for opening a file, and for each call.
    pub time_limit: Duration,
    /// The bytes that each child may allocate.
    pub memory_limit: u64,
}

impl Reader {
    /// Opens a PDF, which has to be a regular file or an [`anonymous_file`](crate::anonymous_file).
    pub async fn open(&self, file: File, password: Option<&str>) -> Result<Pdf> {
        let settings = Settings {
            password: password.map(str::to_owned),
            font_folders: self.font_folders.iter().map(OsString::from).collect(),
            memory_limit: self.memory_limit,
        };
        let reader = self.clone();
        let mut pdf = Pdf { reader, file, settings, page_sizes: vec![], idle: Mutex::default() };
        let (child, page_sizes) =
            pdf.start_child().await.map_err(|refusal| explain("cannot open the PDF", refusal))?;
        pdf.page_sizes = page_sizes;
        pdf.idle().push(child);
        Ok(pdf)
    }
}

/// An open PDF. Pages are counted from 0, though errors count them from 1, as people do.
///
/// Calls may run side by side, each in a child of its own. Dropping a call kills its child, and
/// dropping this ends them all.
pub struct Pdf {
    reader: Reader,
    file: File,
    settings: Settings,
    page_sizes: Vec<[f32; 2]>,
    idle: Mutex<Vec<Child>>,
}

impl Pdf {
    /// The width and height of each page as it is shown, in points.
    pub fn page_sizes(&self) -> &[[f32; 2]] {
        &self.page_sizes
    }

    /// A page's own text, and what else is on it. No image is decoded.
    pub async fn contents(&self, page: usize) -> Result<Contents> {
        let contents = match self.call(page, Request::Contents { page }).await {
            Ok((Output::Contents(contents), _)) if contents.is_valid(self.page_sizes[page]) => {
                Ok(contents)
            }
            Ok(_) => Err(nonsense()),
            Err(refusal) => Err(refusal),
        };
        contents.map_err(|refusal| explain(&format!("cannot read page {}", page + 1), refusal))
    }

    /// Draws `area` of a page (left, top, right and bottom, in points) on white, as RGB pixels of
    /// exactly `size` (width and height).
    pub async fn render(&self, page: usize, area: [f32; 4], size: [u32; 2]) -> Result<Vec<u8>> {
        let pixels = async {
            let length = self.check_rendering(area, size)?;
            match self.call(page, Request::Render { page, area, size }).await? {
                (Output::Pixels, pixels) if pixels.len() == length => Ok(pixels),
                _ => Err(nonsense()),
            }
        };
        pixels.await.map_err(|refusal| explain(&format!("cannot draw page {}", page + 1), refusal))
    }

    /// Returns the number of bytes in a rendering, if it can be made.
    fn check_rendering(&self, area: [f32; 4], [width, height]: [u32; 2]) -> Result<usize, Refusal> {
        let [left, top, right, bottom] = area;
        let pixels = u64::from(width) * u64::from(height);
        let is_finite = area.iter().all(|edge| edge.is_finite());
        if !is_finite || left >= right || top >= bottom || pixels == 0 {
            return Err(Refusal::invalid("the area to draw is empty"));
        }
        if width.max(height) > MAX_SIDE || pixels * 4 > self.reader.memory_limit {
            return Err(Refusal::TooLarge(format!("{width} by {height} pixels are too many")));
        }
        Ok(pixels as usize * 3)
    }

    async fn call(&self, page: usize, request: Request) -> Result<(Output, Vec<u8>), Refusal> {
        let count = self.page_sizes.len();
        if page >= count {
            return Err(Refusal::invalid(format!("the PDF ends at page {count}")));
        }
        let child = self.take_child().await?;
        let (reply, pixels) = child.call(request).await?;
        if !reply.is_spent {
            self.idle().push(child);
        }
        Ok((reply.outcome?, pixels))
    }

    pub(crate) fn time_limit(&self) -> Duration {
        self.reader.time_limit
    }

    pub(crate) fn file_size(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }

    /// An idle child, or else a new one.
    pub(crate) async fn take_child(&self) -> Result<Child, Refusal> {
        if let Some(child) = self.idle().pop() {
            return Ok(child);
        }
        match self.start_child().await? {
            (child, page_sizes) if page_sizes == self.page_sizes => Ok(child),
            _ => Err(Refusal::invalid("the file changed while it was being read")),
        }
    }

    async fn start_child(&self) -> Result<(Child, Vec<[f32; 2]>), Refusal> {
        let child = Child::start(&self.reader, &self.file)
            .map_err(|error| Refusal::System(format!("cannot start a child process: {error}")))?;
        let (reply, _) = child.call(Request::Open(self.settings.clone())).await?;
        match reply.outcome? {
            Output::PageSizes(sizes)
                if (1..=MAX_PAGES).contains(&sizes.len())
                    && sizes.as_flattened().iter().all(|side| side.is_finite() && *side > 0.0) =>
            {
                Ok((child, sizes))
            }
            _ => Err(nonsense()),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Child>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn nonsense() -> Refusal {
    Refusal::invalid("the child process's answer makes no sense")
}

/// Makes an error of a refusal, whose words may quote the file and so are kept short and printable.
pub(crate) fn explain(failure: &str, refusal: Refusal) -> Error {
    let text = |cause: String| {
        let cause: String = cause.chars().filter(|c| !c.is_control()).take(MAX_CAUSE).collect();
        format!("{failure}: {cause}")
    };
    match refusal {
        Refusal::Invalid(cause) => Error::Invalid(text(cause)),
        Refusal::TooLarge(cause) => Error::TooLarge(text(cause)),
        Refusal::System(cause) => Error::System {
            context: "the PDF reader failed",
            source: io::Error::other(text(cause)),
        },
    }
}
