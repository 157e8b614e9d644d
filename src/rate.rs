//! Holds work to a rate, so that the daemon never becomes the load that it is there to prevent.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// What goes unused is saved up for this long, so that a short burst need not wait.
const BURST: Duration = Duration::from_millis(20);

pub struct RateLimiter {
    per_second: u32,
    /// When the rate has caught up with all that was spent. `None` before the first use.
    paid_at: Cell<Option<Instant>>,
}

impl RateLimiter {
    pub fn new(per_second: u32) -> Self {
        Self { per_second, paid_at: Cell::new(None) }
    }

    /// When more may be spent.
    pub fn ready_at(&self, now: Instant) -> Instant {
        match self.paid_at.get() {
            Some(paid_at) if paid_at > now + BURST => paid_at - BURST,
            _ => now,
        }
    }

    /// `share` is the part of the rate that applies, up to 1.
    pub fn spend(&self, count: usize, share: f64, now: Instant) {
        let start = self.paid_at.get().map_or(now, |paid_at| paid_at.max(now));
        let cost = Duration::from_secs(count as u64) / self.per_second;
        self.paid_at.set(Some(start + cost.div_f64(share)));
    }

    /// Spends `count`, and waits for its turn.
    pub async fn take(&self, count: usize) {
        self.take_at(1.0, count).await;
    }

    pub async fn take_at(&self, share: f64, count: usize) {
        let now = tokio::time::Instant::now().into_std();
        let ready_at = self.ready_at(now);
        self.spend(count, share, now);
        if ready_at > now {
            tokio::time::sleep_until(ready_at.into()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_rate_holds_after_a_rest() {
        let limiter = RateLimiter::new(100);
        limiter.take(1).await;
        tokio::time::sleep(Duration::from_secs(60)).await;
        let began = tokio::time::Instant::now();
        for _ in 0..101 {
            limiter.take(10).await;
        }
        assert_eq!(began.elapsed(), Duration::from_secs(10) - BURST);
    }
}
