//! Rows that do not tell enough: partial images, and table maps that do not fit the schema.

use unstale::plan::Reason;

use crate::events::Cell::{Absent, Int, Text};
use crate::events::inserts;
use crate::log::Log;
use crate::planned::{keys, nothing, sweeps};

fn users(rules: &str) -> Log {
    Log::new(&["users (id int, email varchar, visits int)"], &format!(r#"{{"users": {rules}}}"#))
}

#[test]
fn a_minimal_update_takes_an_unchanged_key_column_from_the_old_image() {
    let planned = users(r#""user:{id}""#).update("users", &[Int(1), Absent, Absent], &[Absent, Absent, Int(5)]);
    assert_eq!(planned, keys(&["user:1"]));
}

#[test]
fn a_key_column_that_is_not_logged_sweeps_the_keys_with_the_values_that_are() {
    let planned = users(r#""user:{id}:{email}""#).delete("users", &[Int(1), Absent, Absent]);
    assert_eq!(planned, sweeps(Reason::PartialImage, &["user:1:{email}"]));
}

#[test]
fn a_minimal_update_of_a_key_column_gives_the_new_key_and_sweeps_for_the_old() {
    let planned = users(r#""mail:{email}""#).update("users", &[Int(1), Absent, Absent], &[Absent, Text("bo"), Absent]);
    assert_eq!(planned, sweeps(Reason::PartialImage, &["mail:{email}"]).and_keys(&["mail:bo"]));
}

#[test]
fn columns_take_one_that_a_new_image_leaves_out_for_unchanged() {
    let mut log = users(r#"{"key": "user:{id}", "columns": ["email"]}"#);
    let old = &[Int(1), Absent, Absent];
    assert_eq!(log.update("users", old, &[Absent, Absent, Int(5)]), nothing());
    assert_eq!(log.update("users", old, &[Absent, Text("bo"), Absent]), keys(&["user:1"]));
}

#[test]
fn when_holds_for_a_column_that_is_not_logged() {
    let mut log = users(r#"{"key": "user:{id}", "when": {"visits": 1}}"#);
    assert_eq!(log.delete("users", &[Int(1), Absent, Absent]), keys(&["user:1"]));
}

#[test]
fn a_map_that_does_not_fit_has_the_schema_read_again() {
    let mut log = users(r#""user:{id}""#);
    log.define("users (rank int, id int)");
    assert_eq!(log.insert("users", &[Int(9), Int(1)]), keys(&["user:1"]));
}

#[test]
fn a_map_that_still_does_not_fit_sweeps_and_has_the_schema_read_only_once() {
    let mut log = users(r#""user:{id}""#);
    for _ in 0..3 {
        let planned = log.rows_written_as("users (id int, email int, visits int)", inserts(&[&[Int(1); 3]]));
        assert_eq!(planned, sweeps(Reason::SchemaMismatch, &["user:{id}"]));
    }
    assert_eq!(log.reloads, 1);
}

#[test]
fn a_row_that_is_cut_short_sweeps() {
    let planned = users(r#""user:{id}""#).rows("users", inserts(&[&[Int(1), Text("ann"), Int(0)]]).cut_short());
    assert_eq!(planned, sweeps(Reason::SchemaMismatch, &["user:{id}"]));
}

#[test]
fn a_rule_that_has_lost_its_column_sweeps_and_the_others_stay_exact() {
    let mut log = users(r#"["user:{id}", "mail:{email}"]"#);
    log.define("users (id int)");
    assert_eq!(log.insert("users", &[Int(1)]), sweeps(Reason::BrokenRule, &["mail:{email}"]).and_keys(&["user:1"]));
}
