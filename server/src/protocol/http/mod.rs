//! The protocol over HTTP: routes, metadata and errors.

mod data;
mod infer;

use std::sync::Arc;

use axum::body::{Bytes, HttpBody};
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use bytesize::ByteSize;
use sampan_engine::TensorSpec;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::infer::HttpCall;
use super::{
    EXTENSIONS, MAX_REQUEST_BYTES, PLATFORM, SERVER_NAME, SERVER_VERSION, datatype_name,
    declared_shape,
};
use crate::service::{Error, ErrorKind, Result, Service};

/// Serves until `stop` completes and the requests in progress have been answered.
pub async fn serve(
    listener: TcpListener,
    service: Arc<Service>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    let listener = listener.tap_io(|connection| {
        // It fails only on a connection that is already dead.
        let _ = connection.set_nodelay(true);
    });
    Ok(axum::serve(listener, router(service)).with_graceful_shutdown(stop).await?)
}

fn router(service: Arc<Service>) -> Router {
    // Listening begins once the models are loaded, so a server that answers is ready.
    let mut router = Router::new()
        .route("/v2/health/live", get(async || Json(json!({"live": true}))))
        .route("/v2/health/ready", get(async || Json(json!({"ready": true}))))
        .route("/v2", get(server_metadata))
        .route("/metrics", get(metrics));
    for model in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"] {
        router = router
            .route(model, get(model_metadata))
            .route(&format!("{model}/ready"), get(model_ready))
            .route(&format!("{model}/infer"), post(model_infer));
    }
    router
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(service)
}

/// The model that a path names.
#[derive(Deserialize)]
struct Target {
    name: String,
    #[serde(default)]
    version: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Target {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Path(target) = Path::from_request_parts(parts, state).await.map_err(Error::invalid)?;
        Ok(target)
    }
}

async fn server_metadata() -> Json<Value> {
    Json(json!({"name": SERVER_NAME, "version": SERVER_VERSION, "extensions": EXTENSIONS}))
}

async fn model_metadata(service: State<Arc<Service>>, target: Target) -> Result<Json<Value>> {
    let served = service.model(&target.name, &target.version)?;
    let describe = |spec: &TensorSpec| {
        let (datatype, shape) = (datatype_name(spec.dtype), declared_shape(spec));
        json!({"name": spec.name, "datatype": datatype, "shape": shape})
    };
    Ok(Json(json!({
        "name": served.name,
        "versions": [served.version],
        "platform": PLATFORM,
        "inputs": Value::from_iter(served.model.inputs().iter().map(describe)),
        "outputs": Value::from_iter(served.model.outputs().iter().map(describe)),
    })))
}

async fn model_ready(service: State<Arc<Service>>, target: Target) -> Result<Json<Value>> {
    let served = service.model(&target.name, &target.version)?;
    Ok(Json(json!({"name": served.name, "ready": true})))
}

async fn model_infer(
    service: State<Arc<Service>>,
    target: Target,
    mut request: Request,
) -> Result<Response> {
    let headers = std::mem::take(request.headers_mut());
    let call = HttpCall { headers, body: read_body(request).await? };
    service.infer(&target.name, &target.version, call).await
}

async fn read_body(request: Request) -> Result<Bytes> {
    let too_large = || {
        let limit = ByteSize::b(MAX_REQUEST_BYTES as u64);
        Error::new(ErrorKind::TooLarge, format_args!("the body is over the limit of {limit}"))
    };
    if request.body().size_hint().lower() > MAX_REQUEST_BYTES as u64 {
        return Err(too_large());
    }
    Bytes::from_request(request, &()).await.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => too_large(),
        _ => Error::invalid(rejection),
    })
}

async fn metrics(service: State<Arc<Service>>) -> Result<impl IntoResponse> {
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], service.metrics()?))
}

async fn unknown_route(uri: Uri) -> Error {
    let hint = "models are at /v2/models/NAME and /v2/models/NAME/infer";
    Error::new(ErrorKind::NotFound, format_args!("there is no route {}; {hint}", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> impl IntoResponse {
    let error = Error::invalid(format_args!("{} does not take {method}", uri.path()));
    (StatusCode::METHOD_NOT_ALLOWED, error)
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, _) = self.kind.codes();
        (status, Json(json!({"error": self.message}))).into_response()
    }
}
