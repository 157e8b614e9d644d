//! Keeps the ledger's memory bounded. The reader is held back only for work that drains by itself. Work that waits on a
//! stopped replica or a long delay is left to be read again, or gives way to sweeps, so that it never holds up first deletes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Entry;
use crate::plan::{Reasons, Work};
use crate::rules::Rules;

/// Small entries are merged when there is one more for every so many bytes of the budget than after the last merging.
const BYTES_PER_NEW_ENTRY: usize = 40 << 10;
/// Merging stops at this many bytes of keys.
const LARGEST_MERGED: usize = 32 << 10;
/// Merging delays a second delete by this much, or by a tenth of the time that it has waited.
const MERGE_DELAY: Duration = Duration::from_millis(50);

pub struct MemoryBudget {
    limit: usize,
    pub used: usize,
    entries_after_merging: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, entries_after_merging: 0 }
    }

    pub fn is_exceeded(&self) -> bool {
        self.used > self.limit
    }

    pub fn is_ample(&self) -> bool {
        self.used < self.limit * 3 / 4
    }

    /// Bytes of keys that may be read ahead of their first delete.
    pub fn read_ahead(&self) -> usize {
        self.limit / 5
    }

    fn many_entries(&self) -> usize {
        self.limit / BYTES_PER_NEW_ENTRY
    }

    pub fn is_time_to_merge(&mut self, entries: usize) -> bool {
        self.entries_after_merging = self.entries_after_merging.min(entries);
        entries > self.entries_after_merging * 5 / 4 + self.many_entries()
    }

    /// Merges neighbours that the same `cursors` have passed. Entries from `end` on have had no delete, and stay apart.
    pub fn merge_small(&mut self, entries: &mut VecDeque<Entry>, cursors: &[u64], end: u64, now: Instant) {
        let mut rest = std::mem::take(entries);
        while let Some(first) = rest.pop_front() {
            let until = first.read_at + MERGE_DELAY.max((now - first.read_at) / 10);
            let end = cursors.iter().copied().filter(|cursor| *cursor > first.start.sequence).fold(end, u64::min);
            let mut size = first.work.full_size();
            let mut others = Vec::new();
            while let Some(next) = rest.pop_front_if(|next| {
                size += next.work.full_size();
                !first.is_widened && next.last_sequence < end && next.read_at <= until && size <= LARGEST_MERGED
            }) {
                others.push(next);
            }
            if others.is_empty() {
                entries.push_back(first);
                continue;
            }
            let work = Work::joined([&first].into_iter().chain(&others).map(|entry| &*entry.work));
            entries.push_back(self.join(first, others, work));
        }
        self.entries_after_merging = entries.len();
    }

    /// Gives up the oldest third of the keys, among the entries before `end`. Those before `first_unproven` are left to be
    /// read from the log again where they can be, and sweeps take the place of the rest. Returns the sweeps' reasons.
    pub fn widen_oldest(
        &mut self,
        entries: &mut VecDeque<Entry>,
        end: u64,
        first_unproven: u64,
        rules: &Rules,
    ) -> Option<Reasons> {
        let widened = entries.iter().take_while(|entry| entry.is_widened).count();
        // Sweeps that a server has yet to see lose nothing by waiting for more, and so do not pile up.
        let joins_last =
            widened > 0 && (entries[widened - 1].visible_at.contains(&None) || widened > self.many_entries());
        let start = widened - usize::from(joins_last);
        let mut stop = widened;
        let mut size = 0;
        while let Some(entry) = entries.get(stop).filter(|entry| entry.last_sequence < end && size < self.limit / 3) {
            size += entry.size();
            stop += 1;
        }
        if stop == widened {
            return None;
        }
        let mut run: Vec<_> = entries.drain(start..stop).collect();
        let works = run.iter().map(|entry| &*entry.work);
        let work = if run.iter().all(|entry| entry.last_sequence < first_unproven) {
            let kept: usize = entries.range(..start).map(Entry::size).sum();
            Work::shrunk(works, rules, (self.limit / 3).saturating_sub(kept))
        } else {
            Work::covering(works, rules)
        };
        let reasons = work.sweeps.reasons.clone();
        let first = run.remove(0);
        entries.insert(start, Entry { is_widened: true, ..self.join(first, run, work) });
        Some(reasons)
    }

    /// One entry that begins where the first did, and is due when the last is.
    fn join(&mut self, first: Entry, mut others: Vec<Entry>, work: Work) -> Entry {
        self.used -= first.size() + others.iter().map(Entry::size).sum::<usize>();
        let start = first.start.clone();
        let read_at = first.read_at;
        let last = others.pop().unwrap_or(first);
        let entry = Entry { start, read_at, work: Arc::new(work.sealed()), repeated_at: None, ..last };
        self.used += entry.size();
        entry
    }
}
