//! Decides when to ask one server which commits its readers see. One answer covers all commits read before it, so
//! under load more probes would only be load.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::outbox::has_hung;
use super::{Action, Outbox, PRIMARY, Probed};
use crate::error::Result;
use crate::rate::RateLimiter;
use crate::retry::Backoff;

const PRIMARY_PROBES_PER_SECOND: u32 = 1000;
const REPLICA_PROBES_PER_SECOND: u32 = 200;
/// An idle replica is asked this often, so that its metric is true.
const REPLICA_CHECK: Duration = Duration::from_secs(1);
/// A connection that has been idle for this long is tested before a commit has to wait on it.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// Probes may keep a server at work for this many microseconds of each second.
const SERVER_MICROS_PER_SECOND: u32 = 100_000;
/// A probe's cost is the least among this many, since the others also met a busy network or processor.
const COST_WINDOW: usize = 8;
/// A commit usually shows within microseconds. One that has not after so many probes waits for a disk or a replica.
const EAGER_PROBES: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub struct VisibilityProbe {
    server: usize,
    pub is_up: bool,
    sent_at: Option<Instant>,
    /// The probe under way is about a log that is no longer being read.
    is_void: bool,
    not_before: Instant,
    idle_check_at: Instant,
    probes: RateLimiter,
    server_time: RateLimiter,
    recent_costs: VecDeque<Duration>,
    /// Answers in a row that proved nothing.
    fruitless: u32,
    backoff: Backoff,
}

impl VisibilityProbe {
    pub fn new(server: usize, now: Instant) -> Self {
        Self {
            server,
            is_up: false,
            sent_at: None,
            is_void: false,
            not_before: now,
            idle_check_at: now,
            probes: RateLimiter::new(if server == PRIMARY {
                PRIMARY_PROBES_PER_SECOND
            } else {
                REPLICA_PROBES_PER_SECOND
            }),
            server_time: RateLimiter::new(SERVER_MICROS_PER_SECOND),
            recent_costs: VecDeque::new(),
            fruitless: 0,
            backoff: Backoff::default(),
        }
    }

    pub fn poll(&mut self, ledger: &Ledger, out: &mut Outbox) {
        if self.sent_at.is_some() {
            return;
        }
        let now = out.now;
        let is_wanted = ledger.unproven_since(self.server).is_some() || out.is_due_else_wake(self.idle_check_at);
        let ready_at = self.not_before.max(self.probes.ready_at(now)).max(self.server_time.ready_at(now));
        if !is_wanted || !out.is_due_else_wake(ready_at) {
            return;
        }
        let cost = self.recent_costs.iter().min().copied().unwrap_or_default();
        self.probes.spend(1, 1.0, now);
        self.server_time.spend(cost.as_micros() as usize, 1.0, now);
        self.sent_at = Some(now);
        self.is_void = false;
        out.push(Action::Probe { server: self.server, question: ledger.question(self.server).map(Box::new) });
    }

    pub fn answered(&mut self, result: Result<Probed>, ledger: &mut Ledger, now: Instant) {
        self.sent_at = None;
        self.is_up = result.is_ok();
        let probed = match result {
            Ok(probed) => probed,
            Err(error) => {
                self.not_before = self.backoff.after(&error, now);
                self.idle_check_at = now;
                return;
            }
        };
        self.backoff.recovered(if self.server == PRIMARY { "MySQL's visibility check" } else { "a read replica" });
        self.idle_check_at = now + if self.server == PRIMARY { KEEP_ALIVE } else { REPLICA_CHECK };
        let Some(visible) = probed.visible.filter(|_| !self.is_void) else { return };
        if self.recent_costs.len() == COST_WINDOW {
            self.recent_costs.pop_front();
        }
        self.recent_costs.push_back(probed.cost);
        self.fruitless = if ledger.answer(self.server, *visible, now) { 0 } else { self.fruitless + 1 };
        self.not_before = now + LONGEST_PAUSE.min(Duration::from_millis((self.fruitless / EAGER_PROBES).into()));
    }

    /// The reader has gone on in another log.
    pub fn void(&mut self) {
        self.is_void = true;
    }

    pub fn has_hung(&self, now: Instant) -> bool {
        has_hung(self.sent_at, now)
    }
}
