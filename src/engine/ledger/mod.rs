//! The work that has been read and has not had all its deletes yet, and when it gets them.
//!
//! Entries wait in log order, and cursors pass over them: one for each server's proof that its readers see the commit,
//! one for the first delete, and one for each server and delay. An entry leaves when the last cursor has passed.
//! A cursor is the sequence number of the first entry that it has not passed.

mod budget;
mod entry;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use budget::MemoryBudget;
use entry::Entry;
pub use entry::WorkStart;

use super::{Action, Config, Inspection, Outbox, PRIMARY};
use crate::model::{Commits, Point, Position, VisibleCommits};
use crate::plan::{Invalidations, Work};
use crate::rules::{RuleId, Rules};

/// With no proof after this long, keys are deleted anyway, and again on proof.
const PROOF_TIMEOUT: Duration = Duration::from_millis(100);
/// A second delete waits this much longer, so that those due together go together.
const GATHERING: Duration = Duration::from_millis(10);
/// While the reader is behind, second deletes give way to first ones for up to this long.
const YIELDING: Duration = Duration::from_secs(1);
/// When memory is short, the reader waits for second deletes that are due within this time.
const SOON: Duration = Duration::from_secs(2);
/// A replica that is this far behind no longer holds the checkpoint back: a replay of so much would hold up first
/// deletes. The rules that wait for it are listed as owed.
const STALLED: Duration = Duration::from_secs(600);

/// How far the reader has got.
#[derive(Debug, Clone)]
pub struct ReaderProgress {
    /// With the transaction that is being read, if any.
    pub commits: Commits,
    /// The end of the last whole transaction.
    pub boundary: Point,
    pub resume_at: Position,
    /// The latest end of the log that is known to be in the log being read, and when MySQL was asked for it.
    pub log_end: Point,
    pub log_end_asked: Instant,
    /// When the commit being read was made, while that was before the reader connected.
    pub backlog_since: Option<Instant>,
}

