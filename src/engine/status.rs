//! A snapshot of what the engine knows of itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What `/status` answers, and what the gauges are made from.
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
    #[serde(default)]
    pub watched_keys: usize,
    pub rules: usize,
    pub broken_rules: Vec<String>,
    /// In the order listed. Empty unless the daemon is active, since only then are they asked.
    #[serde(skip)]
    pub replicas: Vec<ReplicaStatus>,
    /// A task that has owed an answer for far longer than any wait may take.
    #[serde(skip)]
    pub hung_task: Option<&'static str>,
}

#[derive(Debug)]
pub struct ReplicaStatus {
    pub is_up: bool,
    /// The age of the oldest change with keys that it has not applied.
    pub lag: Duration,
}
