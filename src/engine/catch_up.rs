//! Says what "caught up" means, for the lag, for `/sync` and for Bloom filters.
//!
//! Everything committed before MySQL is asked for the end of its log lies within the answer. So once deletes have
//! passed that end, they are caught up to the moment of asking. No clock but our own is involved.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::model::{LogEnd, Point};

const MOST_AHEAD: usize = 1024;

#[derive(Default)]
pub struct CatchUp {
    /// The ends of the log that deletes have not passed, oldest first.
    ahead: VecDeque<End>,
    until: Option<Instant>,
}

struct End {
    point: Point,
    first_asked: Instant,
    last_asked: Instant,
}

impl CatchUp {
    pub fn add(&mut self, log_end: &LogEnd) {
        let LogEnd { point, asked, .. } = log_end;
        match self.ahead.back_mut() {
            Some(last) if last.point == *point => last.last_asked = *asked,
            _ => self.ahead.push_back(End { point: point.clone(), first_asked: *asked, last_asked: *asked }),
        }
        if self.ahead.len() > MOST_AHEAD {
            self.halve();
        }
    }

    /// Joins neighbours. An earlier time with a later point can only overstate the lag.
    fn halve(&mut self) {
        let mut all = std::mem::take(&mut self.ahead).into_iter();
        while let Some(first) = all.next() {
            let first_asked = first.first_asked;
            self.ahead.push_back(End { first_asked, ..all.next().unwrap_or(first) });
        }
    }

    /// Everything before `progress` has had its delete. Returns the moment that this catches up to, if it is a new one.
    ///
    /// `checked_at` is when an end of the log was last found to belong to the log that `progress` is in. Later ends do
    /// not count yet: after a reset, a point of the old log would seem to be past them all.
    pub fn advance(&mut self, progress: &Point, checked_at: Instant) -> Option<Instant> {
        // Ends from before a failover never compare, and go with the first later one that is passed.
        let passed =
            self.ahead.iter().rposition(|end| end.first_asked <= checked_at && progress.reaches(&end.point))?;
        self.ahead.drain(..passed);
        let end = self.ahead.pop_front()?;
        self.until = Some(end.last_asked.min(checked_at));
        if end.last_asked > checked_at {
            self.ahead.push_front(End { first_asked: end.last_asked, ..end });
        }
        self.until
    }

    pub fn is_behind(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// Everything committed before this moment has had its delete.
    pub fn until(&self) -> Option<Instant> {
        self.until
    }

    /// How long the oldest commit has waited for its delete. One from before the start was made at `backlog_since`.
    pub fn lag(&self, backlog_since: Option<Instant>, now: Instant) -> Duration {
        let Some(oldest) = self.ahead.front() else { return Duration::ZERO };
        now - backlog_since.map_or(oldest.first_asked, |since| since.min(oldest.first_asked))
    }
}
