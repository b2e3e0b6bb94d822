//! `ModelStreamInfer`: many requests on one call, which run side by side and are answered in order.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use prost::Message;
use sampan_proto::infer_parameter::ParameterChoice;
use sampan_proto::{
    InferParameter, ModelInferRequest, ModelInferResponse, ModelStreamInferResponse,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};

use super::{infer, is_over_size_limit};
use crate::protocol::Exchange;
use crate::service::Charge;

/// With this many requests unanswered, a stream is not read further.
const IN_FLIGHT: usize = 32;

pub type Replies = BoxStream<'static, Result<ModelStreamInferResponse, Status>>;

pub fn serve(
    exchange: Arc<Exchange>,
    requests: Streaming<ModelInferRequest>,
    deadline: Option<Instant>,
    stop: CancellationToken,
) -> Replies {
    // The client need not send anything yet.
    drop(exchange.end_message());
    let (sender, mut replies) = mpsc::channel(1);
    // A task of its own, so that deadlines pass and memory is freed even if the client never reads.
    let task = tokio::spawn(async move {
        let stopped = pin!(stop.cancelled());
        let mut requests = requests.take_until(stopped);
        let answers = requests.by_ref().map(|request| {
            let request = request.map_err(|status| explain(&exchange, status));
            let charge = exchange.end_message();
            // Nothing here is polled while a reply waits for the client. A request that stood still
            // would keep its turn at the codecs from everyone else, so each is a task too.
            let task = request.map(|request| {
                let answer = answer(exchange.clone(), request, charge, deadline);
                AbortOnDropHandle::new(tokio::spawn(answer))
            });
            async move { task?.await.map_err(|e| Status::internal(e.to_string())) }
        });
        let mut answers = answers.buffered(IN_FLIGHT);
        let patience = exchange.service.limits.client_timeout;
        loop {
            let next: Option<Result<_, Status>> = tokio::select! {
                next = answers.next() => next,
                () = sender.closed() => return Ok(()),
            };
            let Some(reply) = next else { break };
            let (reply, _charge) = reply?;
            let unread = |_| Status::deadline_exceeded("no reply was read within --client-timeout");
            sender.send_timeout(Ok(reply), patience).await.map_err(unread)?;
        }
        drop(answers);
        match requests.take_result() {
            Some(()) => Err(Status::unavailable("the server is stopping")),
            None => Ok(()),
        }
    });
    let ending =
        task.map(|outcome| outcome.unwrap_or_else(|e| Err(Status::internal(e.to_string()))));
    let failure = ending.into_stream().filter_map(async |outcome| outcome.err().map(Err));
    stream::poll_fn(move |context| replies.poll_recv(context)).chain(failure).boxed()
}

/// Why a stream could not be read on, in this server's words if one of its limits is the cause.
fn explain(exchange: &Exchange, status: Status) -> Status {
    if is_over_size_limit(&status) {
        exchange.refuse_grpc_size();
    }
    exchange.refusal().map_or(status, Status::from)
}

/// The reply, and the memory that it holds while it waits to be sent.
async fn answer(
    exchange: Arc<Exchange>,
    request: ModelInferRequest,
    charge: Charge,
    deadline: Option<Instant>,
) -> (ModelStreamInferResponse, Charge) {
    let id = request.id.clone();
    let (mut response, error_message) = match infer(&exchange, request, charge, deadline).await {
        Ok(response) => (response, String::new()),
        Err(error) => (ModelInferResponse { id, ..Default::default() }, error.message),
    };
    let is_final = InferParameter { parameter_choice: Some(ParameterChoice::BoolParam(true)) };
    response.parameters.insert("triton_final_response".into(), is_final);
    let reply = ModelStreamInferResponse { error_message, infer_response: Some(response) };
    let mut charge = exchange.service.bodies.open();
    charge.set(reply.encoded_len());
    (reply, charge)
}
