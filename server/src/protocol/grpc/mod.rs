//! The protocol over gRPC: methods, metadata and errors.

mod infer;

use std::mem::take;
use std::sync::Arc;

use sampan_engine::TensorSpec;
use sampan_proto::grpc_inference_service_server::{
    GrpcInferenceService, GrpcInferenceServiceServer,
};
use sampan_proto::model_metadata_response::TensorMetadata;
use sampan_proto::{
    ModelInferRequest, ModelInferResponse, ModelMetadataRequest, ModelMetadataResponse,
    ModelReadyRequest, ModelReadyResponse, ServerLiveRequest, ServerLiveResponse,
    ServerMetadataRequest, ServerMetadataResponse, ServerReadyRequest, ServerReadyResponse,
};
use tokio::net::TcpListener;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use super::{
    EXTENSIONS, MAX_REQUEST_BYTES, PLATFORM, SERVER_NAME, SERVER_VERSION, datatype_name,
    declared_shape,
};
use crate::service::{Error, Service};

/// Serves until `stop` completes and the requests in progress have been answered.
pub async fn serve(
    listener: TcpListener,
    service: Arc<Service>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    let inference = GrpcInferenceServiceServer::new(Inference(service))
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let server = Server::builder().add_service(inference);
    Ok(server.serve_with_incoming_shutdown(connections, stop).await?)
}

struct Inference(Arc<Service>);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl GrpcInferenceService for Inference {
    async fn server_live(&self, _: Request<ServerLiveRequest>) -> Reply<ServerLiveResponse> {
        Ok(Response::new(ServerLiveResponse { live: true }))
    }

    async fn server_ready(&self, _: Request<ServerReadyRequest>) -> Reply<ServerReadyResponse> {
        Ok(Response::new(ServerReadyResponse { ready: true }))
    }

    async fn model_ready(&self, request: Request<ModelReadyRequest>) -> Reply<ModelReadyResponse> {
        let ModelReadyRequest { name, version } = request.get_ref();
        Ok(Response::new(ModelReadyResponse { ready: self.0.model(name, version).is_ok() }))
    }

    async fn server_metadata(
        &self,
        _: Request<ServerMetadataRequest>,
    ) -> Reply<ServerMetadataResponse> {
        Ok(Response::new(ServerMetadataResponse {
            name: SERVER_NAME.into(),
            version: SERVER_VERSION.into(),
            extensions: EXTENSIONS.map(String::from).into(),
        }))
    }

    async fn model_metadata(
        &self,
        request: Request<ModelMetadataRequest>,
    ) -> Reply<ModelMetadataResponse> {
        let ModelMetadataRequest { name, version } = request.get_ref();
        let served = self.0.model(name, version)?;
        let describe = |spec: &TensorSpec| TensorMetadata {
            name: spec.name.clone(),
            datatype: datatype_name(spec.dtype).into(),
            shape: declared_shape(spec),
        };
        Ok(Response::new(ModelMetadataResponse {
            name: served.name.clone(),
            versions: vec![served.version.clone()],
            platform: PLATFORM.into(),
            inputs: served.model.inputs().iter().map(describe).collect(),
            outputs: served.model.outputs().iter().map(describe).collect(),
            ..Default::default()
        }))
    }

    async fn model_infer(&self, request: Request<ModelInferRequest>) -> Reply<ModelInferResponse> {
        let mut call = request.into_inner();
        let (name, version) = (take(&mut call.model_name), take(&mut call.model_version));
        Ok(Response::new(self.0.infer(&name, &version, call).await?))
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let (_, code) = error.kind.codes();
        Self::new(code, error.message)
    }
}
