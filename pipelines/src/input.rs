//! What a pipeline is given: an image or a page, which is decoded once there is memory for it.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::file_bytes::FileBytes;
use crate::image::{Header, Image, Size, TiffPages};
use crate::pdf_page::{Patch, PdfPage};

/// The image of a request, or one page of its [`Document`](crate::Document). Nested pipelines that
/// are given the same one decode it only once.
pub struct Input {
    /// Where the pixels come from. An image's file is freed once it is decoded.
    source: Mutex<Option<Source>>,
    decoded: OnceLock<(Arc<Image>, Reservation)>,
    header: Header,
    index: usize,
    /// The memory that the caller will need beside the pixels, once the pipeline has run.
    later_bytes: usize,
}

#[derive(Clone)]
pub(crate) enum Source {
    File(FileBytes),
    Tiff(Arc<TiffPages>),
    Pdf(PdfPage),
}

impl Input {
    /// Reads an image's header, and decodes no pixels. A host that counts memory must count
    /// `file` until the request ends: it is freed once decoded, and later stages use its room.
    pub fn from_file(file: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        let header = Header::read(file.as_ref())?;
        Ok(Self::new(Source::File(FileBytes::in_memory(file)), header, 0))
    }

    pub(crate) fn new(source: Source, header: Header, index: usize) -> Self {
        Self {
            source: Some(source).into(),
            decoded: OnceLock::new(),
            header,
            index,
            later_bytes: 0,
        }
    }

    /// Has the request's first reservation cover `bytes` that the caller will reserve once the
    /// pipeline has run, so that it is not refused then.
    pub fn foresee(&mut self, bytes: usize) {
        self.later_bytes = bytes;
    }

    /// What the file says of the image or the page.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The page's number in its file, counted from 1.
    pub fn page_number(&self) -> usize {
        self.index + 1
    }

    pub(crate) fn size(&self) -> Size {
        self.header.size()
    }

    /// The page, if it is a PDF's.
    pub(crate) fn pdf_page(&self) -> Option<PdfPage> {
        match &*self.source() {
            Some(Source::Pdf(page)) => Some(page.clone()),
            _ => None,
        }
    }

    /// The pixels. Decoding is a request's first stage, so it also waits for the `working_bytes`
    /// that the later stages are expected to need beside them.
    pub(crate) async fn image(&self, cx: &Context, working_bytes: usize) -> Result<Arc<Image>> {
        if let Some((image, _)) = self.decoded.get() {
            return Ok(image.clone());
        }
        let source = self.source().clone().expect("it is kept until it is decoded");
        let file_bytes = if let Source::File(file) = &source { file.len() as usize } else { 0 };
        let decoding_bytes = self.header.decoding_bytes();
        cx.wait_for_memory(self.peak(working_bytes).saturating_sub(file_bytes).max(decoding_bytes))
            .await?;

        let decoding = cx.reserve(decoding_bytes)?;
        let image = match source {
            Source::File(file) => {
                Image::decode(&file.read(0..u64::MAX).map_err(Error::unreadable_file)?)?
            }
            Source::Tiff(pages) => pages.decode(self.index)?,
            Source::Pdf(page) => page.draw(page.patch()).await?,
        };
        drop(decoding);
        let memory = cx.reserve(image.size.bytes())?;
        self.source().take_if(|source| matches!(source, Source::File(_)));
        cx.inherit(file_bytes);
        Ok(self.decoded.get_or_init(|| (Arc::new(image), memory)).0.clone())
    }

    /// Draws a part of a PDF's page, and waits for memory as [`Self::image`] does.
    pub(crate) async fn draw(
        &self,
        cx: &Context,
        page: &PdfPage,
        patch: Patch,
        working_bytes: usize,
    ) -> Result<(Arc<Image>, Reservation)> {
        let own_peak = patch.drawing_bytes().max(patch.size.bytes().saturating_add(working_bytes));
        cx.wait_for_memory(
            own_peak.max(self.peak(working_bytes)).max(self.header.decoding_bytes()),
        )
        .await?;
        let drawing = cx.reserve(patch.drawing_bytes())?;
        let image = page.draw(patch).await?;
        drop(drawing);
        Ok((Arc::new(image), cx.reserve(patch.size.bytes())?))
    }

    /// The pixels, to draw on once the pipeline has run, with the memory that counts them.
    pub async fn into_image(mut self, cx: &Context) -> Result<(Image, Reservation)> {
        self.image(cx, 0).await?;
        let (image, memory) = self.decoded.take().expect("it has been decoded");
        Ok((Arc::unwrap_or_clone(image), memory))
    }

    fn peak(&self, working_bytes: usize) -> usize {
        self.size().bytes().saturating_add(working_bytes.max(self.later_bytes))
    }

    fn source(&self) -> MutexGuard<'_, Option<Source>> {
        self.source.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
