//! One stretch of being the active daemon: from a checkpoint in Redis until anything breaks on Redis's side.
//!
//! No delete is retried within it. The binlog is the queue, so the next session reads again whatever this one left.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bloom_upkeep::BloomUpkeep;
use super::job_queue::{Holds, JobQueue};
use super::ledger::{Ledger, Sent, WorkStart};
use super::outbox::has_hung;
use super::owed::OwedSweeps;
use super::visibility_probe::VisibilityProbe;
use super::watch::Watches;
use super::{
    Action, Batch, Config, Input, Job, JobReport, Join, Outbox, Pass, Queue, Refreshed, Rejoined, ReplicaStatus,
    Started, Status, SweepClass,
};
use crate::model::{LogEnd, Point, Record, Signatures, Slots, Topology};
use crate::plan::{Reason, Speed, Sweeps, Work};
use crate::rules::{KeyShapes, RuleId, Rules};

/// Bytes of keys in a batch of first deletes.
const FIRST_BATCH: usize = 256 << 10;
/// Likewise for second deletes: few enough that a first delete is not long behind them.
const SECOND_BATCH: usize = 32 << 10;
/// On a Cluster, the more keys there are at once, the more of them share a slot and so a command.
const CLUSTER_SCALE: usize = 6;

pub struct Session {
    rules: Arc<Rules>,
    ledger: Ledger,
    jobs: JobQueue,
    owed: OwedSweeps,
    probes: Vec<VisibilityProbe>,
    batch_scale: usize,
    /// The batches under way. First deletes never wait for second ones.
    first_batch: Option<Sent>,
    second_batch: Option<Sent>,

    /// When the reader was last heard from or let go on. `None` while it waits for room.
    reading_since: Option<Instant>,
    /// Why the binlog cannot be read, and since when.
    stream_failure: Option<(String, Instant)>,
    is_stopping: bool,
    /// Deletes for these are dropped, so neither `/sync` nor the checkpoint may go on.
    down_shards: Vec<String>,
    last_slots: Slots,

    pub shapes: KeyShapes,
    /// What `shapes` narrows to once every sweep for a change of type is done.
    settled_shapes: Option<KeyShapes>,
    signatures: Arc<Signatures>,

    /// Rules that have lost their table or a column.
    incomplete: BTreeSet<RuleId>,
    /// Rules whose sweep has spared a key that may be no cache.
    spared: BTreeSet<RuleId>,
    filters: BloomUpkeep,
    pub watches: Watches,
}

impl Session {
    pub fn new(config: &Config, started: Started, is_cluster: bool, out: &mut Outbox) -> Self {
        let Started { position, fit, shapes, signatures, sweeps } = started;
        let rules = &config.rules;
        let mut session = Self {
            rules: rules.clone(),
            ledger: Ledger::new(position, config),
            jobs: JobQueue::default(),
            owed: OwedSweeps::default(),
            probes: (0..=config.replicas).map(|server| VisibilityProbe::new(server, out.now)).collect(),
            batch_scale: if is_cluster { CLUSTER_SCALE } else { 1 },
            first_batch: None,
            second_batch: None,
            reading_since: Some(out.now),
            stream_failure: None,
            is_stopping: false,
            down_shards: Vec::new(),
            last_slots: Slots::Moving,
            shapes,
            settled_shapes: None,
            signatures,
            incomplete: fit.incomplete(),
            spared: sweeps.spared,
            filters: BloomUpkeep::new(rules, out.now),
            watches: Watches::new(config, out),
        };
        session.owed.set_blind(fit.blind());
        session.owe_rules(&sweeps.owed, Speed::Full, sweeps.reason, out);
        session.owe_rules(&sweeps.first, sweeps.first_speed, Reason::Start, out);
        let gentle = Work::sweeping(rules, sweeps.gentle, Speed::Gentle, Reason::NewColumn);
        session.jobs.submit_sweeps(&gentle.sweeps, &Holds::default());
        if !session.spared.is_empty() {
            session.jobs.submit_if_idle(Queue::ReviewSpared, Job::ReviewSpared(session.spared.clone()));
        }
        session
    }

