//! The inference service: named tensors in, named tensors out, whatever carried them.

mod error;
mod layout;
mod metrics;
mod repository;

use std::sync::Arc;
use std::time::Instant;

use sampan_engine::{Engine, EngineOptions, Tensor, TensorSpec};
use tokio::sync::Semaphore;

pub(crate) use self::error::refuse;
pub use self::error::{Error, ErrorKind, Result};
use self::metrics::Metrics;
pub use self::repository::{Repository, ServedModel};

/// What a client wants of a model.
#[derive(Debug)]
pub struct Request {
    pub inputs: Vec<(String, Tensor)>,
    /// The outputs to return, in this order. Naming none asks for all.
    pub outputs: Vec<String>,
}

/// What the model gave.
pub struct Response<'a> {
    pub model_name: &'a str,
    pub model_version: &'a str,
    pub outputs: Vec<(&'a str, Tensor)>,
}

/// One inference call in a transport's own form. The service chooses when and where it is decoded
/// and encoded, since either can take as long as the model.
pub trait Call: Send + 'static {
    /// The transport, as the metrics label it.
    const PROTOCOL: &'static str;
    /// What the reply needs from the request, such as its id.
    type Context;
    type Reply: Send;

    fn decode(self) -> Result<(Request, Self::Context)>;

    fn encode(context: Self::Context, response: Response) -> Result<Self::Reply>;
}

pub struct Service {
    repository: Repository,
    metrics: Metrics,
    workers: Workers,
}

impl Service {
    pub fn new(engine: &Engine, options: &EngineOptions, repository: Repository) -> Self {
        let metrics = Metrics::new(engine, options);
        repository.models().for_each(|model| metrics.start_at_zero(model));
        Self { repository, metrics, workers: Workers::new(engine.threads()) }
    }

    /// An empty `version` means the one being served.
    pub fn model(&self, name: &str, version: &str) -> Result<&Arc<ServedModel>> {
        self.repository.get(name, version)
    }

    pub async fn infer<C: Call>(&self, name: &str, version: &str, call: C) -> Result<C::Reply> {
        let arrival = Instant::now();
        let model = self.model(name, version);
        let model = model.inspect_err(|_| self.metrics.count_unknown_model(C::PROTOCOL))?;

        let (pinned, run_duration) = (Arc::clone(model), self.metrics.run_duration(model));
        let outcome = self.workers.run(move || {
            let (request, context) = call.decode()?;
            let wanted = select_outputs(pinned.model.outputs(), &request.outputs)?;
            let start = Instant::now();
            let tensors = pinned.model.run(&request.inputs)?;
            run_duration.observe(start.elapsed().as_secs_f64());
            drop(request);
            C::encode(context, respond(&pinned, &wanted, &tensors))
        });
        let outcome = outcome.await;

        let failure = outcome.as_ref().err();
        self.metrics.count_request(model, C::PROTOCOL, failure, arrival.elapsed());
        if let Some(Error { kind: ErrorKind::Internal, message }) = failure {
            tracing::error!(model = ?model.name, error = ?message, "a request failed");
        }
        outcome
    }

    /// The metrics in Prometheus's text format.
    pub fn metrics(&self) -> Result<String> {
        self.metrics.render(&self.repository).map_err(|e| Error::new(ErrorKind::Internal, e))
    }
}

/// The places of `wanted` among the model's outputs.
fn select_outputs(specs: &[TensorSpec], wanted: &[String]) -> Result<Vec<usize>> {
    if wanted.is_empty() {
        return Ok((0..specs.len()).collect());
    }
    let mut places = Vec::new();
    for name in wanted {
        let Some(place) = specs.iter().position(|spec| spec.name == *name) else {
            let known = Vec::from_iter(specs.iter().map(|spec| &spec.name));
            refuse!("the model has no output {name:?}; its outputs are {known:?}");
        };
        if places.contains(&place) {
            refuse!("output {name:?} is requested twice");
        }
        places.push(place);
    }
    Ok(places)
}

fn respond<'a>(served: &'a ServedModel, places: &[usize], tensors: &[Tensor]) -> Response<'a> {
    let output = |&place: &usize| (&*served.model.outputs()[place].name, tensors[place].clone());
    let outputs = places.iter().map(output).collect();
    Response { model_name: &served.name, model_version: &served.version, outputs }
}

/// Runs jobs away from the network threads, a few at a time. The rest wait in order as futures,
/// which hold no thread and are dropped if their client leaves.
struct Workers(Arc<Semaphore>);

impl Workers {
    fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    async fn run<T, F>(&self, job: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let turn = Arc::clone(&self.0).acquire_owned().await.expect("it is never closed");
        let job = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            job()
        });
        job.await.map_err(|panic| Error::new(ErrorKind::Internal, panic))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_fails_its_own_job_and_frees_its_turn() {
        let workers = Workers::new(1);
        let error = workers.run::<(), _>(|| panic!("a kernel's bug")).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Internal);
        assert_eq!(workers.run(|| Ok(7)).await.unwrap(), 7);
    }
}
