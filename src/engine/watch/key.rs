//! Where one watched key stands: what is under way for it, and what it waits for.

use std::time::Instant;

use super::history::History;
use crate::rules::RuleId;

pub struct Watch {
    pub rule: RuleId,
    /// `None` until the key's first invalidation has landed.
    pub history: Option<History>,
    pub until: Instant,
    /// The number of the first save that includes its latest change.
    pub save: u64,
    /// The daemon's own deletes and refreshes that are under way. It is not inspected meanwhile.
    pub deletes_under_way: u8,
    pub awaits_refresh: bool,
    /// One of them is for a change, and not a second pass.
    pub has_changed: bool,
    /// Rises with each of them, which outdates an inspection that is under way.
    pub generation: u32,
    pub is_written: bool,
    pub is_queued: bool,
    pub has_poll: bool,
    pub inspections: u8,
}

impl Watch {
    pub fn new(rule: RuleId, until: Instant) -> Self {
        Self {
            rule,
            history: None,
            until,
            save: 0,
            deletes_under_way: 0,
            awaits_refresh: false,
            has_changed: false,
            generation: 0,
            is_written: false,
            is_queued: false,
            has_poll: false,
            inspections: 0,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.deletes_under_way > 0 || self.awaits_refresh
    }

    pub fn is_known_empty(&self) -> bool {
        !self.is_busy() && !self.is_written && !self.is_queued && self.history.as_ref().is_some_and(History::is_empty)
    }
}