impl ReaderProgress {
    /// Whether megabytes of the log are known to wait.
    pub fn is_far_behind(&self) -> bool {
        const FAR: u64 = 4 << 20;
        let read = if self.boundary.file == self.log_end.file { self.boundary.offset } else { 0 };
        !self.boundary.reaches(&self.log_end) && self.log_end.offset > read + FAR
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pass {
    /// The primary has not shown the commits to be visible. The work gets a `First` pass too, once it has.
    Unproven,
    First,
    /// For one server and delay, by its number.
    Second(usize),
}

impl Pass {
    pub fn is_second(self) -> bool {
        matches!(self, Self::Second(_))
    }
}

/// Work whose delete is due.
#[derive(Debug)]
pub struct Batch {
    pub pass: Pass,
    pub works: Vec<Arc<Work>>,
    /// What no job can take of `works`. A refresh is a delete here.
    pub left_over: Invalidations,
    /// Whether the additions to Bloom filters among `works` are left to jobs.
    pub has_queued_additions: bool,
    /// Keys whose values are to be read just before their deletes, for the watch.
    pub read_first: Vec<Inspection>,
    /// When the entries that get their very first delete were read.
    pub read_at: Vec<Instant>,
}

/// What the ledger needs to know when a batch is done.
pub struct Sent {
    pub pass: Pass,
    /// That of the batch's first entry.
    pub start: WorkStart,
    pub at: Instant,
    sequences: RangeInclusive<u64>,
}

/// What a server has to be asked.
#[derive(Debug)]
pub struct Question {
    /// What it has shown so far.
    pub visible: VisibleCommits,
    /// The oldest and the newest commits that wait for its proof.
    pub oldest: Commits,
    pub newest: Commits,
    pub log_end: Point,
}

/// The primary or a read replica.
#[derive(Default)]
struct Server {
    visible: VisibleCommits,
    /// When it said so. Delays count from then, so in a backlog keys need not wait in memory for their second delete.
    answered_at: Option<Instant>,
    cursor: u64,
}

struct SecondPass {
    server: usize,
    delay: Duration,
    cursor: u64,
}

pub struct Ledger {
    pub position: ReaderProgress,
    entries: VecDeque<Entry>,
    next_sequence: u64,
    servers: Vec<Server>,
    /// The first entry that has had no delete, with or without proof.
    unsent: u64,
    /// The cursor of first deletes.
    first: u64,
    second_passes: Vec<SecondPass>,
    /// Work before this sequence number is from another log than the one being read.
    present_log_from: u64,
    /// Where the reader last went on after a gap. The sweeps for the gap cover all earlier work.
    after_gap: Option<WorkStart>,
    budget: MemoryBudget,
}

impl Ledger {
    pub fn new(position: ReaderProgress, config: &Config) -> Self {
        let mut passes = Vec::new();
        for server in 0..=config.replicas {
            passes.extend(config.delays.iter().map(|&delay| SecondPass { server, delay, cursor: 0 }));
            // Without a second delete, a replica still needs one when it has the change.
            if server != PRIMARY && config.delays.is_empty() {
                passes.push(SecondPass { server, delay: Duration::ZERO, cursor: 0 });
            }
        }
        Self {
            position,
            entries: VecDeque::new(),
            next_sequence: 0,
            servers: (0..=config.replicas).map(|_| Server::default()).collect(),
            unsent: 0,
            first: 0,
            second_passes: passes,
            present_log_from: 0,
            after_gap: None,
            budget: MemoryBudget::new(config.memory),
        }
    }

    /// Where the next work will begin.
    pub fn next_start(&self) -> WorkStart {
        WorkStart {
            sequence: self.next_sequence,
            point: self.position.boundary.clone(),
            resume_at: self.position.resume_at.clone(),
        }
    }

    /// Takes the work of the log from the last position to this one.
    pub fn add(&mut self, work: Work, position: ReaderProgress, now: Instant) {
        let start = (!work.is_empty()).then(|| self.next_start());
        self.position = position;
        let Some(start) = start else { return };
        let entry = Entry {
            last_sequence: start.sequence,
            start,
            work: Arc::new(work.sealed()),
            commits: self.position.commits.clone(),
            read_at: now,
            visible_at: vec![None; self.servers.len()],
            repeated_at: None,
            is_widened: false,
        };
        self.budget.used += entry.size();
        self.entries.push_back(entry);
        self.next_sequence += 1;
        for server in 0..self.servers.len() {
            self.mark_visible(server);
        }
    }

    /// The reader has gone on in another log, so what waits can be proven only there. After a gap, the caller must
    /// owe sweeps of every rule.
    pub fn jump(&mut self, position: ReaderProgress, is_gap: bool) {
        for server in &mut self.servers {
            server.visible = VisibleCommits::default();
        }
        for entry in &mut self.entries {
            entry.commits = position.commits.clone();
        }
        self.position = position;
        self.present_log_from = self.next_sequence;
        if is_gap {
            self.after_gap = Some(self.next_start());
        }
    }

    fn index(&self, cursor: u64) -> usize {
        self.entries.partition_point(|entry| entry.last_sequence < cursor)
    }

    fn entries_from(&self, cursor: u64) -> impl Iterator<Item = &Entry> {
        self.entries.range(self.index(cursor)..)
    }

    /// When the oldest entry that waits for the server's proof was read.
    pub fn unproven_since(&self, server: usize) -> Option<Instant> {
        self.entries_from(self.servers[server].cursor).next().map(|entry| entry.read_at)
    }

    pub fn question(&self, server: usize) -> Option<Question> {
        let Server { visible, cursor, .. } = &self.servers[server];
        Some(Question {
            oldest: self.entries_from(*cursor).next()?.commits.clone(),
            visible: visible.clone(),
            newest: self.position.commits.clone(),
            log_end: self.position.log_end.clone(),
        })
    }

    /// Returns whether the answer proves anything new.
    pub fn answer(&mut self, server: usize, visible: VisibleCommits, now: Instant) -> bool {
        let cursor = self.servers[server].cursor;
        self.servers[server] = Server { visible, answered_at: Some(now), cursor };
        self.mark_visible(server);
        self.servers[server].cursor != cursor
    }

    fn mark_visible(&mut self, index: usize) {
        let start = self.index(self.servers[index].cursor);
        let server = &mut self.servers[index];
        for entry in self.entries.range_mut(start..) {
            if !server.visible.covers(&entry.commits) {
                break;
            }
            entry.visible_at[index] = server.answered_at;
            server.cursor = entry.last_sequence + 1;
        }
    }

    /// The next first deletes, of up to about `most` bytes of keys.
    pub fn next_first(&self, most: usize, out: &mut Outbox) -> Option<(Batch, Sent)> {
        let now = out.now;
        if let Some(proven) = self.batch(Pass::First, self.first, most, now, |it| it.visible_at[PRIMARY].is_some()) {
            return Some(proven);
        }
        self.batch(Pass::Unproven, self.unsent, most, now, |entry| out.is_due_else_wake(entry.read_at + PROOF_TIMEOUT))
    }

    /// The next second deletes, of up to about `most` bytes of keys.
    pub fn next_second(&mut self, most: usize, out: &mut Outbox) -> Option<(Batch, Sent)> {
        self.skip_served();
        let due_times = self.second_passes.iter().enumerate().filter_map(|(index, pass)| {
            let entry = self.entries_from(pass.cursor).next()?;
            Some((self.due(pass, entry)?, index))
        });
        let (due, index) = due_times.min()?;
        let gives_way = !self.position.boundary.reaches(&self.position.log_end) && self.budget.is_ample();
        if !out.is_due_else_wake(due + if gives_way { YIELDING } else { GATHERING }) {
            return None;
        }
        let pass = &self.second_passes[index];
        let is_due =
            |entry: &Entry| self.due(pass, entry).is_some_and(|due| due <= out.now) && !self.is_served(pass, entry);
        self.batch(Pass::Second(index), pass.cursor, most, out.now, is_due)
    }

    fn due(&self, pass: &SecondPass, entry: &Entry) -> Option<Instant> {
        let has_had_first = entry.last_sequence < self.first;
        Some(entry.visible_at[pass.server].filter(|_| has_had_first)? + pass.delay)
    }

    /// A delete that was sent for one server, late enough for another too, serves both.
    fn is_served(&self, pass: &SecondPass, entry: &Entry) -> bool {
        self.due(pass, entry).is_some_and(|due| entry.repeated_at >= Some(due))
    }

    fn skip_served(&mut self) {
        for index in 0..self.second_passes.len() {
            let pass = &self.second_passes[index];
            if let Some(last) = self.entries_from(pass.cursor).take_while(|entry| self.is_served(pass, entry)).last() {
                self.second_passes[index].cursor = last.last_sequence + 1;
            }
        }
        self.drop_finished();
    }

    fn batch(
        &self,
        pass: Pass,
        cursor: u64,
        most: usize,
        now: Instant,
        mut is_ready: impl FnMut(&Entry) -> bool,
    ) -> Option<(Batch, Sent)> {
        let mut batch = Batch {
            pass,
            works: Vec::new(),
            left_over: Invalidations::default(),
            has_queued_additions: false,
            read_first: Vec::new(),
            read_at: Vec::new(),
        };
        let mut size = 0;
        let mut last = None;
        for entry in self.entries_from(cursor) {
            if size >= most || !is_ready(entry) {
                break;
            }
            batch.works.push(entry.work.clone());
            if entry.last_sequence >= self.unsent {
                batch.read_at.push(entry.read_at);
            }
            size += entry.work.full_size();
            last = Some(entry.last_sequence);
        }
        let last = last?;
        let start = self.entries_from(cursor).next()?.start.clone();
        Some((batch, Sent { pass, sequences: start.sequence..=last, start, at: now }))
    }

    /// Redis has answered for all exact keys of the batch.
    pub fn finish(&mut self, sent: &Sent) {
        let next = sent.sequences.end() + 1;
        match sent.pass {
            Pass::Unproven => self.unsent = next,
            Pass::First => {
                self.first = next;
                self.unsent = self.unsent.max(next);
            }
            Pass::Second(pass) => {
                self.second_passes[pass].cursor = next;
                let indices = self.index(*sent.sequences.start())..self.index(next);
                // An entry may have been joined meanwhile with earlier ones, which the batch lacked.
                for entry in self.entries.range_mut(indices).filter(|it| sent.sequences.contains(&it.start.sequence)) {
                    entry.repeated_at = Some(sent.at);
                }
            }
        }
        self.drop_finished();
    }

    fn drop_finished(&mut self) {
        let passed = self.second_passes.iter().map(|pass| pass.cursor).fold(self.first, u64::min);
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.last_sequence < passed) {
            self.budget.used -= entry.size();
        }
    }

    /// Frees memory if it must, and returns whether the reader may go on.
    pub fn make_room(&mut self, rules: &Rules, out: &mut Outbox) -> bool {
        if self.budget.is_time_to_merge(self.entries.len()) {
            let mut cursors = vec![self.first];
            cursors.extend(self.second_passes.iter().map(|pass| pass.cursor));
            cursors.extend(self.servers.iter().map(|server| server.cursor));
            self.budget.merge_small(&mut self.entries, &cursors, self.unsent, out.now);
        }
        let ahead: usize = self.entries_from(self.unsent).map(|entry| entry.work.full_size() + entry.size()).sum();
        if ahead > self.budget.read_ahead() {
            return false;
        }
        if !self.budget.is_exceeded() {
            return true;
        }
        if self.entries.iter().find(|entry| !entry.is_widened).is_none_or(|oldest| self.leaves_soon(oldest, out.now)) {
            return false;
        }
        let Some(reasons) = self.budget.widen_oldest(&mut self.entries, self.unsent, self.first, rules) else {
            return false;
        };
        if !reasons.is_empty() {
            out.push(Action::CountSweeps(reasons));
        }
        true
    }

    fn leaves_soon(&self, entry: &Entry, now: Instant) -> bool {
        let is_soon = |pass: &SecondPass| entry.visible_at[pass.server].is_some_and(|at| at + pass.delay <= now + SOON);
        entry.visible_at[PRIMARY].is_some() && self.second_passes.iter().all(is_soon)
    }

    /// The oldest work that has not had the first delete of its exact keys.
    pub fn awaiting_first(&self) -> Option<&WorkStart> {
        self.entries_from(self.first).next().map(|entry| &entry.start)
    }

    pub fn awaiting_first_of(&self, is_wanted: impl Fn(RuleId) -> bool) -> Option<&WorkStart> {
        self.entries_from(self.first).find(|entry| entry.work.rules().any(&is_wanted)).map(|entry| &entry.start)
    }

    /// The oldest work that has not had all its deletes.
    pub fn awaiting_any(&self) -> Option<&WorkStart> {
        self.entries.front().map(|entry| &entry.start)
    }

    /// Likewise, apart from work that waits only for a stalled replica. Returns the rules of that work too.
    pub fn awaiting_unless_stalled(&self, now: Instant) -> (Option<&WorkStart>, BTreeSet<RuleId>) {
        let is_stalled = |server| server != PRIMARY && self.unproven_since(server).is_some_and(|at| at + STALLED < now);
        let passes = self.second_passes.iter().filter(|pass| !is_stalled(pass.server));
        let index = self.index(passes.map(|pass| pass.cursor).fold(self.first, u64::min));
        let rules = self.entries.range(..index).flat_map(|entry| entry.work.rules()).collect();
        (self.entries.get(index).map(|entry| &entry.start), rules)
    }

    /// The point in the present log before which everything is done, if `oldest` is the oldest work that is not.
    pub fn done_before<'a>(&'a self, oldest: Option<&'a WorkStart>) -> Option<&'a Point> {
        match oldest {
            None => Some(&self.position.boundary),
            Some(start) if start.sequence < self.present_log_from => None,
            Some(start) => Some(&start.point),
        }
    }

    /// Where a restart must begin, if `oldest` is the oldest work that is not done.
    pub fn resume_at<'a>(&'a self, oldest: Option<&'a WorkStart>) -> &'a Position {
        match (oldest, &self.after_gap) {
            (None, _) => &self.position.resume_at,
            (Some(start), Some(after_gap)) if start.sequence < after_gap.sequence => &after_gap.resume_at,
            (Some(start), _) => &start.resume_at,
        }
    }

    pub fn pending_keys(&self) -> usize {
        self.entries.iter().map(|entry| entry.work.count()).sum()
    }

    pub fn pending_bytes(&self) -> usize {
        self.budget.used
    }
}
