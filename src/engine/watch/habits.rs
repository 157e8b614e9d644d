//! What has been learnt of how the application fills one rule's keys. It decides only what is deleted on sight, never
//! what may outlast the watch.

use std::collections::VecDeque;
use std::time::Duration;

/// The fastest fill is the least among this many.
const SAMPLES: usize = 64;
const LEAST_SAMPLES: usize = 8;
/// A longer wait for a fill says only that the key is seldom read.
const SLOWEST_FILL: Duration = Duration::from_millis(100);
/// What a busy host adds to a fill.
const JITTER: Duration = Duration::from_millis(2);
/// Each refill that disagrees adds one to the count, and each that agrees takes off two.
const STAMPED_FROM: u8 = 4;

#[derive(Default)]
pub struct Habits {
    /// Fills have disagreed, so digests leave out what looks like a time. If they disagree even so, timing must tell.
    pub masks_times: bool,
    disagreements: u8,
    fill_times: VecDeque<Duration>,
    fastest_fill: Duration,
}

impl Habits {
    /// A key has been filled again without its row having changed.
    pub fn note_refill(&mut self, agrees: bool) {
        self.disagreements =
            if agrees { self.disagreements.saturating_sub(2) } else { (self.disagreements + 1).min(2 * STAMPED_FROM) };
        if self.is_stamped() && !self.masks_times {
            self.masks_times = true;
            self.disagreements = 0;
        }
    }

    /// Whether no two fills have the same bytes, as when each value holds a timestamp in binary.
    pub fn is_stamped(&self) -> bool {
        self.disagreements >= STAMPED_FROM
    }

    /// A key was filled this long after it was deleted, with no earlier fill under way.
    pub fn note_fill_time(&mut self, time: Duration) {
        if time > SLOWEST_FILL {
            return;
        }
        if self.fill_times.len() == SAMPLES {
            self.fill_times.pop_front();
        }
        self.fill_times.push_back(time);
        if self.fill_times.len() >= LEAST_SAMPLES {
            self.fastest_fill = self.fill_times.iter().min().copied().unwrap_or_default();
        }
    }

    /// A write that comes this soon after a change was begun before it.
    pub fn too_soon(&self) -> Duration {
        (self.fastest_fill * 3 / 4).saturating_sub(JITTER)
    }

    /// Readers that miss together all write within this time.
    pub fn usual_fill(&self) -> Duration {
        self.fastest_fill * 3 / 2 + JITTER / 4
    }
}
