//! A snapshot of what the engine knows of itself.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What `/status` answers, and what the gauges are made from.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub name: String,
    /// Redis's host, port and database. Empty where `caches` has several.
    #[serde(default)]
    pub cache: String,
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
    #[serde(default)]
    pub watched_keys: usize,
    pub rules: usize,
    pub broken_rules: Vec<String>,
    /// Those that are running.
    #[serde(default)]
    pub sweeps: Vec<SweepStatus>,
    /// One for each cache, if there are several. The members above then give the worst, or the sum.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caches: Vec<Status>,
    /// It is still reading what was logged before it connected.
    #[serde(skip)]
    pub is_in_backlog: bool,
    /// In the order listed. Empty unless the daemon is active, since only then are they asked.
    #[serde(skip)]
    pub replicas: Vec<ReplicaStatus>,
    /// A task that has owed an answer for far longer than any wait may take.
    #[serde(skip)]
    pub hung_task: Option<&'static str>,
}

impl Status {
    /// Of a daemon with these caches.
    pub fn of_all(mut caches: Vec<Self>) -> Self {
        if caches.len() < 2 {
            return caches.pop().unwrap_or_default();
        }
        let sum = |figure: fn(&Self) -> usize| caches.iter().map(figure).sum();
        let worst = |figure: fn(&Self) -> f64| caches.iter().map(figure).fold(0.0, f64::max);
        let broken: BTreeSet<_> = caches.iter().flat_map(|it| it.broken_rules.clone()).collect();
        let first = caches.iter().find(|it| it.role == "active").unwrap_or(&caches[0]);
        Self {
            version: first.version.clone(),
            name: first.name.clone(),
            role: first.role.clone(),
            dry_run: first.dry_run,
            rules: first.rules,
            ready: caches.iter().all(|it| it.ready),
            reason: caches.iter().find_map(|it| Some(format!("cache {}: {}", it.cache, it.reason.as_ref()?))),
            // A cache that is down reads no binlog.
            mysql_up: caches.iter().any(|it| it.mysql_up),
            redis_up: caches.iter().all(|it| it.redis_up),
            lag_seconds: worst(|it| it.lag_seconds),
            checkpoint_age_seconds: worst(|it| it.checkpoint_age_seconds),
            pending_keys: sum(|it| it.pending_keys),
            pending_bytes: sum(|it| it.pending_bytes),
            pending_sweeps: sum(|it| it.pending_sweeps),
            watched_keys: sum(|it| it.watched_keys),
            broken_rules: broken.into_iter().collect(),
            hung_task: caches.iter().find_map(|it| it.hung_task),
            caches,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SweepStatus {
    /// Its number in the log.
    pub sweep: u64,
    pub reason: String,
    pub table: String,
    pub rules: String,
    pub position: Option<String>,
    /// `first` or `second`.
    pub pass: String,
    /// Deleted so far.
    pub keys: u64,
    /// About how much of Redis it has scanned, if Redis tells its size.
    pub percent: Option<u64>,
    pub seconds: f64,
}

#[derive(Debug)]
pub struct ReplicaStatus {
    pub is_up: bool,
    /// The age of the oldest change with keys that it has not applied.
    pub lag: Duration,
}
