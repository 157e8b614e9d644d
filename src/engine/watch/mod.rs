//! Watches each changed key for a while, so that an old value which a slow reader writes back is deleted on sight.
//!
//! Redis names the keys that are written, or else they are polled. Each is then inspected under a verdict from its
//! `History`. Whatever was missed on the way, a last inspection deletes any value that is not known to be new.

mod habits;
mod history;
mod key;
mod limits;
mod queue;
mod saves;
mod tracking;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Action, Batch, Config, Input, Inspection, LoadedWatches, Outbox, Pass, SavedWatches};
use crate::model::{Digest, Finding, Held, Verdict, WatchedKey};
use crate::rules::{Invalidation, RuleId};
use habits::Habits;
use history::History;
use key::Watch;
use limits::{Backlog, InspectionSize};
use queue::InspectionQueue;
use saves::Saves;
use tracking::Tracking;

/// Old values are read only ahead of a batch this small, so that its deletes do not wait.
const MOST_READ_FIRST: usize = 64;
/// Without tracking, the wait between polls starts at this and doubles.
const FIRST_POLL: Duration = Duration::from_millis(5);
/// A key that is touched more often than this after one change, say by a sliding TTL, is polled instead.
const MOST_INSPECTIONS: u8 = 64;
/// A write to a hash has no more of its watched fields inspected. The rest wait for their last inspection.
const MOST_FIELDS: usize = 100;
const RETRY_UNANSWERED_AFTER: Duration = Duration::from_secs(1);
const RETRY_UNREADABLE_AFTER: Duration = Duration::from_secs(60);
/// What a watch takes beside its key, and what each further change of it takes.
const WATCH_SIZE: usize = 380;
const CHANGE_SIZE: usize = 56;

type Key = Arc<WatchedKey>;

struct Sent {
    at: Instant,
    /// Each with its generation, and whether this is its last inspection.
    keys: Vec<(Key, u32, bool)>,
}

pub struct Watches {
    duration: Duration,
    /// A replica may show a change long after the primary, so there each second pass extends the watch.
    has_replicas: bool,
    watches: BTreeMap<Key, Watch>,
    habits: BTreeMap<RuleId, Habits>,
    tracking: Tracking,
    /// Rules whose keys Redis refuses to read, and when to try again.
    unreadable: BTreeMap<RuleId, Instant>,

    queue: InspectionQueue,
    /// When each watch ends, in order. One that was extended is here more than once.
    ends: VecDeque<(Instant, Key)>,
    inspecting: Option<Sent>,
    at_once: InspectionSize,
    /// The watched keys of the batches under way.
    in_first_batch: Vec<Key>,
    in_second_batch: Vec<Key>,

    memory: usize,
    size: usize,
    backlog: Backlog,

    saves: Saves,
}

