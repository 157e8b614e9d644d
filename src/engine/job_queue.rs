//! Work that needs a SCAN or a query runs as jobs, beside the exact deletes.
//!
//! Each queue runs one job at a time, and what is submitted meanwhile merges into its next. A job holds the checkpoint
//! at the oldest work in it, and `/sync` too if that work is in its first pass.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::ledger::WorkStart;
use super::{Action, JobReport, Outbox, Pass};
use crate::plan::{Invalidations, Scope, Speed, Stretch, Sweeps, Work};
use crate::rules::{Age, Invalidation, KeyShapes, RuleId};

/// Beyond this many bytes of waiting lookups, the rule is swept.
const MOST_LOOKUP_BYTES: usize = 12 << 20;
/// Beyond this many bytes of waiting refreshes, their keys are deleted.
const MOST_REFRESH_BYTES: usize = 6 << 20;
/// Beyond this many bytes of waiting sets, further ones go with the exact deletes, which the reader waits for.
const MOST_SET_BYTES: usize = 2 << 20;
/// Beyond this many bytes of waiting additions, their Bloom filter is built anew from its table, which is quicker.
const MOST_ADDITION_BYTES: usize = 8 << 20;
const ADDITIONS_PER_LIST: usize = 50;
/// What a set spends on a member besides its bytes.
const OVERHEAD: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Sweep(SweepClass),
    LookUp(RuleId),
    Refresh(RuleId),
    DeleteMembers(RuleId),
    AddToFilter(RuleId),
    KeepFilter(RuleId),
    ReviewSpared,
    Reread,
}

/// Sweeps that delete much wait on the rate, and some wait on MySQL. None should hold up one that only scans.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SweepClass {
    /// Served by the index of `match` rules' keys, with no SCAN.
    Indexed,
    /// What those hand on, for rows with so many keys that they must be paced.
    IndexedLarge,
    AsksMySql,
    Wide,
    Narrow,
    /// What those two hand on: the rules whose keys a scan finds faster than the rate lets them be deleted.
    Large,
    Rising,
    Gentle,
}

impl SweepClass {
    fn of(scope: &Scope) -> Self {
        if scope.is_indexed() { Self::Indexed } else { Self::by_scan(scope) }
    }

    pub fn by_scan(scope: &Scope) -> Self {
        match scope.speed {
            Speed::Full if scope.asks_mysql() => Self::AsksMySql,
            Speed::Full if scope.is_narrow => Self::Narrow,
            Speed::Full => Self::Wide,
            Speed::Rising => Self::Rising,
            Speed::Gentle => Self::Gentle,
        }
    }
}

#[derive(Debug)]
pub enum Job {
    Sweep(SweepClass, Sweeps),
    /// Each row is the rule's inputs, packed, with whether it is in its first pass. If there were too many, some are
    /// left out.
    LookUp {
        rule: RuleId,
        rows: BTreeMap<(Vec<u8>, Age), bool>,
        has_overflowed: bool,
    },
    /// Each key with its query's parameters, packed. The oldest has waited `since` then.
    Refresh {
        rule: RuleId,
        keys: BTreeSet<(Vec<u8>, Vec<u8>)>,
        since: Instant,
    },
    /// Sets that list keys, each with whether it is in its first pass.
    DeleteMembers {
        rule: RuleId,
        sets: BTreeMap<Vec<u8>, bool>,
    },
    /// Additions to one Bloom filter, in short lists; or its reset, if there were too many.
    AddToFilter(Vec<Invalidations>),
    /// Looks at a Bloom filter. If deletes are caught up, it builds the filter, or tells readers to go on trusting it.
    KeepFilter {
        rule: RuleId,
        is_caught_up: bool,
    },
    /// Looks again at the keys that sweeps of these rules have spared.
    ReviewSpared(BTreeSet<RuleId>),
    /// A later pass of work that was not kept in memory.
    Reread(Vec<Stretch>),
}

/// The oldest work in a job.
#[derive(Default, Clone)]
pub struct Holds {
    any_pass: Option<WorkStart>,
    first_pass: Option<WorkStart>,
    /// All of its work is in a second pass.
    is_repeat: bool,
}

