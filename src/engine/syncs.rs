//! The callers of `/sync`, and how far first deletes have caught up: for all rules, and for those of some tables.

use std::collections::BTreeMap;
use std::time::Instant;

use super::catch_up::CatchUp;
use super::session::Session;
use super::{Action, Outbox};
use crate::model::LogEnd;
use crate::rules::RuleId;

#[derive(Default)]
pub struct Syncs {
    pub first_deletes: CatchUp,
    /// When `/sync` was last called, and when its last caller gives up.
    latest: Option<(Instant, Instant)>,
    /// For the rules that some callers wait for, with when the last of those gives up.
    by_rules: BTreeMap<Vec<RuleId>, (CatchUp, Instant)>,
}

impl Syncs {
    pub fn called(&mut self, rules: Option<Vec<RuleId>>, until: Instant, now: Instant) {
        self.latest = Some((now, self.latest.map_or(until, |(_, other)| other.max(until))));
        if let Some(rules) = rules {
            let (_, last) = self.by_rules.entry(rules).or_insert((CatchUp::default(), until));
            *last = until.max(*last);
        }
    }

    pub fn is_waiting(&self, now: Instant) -> bool {
        self.latest.is_some_and(|(called, until)| now < until && self.first_deletes.until() < Some(called))
    }

    /// Returns whether a caller needs a later end of the log than this.
    pub fn note_log_end(&mut self, log_end: &LogEnd, now: Instant) -> bool {
        self.first_deletes.add(log_end);
        self.by_rules.retain(|_, (_, until)| now < *until);
        self.by_rules.values_mut().for_each(|(catch_up, _)| catch_up.add(log_end));
        self.latest.is_some_and(|(called, until)| called > log_end.asked && now < until)
    }

    pub fn advance_by_rules(&mut self, session: &Session, out: &mut Outbox) {
        for (rules, (catch_up, _)) in self.by_rules.iter_mut().filter(|(_, (catch_up, _))| catch_up.is_behind()) {
            let progress = session.progress_of(rules);
            if let Some(until) = progress.and_then(|progress| catch_up.advance(progress, session.log_checked_at())) {
                out.push(Action::CaughtUpOn(rules.clone(), until));
            }
        }
    }
}
