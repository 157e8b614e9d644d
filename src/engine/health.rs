//! What has failed and not recovered, and whether a checkpoint is stored. `/readyz` and `/status` are made from it.

use std::time::{Duration, Instant};

use super::Status;
use super::checkpointer::SAVE_EVERY;
use super::session::Session;
use crate::error::Error;

const WARN_OF_UNSAVED_EVERY: Duration = Duration::from_secs(30);

pub struct Health {
    /// It stays set while a standby reconnects.
    pub is_standby: bool,
    redis_failure: Option<String>,
    has_redis_failed: bool,
    /// Why the last start failed on MySQL's side.
    pub start_failure: Option<String>,
    /// Whether a checkpoint is known to be stored. For a standby, by the active daemon.
    pub has_checkpoint: bool,
    saved_at: Instant,
    warned_of_unsaved_at: Option<Instant>,
}

impl Health {
    pub fn new(now: Instant) -> Self {
        Self {
            is_standby: false,
            redis_failure: Some("Redis has not answered yet".into()),
            has_redis_failed: false,
            start_failure: None,
            has_checkpoint: false,
            saved_at: now,
            warned_of_unsaved_at: None,
        }
    }

    pub fn redis_failed(&mut self, error: &Error) {
        (self.redis_failure, self.has_redis_failed) = (Some(error.to_string()), true);
    }

    pub fn redis_answers(&mut self) {
        self.redis_failure = None;
        if std::mem::take(&mut self.has_redis_failed) {
            tracing::info!("Redis answers again");
        }
    }

    pub fn note_saved(&mut self, now: Instant) {
        if self.warned_of_unsaved_at.take().is_some() {
            tracing::info!("Redis takes the checkpoint again");
        }
        self.has_checkpoint = true;
        self.saved_at = now;
    }

    pub fn note_unsaved(&mut self, now: Instant) {
        let is_lasting = now > self.saved_at + 3 * SAVE_EVERY;
        if is_lasting && self.warned_of_unsaved_at.is_none_or(|at| now > at + WARN_OF_UNSAVED_EVERY) {
            self.warned_of_unsaved_at = Some(now);
            tracing::warn!(
                "Redis refuses to store the checkpoint. Deletes continue, but a restart will read more of the binlog again"
            );
        }
    }

    /// `log_end_failure` is why MySQL does not say where its log ends, and `obstacle` why the role is not one to be ready in.
    pub fn status(
        &self,
        session: Option<&Session>,
        log_end_failure: Option<&Error>,
        obstacle: Option<&str>,
        now: Instant,
    ) -> Status {
        let down_shard = session.and_then(Session::down_shard);
        let redis_failure = self.redis_failure.clone().or(down_shard.map(|it| format!("Redis: a shard is down: {it}")));
        let stream_failure = session.map_or(self.start_failure.clone(), Session::stream_failure);
        // A replica that logs nothing keeps a stream alive, and empty.
        let is_streaming =
            session.is_some() && stream_failure.is_none() && !log_end_failure.is_some_and(Error::is_silent_replica);
        let mysql_failure = stream_failure.or(log_end_failure.map(|error| match is_streaming {
            true => format!("{error}. The binlog still streams and deletes go on, but /sync and lookups must wait"),
            false => error.to_string(),
        }));
        let (mysql_up, redis_up) = (mysql_failure.is_none() || is_streaming, redis_failure.is_none());
        let obstacle = obstacle.or((!self.has_checkpoint).then_some("no checkpoint is stored yet"));
        let reason = redis_failure.or(mysql_failure.filter(|_| !self.is_standby)).or(obstacle.map(String::from));
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            role: if self.is_standby { "standby" } else { "active" }.into(),
            mysql_up,
            redis_up,
            ready: reason.is_none(),
            reason,
            checkpoint_age_seconds: if self.is_standby { 0.0 } else { (now - self.saved_at).as_secs_f64() },
            ..Status::default()
        }
    }
}
