//! What one key has held since its row changed, and so which writes to it may be old.
//!
//! Values vote. Each fill counts for its digest, and a value from before the change starts behind. A write that does not
//! put its value in the lead is deleted, and the next fill decides. So an old value goes at once, while a change that
//! leaves the bytes as they were costs two more misses.

use std::time::{Duration, Instant};

use super::habits::Habits;
use crate::model::{Digest, Finding, Held, Verdict};

/// With the final one, a change costs at most 8 deletes.
const MOST_DELETES_ON_SIGHT: u8 = 7;
/// How many votes a value from before the change starts behind.
const HANDICAP: i16 = 2;
/// A value that the daemon has read from MySQL itself counts for this many fills.
const OWN_VOTES: u8 = 2;
/// Most readers that stall have written within this time.
const USUAL_STALL: Duration = Duration::from_millis(500);
/// A busy row has many values that a stalled reader may hold. Beyond the last few, they are remembered for this long.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const FEW_VALUES: usize = 4;
const MOST_VALUES: usize = 128;
/// Readers that missed before a value was stored have mostly written by the time that it has stood this long.
const SETTLED: Duration = Duration::from_millis(200);

pub struct History {
    changed_at: Instant,
    /// When the row last changed while the key's value was not known. A reader may hold one that was never seen.
    unseen_value_at: Option<Instant>,
    /// It was taken over from an earlier session, and has not been looked at yet.
    is_inherited: bool,
    values: Vec<Value>,
    /// What the key holds, and since when.
    holds: Option<(Digest, Instant)>,
    /// When a settled value was deleted, until the next fill shows how long one takes.
    emptied_at: Option<Instant>,
    /// What `refresh` or `warm` has stored.
    own: Option<Digest>,
    deletes: u8,
}

struct Value {
    digest: Digest,
    fills: u8,
    is_old: bool,
    /// The change during whose watch it was last seen.
    changed_at: Instant,
}

impl Value {
    fn votes(&self) -> i16 {
        i16::from(self.fills) - if self.is_old { HANDICAP } else { 0 }
    }
}

impl History {
    /// The key has been invalidated for a change, and held `before` until then.
    pub fn new(earlier: Option<Self>, before: Held, now: Instant) -> Self {
        let mut history = Self {
            changed_at: now,
            unseen_value_at: earlier.as_ref().and_then(|earlier| earlier.unseen_value_at),
            is_inherited: false,
            values: earlier.map_or(Vec::new(), |earlier| earlier.values),
            holds: None,
            emptied_at: None,
            own: None,
            deletes: 0,
        };
        if let Held::Value(digest) | Held::Warmed(digest) = before {
            history.value(digest);
        } else {
            history.unseen_value_at = Some(now);
        }
        let forgotten = history.values.partition_point(|value| now > value.changed_at + REMEMBERED_FOR);
        history.values.drain(..forgotten.min(history.values.len().saturating_sub(FEW_VALUES)));
        history.values.shrink_to_fit();
        for value in &mut history.values {
            value.fills = 0;
            value.is_old = true;
        }
        history
    }

    pub fn inherited(now: Instant) -> Self {
        Self { is_inherited: true, ..Self::new(None, Held::Unknown, now) }
    }

    /// Whether a write that differs from all old values is likely to be new.
    fn knows_old_values(&self) -> bool {
        self.unseen_value_at.is_none_or(|at| self.changed_at > at + USUAL_STALL)
    }

    /// The value with this digest, which becomes the last to be forgotten.
    fn value(&mut self, digest: Digest) -> &mut Value {
        let known = self.values.iter().position(|value| value.digest == digest).map(|index| self.values.remove(index));
        if self.values.len() == MOST_VALUES {
            self.values.remove(0);
        }
        self.values.reserve_exact(1);
        let (fills, is_old) = known.map_or((0, false), |known| (known.fills, known.is_old));
        self.values.push(Value { digest, fills, is_old, changed_at: self.changed_at });
        self.values.last_mut().expect("one was just added")
    }

    pub fn changed_at(&self) -> Instant {
        self.changed_at
    }

    /// The key has had a second delete.
    pub fn emptied(&mut self, now: Instant) {
        let is_settled = self.holds.take().is_some_and(|(_, since)| now > since + SETTLED);
        self.emptied_at = is_settled.then_some(now);
    }

