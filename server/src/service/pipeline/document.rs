//! A request for the pages of a document.
//!
//! Each page is admitted as one image would be, and only a few are under way at once. So other
//! requests take their turns between the pages, and memory does not grow with their number.

use std::sync::Arc;
use std::time::Instant;

use futures_util::{Stream, StreamExt, stream};
use sampan_engine::Reservation;
use sampan_pipelines::Input;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::job::{PipelineCall, PipelineJob, completed};
use crate::paddlex::PageReply;
use crate::service::infer::before;
use crate::service::job::Completed;
use crate::service::record::RequestRecord;
use crate::service::{
    Error, ErrorKind, LineSink, MessageReservation, ReplyMemory, Result, Service,
};

/// The most pages of one document that are under way at once. Each spreads over all the threads.
const MAX_CONCURRENT_PAGES: usize = 4;

pub struct DocumentJob {
    pub(super) call: Arc<PipelineCall>,
    pub(super) pages: Vec<Input>,
    /// Where the pages go one by one, if the client has asked for that.
    pub(super) sink: Option<LineSink>,
    /// The memory of the file.
    pub(super) reservation: MessageReservation,
    /// The memory of the processes that read a PDF.
    pub(super) readers: Option<Reservation>,
}

/// A page that has been read, with the memory of its reply.
type Page = (PageReply, MessageReservation);

pub(super) fn concurrent_pages(service: &Service) -> usize {
    service.engine.threads().min(MAX_CONCURRENT_PAGES)
}

impl DocumentJob {
    /// `deadline` is that of the whole request. Streamed pages each have as long from their own
    /// start.
    pub async fn run(
        self,
        service: &Arc<Service>,
        record: &mut RequestRecord<'_>,
        deadline: Instant,
    ) -> Result<Completed> {
        let (Self { call, pages, sink, reservation: _file, readers: _readers }, start) =
            (self, Instant::now());
        let first = pages[0].header();
        (record.rows, record.image) = (pages.len(), Some([first.width, first.height]));

        let mut reservation = service.messages.open();
        let reply = match sink {
            Some(sink) => {
                let allowance = deadline - record.start;
                send(
                    service,
                    &call,
                    read_all(service, &call, pages, || Instant::now() + allowance),
                    sink,
                )
                .await?;
                String::new()
            }
            None => {
                let pages =
                    collect(read_all(service, &call, pages, || deadline), &mut reservation).await;
                let (pages, call) = (pages.map_err(advise_streaming)?, call.clone());
                service
                    .offload(true, deadline, move || Ok(call.form.write(call.file, pages)))
                    .await?
            }
        };
        Ok(completed(reply, reservation, start.elapsed()))
    }
}

/// The pages in order. Those that have begun go on while the stream is not polled, so a slow client
/// keeps no turn from others.
fn read_all(
    service: &Arc<Service>,
    call: &Arc<PipelineCall>,
    pages: Vec<Input>,
    deadline: impl Fn() -> Instant,
) -> impl Stream<Item = Result<Page>> + Unpin {
    let start = move |input| {
        let job = PipelineJob { call: call.clone(), input, reservation: service.messages.open() };
        AbortOnDropHandle::new(tokio::spawn(read(service.clone(), job, deadline())))
    };
    stream::iter(pages)
        .map(start)
        .buffered(concurrent_pages(service))
        .map(|page| page.map_err(Error::internal)?)
}

async fn read(service: Arc<Service>, job: PipelineJob, deadline: Instant) -> Result<Page> {
    let (served, number, since) =
        (job.call.served.clone(), job.input.page_number(), Instant::now());
    let admitted = async {
        let mut turn = served.admission.enter(job.demand(deadline))?;
        turn.start().await?;
        let page = job.read(&service, since, deadline).await?;
        turn.finish(page.1.bytes(), page.1.free_bytes());
        Ok(page)
    };
    before(deadline, admitted).await.map_err(|error| error.on_page(number))
}

async fn collect(
    mut pages: impl Stream<Item = Result<Page>> + Unpin,
    reservation: &mut MessageReservation,
) -> Result<Vec<PageReply>> {
    let mut replies = Vec::new();
    while let Some((page, memory)) = pages.next().await.transpose()? {
        drop(memory);
        reservation.grow(page.json.len())?;
        replies.push(page);
    }
    Ok(replies)
}

async fn send(
    service: &Service,
    call: &PipelineCall,
    mut pages: impl Stream<Item = Result<Page>> + Unpin,
    sink: LineSink,
) -> Result<()> {
    while let Some((page, memory)) = pages.next().await.transpose()? {
        let line = call.form.write(call.file, vec![page]);
        let line = ReplyMemory::of_message(memory).finish(None).attach(line.into());
        if !matches!(timeout(service.limits.client_timeout, sink.send(line)).await, Ok(Ok(()))) {
            return Err(Error::new(
                ErrorKind::TooSlow,
                "a page was not read within --client-timeout",
            ));
        }
    }
    Ok(())
}

fn advise_streaming(mut error: Error) -> Error {
    if matches!(
        error.kind,
        ErrorKind::DeadlineExceeded | ErrorKind::Exhausted | ErrorKind::TooLarge
    ) {
        error.message += "; if the document is long, ask for a `stream` or for fewer `pages`";
    }
    error
}
