//! One bulk insert whose rows all lead to a few keys: generation counters, or a Bloom filter.

use super::latency::Bystander;
use super::trial::{LIMIT, Trial, calls};
use super::{Finding, counted};
use crate::keys::{bloom_reader, numbered, values};
use crate::rig::{Cache, Daemon, Database, Redis, command};
use crate::stage::{Stage, holds_within};
use crate::stopwatch::{USERS_RULE, users_table};

const ROWS: u64 = 500_000;
const COUNTERS: u64 = 100;
/// Batches cannot be seen from outside. This allows each counter two passes for every 2,000 rows.
const ROWS_PER_CALL: u64 = 10;

fn start(stage: &mut Stage, cache: &Cache, rule: &str) -> Trial {
    let mysql = stage.emptied(&(users_table() + "CREATE TABLE posts (id INT PRIMARY KEY, forum INT)"));
    Trial::start(Daemon::with_defaults(&mysql, cache, &format!(r#"{{"posts": {rule}, {USERS_RULE}}}"#)))
}

/// Inserts twice: alone, and then beside changes of plain keys, whose watch would add EVALs of its own to the count.
fn insert(trial: &Trial, rows: u64, work: &str) -> Finding {
    let Daemon { mysql, cache, .. } = &trial.daemon;
    // In order, so that no two neighbours have the same counter.
    let insert = |offset: u64| {
        let numbers = Database::numbers(rows);
        mysql.sql(&format!("INSERT INTO posts SELECT n + {offset}, n % {COUNTERS} + 1 FROM {numbers} ORDER BY n"));
    };
    let scripts = || calls(cache, "eval") + calls(cache, "evalsha");
    let before = scripts();
    insert(0);
    trial.finish();
    let (evals, most) = (scripts() - before, rows / ROWS_PER_CALL);
    let bystander = Bystander::beside(trial, || insert(rows));
    bystander.qualify(Finding {
        work: work.into(),
        size: counted(rows, "rows"),
        measured: format!("{}, {} MB", counted(evals, "EVALs"), trial.daemon.peak_megabytes()),
        target: format!("at most {}", counted(most, "EVALs")),
        is_met: evals <= most,
    })
}

pub fn bump(stage: &mut Stage) -> Vec<Finding> {
    let (rows, cache, counters) = (stage.size(ROWS), Redis::default(), numbered("generation", COUNTERS));
    cache.ask_each::<()>(counters.iter().map(|counter| command(("SET", counter, 1))));
    let trial = start(stage, &cache, r#"{"bump": "generation:{forum}"}"#);
    let finding = insert(&trial, rows, &format!("one insert that `bump`s {COUNTERS} counters"));
    let raised = values(&cache, &counters).into_iter().flatten().filter(|value| value != "1").count() as u64;
    let measured = format!("{raised} counters raised, {}", finding.measured);
    vec![Finding { measured, is_met: finding.is_met && raised == COUNTERS, ..finding }]
}

pub fn bloom(stage: &mut Stage) -> Vec<Finding> {
    let (rows, cache) = (stage.size(ROWS), Redis::default());
    let trial = start(stage, &cache, &format!(r#"{{"bloom": "known", "item": "{{id}}", "capacity": {}}}"#, 4 * rows));
    let admitted = bloom_reader(&trial.daemon, "known");
    // A filter that fails open admits everything, and so proves nothing.
    let is_in_force = || holds_within(LIMIT, || admitted(2 * rows + 1..=2 * rows + 10) < 10);
    assert!(is_in_force(), "the empty filter is not built");
    let finding = insert(&trial, rows, "one insert into a Bloom filter");
    let (is_in_force, sample) = (is_in_force(), rows.div_ceil(50));
    let denied = 2 * sample - admitted(1..=sample) - admitted(2 * rows - sample + 1..=2 * rows);
    let state = if is_in_force { format!("{denied} rows denied") } else { "the filter fails open".into() };
    let measured = format!("{state}, {}", finding.measured);
    vec![Finding { measured, is_met: finding.is_met && is_in_force && denied == 0, ..finding }]
}
