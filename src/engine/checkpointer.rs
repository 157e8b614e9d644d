//! Decides when the active daemon renews its lease and saves its checkpoint.
//!
//! A save always follows a renewal, so a daemon that has been frozen learns that it has lost the lease before it writes.

use std::time::{Duration, Instant};

use super::outbox::Repeating;
use super::session::Session;
use super::{Action, Outbox};
use crate::model::{LeaseNote, Point};

pub const SAVE_EVERY: Duration = Duration::from_secs(1);
/// A standby takes over when a few renewals in a row are missing.
pub const RENEW_EVERY: Duration = Duration::from_millis(80);
/// A standby calls many times a second.
const STANDBY_GONE_AFTER: Duration = Duration::from_secs(2);

pub struct Checkpointer {
    renewal: Repeating,
    save: Repeating,
    /// The renewal under way is to be followed by a save.
    then_saves: bool,
    /// What the lease says.
    published: Option<Point>,
    standby_called_at: Option<Instant>,
    ending: Ending,
}

#[derive(PartialEq)]
enum Ending {
    No,
    /// The next save is the last.
    Wanted,
    UnderWay,
    Done,
}

impl Checkpointer {
    pub fn new(mut renewal: Repeating, now: Instant) -> Self {
        renewal.set_due(now);
        Self {
            renewal,
            save: Repeating::new(SAVE_EVERY, now),
            then_saves: false,
            published: None,
            standby_called_at: None,
            ending: Ending::No,
        }
    }

    /// `server` is the instance of MySQL that is being read.
    pub fn poll(&mut self, progress: Option<&Point>, server: Option<&str>, out: &mut Outbox) {
        // A standby answers `/sync` from the progress in the lease.
        if self.has_standby(out.now) && progress != self.published.as_ref() {
            self.renewal.set_due(out.now);
        }
        if self.ending == Ending::Done || !self.renewal.take_turn(out) {
            return;
        }
        if self.ending == Ending::Wanted {
            self.save.set_due(out.now);
        }
        self.then_saves = self.save.take_turn(out);
        if self.then_saves && self.ending == Ending::Wanted {
            self.ending = Ending::UnderWay;
        }
        self.published = progress.cloned();
        let note = LeaseNote { progress: progress.cloned(), server: server.map(String::from) };
        out.push(Action::ClaimLease { note, overdue: None });
    }

    /// `replicated` is the mark of the server's unlogged replication.
    pub fn renewed(
        &mut self,
        standby_called: bool,
        session: &mut Session,
        replicated: Option<String>,
        out: &mut Outbox,
    ) {
        self.renewal.answered();
        if standby_called {
            self.standby_called_at = Some(out.now);
        }
        if std::mem::take(&mut self.then_saves) {
            match session.checkpoint(replicated, out.now) {
                Some(save) => out.push(save),
                None => self.saved(),
            }
        }
    }

    pub fn saved(&mut self) {
        self.save.answered();
        if self.ending == Ending::UnderWay {
            self.ending = Ending::Done;
        }
    }

    /// Saves once more, and then does nothing.
    pub fn end(&mut self) {
        if self.ending == Ending::No {
            self.ending = Ending::Wanted;
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ending == Ending::Done
    }

    pub fn has_standby(&self, now: Instant) -> bool {
        self.standby_called_at.is_some_and(|at| now < at + STANDBY_GONE_AFTER)
    }

    pub fn has_hung(&self, now: Instant) -> bool {
        self.renewal.has_hung(now) || self.save.has_hung(now)
    }
}
