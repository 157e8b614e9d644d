//! DDL that no log holds, found by holding what the server says against what the log has told.

use unstale::mysql::schema::Contents;
use unstale::plan::{Observation, Reason};

use crate::events::Cell::Int;
use crate::events::NOW;
use crate::log::{Log, name};
use crate::planned::{Planned, nothing, sweeps};

fn shop() -> Log {
    Log::new(&["users (id int)", "orders (id int)"], r#"{"users": "user:{id}", "orders": "order:{id}"}"#)
}

fn users_swept() -> Planned {
    sweeps(Reason::UnloggedDdl, &["user:{id}"])
}

/// What the server says now.
fn observe(log: &mut Log) -> Observation {
    log.planner.known.begin_observation();
    let signatures = log.tables().map(|(name, table)| (name, table.signature)).collect();
    Observation { signatures, contents: Default::default(), times_may_lag: false }
}

fn conclude(log: &mut Log, observation: Observation) -> Planned {
    let changed = log.planner.known.unexplained(&observation, &log.planner.schema);
    let planned = log.sweep_unlogged(&changed);
    log.planner.known.accept(observation, &changed, &log.planner.schema);
    planned
}

fn check(log: &mut Log) -> Planned {
    let observation = observe(log);
    conclude(log, observation)
}

/// A check that finds `users` to have been made at this time.
fn check_created(log: &mut Log, created: u32, times_may_lag: bool) -> Planned {
    log.recreate("users", created);
    let observation = Observation { times_may_lag, ..observe(log) };
    conclude(log, observation)
}

/// A check that finds `users` to hold this.
fn check_contents(log: &mut Log, has_rows: bool, next_id: Option<u64>) -> Planned {
    let mut observation = observe(log);
    observation.contents.insert(name("users"), Contents { has_rows, next_id });
    conclude(log, observation)
}

#[test]
fn a_table_that_changed_outside_the_log_is_swept_once() {
    let mut log = shop();
    assert_eq!(check(&mut log), nothing());
    log.define("users (id int, age int)");
    assert_eq!(check(&mut log), users_swept());
    assert_eq!(check(&mut log), nothing());
}

#[test]
fn a_table_that_vanishes_or_comes_back_is_swept() {
    let mut log = shop();
    log.remove("users");
    assert_eq!(check(&mut log), users_swept());
    log.define("users (id int)");
    assert_eq!(check(&mut log), users_swept());
}

#[test]
fn logged_ddl_explains_the_change() {
    let mut log = shop();
    log.define("users (id int, age int)");
    log.sql("ALTER TABLE users ADD age INT");
    assert_eq!(check(&mut log), nothing());
}

#[test]
fn an_observation_is_not_held_against_ddl_that_was_logged_after_it() {
    let mut log = shop();
    let observation = observe(&mut log);
    log.define("users (id varchar)");
    log.sql("ALTER TABLE users MODIFY id VARCHAR(9)");
    assert_eq!(conclude(&mut log, observation), nothing());
}

#[test]
fn harmless_ddl_does_not_explain_other_columns() {
    for statement in ["CREATE INDEX i ON users (id)", "CREATE TABLE IF NOT EXISTS users (id INT)"] {
        let mut log = shop();
        log.define("users (id int, age int)");
        log.sql(statement);
        assert_eq!(check(&mut log), users_swept(), "{statement}");
    }
}

#[test]
fn harmless_ddl_explains_a_creation_time_only_from_while_it_ran() {
    for (created, expected) in [(NOW, nothing()), (NOW - 60, users_swept())] {
        let mut log = shop();
        log.recreate("users", created);
        log.sql("OPTIMIZE TABLE users");
        assert_eq!(check(&mut log), expected);
    }
}

#[test]
fn an_earlier_creation_time_is_a_change_unless_the_servers_times_lag() {
    let mut log = shop();
    assert_eq!(check_created(&mut log, NOW, true), users_swept());
    assert_eq!(check_created(&mut log, NOW - 9, true), nothing());
    assert_eq!(check_created(&mut log, NOW - 9, false), users_swept());
}

#[test]
fn a_table_that_was_emptied_is_swept_unless_the_log_deleted_rows() {
    let mut log = shop();
    check_contents(&mut log, true, None);
    assert_eq!(check_contents(&mut log, false, None), users_swept());
    check_contents(&mut log, true, None);
    log.delete("users", &[Int(1)]);
    assert_eq!(check_contents(&mut log, false, None), nothing());
}

#[test]
fn a_counter_that_went_back_shows_a_truncate_unless_the_server_restarted() {
    let mut log = shop();
    check_contents(&mut log, true, Some(90));
    assert_eq!(check_contents(&mut log, true, Some(9)), users_swept());
    log.planner.server_start();
    assert_eq!(check_contents(&mut log, true, Some(2)), nothing());
}
