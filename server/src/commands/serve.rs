//! `sampan serve`

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::EngineArgs;
use crate::protocol::{grpc, http};
use crate::service::{Repository, Service};

/// How long requests in progress get to finish after a signal.
const GRACE: Duration = Duration::from_secs(10);

/// Serve models over HTTP and gRPC, with the Open Inference Protocol
#[derive(clap::Args)]
pub struct Args {
    /// One model, or a folder of NAME/ or NAME/VERSION/ models [default: a built-in digit reader]
    path: Option<PathBuf>,

    /// Where to listen for HTTP, which also serves /metrics; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8000")]
    http: String,

    /// Where to listen for gRPC; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8001")]
    grpc: String,

    #[command(flatten)]
    engine: EngineArgs,
}

pub fn main(args: &Args) -> Result<()> {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    // Reporting a failed write would panic once the log's reader has gone.
    log.log_internal_errors(false).init();

    // A port that is taken should be reported before the wait for the models.
    let runtime = Runtime::new().context("cannot start the network threads")?;
    let http = runtime.block_on(listen("--http", &args.http))?;
    let grpc = runtime.block_on(listen("--grpc", &args.grpc))?;

    let service = Arc::new(load(args)?);
    let outcome = runtime.block_on(serve(service, http, grpc));
    // Dropping the runtime would wait for runs that have outlasted the grace period.
    runtime.shutdown_background();
    outcome
}

async fn listen(flag: &str, address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {flag} {address}"))
}

fn load(args: &Args) -> Result<Service> {
    let engine = args.engine.start()?;
    let (version, threads) = (env!("CARGO_PKG_VERSION"), engine.threads());
    info!(%version, threads, instruction_set = %engine.instruction_set(), "starting");

    let options = args.engine.load_options();
    let repository = match &args.path {
        Some(path) => Repository::open(&engine, path, &options)?,
        None => Repository::demo(&engine, &options)?,
    };
    Ok(Service::new(&engine, &args.engine.engine_options(), repository))
}

async fn serve(service: Arc<Service>, http: TcpListener, grpc: TcpListener) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut next_signal = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    info!(http = %http.local_addr()?, grpc = %grpc.local_addr()?, "ready");

    let stop = CancellationToken::new();
    let http = tokio::spawn(http::serve(http, service.clone(), stop.clone().cancelled_owned()));
    let grpc = tokio::spawn(grpc::serve(grpc, service, stop.clone().cancelled_owned()));
    let drained = async { tokio::try_join!(async { http.await? }, async { grpc.await? }) };
    let out_of_patience = async {
        next_signal().await;
        info!("stopping");
        stop.cancel();
        tokio::time::timeout(GRACE, next_signal()).await
    };
    tokio::select! {
        outcome = drained => outcome.map(drop),
        _ = out_of_patience => {
            warn!("closing connections that are still open");
            Ok(())
        }
    }
}
