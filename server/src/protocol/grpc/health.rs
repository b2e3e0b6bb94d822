//! gRPC's standard health service. It reports readiness, which is what balancers ask it for.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use sampan_proto::grpc_inference_service_server::SERVICE_NAME;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::Reply;
use crate::service::Service;

/// How often readiness is looked at for a client that watches it.
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct Readiness {
    pub service: Arc<Service>,
    pub stop: CancellationToken,
}

fn status_of(service: &Service, name: &str) -> ServingStatus {
    match name {
        "" | SERVICE_NAME if service.is_ready() => ServingStatus::Serving,
        "" | SERVICE_NAME => ServingStatus::NotServing,
        _ => ServingStatus::ServiceUnknown,
    }
}

#[tonic::async_trait]
impl Health for Readiness {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Reply<HealthCheckResponse> {
        match status_of(&self.service, &request.get_ref().service) {
            ServingStatus::ServiceUnknown => {
                Err(Status::not_found(format!("the only service is {SERVICE_NAME}")))
            }
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Reply<Self::WatchStream> {
        let watched = (self.service.clone(), request.into_inner().service);
        let changes = stream::unfold((watched, None), async |((service, name), last)| {
            loop {
                let status = status_of(&service, &name);
                if Some(status) != last {
                    let change = HealthCheckResponse { status: status.into() };
                    return Some((Ok(change), ((service, name), Some(status))));
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        });
        Ok(Response::new(changes.take_until(self.stop.clone().cancelled_owned()).boxed()))
    }
}
