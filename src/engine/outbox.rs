//! Collects what one step of the engine asks for: actions, and when to be woken.

use std::time::{Duration, Instant};

use super::Action;

/// Every wait for a server has a limit, so an action without an answer after this long has hung. It is well above the
/// longest step, which is reading the schema of a slow server.
const HUNG_AFTER: Duration = Duration::from_secs(120);

pub struct Outbox {
    pub now: Instant,
    pub actions: Vec<Action>,
    /// If nothing else happens by then, the engine needs an [`super::Input::Time`].
    pub wake_at: Option<Instant>,
}

impl Outbox {
    pub(super) fn new(now: Instant) -> Self {
        Self { now, actions: Vec::new(), wake_at: None }
    }

    pub(super) fn push(&mut self, action: Action) {
        self.actions.push(action);
    }

    /// Whether `moment` has come. If not, the engine is woken when it does.
    pub(super) fn is_due_else_wake(&mut self, moment: Instant) -> bool {
        if moment > self.now {
            self.wake_by(moment);
        }
        moment <= self.now
    }

    pub(super) fn wake_by(&mut self, moment: Instant) {
        self.wake_at = Some(self.wake_at.map_or(moment, |other| other.min(moment)));
    }
}

/// Times a request that is repeated, with at most one under way.
pub struct Repeating {
    every: Duration,
    due: Instant,
    sent_at: Option<Instant>,
}

impl Repeating {
    pub fn new(every: Duration, first: Instant) -> Self {
        Self { every, due: first, sent_at: None }
    }

    /// Whether to send it now. If so, it counts as sent.
    pub fn take_turn(&mut self, out: &mut Outbox) -> bool {
        let is_due = self.sent_at.is_none() && out.is_due_else_wake(self.due);
        if is_due {
            self.sent_at = Some(out.now);
            self.due = out.now + self.every;
        }
        is_due
    }

    pub fn answered(&mut self) {
        self.sent_at = None;
    }

    /// Moves the next turn.
    pub fn set_due(&mut self, due: Instant) {
        self.due = due;
    }

    pub fn has_hung(&self, now: Instant) -> bool {
        has_hung(self.sent_at, now)
    }
}

pub fn has_hung(sent_at: Option<Instant>, now: Instant) -> bool {
    sent_at.is_some_and(|sent_at| now > sent_at + HUNG_AFTER)
}
