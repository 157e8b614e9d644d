//! Decides when Bloom filters are looked at, and whether readers may go on trusting them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Outbox;
use super::catch_up::CatchUp;
use crate::model::{LogEnd, Point};
use crate::plan::Work;
use crate::rules::{Invalidation, RuleId, Rules};

const KEEP_EVERY: Duration = Duration::from_millis(250);
/// Readers are told to trust a filter only while its additions are no further behind than this.
const LONGEST_LAG: Duration = Duration::from_secs(2);
/// More additions than this would hold up the deletes that they are sent with.
const MOST_AMONG_DELETES: usize = 100;

pub struct BloomUpkeep {
    pub rules: Vec<RuleId>,
    /// Those that a daemon of another name keeps too.
    pub contested: BTreeSet<RuleId>,
    due: Instant,
    additions: CatchUp,
}

impl BloomUpkeep {
    pub fn new(rules: &Rules, now: Instant) -> Self {
        let rules = rules.ids().filter(|id| rules[*id].is_bloom()).collect();
        Self { rules, contested: BTreeSet::new(), due: now, additions: CatchUp::default() }
    }

    pub fn note_log_end(&mut self, log_end: &LogEnd) {
        if !self.rules.is_empty() {
            self.additions.add(log_end);
        }
    }

    /// Whether their additions are to be left to jobs.
    pub fn has_many_additions(&self, works: &[Arc<Work>]) -> bool {
        let mut count = 0;
        for work in works.iter().filter(|work| self.rules.iter().any(|rule| work.keys.rules().contains(rule))) {
            work.keys.each(|_, it| count += usize::from(matches!(it, Invalidation::AddToFilter { .. })));
        }
        count > MOST_AMONG_DELETES
    }

    /// Whether to look at the filters now.
    pub fn take_turn(&mut self, out: &mut Outbox) -> bool {
        if self.rules.is_empty() || !out.is_due_else_wake(self.due) {
            return false;
        }
        self.due = out.now + KEEP_EVERY;
        out.wake_by(self.due);
        true
    }

    /// `progress` is how far exact keys and additions have got. Sweeps and queries add nothing to a filter.
    pub fn is_caught_up(&mut self, progress: Option<&Point>, checked_at: Instant, now: Instant) -> bool {
        let Some(progress) = progress else { return false };
        self.additions.advance(progress, checked_at);
        self.additions.until().is_some_and(|until| now < until + LONGEST_LAG)
    }

    pub fn set_contested(&mut self, rule: RuleId, is_contested: bool, rules: &Rules) {
        if !is_contested {
            self.contested.remove(&rule);
        } else if self.contested.insert(rule) {
            tracing::error!(rule = %rules[rule], "a daemon with another UNSTALE_NAME also writes this Bloom filter. Give each MySQL primary's filter a key of its own");
        }
    }
}
