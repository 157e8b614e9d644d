//! How long to wait for a server, and how soon to try it again.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::error::Error;

/// A connection that owes an answer and says nothing for this long is dead.
pub const TIMEOUT: Duration = Duration::from_secs(5);
/// A failure that goes on is logged again after this long.
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(30);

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
    /// Logs the failure, unless it has just been logged, and returns when to try again.
    pub fn after(&mut self, error: &Error, now: Instant) -> Instant {
        let message = error.to_string();
        if self.logged.as_ref().is_none_or(|(last, at)| *last != message || now > *at + LOG_AGAIN_AFTER) {
            tracing::warn!("{message}; trying again");
            self.logged = Some((message, now));
        }
        now + self.next_pause()
    }

    pub fn next_pause(&mut self) -> Duration {
        self.pauses.next().unwrap_or_default()
    }

    /// Resets it, and logs the recovery if it has logged a failure.
    pub fn recovered(&mut self, subject: &str) {
        if self.logged.is_some() {
            tracing::info!("{subject} answers again");
        }
        self.reset();
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_never_end_and_never_pass_two_seconds() {
        let pauses: Vec<_> = Backoff::default().pauses.take(1000).collect();
        assert_eq!(pauses.len(), 1000);
        assert!(pauses.iter().all(|pause| *pause <= Duration::from_secs(2)));
    }
}