    pub fn handle(&mut self, input: Input, out: &mut Outbox) {
        match input {
            Input::Read(mut read) => {
                read.work.sweeps.reasons.place(|| self.ledger.position.boundary.clone());
                count_sweeps(&read.work.sweeps, out);
                self.ledger.add(read.work, read.position, out.now);
                self.signatures = read.signatures;
                self.reading_since = None;
            }
            Input::SchemaRead(fit) => {
                self.shapes.add_all(&fit.shapes);
                self.settled_shapes = None;
                self.incomplete = fit.incomplete();
                let no_longer_blind = self.owed.set_blind(fit.blind());
                self.owe_rules(&no_longer_blind, Speed::Full, Reason::LostLog, out);
            }
            Input::SchemaSettled(shapes) => self.settled_shapes = Some(shapes),
            Input::UnloggedDdl { rules, sweeps } => self.owe(&rules, *sweeps, Speed::Full, out),
            Input::StreamFailed(error) => {
                let since = self.stream_failure.as_ref().map_or(out.now, |(_, since)| *since);
                self.stream_failure = Some((error.to_string(), since));
                self.reading_since = Some(out.now);
            }
            Input::Rejoined(rejoined) => self.rejoin(*rejoined, out),
            Input::Probed { server, result } => self.probes[server].answered(result, &mut self.ledger, out.now),
            Input::Deleted { pass, refused, before } => {
                self.watches.sent(pass, &before, out);
                self.owed.refuse(refused, &self.rules);
                let batch = if pass.is_second() { &mut self.second_batch } else { &mut self.first_batch };
                if let Some(sent) = batch.take() {
                    self.ledger.finish(&sent);
                }
            }
            Input::JobDone { queue, report } => self.finish_job(queue, *report, out),
            Input::ShardsDown(shards) => self.down_shards = shards,
            Input::CacheReviewed { topology: Topology::Same(slots), allowed } => {
                // Between two slots of a resharding, none is migrating. So it is over only if none has moved for a while.
                if slots.are_as_at(self.last_slots) {
                    let (rules, sweeps) = self.owed.release(&allowed, &self.rules);
                    self.owe(&rules, sweeps, Speed::Full, out);
                }
                self.last_slots = slots;
            }
            input => self.watches.handle(input, out),
        }
    }

    pub fn note_log_end(&mut self, log_end: &LogEnd) {
        self.filters.note_log_end(log_end);
    }

    fn rejoin(&mut self, Rejoined { join, position, signatures }: Rejoined, out: &mut Outbox) {
        self.stream_failure = None;
        self.signatures = signatures;
        if join == Join::SameLog {
            return self.ledger.add(Work::default(), position, out.now);
        }
        self.ledger.jump(position, matches!(join, Join::Gap(_)));
        for probe in &mut self.probes {
            probe.void();
        }
        if let Join::Gap(reason) = join {
            self.owe_all(reason, out);
        }
    }

    fn finish_job(&mut self, queue: Queue, report: JobReport, out: &mut Outbox) {
        for (rule, shapes) in &report.shapes {
            self.shapes.add_to_rule(*rule, shapes);
        }
        // What is handed on for its size has been counted.
        let is_new = |(class, _): &(&SweepClass, _)| !matches!(class, SweepClass::Large | SweepClass::IndexedLarge);
        for sweeps in report.handed_on.iter().filter(is_new).map(|(_, sweeps)| sweeps).chain([&report.follow_up.sweeps])
        {
            count_sweeps(sweeps, out);
        }
        let is_first_pass = self.jobs.runs_first_pass(queue);
        self.jobs.finish(queue, &report, out.now);
        match queue {
            Queue::LookUp(rule) | Queue::DeleteMembers(rule)
                if self.watches.admits(report.found.len() + report.follow_up.count(), false, out) =>
            {
                self.watch_refreshes(&report.follow_up, is_first_pass, out);
                for (key, is_change) in report.found {
                    self.watches.invalidated_by_job(rule, key, is_change, out);
                }
            }
            Queue::Reread => self.watch_refreshes(&report.follow_up, false, out),
            Queue::Refresh(rule) => {
                for Refreshed { key, before, stored } in report.refreshed {
                    if !self.jobs.has_waiting_refresh(rule, &key) {
                        self.watches.refreshed(key, before, stored, out);
                    }
                }
            }
            Queue::KeepFilter(rule) => self.filters.set_contested(rule, report.is_contested, &self.rules),
            _ => {}
        }
        self.owed.refuse(report.refused, &self.rules);
        self.owed.miss(&report.missed);
        self.spared.retain(|rule| !report.no_longer_spared.contains(rule));
        for rule in report.spared {
            if self.spared.insert(rule) {
                tracing::error!(
                    rule = %self.rules[rule],
                    "a sweep did not delete a list, set, sorted set or stream without a TTL, since it may not be cached data. \
                     `unstale check` names it, and says what to do"
                );
            }
        }
    }

    pub fn owe_all(&mut self, reason: Reason, out: &mut Outbox) {
        let all: Vec<_> = self.rules.ids().collect();
        self.owe_rules(&all, Speed::Full, reason, out);
    }

    fn owe_rules(&mut self, rules: &[RuleId], speed: Speed, reason: Reason, out: &mut Outbox) {
        self.owe(rules, Work::sweeping(&self.rules, rules.iter().copied(), speed, reason), speed, out);
    }

