//! Targets that are set against a plain key's latency.

use std::time::{Duration, Instant};

use super::Finding;
use super::trial::Trial;
use crate::figures::{grouped, quantile, sleep_until};
use crate::stopwatch::Stopwatch;

const TIMES_A_PLAIN_KEY: f64 = 10.0;
const TIME: Duration = Duration::from_secs(10);
/// The longest that work under another rule may keep a plain key stale. Reading past a bulk write takes some of it.
const HELD_UP_MS: f64 = 1000.0;

/// Changes to the rows of a table, one at a time.
pub struct Changes<'a> {
    pub per_second: u32,
    /// Completed by a row's id.
    pub statement: &'a str,
    /// Those of row 1, then those of row 2, and so on.
    pub keys: &'a [String],
    pub keys_per_row: u64,
}

impl Changes<'_> {
    /// They take turns with changes of a plain key, since a machine that is mostly idle answers more slowly.
    pub fn must_be_prompt(&self, trial: &Trial, work: &str, size: String) -> Finding {
        let mut stopwatch = Stopwatch::new(&trial.daemon.mysql, &trial.daemon.cache);
        let (began, period) = (Instant::now(), Duration::from_secs(1) / self.per_second);
        let (mut plain, mut own) = (Vec::new(), Vec::new());
        for (id, keys) in (1..).zip(self.keys.chunks(self.keys_per_row as usize)) {
            plain.push(stopwatch.once().1);
            sleep_until(began + period * id - period / 2);
            own.push(stopwatch.time(&format!("{} {id}", self.statement), keys).1);
            sleep_until(began + period * id);
            if began.elapsed() >= TIME {
                break;
            }
        }
        let (changed, sound) = self.keys.split_at(own.len() * self.keys_per_row as usize);
        let tally = trial.tally(changed, sound);
        let (plain, median, worst) = (quantile(plain, 0.5), quantile(own.clone(), 0.5), quantile(own, 1.0));
        Finding {
            work: work.into(),
            size,
            measured: format!("p50 {median:.1} ms, at worst {worst:.1}; a plain key's p50 {plain:.1} ms; {tally}"),
            target: format!("exact, and p50 within {TIMES_A_PLAIN_KEY} times a plain key's"),
            is_met: tally.is_exact() && median <= TIMES_A_PLAIN_KEY * plain,
        }
    }
}

/// The longest that a plain key was stale beside some other work.
pub struct Bystander {
    worst: f64,
}

impl Bystander {
    /// Runs `work`, and goes on until the daemon has finished with it.
    pub fn beside(trial: &Trial, work: impl FnOnce() + Send) -> Self {
        let mut stopwatch = Stopwatch::new(&trial.daemon.mysql, &trial.daemon.cache);
        let ((), times) = stopwatch.beside(|| {
            work();
            trial.catch_up();
            // The second pass.
            crate::rig::sleep_ms(1500);
        });
        trial.finish();
        Self { worst: quantile(times, 1.0) }
    }

    /// Adds the demand that the work did not hold it up.
    pub fn qualify(&self, finding: Finding) -> Finding {
        Finding {
            measured: format!("{}; another rule's keys stale for at most {} ms", finding.measured, grouped(self.worst)),
            target: format!("{}; other keys under {} ms", finding.target, grouped(HELD_UP_MS)),
            is_met: finding.is_met && self.worst < HELD_UP_MS,
            ..finding
        }
    }
}
