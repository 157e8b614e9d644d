//! XA transactions, whose rows are logged before they are visible.

use unstale::plan::Reason;

use crate::events::Cell::Int;
use crate::events::{inserts, query, xa_prepare};
use crate::log::Log;
use crate::planned::{keys, nothing, sweeps};

fn users() -> Log {
    Log::new(&["users (id int)"], r#"{"users": "user:{id}"}"#)
}

/// An XA statement as the server spells it.
fn xa(verb: &str, name: &str) -> String {
    format!("XA {verb} X'{}',X'',1", hex::encode(name))
}

fn prepare(log: &mut Log, name: &str, id: i32) {
    assert_eq!(log.sql(&xa("START", name)), nothing());
    assert_eq!(log.insert("users", &[Int(id)]), nothing());
    assert_eq!(log.read(&[query(&xa("END", name)), xa_prepare(name, false)]), nothing());
}

#[test]
fn keys_are_held_until_their_own_transaction_commits() {
    let mut log = users();
    prepare(&mut log, "a", 1);
    prepare(&mut log, "z", 2);
    assert_eq!(log.insert("users", &[Int(3)]), keys(&["user:3"]));
    assert_eq!(log.sql(&xa("COMMIT", "z")), keys(&["user:2"]));
    assert_eq!(log.sql(&xa("COMMIT", "a")), keys(&["user:1"]));
}

#[test]
fn a_rollback_gives_nothing_and_forgets_the_keys() {
    let mut log = users();
    prepare(&mut log, "a", 1);
    assert_eq!(log.sql(&xa("ROLLBACK", "a")), nothing());
    assert_eq!(log.sql(&xa("COMMIT", "a")), sweeps(Reason::Xa, &["user:{id}"]));
}

#[test]
fn a_commit_in_one_phase_gives_its_keys_at_once() {
    let mut log = users();
    log.sql(&xa("START", "a"));
    log.insert("users", &[Int(1)]);
    assert_eq!(log.read(&[xa_prepare("a", true)]), keys(&["user:1"]));
}

#[test]
fn the_commit_of_a_transaction_whose_rows_were_not_seen_sweeps_everything() {
    assert_eq!(users().sql(&xa("COMMIT", "a")), sweeps(Reason::Xa, &["user:{id}"]));
}

#[test]
fn the_sweep_for_a_statement_is_held_until_the_commit_too() {
    let mut log = users();
    assert_eq!(log.read(&[query(&xa("START", "a")), query("DELETE FROM users"), xa_prepare("a", false)]), nothing());
    assert_eq!(log.sql(&xa("COMMIT", "a")), sweeps(Reason::Statement, &["user:{id}"]));
}

#[test]
fn a_stream_that_starts_again_forgets_the_open_transaction_and_keeps_the_prepared() {
    let mut log = users();
    prepare(&mut log, "a", 1);
    log.sql(&xa("START", "b"));
    log.resume(false);
    assert_eq!(log.insert("users", &[Int(2)]), keys(&["user:2"]));
    assert_eq!(log.sql(&xa("COMMIT", "a")), keys(&["user:1"]));
}

#[test]
fn a_transaction_that_is_too_large_to_hold_becomes_a_sweep() {
    let prefix = "k".repeat(1000);
    let mut log = Log::new(&["users (id int)"], &format!(r#"{{"users": "{prefix}:{{id}}"}}"#));
    let rows: Vec<_> = (0..5000).map(|id| [Int(id)]).collect();
    log.sql(&xa("START", "a"));
    log.rows("users", inserts(&rows.iter().map(|row| &row[..]).collect::<Vec<_>>()));
    log.read(&[xa_prepare("a", false)]);
    assert_eq!(log.sql(&xa("COMMIT", "a")), sweeps(Reason::Overflow, &[&format!("{prefix}:{{id}}")]));
}