    /// Schedules sweeps that a replay of the log would not bring again.
    fn owe(&mut self, rules: &[RuleId], mut sweeps: Work, speed: Speed, out: &mut Outbox) {
        if sweeps.is_empty() {
            return;
        }
        sweeps.sweeps.reasons.place(|| self.ledger.position.boundary.clone());
        count_sweeps(&sweeps.sweeps, out);
        self.owed.schedule(rules, speed, self.ledger.next_start().sequence);
        self.ledger.add(sweeps, self.ledger.position.clone(), out.now);
    }

    /// Asks for whatever is due.
    pub fn poll(&mut self, out: &mut Outbox) {
        for probe in &mut self.probes {
            probe.poll(&self.ledger, out);
        }
        if self.first_batch.is_none()
            && let Some((batch, sent)) = self.ledger.next_first(FIRST_BATCH * self.batch_scale, out)
        {
            self.send(batch, &sent, out);
            self.first_batch = Some(sent);
        }
        if self.second_batch.is_none()
            && let Some((batch, sent)) = self.ledger.next_second(SECOND_BATCH * self.batch_scale, out)
        {
            self.send(batch, &sent, out);
            self.second_batch = Some(sent);
        }
        self.watches.poll(out);
        self.keep_filters(out);
        self.jobs.poll(&self.shapes, out);
        if self.reading_since.is_none() && !self.is_stopping && self.ledger.make_room(&self.rules, out) {
            self.reading_since = Some(out.now);
            out.push(Action::ReadMore);
        }
        if self.settled_shapes.is_some()
            && self.is_idle()
            && !self.owed.is_blocked()
            && let Some(settled) = self.settled_shapes.take()
        {
            self.shapes.narrow_to(&settled);
        }
    }

    /// The exact keys go to Redis, and the rest to the job queues.
    fn send(&mut self, mut batch: Batch, sent: &Sent, out: &mut Outbox) {
        let mut others = batch.works.iter().filter(|work| work.needs_job()).peekable();
        if others.peek().is_some() {
            let holds = Holds::new(&sent.start, sent.pass);
            for work in others {
                self.jobs.submit(work, sent.pass, &holds, &mut batch.left_over, out.now);
            }
        }
        if !sent.pass.is_second() && self.filters.has_many_additions(&batch.works) {
            batch.has_queued_additions = true;
            // Work without proof comes again with it.
            if sent.pass == Pass::First {
                let holds = Holds::new(&sent.start, sent.pass);
                for work in &batch.works {
                    self.jobs.submit_additions(work, &holds);
                }
            }
        }
        if self.watches.sending(&mut batch, self.ledger.position.is_far_behind(), out) {
            for work in &batch.works {
                self.watch_refreshes(work, batch.pass == Pass::First, out);
            }
        }
        out.push(Action::Delete(batch));
    }

    fn watch_refreshes(&mut self, work: &Work, is_change: bool, out: &mut Outbox) {
        work.queries.each(|rule, query| {
            if self.jobs.has_waiting_refresh(rule, query.key()) {
                self.watches.await_refresh(rule, query.key(), is_change, out);
            }
        });
    }

    fn keep_filters(&mut self, out: &mut Outbox) {
        if !self.filters.take_turn(out) {
            return;
        }
        let oldest = WorkStart::older(self.ledger.awaiting_first(), self.jobs.awaiting_additions());
        let progress = self.done_before(oldest).cloned();
        let is_caught_up = self.filters.is_caught_up(progress.as_ref(), self.log_checked_at(), out.now);
        for &rule in &self.filters.rules {
            let is_caught_up = is_caught_up && !self.owed.is_refused(rule);
            self.jobs.submit_if_idle(Queue::KeepFilter(rule), Job::KeepFilter { rule, is_caught_up });
        }
    }

    /// The point before which everything is done, if `oldest` is the oldest work that is not.
    fn done_before<'a>(&'a self, oldest: Option<&'a WorkStart>) -> Option<&'a Point> {
        let awaits_owed_sweep = oldest.is_some_and(|oldest| self.owed.is_scheduled_from(oldest));
        if awaits_owed_sweep || self.stream_failure.is_some() || !self.down_shards.is_empty() {
            return None;
        }
        self.ledger.done_before(oldest)
    }

    /// When an end of the log was last found to belong to the log being read.
    pub fn log_checked_at(&self) -> Instant {
        self.ledger.position.log_end_asked
    }

    /// Everything before it has had its first delete, sweeps and queries included.
    pub fn progress(&self) -> Option<&Point> {
        if self.owed.is_blocked() {
            return None;
        }
        self.done_before(WorkStart::older(self.ledger.awaiting_first(), self.jobs.awaiting_first()))
    }

