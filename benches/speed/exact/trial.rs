//! A daemon on trial, and the tally of what it did to Redis. No wait for a result panics: too slow is a result too.

use std::fmt;
use std::time::{Duration, Instant};

use super::{Finding, counted};
use crate::figures::grouped;
use crate::keys::count_cached;
use crate::rig::{Cache, Daemon, Forwarder, sleep_ms};
use crate::stage::holds_within;

/// How long to wait for one result.
pub const LIMIT: Duration = Duration::from_secs(60);

/// A link to this port with a round trip of 20 ms.
pub fn slow_link(port: u16) -> Forwarder {
    let link = Forwarder::to(port);
    link.delay(Duration::from_millis(10));
    link
}

/// How often Redis has run a command, by its name in lower case.
pub fn calls(cache: &Cache, name: &str) -> u64 {
    let (info, label) = (cache.ask::<String>(("INFO", "commandstats")), format!("cmdstat_{name}:calls="));
    info.lines().find_map(|line| line.strip_prefix(&label)?.split(',').next()?.parse().ok()).unwrap_or(0)
}

pub struct Trial {
    pub daemon: Daemon,
    earlier_scans: u64,
}

impl Trial {
    /// Counts from now.
    pub fn new(daemon: Daemon) -> Self {
        Self { earlier_scans: calls(&daemon.cache, "scan"), daemon }
    }

    /// Starts the daemon, and counts from when it is idle. A `match` rule's index is seeded by a scan at the start.
    pub fn start(daemon: Daemon) -> Self {
        let daemon = daemon.started();
        daemon.settle();
        assert!(holds_within(LIMIT, || has_stopped_scanning(&daemon.cache)), "the scan at the start does not end");
        Self::new(daemon)
    }

    /// Waits until all that is committed has had its first delete, and says whether that came about.
    pub fn catch_up(&self) -> bool {
        holds_within(LIMIT, || self.daemon.get("/sync?timeout=5s").0 == 200)
    }

    /// Waits until the second passes are over too, and says whether that came about.
    pub fn finish(&self) -> bool {
        let is_idle = || {
            has_stopped_scanning(&self.daemon.cache)
                && ["unstale_sweeps_pending", "unstale_pending_bytes"].map(|name| self.daemon.metric(name)) == [0.0; 2]
        };
        self.catch_up() && {
            // Work that has had its first pass may show in no metric until the default delay is over.
            sleep_ms(1000);
            holds_within(LIMIT, is_idle)
        }
    }

    /// Once the daemon has finished, counts the `changed` keys that it left and the `sound` ones that it took.
    pub fn tally(&self, changed: &[String], sound: &[String]) -> Tally {
        let has_finished = self.finish();
        let cache = &self.daemon.cache;
        Tally {
            stale: count_cached(cache, changed),
            changed: changed.len(),
            lost: sound.len() - count_cached(cache, sound),
            sound: sound.len(),
            scans: calls(cache, "scan") - self.earlier_scans,
            has_finished,
        }
    }

    /// The seconds that `catch_up` takes.
    pub fn seconds_behind(&self) -> f64 {
        let began = Instant::now();
        self.catch_up();
        began.elapsed().as_secs_f64()
    }
}

fn has_stopped_scanning(cache: &Cache) -> bool {
    let before = calls(cache, "scan");
    sleep_ms(250);
    calls(cache, "scan") == before
}

pub struct Tally {
    stale: usize,
    changed: usize,
    lost: usize,
    sound: usize,
    pub scans: u64,
    has_finished: bool,
}

impl Tally {
    /// No key is stale or lost, though it may have taken a sweep.
    pub fn is_right(&self) -> bool {
        self.has_finished && self.stale == 0 && self.lost == 0
    }

    pub fn is_exact(&self) -> bool {
        self.is_right() && self.scans == 0
    }

    /// The finding for work whose whole target is to be exact.
    pub fn must_be_exact(&self, work: &str, size: String) -> Finding {
        Finding { work: work.into(), size, measured: self.to_string(), target: "exact".into(), is_met: self.is_exact() }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [stale, changed, lost, sound] =
            [self.stale, self.changed, self.lost, self.sound].map(|n| grouped(n as f64));
        write!(f, "{stale} of {changed} stale, {lost} of {sound} lost, {}", counted(self.scans, "SCANs"))?;
        if self.has_finished { Ok(()) } else { write!(f, ", still at work after {} s", LIMIT.as_secs()) }
    }
}
