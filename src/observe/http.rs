//! The HTTP endpoints. None changes anything, and no client can hold the server up.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::pipeline::Handle;
use crate::retry::TIMEOUT;

const MOST_CONNECTIONS: u64 = 4096;
/// File descriptors that are left to MySQL and Redis, and connections that `/sync` leaves to the other paths.
const RESERVE: u64 = 128;
const LONGEST_SYNC: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Served {
    pipeline: Handle,
    syncs: Arc<Semaphore>,
}

/// Binds at once, so that a bad address is refused at start, and returns the task that serves.
pub fn serve(address: SocketAddr, pipeline: Handle) -> Result<impl Future<Output = ()>> {
    let listener = listen(address).map_err(|error| {
        Error::Settings(format!(
            "UNSTALE_LISTEN: cannot listen on {address}: {error}. Choose a free port on an address of this host"
        ))
    })?;
    let descriptors = rlimit::increase_nofile_limit(MOST_CONNECTIONS + RESERVE).unwrap_or(1024);
    let most = descriptors.saturating_sub(RESERVE).clamp(2 * RESERVE, MOST_CONNECTIONS);
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/status", get(async |State(served): State<Served>| Json(served.pipeline.status().await)))
        .route("/sync", get(sync))
        .with_state(Served { pipeline, syncs: Semaphore::new((most - RESERVE) as usize).into() });
    let permits = Arc::new(Semaphore::new(most as usize));
    Ok(async move {
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let _ = socket.set_nodelay(true);
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(TIMEOUT)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move {
                let mut connection = std::pin::pin!(connection);
                // This also ends a client that stops reading its answers.
                if timeout(LONGEST_SYNC, &mut connection).await.is_err() {
                    connection.as_mut().graceful_shutdown();
                    let _ = timeout(LONGEST_SYNC + TIMEOUT, connection).await;
                }
                drop(permit);
            });
        }
    })
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(MOST_CONNECTIONS as u32)
}

async fn metrics(State(served): State<Served>) -> impl IntoResponse {
    let text = super::metrics::text(&served.pipeline, &served.pipeline.status().await);
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

fn verdict(fault: Option<String>) -> (StatusCode, String) {
    fault.map_or((StatusCode::OK, "ok\n".into()), |fault| (StatusCode::SERVICE_UNAVAILABLE, fault + "\n"))
}

async fn health(State(served): State<Served>) -> impl IntoResponse {
    verdict(served.pipeline.status().await.hung_task.map(|task| format!("the task \"{task}\" hangs")))
}

async fn readiness(State(served): State<Served>) -> impl IntoResponse {
    verdict(served.pipeline.status().await.reason)
}

async fn sync(
    State(mut served): State<Served>,
    Query(query): Query<HashMap<String, String>>,
) -> (StatusCode, &'static str) {
    let limit = query.get("timeout").map_or(Ok(TIMEOUT), |text| humantime::parse_duration(text));
    let Some(limit) = limit.ok().filter(|limit| *limit <= LONGEST_SYNC) else {
        return (StatusCode::BAD_REQUEST, "timeout must be a duration of at most 60s, such as 500ms\n");
    };
    if served.pipeline.is_dry_run {
        return (StatusCode::SERVICE_UNAVAILABLE, "this is a dry run, which deletes nothing. Unset UNSTALE_DRY_RUN\n");
    }
    let Ok(_permit) = served.syncs.try_acquire() else {
        return (StatusCode::GATEWAY_TIMEOUT, "too many callers are waiting\n");
    };
    if served.pipeline.sync(limit).await {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::GATEWAY_TIMEOUT, "earlier commits have not all had their first delete yet\n")
    }
}