    /// Likewise for these rules alone, which are in order.
    pub fn progress_of(&self, rules: &[RuleId]) -> Option<&Point> {
        if rules.iter().any(|rule| self.owed.blocks(*rule)) {
            return None;
        }
        let is_wanted = |rule: RuleId| rules.binary_search(&rule).is_ok();
        let oldest = WorkStart::older(self.ledger.awaiting_first_of(is_wanted), self.jobs.awaiting_first_of(is_wanted));
        self.done_before(oldest)
    }

    /// The action that saves the checkpoint. There is none while a shard is down, since its deletes were dropped.
    pub fn checkpoint(&mut self, replicated: Option<String>, now: Instant) -> Option<Action> {
        if !self.down_shards.is_empty() {
            return None;
        }
        let in_jobs = self.jobs.awaiting_any();
        self.owed.settle(WorkStart::older(self.ledger.awaiting_any(), in_jobs));
        let (in_ledger, mut at_full_speed) = self.ledger.awaiting_unless_stalled(now);
        at_full_speed.extend(self.owed.at_full_speed());
        let position = self.ledger.resume_at(WorkStart::older(in_ledger, in_jobs));
        let record = Record {
            owed: self.rules.fingerprints(self.owed.rising().chain(at_full_speed.iter().copied())),
            rising: self.rules.fingerprints(self.owed.rising().filter(|rule| !at_full_speed.contains(rule))),
            gentle: self.rules.fingerprints(self.jobs.sweeps(|queue| queue == Queue::Sweep(SweepClass::Gentle))),
            spared: self.rules.fingerprints(self.spared.iter().copied()),
            replicated,
            ..Record::at(position.clone())
        };
        Some(Action::SaveCheckpoint {
            record: record.into(),
            shapes: self.shapes.clone(),
            signatures: self.signatures.clone(),
            watches: self.watches.begin_save(),
        })
    }

    pub fn owed(&self) -> &OwedSweeps {
        &self.owed
    }

    /// Whether all that was read has had all its deletes.
    pub fn is_idle(&self) -> bool {
        self.ledger.awaiting_any().is_none() && self.jobs.awaiting_any().is_none()
    }

    pub fn stop_reading(&mut self) {
        self.is_stopping = true;
    }

    pub fn stream_failed_at(&self) -> Option<Instant> {
        self.stream_failure.as_ref().map(|(_, since)| *since)
    }

    pub fn stream_failure(&self) -> Option<String> {
        self.stream_failure.as_ref().map(|(failure, _)| failure.clone())
    }

    pub fn down_shard(&self) -> Option<&String> {
        self.down_shards.last()
    }

    pub fn backlog_since(&self) -> Option<Instant> {
        self.ledger.position.backlog_since
    }

    pub fn hung_task(&self, now: Instant) -> Option<&'static str> {
        let has_batch_hung = |batch: &Option<Sent>| has_hung(batch.as_ref().map(|sent| sent.at), now);
        let tasks = [
            ("binlog reader", has_hung(self.reading_since, now)),
            ("first deletes", has_batch_hung(&self.first_batch)),
            ("second deletes", has_batch_hung(&self.second_batch)),
            ("visibility probe", self.probes.iter().any(|probe| probe.has_hung(now))),
        ];
        tasks.into_iter().find(|(_, has_hung)| *has_hung).map(|(task, _)| task)
    }

    /// Fills in what only a session knows.
    pub fn describe(&self, status: &mut Status, now: Instant) {
        let oldest = WorkStart::older(self.ledger.awaiting_unless_stalled(now).0, self.jobs.awaiting_any());
        status.checkpoint = Some(self.ledger.resume_at(oldest).point.to_string());
        status.is_in_backlog = self.backlog_since().is_some();
        status.pending_keys = self.ledger.pending_keys();
        status.pending_bytes = self.ledger.pending_bytes();
        status.watched_keys = self.watches.len();
        status.pending_sweeps = self.jobs.sweeps(|_| true).len();
        let mut broken: BTreeSet<_> = self.owed.stuck().collect();
        broken.extend(self.incomplete.iter().chain(&self.spared).chain(&self.filters.contested));
        status.broken_rules = broken.into_iter().map(|id| self.rules[id].to_string()).collect();
        let replica = |(server, probe): (usize, &VisibilityProbe)| ReplicaStatus {
            is_up: probe.is_up,
            lag: self.ledger.unproven_since(server).map_or(Duration::ZERO, |since| now - since),
        };
        status.replicas = self.probes.iter().enumerate().skip(1).map(replica).collect();
    }
}

fn count_sweeps(sweeps: &Sweeps, out: &mut Outbox) {
    if !sweeps.reasons.is_empty() {
        out.push(Action::CountSweeps(sweeps.reasons.clone()));
    }
}
