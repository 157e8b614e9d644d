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
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{METRICS, Pulse};
use crate::daemon::Watch;
use crate::error::{Error, Result};
use crate::patience::SILENCE;

const MOST_CONNECTIONS: u64 = 4096;
/// File descriptors that are left to MySQL and Redis, and connections that `/sync` leaves to the other paths.
const RESERVE: u64 = 128;
const LONGEST_SYNC: Duration = Duration::from_secs(60);

/// What `/status` answers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub name: String,
    /// `active` or `standby`.
    pub role: String,
    pub ready: bool,
    /// Why it is not ready.
    pub reason: Option<String>,
    pub dry_run: bool,
    pub lag_seconds: f64,
    pub mysql_up: bool,
    pub redis_up: bool,
    /// Everything before it has had its first delete.
    pub position: Option<String>,
    /// Everything before it has had all its deletes.
    pub checkpoint: Option<String>,
    pub checkpoint_age_seconds: f64,
    pub pending_keys: usize,
    pub pending_bytes: usize,
    pub pending_sweeps: usize,
    pub rules: usize,
    pub broken_rules: Vec<String>,
}

#[derive(Clone)]
struct Served {
    watch: Arc<Watch>,
    syncs: Arc<Semaphore>,
}

/// Binds at once, so that a bad address is refused at start, and returns the task that serves.
pub fn serve(address: SocketAddr, watch: Arc<Watch>) -> Result<impl Future<Output = ()>> {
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
        .route("/status", get(async |State(served): State<Served>| Json(served.watch.status())))
        .route("/sync", get(sync))
        .with_state(Served { watch, syncs: Semaphore::new((most - RESERVE) as usize).into() });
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
                .header_read_timeout(SILENCE)
                .max_buf_size(16 << 10)
                .serve_connection(TokioIo::new(socket), TowerToHyperService::new(router.clone()));
            tokio::spawn(async move {
                let mut connection = std::pin::pin!(connection);
                // This also ends a client that stops reading its answers.
                if timeout(LONGEST_SYNC, &mut connection).await.is_err() {
                    connection.as_mut().graceful_shutdown();
                    let _ = timeout(LONGEST_SYNC + SILENCE, connection).await;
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
    let status = served.watch.status();
    METRICS.lag.set(status.lag_seconds);
    METRICS.dry_run.set(status.dry_run.into());
    METRICS.active.set((status.role == "active").into());
    METRICS.up.with_label_values(&["mysql"]).set(status.mysql_up.into());
    METRICS.up.with_label_values(&["redis"]).set(status.redis_up.into());
    METRICS.checkpoint_age.set(status.checkpoint_age_seconds);
    METRICS.pending_bytes.set(status.pending_bytes as i64);
    METRICS.sweeps_pending.set(status.pending_sweeps as i64);
    METRICS.rules_broken.set(status.broken_rules.len() as i64);
    for (replica, lag) in served.watch.replica_lags() {
        METRICS.replica_lag.with_label_values(&[replica]).set(lag.as_secs_f64());
    }
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], METRICS.text())
}

fn verdict(fault: Option<String>) -> (StatusCode, String) {
    fault.map_or((StatusCode::OK, "ok\n".into()), |fault| (StatusCode::SERVICE_UNAVAILABLE, fault + "\n"))
}

async fn health() -> impl IntoResponse {
    verdict(Pulse::hung_task().map(|task| format!("the task \"{task}\" hangs")))
}

async fn readiness(State(served): State<Served>) -> impl IntoResponse {
    verdict(served.watch.status().reason)
}

async fn sync(
    State(served): State<Served>,
    Query(query): Query<HashMap<String, String>>,
) -> (StatusCode, &'static str) {
    let limit = query.get("timeout").map_or(Ok(SILENCE), |text| humantime::parse_duration(text));
    let Some(limit) = limit.ok().filter(|limit| *limit <= LONGEST_SYNC) else {
        return (StatusCode::BAD_REQUEST, "timeout must be a duration of at most 60s, such as 500ms\n");
    };
    if served.watch.is_dry_run() {
        return (StatusCode::SERVICE_UNAVAILABLE, "this is a dry run, which deletes nothing. Unset UNSTALE_DRY_RUN\n");
    }
    let Ok(_permit) = served.syncs.try_acquire() else {
        return (StatusCode::GATEWAY_TIMEOUT, "too many callers are waiting\n");
    };
    match timeout(limit, served.watch.freshness.sync()).await {
        Ok(()) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::GATEWAY_TIMEOUT, "earlier commits have not all had their first delete yet\n"),
    }
}
