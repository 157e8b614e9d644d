//! How long to wait for a server, and how soon to try it again, and how hard to press it.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::error::Error;
use crate::observe::METRICS;

/// A connection that owes an answer and says nothing for this long is dead.
pub const SILENCE: Duration = Duration::from_secs(5);
const REMINDER: Duration = Duration::from_secs(30);

/// Endless jittered pauses that grow to at most 2 s.
pub struct Backoff {
    pauses: ExponentialBackoff,
    logged: Option<(String, Instant)>,
}

impl Default for Backoff {
    fn default() -> Self {
        // Jitter adds up to the delay itself.
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(25))
            .with_max_delay(Duration::from_secs(1))
            .with_jitter()
            .without_max_times();
        Self { pauses: pauses.build(), logged: None }
    }
}

impl Backoff {
    /// Counts the failure, logs it unless it has just been logged, and pauses.
    pub async fn after(&mut self, error: &Error) {
        let target = if matches!(error, Error::Redis(_)) { "redis" } else { "mysql" };
        METRICS.retries.with_label_values(&[target]).inc();
        let message = error.to_string();
        if self.logged.as_ref().is_none_or(|(last, at)| *last != message || at.elapsed() > REMINDER) {
            tracing::warn!("{message}; trying again");
            self.logged = Some((message, Instant::now()));
        }
        tokio::time::sleep(self.pauses.next().unwrap_or_default()).await;
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}

/// Holds those who share it to a rate.
pub struct Pace {
    per_second: u32,
    /// When all that has been taken so far is paid for.
    paid: Mutex<Instant>,
}

impl Pace {
    /// What goes unused is saved up for this long, so that a short burst need not wait.
    const BURST: Duration = Duration::from_millis(20);

    pub fn new(per_second: u32) -> Self {
        Self { per_second, paid: Mutex::new(Instant::now()) }
    }

    pub async fn take(&self, count: usize) {
        self.take_at(1.0, count).await;
    }

    /// As if the rate were only this share of what it is.
    pub async fn take_at(&self, share: f64, count: usize) {
        let now = Instant::now();
        let start = {
            let mut paid = self.paid.lock();
            let start = now.max(*paid);
            *paid = start + (Duration::from_secs(count as u64) / self.per_second).div_f64(share);
            start
        };
        if start > now + Self::BURST {
            tokio::time::sleep_until(start - Self::BURST).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pace_holds_its_rate_after_a_rest() {
        let pace = Pace::new(100);
        tokio::time::sleep(Duration::from_secs(60)).await;
        let began = Instant::now();
        for _ in 0..101 {
            pace.take(10).await;
        }
        assert_eq!(began.elapsed(), Duration::from_secs(10) - Pace::BURST);
    }

    #[test]
    fn pauses_never_end_and_never_pass_two_seconds() {
        let pauses: Vec<_> = Backoff::default().pauses.take(1000).collect();
        assert_eq!(pauses.len(), 1000);
        assert!(pauses.iter().all(|pause| *pause <= Duration::from_secs(2)));
    }
}
