//! What the daemon shows of itself. It outlives sessions, so it can tell why there is none.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::freshness::Freshness;
use super::session::Session;
use crate::config::Settings;
use crate::error::Error;
use crate::observe::Status;
use crate::plan::Reason;

const NAMES_COLLIDE: &str = "the names collide: the active daemon of this name reads another MySQL server. Unless a \
    failover is under way, give each server's daemons an UNSTALE_NAME of their own";

pub struct Watch {
    settings: Arc<Settings>,
    pub freshness: Freshness,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    pub is_standby: bool,
    /// The daemon that holds the lease reads another MySQL server.
    pub names_collide: bool,
    pub session: Weak<Session>,
    pub redis_failure: Option<String>,
    pub stream_failure: Option<String>,
    /// Whether a checkpoint is known to be stored. For a standby, by the active daemon.
    pub has_checkpoint: bool,
    pub checkpoint_at: Instant,
}

impl State {
    pub fn fail(&mut self, error: &Error) {
        // Until Redis has been reached, even a fault in the settings is on its side.
        if matches!(error, Error::Redis(_)) || self.redis_failure.is_some() {
            self.redis_failure = Some(error.to_string());
        } else {
            self.stream_failure = Some(error.to_string());
        }
    }
}

impl Watch {
    pub fn new(settings: Arc<Settings>) -> Self {
        let state = State {
            is_standby: false,
            names_collide: false,
            session: Weak::new(),
            redis_failure: Some("Redis has not answered yet".into()),
            stream_failure: None,
            has_checkpoint: false,
            checkpoint_at: Instant::now(),
        };
        Self { settings, freshness: Freshness::default(), state: Mutex::new(state) }
    }

    pub fn status(&self) -> Status {
        let (settings, state) = (&self.settings, self.state.lock());
        let session = state.session.upgrade();
        let down_shard = session.as_ref().and_then(|session| session.invalidator.cache.down_shards().pop());
        let redis_failure =
            state.redis_failure.clone().or(down_shard.map(|it| format!("Redis: a shard is down: {it}")));
        let mysql_failure = state.stream_failure.clone().or(self.freshness.failure.lock().clone());
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            name: settings.name.clone(),
            role: if state.is_standby { "standby" } else { "active" }.into(),
            dry_run: settings.dry_run,
            mysql_up: mysql_failure.is_none(),
            redis_up: redis_failure.is_none(),
            position: self.freshness.progress.borrow().as_ref().map(ToString::to_string),
            rules: settings.rules.len(),
            ..Status::default()
        };
        status.reason = (redis_failure.or(mysql_failure.filter(|_| !state.is_standby)))
            .or(state.names_collide.then(|| NAMES_COLLIDE.into()))
            .or((session.is_none() && !state.is_standby).then(|| "it is not reading the binlog yet".into()))
            .or((!state.has_checkpoint && !settings.dry_run).then(|| "no checkpoint is stored yet".into()));
        status.ready = status.reason.is_none();
        if !state.is_standby {
            let backlog = session.as_ref().and_then(|session| session.ledger.lock().tip.backlog);
            status.lag_seconds = self.freshness.lag(backlog).as_secs_f64();
            status.checkpoint_age_seconds =
                if settings.dry_run { 0.0 } else { state.checkpoint_at.elapsed().as_secs_f64() };
        }
        if let Some(session) = session {
            let (ledger, invalidator) = (session.ledger.lock(), &session.invalidator);
            status.checkpoint = Some(ledger.checkpoint(Instant::now()).0.point.to_string());
            (status.pending_keys, status.pending_bytes) = ledger.pending();
            status.pending_sweeps = invalidator.sweeps_pending();
            let refused = invalidator.deferred().into_iter().filter(|(_, reason)| *reason == Reason::Refused);
            let broken: BTreeSet<_> = invalidator.survey.lock().broken().chain(refused.map(|(id, _)| id)).collect();
            status.broken_rules = broken.into_iter().map(|id| settings.rules[id].to_string()).collect();
        }
        status
    }

    pub fn is_dry_run(&self) -> bool {
        self.settings.dry_run
    }

    pub fn replica_lags(&self) -> Vec<(&str, Duration)> {
        let session = self.state.lock().session.upgrade();
        let lag = |source| {
            session
                .as_ref()
                .and_then(|session| session.ledger.lock().unproven_since(source))
                .map(|since| since.elapsed())
        };
        (1..)
            .zip(&self.settings.replicas)
            .map(|(source, it)| (it.host_and_port.as_str(), lag(source).unwrap_or_default()))
            .collect()
    }
}
