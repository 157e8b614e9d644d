//! How fast sweeps may delete. Each deleted key comes back to MySQL as a miss, so they give way while it is busy.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::Instant;

use crate::config::Settings;
use crate::error::Result;
use crate::mysql::{Connection, server};
use crate::plan::Speed;
use crate::rate::RateLimiter;

/// Shares of `UNSTALE_SWEEP_RATE`.
const BUSY_SHARE: f64 = 1.0 / 20.0;
const GENTLE_SHARE: f64 = 1.0 / 40.0;
/// While MySQL is calm, the rate doubles in this time.
const RECOVERY: Duration = Duration::from_secs(1);
/// Likewise for a first start's sweep.
const RISE: Duration = Duration::from_secs(4);
const SAMPLE_EVERY: Duration = Duration::from_millis(250);
/// A MySQL that has not answered for this long is taken to be busy.
const SAMPLE_LASTS: Duration = Duration::from_secs(2);
/// Keys in one round trip: the least where Redis is near, and more where it takes more to keep the rate.
const AT_ONCE: RangeInclusive<f64> = 100.0..=5000.0;

pub struct Throttle {
    settings: Rc<Settings>,
    /// All sweeps share this one.
    all: RateLimiter,
    rising: RateLimiter,
    gentle: RateLimiter,
    load: Rc<RefCell<Load>>,
}

struct Load {
    /// The share of the rate that MySQL's load allows.
    share: f64,
    /// The share that a first start's sweep has reached.
    risen: f64,
    sampled_at: Option<Instant>,
    is_sampling: bool,
    is_busy: bool,
    connection: Option<Connection>,
}

impl Load {
    fn observe(&mut self, is_busy: bool, now: Instant) {
        let elapsed = self.sampled_at.replace(now).map_or(Duration::ZERO, |last| now - last);
        let doubled = |share: f64, every: Duration| (share * elapsed.div_duration_f64(every).exp2()).min(1.0);
        self.is_busy = is_busy;
        self.share = if is_busy { BUSY_SHARE } else { doubled(self.share, RECOVERY) };
        self.risen = doubled(self.risen, RISE).min(self.share);
    }

    fn is_sampled_within(&self, age: Duration) -> bool {
        self.sampled_at.is_some_and(|at| at.elapsed() < age)
    }
}

impl Throttle {
    pub fn new(settings: Rc<Settings>) -> Self {
        let limiter = || RateLimiter::new(settings.sweep_rate);
        let load = Load {
            share: 1.0,
            risen: GENTLE_SHARE,
            sampled_at: None,
            is_sampling: false,
            is_busy: false,
            connection: None,
        };
        Self { all: limiter(), rising: limiter(), gentle: limiter(), load: Rc::new(RefCell::new(load)), settings }
    }

    /// Waits until some of the `waiting` keys may be deleted, and returns how many.
    pub async fn admit(&self, speed: Speed, waiting: usize, round_trip: Duration) -> usize {
        let (share, risen) = self.shares();
        let (own_limiter, own_share) = match speed {
            Speed::Full => (None, share),
            Speed::Rising => (Some(&self.rising), risen.min(share)),
            Speed::Gentle => (Some(&self.gentle), GENTLE_SHARE * share),
        };
        let rate = f64::from(self.settings.sweep_rate) * own_share;
        let at_once = (2.0 * rate * round_trip.as_secs_f64()).clamp(*AT_ONCE.start(), *AT_ONCE.end());
        let count = (at_once.min(rate / 10.0) as usize).max(1).min(waiting);
        if let Some(limiter) = own_limiter {
            limiter.take_at(own_share, count).await;
        }
        self.all.take_at(share, count).await;
        count
    }

    /// Never waits for MySQL: it asks beside the sweep.
    fn shares(&self) -> (f64, f64) {
        let mut load = self.load.borrow_mut();
        if !load.is_sampling && !load.is_sampled_within(SAMPLE_EVERY) {
            load.is_sampling = true;
            tokio::task::spawn_local(sample(self.settings.clone(), self.load.clone()));
        }
        (if load.is_sampled_within(SAMPLE_LASTS) { load.share } else { BUSY_SHARE }, load.risen)
    }
}

async fn sample(settings: Rc<Settings>, load: Rc<RefCell<Load>>) {
    let mut kept = load.borrow_mut().connection.take();
    // One that has been idle may have been closed, or lead to a former primary.
    if let Some(outdated) = kept.take_if(|_| !load.borrow().is_sampled_within(10 * SAMPLE_LASTS)) {
        tokio::task::spawn_local(outdated.close());
    }
    let answer: Result<_> = async {
        let mut connection = match kept {
            Some(connection) => connection,
            None => Connection::open(&settings.mysql).await?,
        };
        Ok((server::threads_running(&mut connection).await?, connection))
    }
    .await;
    let (threads_running, connection) = answer.ok().unzip();
    let is_busy = threads_running.is_none_or(|threads| threads > settings.max_threads_running);
    let mut load = load.borrow_mut();
    if is_busy && !load.is_busy && load.share == 1.0 {
        tracing::info!(threads_running, "MySQL is busy or does not answer, so sweeps slow down");
    }
    load.observe(is_busy, Instant::now());
    (load.connection, load.is_sampling) = (connection, false);
}