impl Holds {
    pub fn new(start: &WorkStart, pass: Pass) -> Self {
        Self {
            any_pass: Some(start.clone()),
            first_pass: (pass == Pass::First).then(|| start.clone()),
            is_repeat: pass.is_second(),
        }
    }

    fn add(&mut self, other: &Self) {
        self.is_repeat &= other.is_repeat;
        for (own, other) in [(&mut self.any_pass, &other.any_pass), (&mut self.first_pass, &other.first_pass)] {
            if let Some(other) = other
                && own.as_ref().is_none_or(|own| other.sequence < own.sequence)
            {
                *own = Some(other.clone());
            }
        }
    }
}

struct Waiting {
    job: Job,
    size: usize,
    holds: Holds,
}

struct Running {
    holds: Holds,
    /// For each of its sweeps, the rule.
    swept: Vec<RuleId>,
}

#[derive(Default)]
pub struct JobQueue {
    waiting: BTreeMap<Queue, Waiting>,
    running: BTreeMap<Queue, Running>,
}

impl JobQueue {
    /// The queue's next job, which from now on has these holds too.
    fn next_job(&mut self, queue: Queue, holds: &Holds, empty: impl FnOnce() -> Job) -> &mut Waiting {
        let waiting =
            self.waiting.entry(queue).or_insert_with(|| Waiting { job: empty(), size: 0, holds: holds.clone() });
        waiting.holds.add(holds);
        waiting
    }

    /// Takes what `work` has beside its exact keys. What no job can take goes to `left_over`, a refresh as a delete.
    pub fn submit(&mut self, work: &Work, pass: Pass, holds: &Holds, left_over: &mut Invalidations, now: Instant) {
        self.submit_sweeps(&work.sweeps, holds);
        if !work.rereads.is_empty()
            && let Job::Reread(stretches) = &mut self.next_job(Queue::Reread, holds, || Job::Reread(Vec::new())).job
        {
            stretches.extend(work.rereads.iter().cloned());
        }
        // Without proof, a query would read the old rows.
        let may_query = pass != Pass::Unproven;
        work.queries.each(|rule, invalidation| match invalidation {
            Invalidation::LookUp { inputs, age } if may_query => self.submit_lookup(rule, inputs.0, age, holds),
            Invalidation::Refresh { key, parameters } => {
                let has_room = self.waiting.get(&Queue::Refresh(rule)).is_none_or(|it| it.size < MOST_REFRESH_BYTES);
                if may_query && has_room {
                    self.submit_refresh(rule, key, parameters.0, holds, now);
                } else {
                    left_over.push(rule, Invalidation::Delete { key });
                }
            }
            Invalidation::DeleteMembers { key } => {
                if self.waiting.get(&Queue::DeleteMembers(rule)).is_none_or(|it| it.size < MOST_SET_BYTES) {
                    self.submit_set(rule, key, holds);
                } else {
                    left_over.push(rule, invalidation);
                }
            }
            Invalidation::LookUp { .. } => {}
            other => unreachable!("{:?} has no job", std::mem::discriminant(&other)),
        });
    }

    pub fn submit_sweeps(&mut self, sweeps: &Sweeps, holds: &Holds) {
        let classes: BTreeSet<_> = sweeps.iter().map(|(scope, _)| SweepClass::of(scope)).collect();
        for class in classes {
            // Nothing waits for a gentle sweep. The checkpoint lists its rules instead.
            let none = Holds { is_repeat: holds.is_repeat, ..Holds::default() };
            let holds = if class == SweepClass::Gentle { &none } else { holds };
            self.submit_in_class(class, sweeps, |scope| SweepClass::of(scope) == class, holds);
        }
    }

    fn submit_in_class(&mut self, class: SweepClass, sweeps: &Sweeps, wanted: impl Fn(&Scope) -> bool, holds: &Holds) {
        let empty = || Job::Sweep(class, Sweeps::default());
        if let Job::Sweep(_, all) = &mut self.next_job(Queue::Sweep(class), holds, empty).job {
            all.merge(sweeps, wanted);
        }
    }

