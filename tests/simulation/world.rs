//! The simulated clock, the events that wait on it, and all that they act on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use unstale::rules::{RuleId, Rules};

use crate::daemon::Daemon;
use crate::mysql::MySql;
use crate::redis::Redis;

/// Microseconds.
pub type Time = u64;
pub const MILLISECOND: Time = 1000;
pub const SECOND: Time = 1_000_000;

/// Two plain rules, a lookup and a refresh. Each has a table of its own.
pub static RULES: LazyLock<Arc<Rules>> = LazyLock::new(|| {
    let json = r#"{"a": "a:{id}", "b": "b:{id}", "c": {"key": "c:{id}", "lookup": "SELECT :id AS id"},
        "d": {"key": "d:{id}", "value": "SELECT :id", "refresh": true}}"#;
    Arc::new(Rules::parse(json, Some("app")).unwrap())
});
pub const LOOKUP_RULE: RuleId = 2;
pub const REFRESH_RULE: RuleId = 3;
pub const ROWS: u8 = 4;

/// A row, and the key that caches it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub rule: RuleId,
    pub row: u8,
}

impl Key {
    pub fn bytes(self) -> [u8; 2] {
        [self.rule as u8, self.row]
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let [rule, row] = *bytes else { return None };
        Some(Self { rule: rule.into(), row })
    }

    pub fn all_of(rule: RuleId) -> impl Iterator<Item = Self> {
        (0..ROWS).map(move |row| Self { rule, row })
    }
}

/// What the operator has chosen.
pub struct Setup {
    pub delays: Vec<Time>,
    pub replicas: usize,
    pub memory: usize,
    pub has_gtids: bool,
    pub lossless_failover: bool,
    pub watch_for: Time,
    /// Readers may take as long as the watch. Nothing then happens that ends in a sweep, which has no watch.
    pub has_slow_readers: bool,
}

impl Setup {
    /// The server and the delay of each second pass, in the engine's order.
    pub fn second_passes(&self) -> impl Iterator<Item = (usize, Time)> {
        (0..=self.replicas).flat_map(|server| {
            let delays = if server > 0 && self.delays.is_empty() { &[0][..] } else { &self.delays };
            delays.iter().map(move |delay| (server, *delay))
        })
    }
}

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Time,
    epoch: Instant,
    rng: fastrand::Rng,
    /// By time, and then in the order scheduled.
    events: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
    is_tracing: bool,
    /// Differs if any event ran at another time.
    pub fingerprint: u64,
    /// The corners that this schedule has reached.
    pub seen: BTreeSet<&'static str>,
    /// When the last fault is over.
    pub healed_at: Time,

    pub setup: Setup,
    pub mysql: MySql,
    pub redis: Redis,
    pub daemons: Vec<Daemon>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        // The engine's pauses are jittered from this one.
        fastrand::seed(seed);
        let mut rng = fastrand::Rng::with_seed(seed);
        let delays: [&[Time]; 5] = [&[], &[SECOND], &[SECOND], &[200 * MILLISECOND], &[100 * MILLISECOND, 5 * SECOND]];
        let has_gtids = rng.bool();
        let has_slow_readers = rng.u8(..3) == 0;
        let setup = Setup {
            has_slow_readers,
            watch_for: if has_slow_readers || rng.bool() { 6 * SECOND } else { 0 },
            delays: delays[rng.usize(..delays.len())].to_vec(),
            replicas: [0, 0, 1, 2][rng.usize(..4)],
            memory: if has_slow_readers { 20 << 20 } else { [16 << 10, 90 << 10, 20 << 20][rng.usize(..3)] },
            has_gtids,
            lossless_failover: has_gtids && rng.bool(),
        };
        Self {
            now: 0,
            epoch: Instant::now(),
            events: BTreeMap::new(),
            scheduled: 0,
            is_tracing: std::env::var_os("SIMULATION_TRACE").is_some(),
            fingerprint: 0,
            seen: BTreeSet::new(),
            healed_at: 0,
            mysql: MySql::new(&setup),
            redis: Redis::default(),
            daemons: (0..rng.usize(1..=2)).map(|_| Daemon::default()).collect(),
            setup,
            rng,
        }
    }

    pub fn at(&mut self, time: Time, event: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.events.insert((time, self.scheduled), Box::new(event));
    }

    pub fn run_until(&mut self, end: Time) {
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((time, _), event) = next.remove_entry();
            // No two events share a moment, so "before" is always clear.
            self.now = time.max(self.now + 1);
            self.fingerprint = self.fingerprint.wrapping_mul(31).wrapping_add(self.now);
            event(self);
        }
        self.now = self.now.max(end);
    }

    pub fn instant(&self) -> Instant {
        self.epoch + Duration::from_micros(self.now)
    }

    pub fn time_of(&self, instant: Instant) -> Time {
        (instant - self.epoch).as_nanos().div_ceil(1000) as Time
    }

    pub fn random(&mut self, range: Range<u64>) -> u64 {
        self.rng.u64(range)
    }

    pub fn pick(&mut self, count: usize) -> usize {
        self.rng.usize(..count)
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.rng.u64(..count) == 0
    }

    /// Mostly short, with a long tail, so that answers overtake each other.
    pub fn latency(&mut self) -> Time {
        match self.random(0..100) {
            0 => self.random(0..400 * MILLISECOND),
            1..10 => self.random(0..30 * MILLISECOND),
            _ => self.random(20..2 * MILLISECOND),
        }
    }

    pub fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_tracing {
            println!("{:>10} {}", self.now, line());
        }
    }
}
