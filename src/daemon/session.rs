//! One stretch of being the active daemon: from a checkpoint in Redis until anything breaks on Redis's side.
//!
//! Nothing is retried within it. The binlog is the queue, so the next session reads again whatever this one left.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::Watch;
use super::ledger::{Kind, Ledger, Round, Wait};
use crate::error::Result;
use crate::invalidate::{Invalidator, Origin};
use crate::mysql::schema::Signatures;
use crate::observe::{METRICS, Pulse};
use crate::plan::{Reason, Work};
use crate::rules::RuleId;

/// Bytes of keys in a round of first deletes.
const FIRST_ROUND: usize = 256 << 10;
/// On a Cluster, the more keys there are at once, the more of them share a slot and so a command.
const CLUSTER_SCALE: usize = 6;
/// A waiting task wakes at least this often, to show that it is alive.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub struct Session {
    pub invalidator: Arc<Invalidator>,
    pub ledger: Mutex<Ledger>,
    pub watch: Arc<Watch>,
    /// Those of the tables, for the checkpoint.
    pub signatures: Mutex<Arc<Signatures>>,
    /// The rules that have been owed nothing but a first start's sweep.
    pub rising: Mutex<BTreeSet<RuleId>>,
    changed: Notify,
}

impl Session {
    pub fn new(
        invalidator: Arc<Invalidator>,
        ledger: Ledger,
        watch: Arc<Watch>,
        signatures: Arc<Signatures>,
    ) -> Arc<Self> {
        Arc::new(Self {
            invalidator,
            ledger: Mutex::new(ledger),
            watch,
            signatures: Mutex::new(signatures),
            rising: Mutex::default(),
            changed: Notify::new(),
        })
    }

    /// Changes the ledger, and tells those who wait on it.
    pub fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.lock();
        let result = change(&mut ledger);
        let is_complete = self.is_connected() && self.invalidator.deferred().is_empty();
        self.watch.freshness.set_progress(ledger.progress().filter(|_| is_complete));
        self.changed.notify_waiters();
        result
    }

    fn is_connected(&self) -> bool {
        self.invalidator.cache.is_whole() && self.watch.state.lock().stream_failure.is_none()
    }

    /// Waits until `take` finds something to do.
    pub async fn when<T>(&self, pulse: &Pulse, mut take: impl FnMut(&mut Ledger, Instant) -> Result<T, Wait>) -> T {
        loop {
            let (changed, now) = (self.changed.notified(), Instant::now());
            pulse.beat(now);
            let wait = match take(&mut self.ledger.lock(), now) {
                Ok(found) => return found,
                Err(wait) => wait.map_or(now + LONGEST_WAIT, |wait| wait.min(now + LONGEST_WAIT)),
            };
            let _ = timeout_at(wait, changed).await;
        }
    }

    /// Plans a sweep of these rules that the checkpoint remembers.
    pub fn owe(&self, ids: Vec<RuleId>, reason: Reason) {
        let mut sweeps = Work::default();
        sweeps.sweep_rules(&self.invalidator.settings.rules, ids.iter().copied(), reason);
        self.owe_work(ids, sweeps);
    }

    pub fn owe_work(&self, ids: Vec<RuleId>, sweeps: Work) {
        METRICS.count_sweeps(sweeps.sweeps.reasons);
        self.rising.lock().retain(|id| !ids.contains(id));
        self.update(|ledger| ledger.owe(ids, sweeps, Instant::now()));
    }

    fn scale(&self) -> usize {
        if self.invalidator.cache.is_cluster() { CLUSTER_SCALE } else { 1 }
    }

    pub async fn send_first_deletes(self: Arc<Self>) -> Result<()> {
        let pulse = Pulse::new("first deletes");
        loop {
            self.send(self.when(&pulse, |ledger, now| ledger.next_first(FIRST_ROUND * self.scale(), now)).await)
                .await?;
        }
    }

    pub async fn send_second_deletes(self: Arc<Self>) -> Result<()> {
        let pulse = Pulse::new("second deletes");
        loop {
            self.send(self.when(&pulse, |ledger, now| ledger.next_later(self.scale(), now)).await).await?;
        }
    }

    async fn send(&self, round: Round) -> Result<()> {
        let sent_at = Instant::now();
        let origin = match round.kind {
            Kind::Unproven => Origin::Unproven,
            Kind::First => Origin::Log,
            Kind::Later(_) => Origin::Repeated,
        };
        let tickets = self.invalidator.carry_out(&round.works, origin).await?;
        let counter =
            if matches!(round.kind, Kind::Later(_)) { &METRICS.second_deletes } else { &METRICS.first_deletes };
        counter.inc_by(round.works.iter().map(|work| work.keys.len() as u64).sum());
        let now = Instant::now();
        round.read_at.iter().for_each(|read_at| METRICS.invalidation.observe((now - *read_at).as_secs_f64()));
        self.update(|ledger| ledger.finish(round, tickets, sent_at));
        Ok(())
    }

    /// A test for whether exact first deletes have passed an end of the log that was seen lately.
    pub fn currency(self: Arc<Self>) -> impl FnMut() -> bool {
        const LATELY: Duration = Duration::from_secs(2);
        let (mut awaited, mut passed_at) = (None, None::<Instant>);
        move || {
            let (ledger, latest) = (self.ledger.lock(), self.watch.freshness.heads.borrow().clone());
            let is_passed =
                |head: &crate::mysql::Head| ledger.deleted().is_some_and(|point| point.reaches(&head.point));
            passed_at = passed_at
                .max(awaited.iter().chain(&latest).filter(|head| is_passed(head)).map(|head| head.asked).max());
            awaited = awaited.take().filter(|head| !is_passed(head) && head.asked.elapsed() < LATELY).or(latest);
            self.is_connected() && ledger.deleted().is_some() && passed_at.is_some_and(|at| at.elapsed() < LATELY)
        }
    }
}
