//! Changed rows whose keys are known exactly.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::events::Cell::{self, Int, Null, Text};
use crate::events::{deletes, inserts, updates};
use crate::log::Log;
use crate::planned::{keys, nothing};

fn users(rules: &str) -> Log {
    Log::new(&["users (id int, email varchar, visits int)", "notes (id int)"], &format!(r#"{{"users": {rules}}}"#))
}

const ANN: &[Cell] = &[Int(1), Text("ann"), Int(0)];

#[test]
fn an_insert_an_update_and_a_delete_each_give_the_key_of_every_rule() {
    let mut log = users(r#"["user:{id}", "mail:{email}"]"#);
    assert_eq!(log.insert("users", ANN), keys(&["user:1", "mail:ann"]));
    assert_eq!(log.update("users", ANN, &[Int(1), Text("ann"), Int(1)]), keys(&["user:1", "mail:ann"]));
    assert_eq!(log.delete("users", ANN), keys(&["user:1", "mail:ann"]));
}

#[test]
fn a_changed_key_column_gives_the_old_key_and_the_new() {
    let mut log = users(r#""mail:{email}""#);
    assert_eq!(log.update("users", ANN, &[Int(1), Text("bo"), Int(0)]), keys(&["mail:ann", "mail:bo"]));
}

#[test]
fn a_null_gives_no_key_and_an_empty_text_does() {
    let mut log = users(r#""mail:{email}""#);
    let unnamed = &[Int(1), Null, Int(0)];
    assert_eq!(log.insert("users", unnamed), nothing());
    assert_eq!(log.update("users", unnamed, ANN), keys(&["mail:ann"]));
    assert_eq!(log.update("users", ANN, unnamed), keys(&["mail:ann"]));
    assert_eq!(log.insert("users", &[Int(1), Text(""), Null]), keys(&["mail:"]));
}

#[test]
fn a_key_that_the_rows_of_an_event_share_is_given_once() {
    let rows = inserts(&[ANN, &[Int(2), Text("bo"), Int(0)]]);
    assert_eq!(users(r#"["user:{id}", "users"]"#).rows("users", rows), keys(&["user:1", "users", "user:2"]));
}

#[test]
fn a_table_without_a_rule_gives_nothing() {
    let mut log = users(r#""user:{id}""#);
    assert_eq!(log.insert("notes", &[Int(1)]), nothing());
    assert_eq!(log.rows_written_as("other.users (id int)", inserts(&[&[Int(1)]])), nothing());
    assert_eq!(log.reloads, 0);
}

#[test]
fn a_wildcard_rule_reads_each_table_by_its_own_columns() {
    let mut log = Log::new(&["o_1 (id int)", "o_2 (x int, id int)"], r#"{"o_*": "{@database}:{@table}:{id}"}"#);
    assert_eq!(log.insert("o_1", &[Int(1)]), keys(&["app:o_1:1"]));
    assert_eq!(log.insert("o_2", &[Int(9), Int(2)]), keys(&["app:o_2:2"]));
}

#[test]
fn columns_pass_over_an_update_of_other_columns() {
    let mut log = users(r#"{"key": "user:{id}", "columns": ["email"]}"#);
    assert_eq!(log.update("users", ANN, &[Int(1), Text("ann"), Int(5)]), nothing());
    assert_eq!(log.update("users", ANN, &[Int(1), Null, Int(0)]), keys(&["user:1"]));
}

#[test]
fn columns_hide_no_insert_no_delete_and_no_change_of_the_key() {
    let mut log = users(r#"{"key": "user:{id}", "columns": ["email"]}"#);
    assert_eq!(log.insert("users", ANN), keys(&["user:1"]));
    assert_eq!(log.delete("users", ANN), keys(&["user:1"]));
    assert_eq!(log.update("users", ANN, &[Int(2), Text("ann"), Int(0)]), keys(&["user:1", "user:2"]));
}

#[test]
fn when_reacts_to_a_row_that_meets_it_before_or_after() {
    let mut log = users(r#"{"key": "user:{id}", "when": {"visits": [1, null]}}"#);
    let with = |visits| [Int(1), Text("ann"), visits];
    assert_eq!(log.update("users", &with(Int(0)), &with(Int(1))), keys(&["user:1"]));
    assert_eq!(log.update("users", &with(Int(1)), &with(Int(2))), keys(&["user:1"]));
    assert_eq!(log.update("users", &with(Int(2)), &with(Int(3))), nothing());
    assert_eq!(log.insert("users", &with(Null)), keys(&["user:1"]));
}

#[test]
fn when_needs_all_its_columns_to_hold_in_one_image() {
    let mut log = users(r#"{"key": "user:{id}", "when": {"email": "ANN", "visits": 1}}"#);
    assert_eq!(log.update("users", ANN, &[Int(1), Text("bo"), Int(1)]), nothing());
    assert_eq!(log.insert("users", &[Int(1), Text("ann"), Int(1)]), keys(&["user:1"]));
}

fn any_row() -> impl Strategy<Value = [Cell; 3]> {
    let number = || prop_oneof![Just(Null), (0..3).prop_map(Int), any::<i32>().prop_map(Int)];
    let text = prop::sample::select(&[Null, Text(""), Text("ann"), Text("a:b"), Text("缓存 *")][..]);
    (number(), text, number()).prop_map(|(id, email, visits)| [id, email, visits])
}

fn key_of(row: &[Cell; 3]) -> Option<String> {
    let [Int(id), Text(email), _] = row else { return None };
    Some(format!("user:{id}:{email}"))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn random_rows_give_exactly_their_keys(pairs in prop::collection::vec([any_row(), any_row()], 1..20)) {
        let rows: Vec<_> = pairs.iter().flatten().map(|row| &row[..]).collect();
        let mut expected: Vec<_> = pairs.iter().flatten().filter_map(key_of).collect();
        expected.dedup();
        let expected = keys(&expected.iter().map(String::as_str).collect::<Vec<_>>());
        let mut log = users(r#""user:{id}:{email}""#);
        for event in [inserts(&rows), updates(&rows), deletes(&rows)] {
            prop_assert_eq!(&log.rows("users", event), &expected);
        }
    }
}
