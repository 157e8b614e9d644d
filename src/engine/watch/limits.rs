//! Keeps the watch out of the way of first deletes.

use std::time::{Duration, Instant};

/// More changed keys than these are a backlog, in which nothing new is watched.
const KEYS_AT_ONCE: f64 = 10_000.0;
const KEYS_PER_SECOND: f64 = 30_000.0;
/// Each key counts for this many while the reader is far behind, so that a backlog is known before it has cost much.
const WEIGHT_WHEN_BEHIND: usize = 10;
const BACKLOG_LASTS: Duration = Duration::from_secs(1);

const FEWEST_INSPECTED: usize = 16;
const MOST_INSPECTED: usize = 100;
/// How much longer than a round trip an inspection may take. First deletes wait behind it.
const LONGEST_INSPECTION: Duration = Duration::from_millis(3);

/// A token bucket of changed keys.
pub struct Backlog {
    allowance: f64,
    counted_at: Instant,
    pub until: Instant,
}

impl Backlog {
    pub fn new(now: Instant) -> Self {
        Self { allowance: KEYS_AT_ONCE, counted_at: now, until: now }
    }

    /// Counts so many more changed keys, and returns whether there is a backlog.
    pub fn count(&mut self, keys: usize, is_far_behind: bool, now: Instant) -> bool {
        let cost = if is_far_behind { keys * WEIGHT_WHEN_BEHIND } else { keys };
        let earned = KEYS_PER_SECOND * (now - self.counted_at).as_secs_f64();
        let left = (self.allowance + earned).min(KEYS_AT_ONCE) - cost as f64;
        self.allowance = left.max(0.0);
        self.counted_at = now;
        if left < 0.0 {
            self.until = now + BACKLOG_LASTS;
        }
        now < self.until
    }
}

/// How many keys to inspect at once. It shrinks where their values are large.
pub struct InspectionSize {
    pub keys: usize,
    round_trip: Duration,
}

impl Default for InspectionSize {
    fn default() -> Self {
        Self { keys: FEWEST_INSPECTED, round_trip: Duration::MAX }
    }
}

impl InspectionSize {
    pub fn note(&mut self, keys: usize, took: Duration) {
        self.round_trip = self.round_trip.min(took);
        let next = if took > self.round_trip + LONGEST_INSPECTION { self.keys / 2 } else { keys * 2 };
        self.keys = next.clamp(FEWEST_INSPECTED, MOST_INSPECTED);
    }
}