    /// The daemon itself has stored a value that it read after the change.
    pub fn stored(&mut self, digest: Digest, now: Instant) {
        let lead = self.values.iter().map(|value| value.fills).fold(OWN_VOTES, u8::max);
        *self.value(digest) = Value { digest, fills: lead, is_old: false, changed_at: self.changed_at };
        self.holds = Some((digest, now));
        self.own = Some(digest);
    }

    /// Whether nothing has been seen in the key since it was last deleted.
    pub fn is_empty(&self) -> bool {
        self.holds.is_none()
    }

    pub fn is_spent(&self) -> bool {
        self.deletes >= MOST_DELETES_ON_SIGHT
    }

    fn is_too_soon(&self, habits: &Habits, now: Instant) -> bool {
        now < self.changed_at + habits.too_soon()
    }

    /// What to do with a value that has not been seen in the key before. `is_written` says that Redis has told of a write.
    pub fn verdict(&self, is_written: bool, habits: &Habits, now: Instant) -> Verdict {
        let held = self.holds.map(|(digest, _)| digest);
        // To delete all that an earlier session was watching would send a wave of misses to MySQL.
        if self.is_spent() || self.is_inherited && !is_written {
            return Verdict::DeleteThese(Vec::new());
        }
        if self.is_too_soon(habits, now) {
            return Verdict::DeleteOthers(Vec::from_iter(held));
        }
        // The write adds a vote, so a value that has as many as the leader takes the lead.
        let lead = self.values.iter().map(Value::votes).fold(if self.knows_old_values() { 0 } else { 1 }, i16::max);
        let keeps = |value: &&Value| Some(value.digest) == held || value.votes() >= lead;
        let keeps_unseen = if habits.is_stamped() { self.is_timely(habits, now) } else { lead == 0 };
        if keeps_unseen {
            Verdict::DeleteThese(self.values.iter().filter(|value| !keeps(value)).map(|value| value.digest).collect())
        } else {
            Verdict::DeleteOthers(self.values.iter().filter(keeps).map(|value| value.digest).collect())
        }
    }

    /// Where bytes tell nothing, timing does: a reader writes only after a miss, so one that replaces a value which has
    /// stood for longer than a fill takes has stalled.
    fn is_timely(&self, habits: &Habits, now: Instant) -> bool {
        match self.holds {
            Some((_, since)) => now < since + habits.usual_fill(),
            None => self.knows_old_values() || self.values.iter().any(|value| value.fills > 0),
        }
    }

    /// What to do at the end of the watch. No count of votes proves a reader's value new: the key may have held the new
    /// value already when it was deleted, and several slow readers may then agree on the old one.
    pub fn final_verdict(&self) -> Verdict {
        Verdict::KeepOnly(self.own)
    }

    /// Takes the answer to a verdict that was given `at` that moment.
    pub fn note(&mut self, finding: Finding, habits: &mut Habits, at: Instant) {
        self.is_inherited = false;
        match finding.held {
            Held::Warmed(digest) => self.stored(digest, at),
            Held::Value(digest) if self.holds.is_none_or(|(held, _)| held != digest) => {
                self.note_fill(digest, habits, at);
                self.holds = Some((digest, at));
            }
            Held::Value(_) => {}
            _ => self.holds = None,
        }
        if finding.is_deleted {
            self.holds = None;
            self.deletes += 1;
        }
    }

