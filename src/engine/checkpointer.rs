//! Decides when the active daemon renews its lease and saves its checkpoint.
//!
//! A save always follows a renewal, so a daemon that has been frozen learns that it has lost the lease before it writes.

use std::time::{Duration, Instant};

use super::outbox::has_hung;
use super::session::Session;
use super::{Action, Outbox};
use crate::model::{LeaseNote, Point};

pub const SAVE_EVERY: Duration = Duration::from_secs(1);
/// A standby calls four times a second.
const STANDBY_GONE_AFTER: Duration = Duration::from_secs(2);

pub struct Checkpointer {
    step: Step,
    step_began: Instant,
    next_save_at: Instant,
    /// What the lease says.
    published: Option<Point>,
    standby_called_at: Option<Instant>,
    ending: Ending,
}

#[derive(PartialEq)]
enum Step {
    Idle,
    Renewing { then_saves: bool },
    Saving,
}

#[derive(PartialEq)]
enum Ending {
    No,
    /// The next save is the last.
    Wanted,
    UnderWay,
}

impl Checkpointer {
    pub fn new(now: Instant) -> Self {
        Self {
            step: Step::Idle,
            step_began: now,
            next_save_at: now,
            published: None,
            standby_called_at: None,
            ending: Ending::No,
        }
    }

    /// `server` is the instance of MySQL that is being read.
    pub fn poll(&mut self, progress: Option<&Point>, server: Option<&str>, out: &mut Outbox) {
        if self.step != Step::Idle || self.ending == Ending::UnderWay {
            return;
        }
        let then_saves = self.ending == Ending::Wanted || out.is_due_else_wake(self.next_save_at);
        // A standby answers `/sync` from the progress in the lease.
        let has_news = self.has_standby(out.now) && progress != self.published.as_ref();
        if !then_saves && !has_news {
            return;
        }
        if then_saves {
            self.next_save_at = out.now + SAVE_EVERY;
        }
        if self.ending == Ending::Wanted {
            self.ending = Ending::UnderWay;
        }
        self.step = Step::Renewing { then_saves };
        self.step_began = out.now;
        self.published = progress.cloned();
        out.push(Action::ClaimLease(LeaseNote { progress: progress.cloned(), server: server.map(String::from) }));
    }

    /// `replicated` is the mark of the server's unlogged replication.
    pub fn renewed(
        &mut self,
        standby_called: bool,
        session: &mut Session,
        replicated: Option<String>,
        out: &mut Outbox,
    ) {
        if standby_called {
            self.standby_called_at = Some(out.now);
        }
        let Step::Renewing { then_saves } = self.step else { return };
        self.step = Step::Idle;
        if then_saves && let Some(save) = session.checkpoint(replicated, out.now) {
            self.step = Step::Saving;
            out.push(save);
        }
    }

    pub fn saved(&mut self) {
        self.step = Step::Idle;
    }

    /// Renews the lease soon, which also tells whether there is a standby.
    pub fn hurry(&mut self, now: Instant) {
        self.next_save_at = now;
    }

    /// Saves once more, and then does nothing.
    pub fn end(&mut self) {
        if self.ending == Ending::No {
            self.ending = Ending::Wanted;
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ending == Ending::UnderWay && self.step == Step::Idle
    }

    pub fn has_standby(&self, now: Instant) -> bool {
        self.standby_called_at.is_some_and(|at| now < at + STANDBY_GONE_AFTER)
    }

    pub fn has_hung(&self, now: Instant) -> bool {
        self.step != Step::Idle && has_hung(Some(self.step_began), now)
    }
}
