//! One stretch of the log in the ledger.

use std::sync::Arc;
use std::time::Instant;

use crate::model::{Commits, Point, Position};
use crate::plan::Work;

/// An entry's positions and GTID sets, roughly.
const OVERHEAD: usize = 2 << 10;

/// Where some work begins. Work that is not done keeps the checkpoint and `/sync` from passing it.
#[derive(Debug, Clone)]
pub struct WorkStart {
    /// Rises in the order in which work came, even across a failover.
    pub sequence: u64,
    pub point: Point,
    /// Where to resume so as to read the work again.
    pub resume_at: Position,
}

impl WorkStart {
    pub fn oldest<'a>(starts: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        starts.into_iter().min_by_key(|start| start.sequence)
    }

    pub fn older<'a>(one: Option<&'a Self>, other: Option<&'a Self>) -> Option<&'a Self> {
        Self::oldest(one.into_iter().chain(other))
    }
}

pub struct Entry {
    pub start: WorkStart,
    /// The sequence number of the last entry that was merged into this one, or else its own.
    pub last_sequence: u64,
    pub work: Arc<Work>,
    /// What a server must show to be visible before the work's deletes count.
    pub commits: Commits,
    pub read_at: Instant,
    /// For each server, when it showed that.
    pub visible_at: Vec<Option<Instant>>,
    /// When its latest second delete was sent.
    pub repeated_at: Option<Instant>,
    /// Its keys have given way to sweeps or to stretches of the log, to save memory.
    pub is_widened: bool,
}

impl Entry {
    pub fn size(&self) -> usize {
        self.work.size() + OVERHEAD
    }
}
