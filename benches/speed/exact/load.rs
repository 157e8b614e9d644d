//! A table of numbered rows, and a steady stream of updates to it.

use std::time::{Duration, Instant};

use super::trial::Trial;
use super::{Finding, counted};
use crate::figures::sleep_until;
use crate::rig::Database;

const COMMITS_PER_SECOND: u64 = 500;

/// Makes a table whose `id` runs from 1 to `rows`, with a `k` of 0.
pub fn table(name: &str, rows: u64) -> String {
    let numbers = Database::numbers(rows);
    format!(
        "CREATE TABLE {name} (id INT PRIMARY KEY, k INT); INSERT INTO {name} SELECT n, 0 FROM {numbers} ORDER BY n;"
    )
}

/// Sets `k` to 1 in one row of a `table` after another, from the first.
pub struct Load {
    pub per_second: u64,
    pub seconds: u64,
}

impl Load {
    pub fn new(per_second: u64) -> Self {
        Self { per_second, seconds: 10 }
    }

    pub fn rows(&self) -> u64 {
        self.per_second * self.seconds
    }

    pub fn size(&self) -> String {
        format!("{} for {} s", counted(self.per_second, "rows a second"), self.seconds)
    }

    pub fn run(&self, trial: &Trial, table: &str) -> Pace {
        let (mut session, began) = (trial.daemon.mysql.session(), Instant::now());
        let step = self.per_second.div_ceil(COMMITS_PER_SECOND);
        for done in (0..self.rows()).step_by(step as usize) {
            let last = self.rows().min(done + step);
            sleep_until(began + Duration::from_secs_f64(last as f64 / self.per_second as f64));
            session.sql(&format!("UPDATE {table} SET k = 1 WHERE id > {done} AND id <= {last}"));
        }
        let reached = self.rows() as f64 / began.elapsed().as_secs_f64();
        let written = counted(reached.round() as u64, "rows a second written");
        Pace {
            summary: format!("{written}, {:.1} s behind at the end", trial.seconds_behind()),
            is_kept: reached >= 0.95 * self.per_second as f64,
        }
    }

    /// Runs it, and demands that exactly the first of the `keys` go, `each` for a row.
    pub fn must_be_exact(&self, work: &str, trial: &Trial, table: &str, keys: &[String], each: u64) -> Finding {
        let pace = self.run(trial, table);
        let (changed, sound) = keys.split_at((self.rows() * each) as usize);
        pace.qualify(trial.tally(changed, sound).must_be_exact(work, self.size()))
    }
}

/// How a load went.
pub struct Pace {
    summary: String,
    is_kept: bool,
}

impl Pace {
    /// A target is not shown to be met by a load that fell short of its rate.
    pub fn qualify(&self, finding: Finding) -> Finding {
        let measured = format!("{}; {}", finding.measured, self.summary);
        Finding { measured, is_met: finding.is_met && self.is_kept, ..finding }
    }
}
