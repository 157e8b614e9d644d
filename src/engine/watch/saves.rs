//! Watches are stored with the checkpoint, in numbered saves, so that the next session goes on with them.

use std::collections::BTreeMap;

use super::Key;
use super::key::Watch;
use crate::engine::SavedWatches;

/// Above the numbers of the saves that are loaded.
const FIRST: u64 = 1 << 32;

pub struct Saves {
    pub next: u64,
    /// Those since the last that Redis took are sent again.
    last_stored: u64,
    /// Until the earlier sessions' saves are loaded, none may be removed.
    pub has_loaded: bool,
}

impl Saves {
    pub fn new() -> Self {
        Self { next: FIRST, last_stored: FIRST - 1, has_loaded: false }
    }

    pub fn begin(&mut self, watches: &BTreeMap<Key, Watch>) -> SavedWatches {
        let number = self.next;
        self.next += 1;
        let unsaved = watches.iter().filter(|(_, watch)| watch.save > self.last_stored);
        let oldest = watches.values().map(|watch| watch.save).fold(number, u64::min);
        SavedWatches {
            number,
            keys: unsaved.map(|(key, watch)| (watch.rule, key.clone())).collect(),
            oldest_needed: if self.has_loaded { oldest } else { 0 },
        }
    }

    pub fn stored(&mut self) {
        self.last_stored = self.next - 1;
    }
}
