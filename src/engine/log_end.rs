//! Follows the end of MySQL's log, whatever happens to the stream or to Redis.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::outbox::Repeating;
use super::{Action, Outbox};
use crate::error::Error;
use crate::model::{LogEnd, UnloggedReplication};
use crate::retry::Backoff;

const ASK_EVERY: Duration = Duration::from_millis(500);

pub struct LogEndTracker {
    request: Repeating,
    backoff: Backoff,
    began: Instant,
    latest: Option<LogEnd>,
    pub failure: Option<Error>,
    /// The server's id and its replication, if it does not log what it applies.
    replication: Option<(Arc<str>, UnloggedReplication)>,
}

impl LogEndTracker {
    pub fn new(now: Instant) -> Self {
        Self {
            request: Repeating::new(ASK_EVERY, now),
            backoff: Backoff::default(),
            began: now,
            latest: None,
            failure: Some(Error::System("MySQL has not answered yet".into())),
            replication: None,
        }
    }

    pub fn poll(&mut self, out: &mut Outbox) {
        if self.request.take_turn(out) {
            out.push(Action::AskLogEnd);
        }
    }

    /// Asks as soon as the last question is answered, so that callers of `/sync` share one.
    pub fn hurry(&mut self, now: Instant) {
        if self.failure.is_none() {
            self.request.set_due(now);
        }
    }

    pub fn answered(&mut self, log_end: LogEnd) {
        self.request.answered();
        self.backoff.recovered("MySQL");
        self.failure = None;
        self.latest = Some(log_end);
    }

    pub fn failed(&mut self, error: &Error, now: Instant) {
        self.request.answered();
        self.request.set_due(self.backoff.after(error, now));
        self.failure = Some(error.clone());
    }

    pub fn latest(&self) -> Option<&LogEnd> {
        self.latest.as_ref()
    }

    /// The instance of MySQL at the address, if it has answered lately.
    pub fn instance(&self, now: Instant) -> Option<&str> {
        let latest = self.latest.as_ref().filter(|latest| now < latest.asked + 4 * ASK_EVERY)?;
        Some(&latest.instance)
    }

    /// How long MySQL has not been asked, if that is longer than usual. Anything may have been committed meanwhile.
    pub fn silence(&self, now: Instant) -> Duration {
        let silence = now - self.latest.as_ref().map_or(self.began, |latest| latest.asked);
        if silence > 3 * ASK_EVERY { silence } else { Duration::ZERO }
    }

    /// Returns whether the server has finished applying changes that it did not log.
    pub fn note_replication(&mut self, server: Arc<str>, unlogged: Option<UnloggedReplication>) -> bool {
        let has_applied = self.replication.as_ref().is_some_and(|(id, before)| {
            *id == server && UnloggedReplication::has_applied(&before.mark(), unlogged.as_ref())
        });
        let is_running = unlogged.as_ref().is_some_and(|unlogged| unlogged.is_running);
        self.replication = unlogged.map(|unlogged| (server, unlogged));
        has_applied && !is_running
    }

    /// For the checkpoint, so that the next start sees what was applied after it.
    pub fn replication_mark(&self) -> Option<String> {
        self.replication.as_ref().map(|(_, replication)| replication.mark())
    }

    pub fn has_hung(&self, now: Instant) -> bool {
        self.request.has_hung(now)
    }
}
