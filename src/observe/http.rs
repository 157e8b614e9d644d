//! The HTTP endpoints. None changes anything, and no client can hold the server up.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::join_all;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::engine::Status;
use crate::error::{Error, Result};
use crate::pipeline::{Handle, Handles};
use crate::retry::TIMEOUT;
use crate::rules::RuleId;

const MOST_CONNECTIONS: u64 = 4096;
/// File descriptors that are left to MySQL and Redis, and connections that `/sync` leaves to the other paths.
const RESERVE: u64 = 128;
const LONGEST_SYNC: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Served {
    pipelines: Handles,
    syncs: Arc<Semaphore>,
}

impl Served {
    async fn statuses(&self) -> Vec<(Handle, Status)> {
        let handles = self.pipelines.borrow().clone();
        let statuses = join_all(handles.iter().map(Handle::status)).await;
        handles.into_iter().zip(statuses).collect()
    }

    async fn status(&self) -> Status {
        let statuses = self.statuses().await;
        if statuses.is_empty() {
            return Status { reason: Some("it is starting".into()), ..Status::default() };
        }
        Status::of_all(statuses.into_iter().map(|(_, status)| status).collect())
    }
}

/// Binds at once, so that a bad address is refused at start, and returns the task that serves.
pub fn serve(address: SocketAddr, pipelines: Handles) -> Result<impl Future<Output = ()>> {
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
        .route("/status", get(async |State(served): State<Served>| Json(served.status().await)))
        .route("/sync", get(sync))
        .with_state(Served { pipelines, syncs: Semaphore::new((most - RESERVE) as usize).into() });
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
    let text = super::metrics::text(&served.statuses().await);
    ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
}

fn verdict(fault: Option<String>) -> (StatusCode, String) {
    fault.map_or((StatusCode::OK, "ok\n".into()), |fault| (StatusCode::SERVICE_UNAVAILABLE, fault + "\n"))
}

async fn health(State(served): State<Served>) -> impl IntoResponse {
    verdict(served.status().await.hung_task.map(|task| format!("the task \"{task}\" hangs")))
}

async fn readiness(State(served): State<Served>) -> impl IntoResponse {
    verdict(served.status().await.reason)
}

type Answer = (StatusCode, &'static str);
/// A pipeline, with the rules that matter if not all do.
type Wait = (Handle, Option<Vec<RuleId>>);

async fn sync(
    State(mut served): State<Served>,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<&'static str, Answer> {
    let limit = values(&query, "timeout").last().map_or(Ok(TIMEOUT), humantime::parse_duration);
    let Some(limit) = limit.ok().filter(|limit| *limit <= LONGEST_SYNC) else {
        return Err((StatusCode::BAD_REQUEST, "timeout must be a duration of at most 60s, such as 500ms\n"));
    };
    let _permit =
        served.syncs.try_acquire().or(Err((StatusCode::GATEWAY_TIMEOUT, "too many callers are waiting\n")))?;
    let until = Instant::now() + limit;
    // New rules bring a new pipeline, which is then the one to wait for.
    loop {
        let wanted = to_wait_for(&served.pipelines.borrow_and_update(), &query)?;
        let all = join_all(wanted.iter().map(|(handle, rules)| handle.sync(rules.clone(), until)));
        tokio::select! {
            biased;
            _ = all => return Ok("ok\n"),
            () = tokio::time::sleep_until(until.into()) => {
                return Err((StatusCode::GATEWAY_TIMEOUT, "earlier commits have not all had their first delete yet\n"));
            }
            Ok(()) = served.pipelines.changed() => {}
        }
    }
}

fn values<'a>(query: &'a [(String, String)], wanted: &'a str) -> impl Iterator<Item = &'a str> {
    query.iter().filter(move |(name, _)| name == wanted).map(|(_, value)| value.trim())
}

/// The pipelines that the query names, each with the rules on the tables that it names.
fn to_wait_for(handles: &[Handle], query: &[(String, String)]) -> Result<Vec<Wait>, Answer> {
    let caches: Vec<_> = values(query, "cache").collect();
    if handles.is_empty() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "it is starting\n"));
    } else if !caches.iter().all(|name| handles.iter().any(|it| it.cache.eq_ignore_ascii_case(name))) {
        return Err((StatusCode::BAD_REQUEST, "no cache has that name. /status lists them\n"));
    } else if handles.iter().any(|it| it.is_dry_run) {
        return Err((
            StatusCode::SERVICE_UNAVAILABLE,
            "this is a dry run, which deletes nothing. Unset UNSTALE_DRY_RUN\n",
        ));
    }
    let with_rules = |handle: &Handle| {
        let mut rules = BTreeSet::new();
        for table in values(query, "table").flat_map(|tables| tables.split(',')) {
            let named =
                Some(handle.rules.named(table.trim())).filter(|ids| !ids.is_empty() || handle.is_being_replaced);
            rules.extend(named.ok_or((StatusCode::BAD_REQUEST, "no rule is on that table. Check its name\n"))?);
        }
        Ok((handle.clone(), (!rules.is_empty()).then(|| rules.into_iter().collect())))
    };
    handles
        .iter()
        .filter(|it| caches.is_empty() || caches.iter().any(|name| it.cache.eq_ignore_ascii_case(name)))
        .map(with_rules)
        .collect()
}
