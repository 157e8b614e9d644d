//! The watched keys that wait for an inspection.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use super::Key;
use super::key::Watch;
use crate::engine::Outbox;

#[derive(Default)]
pub struct InspectionQueue {
    /// Those that were written go first. The others go when there is time.
    written: VecDeque<Key>,
    due: VecDeque<Key>,
    polls: BTreeSet<(Instant, Key)>,
}

impl InspectionQueue {
    /// A key is in the queue only once.
    pub fn push(&mut self, key: Key, watch: &mut Watch, is_written: bool) {
        if !std::mem::replace(&mut watch.is_queued, true) {
            if is_written { self.written.push_back(key) } else { self.due.push_back(key) }
        }
    }

    pub fn pop(&mut self) -> Option<Key> {
        self.written.pop_front().or_else(|| self.due.pop_front())
    }

    /// How many wait without having been written.
    pub fn due(&self) -> usize {
        self.due.len()
    }

    pub fn poll_at(&mut self, moment: Instant, key: Key) {
        self.polls.insert((moment, key));
    }

    /// The next key whose poll has come.
    pub fn next_poll(&mut self, out: &mut Outbox) -> Option<Key> {
        self.polls.first().filter(|(at, _)| out.is_due_else_wake(*at))?;
        self.polls.pop_first().map(|(_, key)| key)
    }

    pub fn take_polls(&mut self) -> impl Iterator<Item = Key> + use<> {
        std::mem::take(&mut self.polls).into_iter().map(|(_, key)| key)
    }
}