    fn submit_lookup(&mut self, rule: RuleId, inputs: &[u8], age: Age, holds: &Holds) {
        let empty = || Job::LookUp { rule, rows: BTreeMap::new(), has_overflowed: false };
        let Waiting { job: Job::LookUp { rows, has_overflowed, .. }, size, .. } =
            self.next_job(Queue::LookUp(rule), holds, empty)
        else {
            return;
        };
        if *has_overflowed {
            return;
        }
        let is_first_pass = rows.entry((inputs.to_vec(), age)).or_insert_with(|| {
            *size += inputs.len() + OVERHEAD;
            false
        });
        *is_first_pass |= holds.first_pass.is_some();
        *has_overflowed = *size > MOST_LOOKUP_BYTES;
    }

    fn submit_refresh(&mut self, rule: RuleId, key: &[u8], parameters: &[u8], holds: &Holds, now: Instant) {
        let empty = || Job::Refresh { rule, keys: BTreeSet::new(), since: now };
        if let Waiting { job: Job::Refresh { keys, .. }, size, .. } = self.next_job(Queue::Refresh(rule), holds, empty)
            && keys.insert((key.to_vec(), parameters.to_vec()))
        {
            *size += key.len() + parameters.len() + OVERHEAD;
        }
    }

    fn submit_set(&mut self, rule: RuleId, key: &[u8], holds: &Holds) {
        let empty = || Job::DeleteMembers { rule, sets: BTreeMap::new() };
        if let Waiting { job: Job::DeleteMembers { sets, .. }, size, .. } =
            self.next_job(Queue::DeleteMembers(rule), holds, empty)
        {
            *size += if sets.contains_key(key) { 0 } else { key.len() + OVERHEAD };
            *sets.entry(key.to_vec()).or_default() |= holds.first_pass.is_some();
        }
    }

    /// Takes the additions to Bloom filters that are among the work's exact keys.
    pub fn submit_additions(&mut self, work: &Work, holds: &Holds) {
        work.keys.each(|rule, invalidation| {
            if let Invalidation::AddToFilter { key, .. } = invalidation
                && let Waiting { job: Job::AddToFilter(lists), size, .. } =
                    self.next_job(Queue::AddToFilter(rule), holds, || Job::AddToFilter(Vec::new()))
                && *size <= MOST_ADDITION_BYTES
            {
                let mut list = lists.pop_if(|last| last.len() < ADDITIONS_PER_LIST).unwrap_or_default();
                list.push(rule, invalidation);
                if list.len() == ADDITIONS_PER_LIST {
                    list.seal();
                    *size += list.size() + size_of::<Invalidations>();
                }
                if *size > MOST_ADDITION_BYTES {
                    (*lists, list) = Default::default();
                    list.push(rule, Invalidation::ResetFilter { key });
                }
                lists.push(list);
            }
        });
    }

    pub fn has_waiting_refresh(&self, rule: RuleId, key: &[u8]) -> bool {
        let Some(Waiting { job: Job::Refresh { keys, .. }, .. }) = self.waiting.get(&Queue::Refresh(rule)) else {
            return false;
        };
        keys.range((key.to_vec(), Vec::new())..).next().is_some_and(|(next, _)| next == key)
    }

    /// Whether the queue's running job has any work in its first pass.
    pub fn runs_first_pass(&self, queue: Queue) -> bool {
        self.running.get(&queue).is_some_and(|running| running.holds.first_pass.is_some())
    }

    /// For upkeep, which holds nothing back. It is dropped if the queue is busy.
    pub fn submit_if_idle(&mut self, queue: Queue, job: Job) {
        if !self.running.contains_key(&queue) {
            self.waiting.insert(queue, Waiting { job, size: 0, holds: Holds::default() });
        }
    }

    /// Starts the next job of each idle queue.
    pub fn poll(&mut self, shapes: &KeyShapes, out: &mut Outbox) {
        let ready: Vec<_> = self.waiting.extract_if(.., |queue, _| !self.running.contains_key(queue)).collect();
        for (queue, Waiting { mut job, holds, .. }) in ready {
            if let Job::Sweep(_, sweeps) = &mut job {
                sweeps.reasons.is_repeat = holds.is_repeat;
            }
            self.running.insert(queue, Running { holds, swept: swept_by(&job) });
            out.push(Action::RunJob { queue, job, shapes: shapes.clone() });
        }
    }