impl Watches {
    pub fn new(config: &Config, out: &mut Outbox) -> Self {
        out.push(Action::LoadWatches);
        Self {
            duration: config.watch_for,
            has_replicas: config.replicas > 0,
            watches: BTreeMap::new(),
            habits: BTreeMap::new(),
            tracking: Tracking::new(out.now),
            unreadable: BTreeMap::new(),
            queue: InspectionQueue::default(),
            ends: VecDeque::new(),
            inspecting: None,
            at_once: InspectionSize::default(),
            in_first_batch: Vec::new(),
            in_second_batch: Vec::new(),
            memory: config.watch_memory,
            size: 0,
            backlog: Backlog::new(out.now),
            saves: Saves::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.watches.len()
    }

    pub fn handle(&mut self, input: Input, out: &mut Outbox) {
        match input {
            Input::Written(keys) => keys.into_iter().for_each(|key| self.note_write(key)),
            Input::Inspected(findings) => self.inspected(&findings, out),
            Input::TrackingStarted => {
                self.tracking.started();
                // They may have been written just before.
                for key in self.queue.take_polls() {
                    self.poll_now(key);
                }
            }
            Input::TrackingEnded(error) => {
                self.tracking.ended(&error, out.now);
                self.poll_all(out.now);
            }
            Input::WatchesLoaded(saves) => self.inherit(saves, out.now),
            _ => {}
        }
    }

    fn inherit(&mut self, saves: Vec<LoadedWatches>, now: Instant) {
        self.saves.has_loaded = true;
        if self.duration.is_zero() {
            return;
        }
        // The latest first, since a key may be in several, and since each goes to the front of those that end.
        for LoadedWatches { number, time_left, keys } in saves.into_iter().rev() {
            let until = self.ends.front().map_or(now + self.duration, |(first, _)| *first).min(now + time_left);
            for (rule, key) in keys {
                if self.watches.contains_key(&key) {
                    continue;
                }
                let key = Arc::new(key);
                self.size += size_of_watch(&key) + CHANGE_SIZE;
                let watch = Watch { history: Some(History::inherited(now)), save: number, ..Watch::new(rule, until) };
                self.watches.insert(key.clone(), watch);
                self.ends.push_front((until, key));
            }
        }
        self.poll_all(now);
    }

    /// Whether there is time for so many more changed keys. If not, they are counted as unwatched.
    pub fn admits(&mut self, keys: usize, is_far_behind: bool, out: &mut Outbox) -> bool {
        if self.duration.is_zero() {
            return false;
        }
        let is_backlog = self.backlog.count(keys, is_far_behind, out.now);
        if is_backlog && keys > 0 {
            out.push(Action::CountUnwatched(keys));
        }
        !is_backlog
    }

    /// A batch is about to be sent. Returns whether its keys are watched, and asks for their old values if it can.
    pub fn sending(&mut self, batch: &mut Batch, is_far_behind: bool, out: &mut Outbox) -> bool {
        let count = batch.works.iter().map(|work| work.count()).sum();
        let is_change = batch.pass == Pass::First;
        if batch.pass == Pass::Unproven || !self.admits(if is_change { count } else { 0 }, is_far_behind, out) {
            return false;
        }
        let mut keys = Vec::new();
        // A busy row is in a batch many times.
        let mut seen = BTreeSet::new();
        for list in batch.works.iter().map(|work| &work.keys).chain([&batch.left_over]) {
            list.each(|rule, invalidation| {
                if let Some(key) = watched_key(invalidation).filter(|key| !seen.contains(key))
                    && let Some((key, watch)) = self.begin(rule, key, is_change, out)
                {
                    watch.deletes_under_way += 1;
                    // A refresh that is under way has read its value before this change.
                    watch.awaits_refresh &= !is_change;
                    seen.insert(key.clone());
                    keys.push((rule, key));
                }
            });
        }
        if is_change && keys.len() <= MOST_READ_FIRST {
            let read = |(rule, key): &(RuleId, Key)| Inspection {
                rule: *rule,
                key: key.clone(),
                verdict: Verdict::DeleteThese(Vec::new()),
                masks_times: self.habits.get(rule).is_some_and(|habits| habits.masks_times),
            };
            batch.read_first = keys.iter().map(read).collect();
        }
        *self.in_batch(batch.pass) = keys.into_iter().map(|(_, key)| key).collect();
        true
    }

    fn in_batch(&mut self, pass: Pass) -> &mut Vec<Key> {
        if pass.is_second() { &mut self.in_second_batch } else { &mut self.in_first_batch }
    }

    /// The batch has landed. `before` is what its keys held, if that was asked.
    pub fn sent(&mut self, pass: Pass, before: &[Held], out: &mut Outbox) {
        for (index, key) in std::mem::take(self.in_batch(pass)).into_iter().enumerate() {
            let Some(watch) = self.watches.get_mut(&key) else { continue };
            watch.deletes_under_way = watch.deletes_under_way.saturating_sub(1);
            self.landed(key, pass == Pass::First, before.get(index).copied().unwrap_or(Held::Unknown), None, out);
        }
    }

    /// A refresh of the key has been queued. What it writes is no late write.
    pub fn await_refresh(&mut self, rule: RuleId, key: &[u8], is_change: bool, out: &mut Outbox) {
        if let Some((_, watch)) = self.begin(rule, WatchedKey::whole(key), is_change, out) {
            watch.awaits_refresh = true;
        }
    }

    /// The key's last queued refresh is done. It held `before`, and `stored` is what MySQL gave for it, if it was asked.
    pub fn refreshed(&mut self, key: Vec<u8>, before: Held, stored: Option<Digest>, out: &mut Outbox) {
        let Some((key, watch)) = self.get(&WatchedKey::whole(key)) else { return };
        if std::mem::take(&mut watch.awaits_refresh) {
            self.landed(key, true, before, stored, out);
        }
    }

    /// For a key that was deleted a moment ago or more, and may have been written since.
    pub fn invalidated_by_job(&mut self, rule: RuleId, key: WatchedKey, is_change: bool, out: &mut Outbox) {
        if let Some((key, watch)) = self.begin(rule, key, is_change, out) {
            watch.is_written = true;
            // A second pass is not noted as a delete: the key may have been seen filled since, and that is one fill.
            if is_change || watch.history.is_none() {
                self.landed(key, true, Held::Unknown, None, out);
            } else {
                self.carry_on(key, out.now);
            }
        }
    }

    fn get(&mut self, key: &WatchedKey) -> Option<(Key, &mut Watch)> {
        let (shared, watch) = self.watches.range_mut::<WatchedKey, _>(key..=key).next()?;
        Some((shared.clone(), watch))
    }

    /// An invalidation of the key is on its way. A change starts or extends its watch.
    fn begin(&mut self, rule: RuleId, key: WatchedKey, is_change: bool, out: &mut Outbox) -> Option<(Key, &mut Watch)> {
        let extends = is_change || self.has_replicas;
        if self.unreadable.get(&rule).is_some_and(|retry_at| out.now < *retry_at) {
            return None;
        }
        let until = out.now + self.duration;
        let key = match self.watches.get_key_value(&key) {
            Some((known, _)) => known.clone(),
            None if !extends => return None,
            // Watches are ended early to make room, but their last inspections have fallen behind.
            None if self.size > self.memory * 5 / 4 => {
                out.push(Action::CountUnwatched(1));
                return None;
            }
            None => {
                let key = Arc::new(key);
                self.size += size_of_watch(&key);
                self.watches.insert(key.clone(), Watch::new(rule, out.now));
                key
            }
        };
        let watch = self.watches.get_mut(&key)?;
        watch.generation += 1;
        watch.has_changed |= is_change;
        if extends && watch.until != until {
            watch.until = until;
            watch.save = self.saves.next;
            self.size += CHANGE_SIZE;
            self.ends.push_back((until, key.clone()));
        }
        Some((key, watch))
    }

    /// An invalidation of the key has landed. `may_be_change` is false for a batch of second deletes.
    fn landed(&mut self, key: Key, may_be_change: bool, before: Held, stored: Option<Digest>, out: &mut Outbox) {
        let now = out.now;
        let Some(watch) = self.watches.get_mut(&key) else { return };
        if matches!(before, Held::Exempt | Held::Unreadable) {
            return self.give_up(&key, before, out);
        }
        let is_change = may_be_change && std::mem::take(&mut watch.has_changed);
        let mut history = match watch.history.take() {
            Some(mut history) if !is_change => {
                history.emptied(now);
                history
            }
            earlier => {
                watch.inspections = 0;
                History::new(earlier, before, now)
            }
        };
        if let Some(digest) = stored {
            history.stored(digest, now);
        }
        watch.history = Some(history);
        self.carry_on(key, now);
    }

    fn give_up(&mut self, key: &Key, held: Held, out: &mut Outbox) {
        let Some(watch) = self.remove(key).filter(|_| held == Held::Unreadable) else { return };
        out.push(Action::CountUnwatched(1));
        if self.unreadable.is_empty() {
            tracing::warn!(
                "Redis refuses to read changed keys, so they are not watched for late writes. `unstale check` names the grants"
            );
        }
        self.unreadable.insert(watch.rule, out.now + RETRY_UNREADABLE_AFTER);
    }

    fn remove(&mut self, key: &Key) -> Option<Watch> {
        self.watches.remove(key).inspect(|_| self.size -= size_of_watch(key))
    }

    /// Sees to it that the key is inspected when it next needs to be.
    fn carry_on(&mut self, key: Key, now: Instant) {
        let Some(watch) = self.watches.get_mut(&key) else { return };
        let Some(history) = &watch.history else { return };
        if watch.is_written || watch.until <= now {
            let is_written = watch.until > now;
            self.queue.push(key, watch, is_written);
        } else if (!self.tracking.is_on() || watch.inspections >= MOST_INSPECTIONS)
            && !history.is_spent()
            && !watch.has_poll
        {
            let poll_at = now + FIRST_POLL.max(now - history.changed_at());
            if poll_at < watch.until {
                watch.has_poll = true;
                self.queue.poll_at(poll_at, key);
            }
        }
    }

    fn poll_all(&mut self, now: Instant) {
        for key in self.watches.keys().cloned().collect::<Vec<_>>() {
            self.carry_on(key, now);
        }
    }

    fn poll_now(&mut self, key: Key) {
        let Some(watch) = self.watches.get_mut(&key) else { return };
        watch.has_poll = false;
        self.queue.push(key, watch, false);
    }

    fn note_write(&mut self, key: Vec<u8>) {
        let whole = WatchedKey::whole(key);
        for (key, watch) in self.watches.range_mut::<WatchedKey, _>(&whole..).take(MOST_FIELDS) {
            if key.key != whole.key {
                break;
            }
            let is_done_with =
                watch.inspections >= MOST_INSPECTIONS || watch.history.as_ref().is_some_and(History::is_spent);
            if watch.has_changed || !is_done_with {
                watch.is_written = true;
                self.queue.push(key.clone(), watch, true);
            }
        }
    }

    pub fn poll(&mut self, out: &mut Outbox) {
        let is_backlog = !self.watches.is_empty() && !out.is_due_else_wake(self.backlog.until);
        let was_tracking = self.tracking.is_on();
        self.tracking.poll(!self.watches.is_empty() && !is_backlog, out);
        if was_tracking && !self.tracking.is_on() {
            self.poll_all(out.now);
        }
        self.end_watches(out);
        while !is_backlog && let Some(key) = self.queue.next_poll(out) {
            self.poll_now(key);
        }
        if self.inspecting.is_none() {
            self.inspect(out);
        }
    }

    /// Ends the watches whose time is up, and the oldest others while memory is short.
    fn end_watches(&mut self, out: &mut Outbox) {
        let mut cut_short = 0;
        while let Some((until, key)) = self.ends.pop_front_if(|(until, _)| {
            // Those that wait for an inspection are mostly about to leave.
            out.is_due_else_wake(*until) || self.size > self.memory + self.queue.due() * WATCH_SIZE
        }) {
            self.size -= CHANGE_SIZE;
            let Some(watch) = self.watches.get_mut(&key).filter(|watch| watch.until == until) else { continue };
            if until > out.now {
                cut_short += 1;
                watch.until = out.now;
                // Under such load, a last inspection of each would cost Redis more than the deletes do.
                if self.tracking.is_on() && watch.inspections < MOST_INSPECTIONS && watch.is_known_empty() {
                    self.remove(&key);
                    continue;
                }
            }
            self.carry_on(key, out.now);
        }
        if cut_short > 0 {
            out.push(Action::CountUnwatched(cut_short));
        }
    }

    fn inspect(&mut self, out: &mut Outbox) {
        let mut inspections = Vec::new();
        let mut keys = Vec::new();
        while keys.len() < self.at_once.keys
            && let Some(key) = self.queue.pop()
        {
            let Some(watch) = self.watches.get_mut(&key) else { continue };
            watch.is_queued = false;
            let is_written = watch.is_written;
            // It is queued again when the invalidation lands.
            watch.is_written = watch.is_busy();
            let Some(history) = watch.history.as_ref().filter(|_| !watch.is_busy()) else { continue };
            let habits = self.habits.entry(watch.rule).or_default();
            let is_last = watch.until <= out.now;
            let verdict = if is_last { history.final_verdict() } else { history.verdict(is_written, habits, out.now) };
            watch.inspections = watch.inspections.saturating_add(1);
            inspections.push(Inspection {
                rule: watch.rule,
                key: key.clone(),
                verdict,
                masks_times: habits.masks_times,
            });
            keys.push((key, watch.generation, is_last));
        }
        if !keys.is_empty() {
            self.inspecting = Some(Sent { at: out.now, keys });
            out.push(Action::Inspect(inspections));
        }
    }

    fn inspected(&mut self, findings: &[Finding], out: &mut Outbox) {
        let Some(Sent { at, keys }) = self.inspecting.take() else { return };
        self.at_once.note(keys.len(), out.now - at);
        for ((key, generation, is_last), finding) in keys.into_iter().zip(findings) {
            let Some(watch) = self.watches.get_mut(&key) else { continue };
            match finding.held {
                Held::Exempt | Held::Unreadable => self.give_up(&key, finding.held, out),
                _ if watch.generation != generation => {
                    watch.is_written = true;
                    self.carry_on(key, out.now);
                }
                Held::Unknown => self.queue.poll_at(out.now + RETRY_UNANSWERED_AFTER, key),
                _ if is_last => drop(self.remove(&key)),
                _ => {
                    if let Some(history) = &mut watch.history {
                        history.note(*finding, self.habits.entry(watch.rule).or_default(), at);
                    }
                    self.carry_on(key, out.now);
                }
            }
        }
    }

    /// What the checkpoint must be stored with, so that the next session goes on watching.
    pub fn begin_save(&mut self) -> SavedWatches {
        self.saves.begin(&self.watches)
    }

    /// Redis has taken the last save.
    pub fn stored(&mut self) {
        self.saves.stored();
    }
}

/// `None` for what no reader writes back: a counter or a Bloom filter.
pub fn watched_key(invalidation: Invalidation) -> Option<WatchedKey> {
    match invalidation {
        Invalidation::Delete { key } | Invalidation::Refresh { key, .. } => Some(WatchedKey::whole(key)),
        Invalidation::DeleteField { key, field } => Some(WatchedKey { key: key.to_vec(), field: Some(field.to_vec()) }),
        Invalidation::DeleteMembers { key } => Some(WatchedKey::of_set(key)),
        Invalidation::Bump { .. }
        | Invalidation::AddToFilter { .. }
        | Invalidation::ResetFilter { .. }
        | Invalidation::LookUp { .. } => None,
    }
}

fn size_of_watch(key: &WatchedKey) -> usize {
    WATCH_SIZE + key.key.len() + key.field.as_ref().map_or(0, Vec::len)
}