    fn note_fill(&mut self, digest: Digest, habits: &mut Habits, at: Instant) {
        if let Some(emptied_at) = self.emptied_at.take() {
            habits.note_fill_time(at - emptied_at);
        }
        if self.is_too_soon(habits, at) {
            self.value(digest);
            return;
        }
        let is_refill = self.holds.is_none() && self.values.iter().any(|value| value.fills > 0 && !value.is_old);
        let value = self.value(digest);
        if is_refill && !value.is_old {
            habits.note_refill(value.fills > 0);
        }
        value.fills = value.fills.saturating_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: u64 = 1;
    const SECOND: Duration = Duration::from_secs(1);

    /// Writes the values a second apart, with a second delete for each 0. Returns those that are deleted on sight.
    fn deleted(history: &mut History, habits: &mut Habits, writes: &[u64]) -> Vec<u64> {
        let mut deleted = Vec::new();
        for (&value, seconds) in writes.iter().zip(1..) {
            let now = history.changed_at + seconds * SECOND;
            if value == 0 {
                history.emptied(now);
                continue;
            }
            let is_deleted = match history.verdict(true, habits, now) {
                Verdict::DeleteThese(digests) => digests.contains(&Digest(value)),
                Verdict::DeleteOthers(digests) => !digests.contains(&Digest(value)),
                Verdict::KeepOnly(_) => unreachable!(),
            };
            history.note(Finding { held: Held::Value(Digest(value)), is_deleted }, habits, now);
            if is_deleted {
                deleted.push(value);
            }
        }
        deleted
    }

    fn after(before: Held, writes: &[u64]) -> Vec<u64> {
        deleted(&mut History::new(None, before, Instant::now()), &mut Habits::default(), writes)
    }

    const CACHED: Held = Held::Value(Digest(OLD));

    #[test]
    fn the_old_value_goes_and_a_new_one_stays() {
        assert_eq!(after(CACHED, &[OLD, 2, 0, 2, OLD, 2]), [OLD, OLD]);
    }

    #[test]
    fn of_two_values_that_disagree_the_next_fill_decides() {
        assert_eq!(after(CACHED, &[2, 3, 3]), [3]);
        assert_eq!(after(CACHED, &[2, 3, 2]), [3]);
    }

    #[test]
    fn bytes_that_stay_as_they_were_cost_two_misses() {
        assert_eq!(after(CACHED, &[OLD, OLD, OLD, 0, OLD]), [OLD, OLD]);
    }

    #[test]
    fn the_first_write_to_a_key_that_was_not_cached_goes() {
        assert_eq!(after(Held::Nothing, &[2, 2, 0, 2]), [2]);
    }

    #[test]
    fn so_does_the_first_after_the_next_change_if_that_follows_soon() {
        let now = Instant::now();
        let next = |after| History::new(Some(History::new(None, Held::Nothing, now)), CACHED, now + after);
        assert_eq!(deleted(&mut next(SECOND / 10), &mut Habits::default(), &[2, 3, 3]), [2, 3]);
        assert_eq!(deleted(&mut next(SECOND), &mut Habits::default(), &[2]), [0; 0]);
    }

    #[test]
    fn a_busy_row_remembers_its_values_for_ten_seconds() {
        let began = Instant::now();
        let after_changes = |every: Duration| {
            let change =
                |earlier, nth: u32| Some(History::new(earlier, Held::Value(Digest(nth.into())), began + nth * every));
            (1..=50).fold(None, change).unwrap()
        };
        assert_eq!(deleted(&mut after_changes(SECOND / 10), &mut Habits::default(), &[OLD]), [OLD]);
        assert_eq!(after_changes(5 * SECOND).values.len(), FEW_VALUES);
    }

    #[test]
    fn only_the_daemons_own_value_outlasts_the_watch() {
        let mut history = History::new(None, CACHED, Instant::now());
        deleted(&mut history, &mut Habits::default(), &[2, 0, 2]);
        assert_eq!(history.final_verdict(), Verdict::KeepOnly(None));
        history.stored(Digest(2), Instant::now());
        assert_eq!(history.final_verdict(), Verdict::KeepOnly(Some(Digest(2))));
    }

    #[test]
    fn where_no_two_fills_agree_it_learns_to_delete_only_overwrites() {
        let habits = &mut Habits::default();
        let history = || History::new(None, CACHED, Instant::now());
        assert_eq!(deleted(&mut history(), habits, &[2, 0, 3, 4, 5, 6]), [3, 4, 5, 6]);
        assert!(habits.masks_times);
        assert_eq!(deleted(&mut history(), habits, &[2, 0, 3, 4, 5, 6, 7]), [3, 4, 5, 6]);
        assert_eq!(deleted(&mut history(), habits, &[2, 0, 3, 4, 5]), [4]);
    }

    #[test]
    fn no_application_can_cause_more_than_seven_deletes_on_sight() {
        assert_eq!(after(CACHED, &Vec::from_iter(2..100)).len(), 7);
    }
}