    /// What it leaves to other jobs is part of its work, and so takes over its holds.
    pub fn finish(&mut self, queue: Queue, JobReport { follow_up, handed_on, .. }: &JobReport, now: Instant) {
        let Some(Running { holds, .. }) = self.running.remove(&queue) else { return };
        for (class, sweeps) in handed_on {
            self.submit_in_class(*class, sweeps, |_| true, &holds);
        }
        self.submit_sweeps(&follow_up.sweeps, &holds);
        follow_up.queries.each(|rule, invalidation| match invalidation {
            Invalidation::Refresh { key, parameters } => self.submit_refresh(rule, key, parameters.0, &holds, now),
            Invalidation::LookUp { inputs, age } => self.submit_lookup(rule, inputs.0, age, &holds),
            Invalidation::DeleteMembers { key } => self.submit_set(rule, key, &holds),
            _ => {}
        });
    }

    fn holds(&self) -> impl Iterator<Item = (&Queue, &Holds)> {
        let waiting = self.waiting.iter().map(|(queue, it)| (queue, &it.holds));
        waiting.chain(self.running.iter().map(|(queue, it)| (queue, &it.holds)))
    }

    /// The oldest work whose first pass a job has yet to finish.
    pub fn awaiting_first(&self) -> Option<&WorkStart> {
        WorkStart::oldest(self.holds().filter_map(|(_, holds)| holds.first_pass.as_ref()))
    }

    /// Likewise among the jobs with any of these rules.
    pub fn awaiting_first_of(&self, is_wanted: impl Fn(RuleId) -> bool) -> Option<&WorkStart> {
        let has_wanted = |queue: &Queue, swept: &[RuleId]| match queue {
            Queue::Sweep(_) => swept.iter().copied().any(&is_wanted),
            Queue::LookUp(rule) | Queue::Refresh(rule) | Queue::DeleteMembers(rule) | Queue::AddToFilter(rule) => {
                is_wanted(*rule)
            }
            Queue::KeepFilter(_) | Queue::ReviewSpared | Queue::Reread => true,
        };
        let waiting =
            self.waiting.iter().filter(|(queue, it)| has_wanted(queue, &swept_by(&it.job))).map(|(_, it)| &it.holds);
        let running = self.running.iter().filter(|(queue, it)| has_wanted(queue, &it.swept)).map(|(_, it)| &it.holds);
        WorkStart::oldest(waiting.chain(running).filter_map(|holds| holds.first_pass.as_ref()))
    }

    /// The oldest work whose additions to a Bloom filter a job has yet to finish.
    pub fn awaiting_additions(&self) -> Option<&WorkStart> {
        let holds = self.holds().filter(|(queue, _)| matches!(queue, Queue::AddToFilter(_)));
        WorkStart::oldest(holds.filter_map(|(_, holds)| holds.any_pass.as_ref()))
    }

    /// The oldest work that any job has yet to finish.
    pub fn awaiting_any(&self) -> Option<&WorkStart> {
        WorkStart::oldest(self.holds().filter_map(|(_, holds)| holds.any_pass.as_ref()))
    }

    /// For each sweep that waits or runs in the `wanted` queues, its rule.
    pub fn sweeps(&self, wanted: impl Fn(Queue) -> bool) -> Vec<RuleId> {
        let waiting = self.waiting.iter().filter(|(queue, _)| wanted(**queue)).flat_map(|(_, it)| swept_by(&it.job));
        let running = self.running.iter().filter(|(queue, _)| wanted(**queue)).flat_map(|(_, it)| it.swept.clone());
        waiting.chain(running).collect()
    }
}

fn swept_by(job: &Job) -> Vec<RuleId> {
    match job {
        Job::Sweep(_, sweeps) => sweeps.rules().collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_additions_give_way_to_a_reset_of_their_filter() {
        let mut work = Work::default();
        for nth in 0..100_000u32 {
            work.keys.push(0, Invalidation::AddToFilter { key: b"ids", item: &nth.to_le_bytes().repeat(25) });
        }
        let mut jobs = JobQueue::default();
        jobs.submit_additions(&work, &Holds::default());
        let Job::AddToFilter(lists) = &jobs.waiting[&Queue::AddToFilter(0)].job else { panic!("another job") };
        assert_eq!(lists.iter().map(Invalidations::len).collect::<Vec<_>>(), [1]);
        lists[0].each(|_, invalidation| assert_eq!(invalidation, Invalidation::ResetFilter { key: b"ids" }));
    }
}
