//! What each kind of rule makes of a row, and of a row whose values are not all logged.

use std::sync::Arc;

use unstale::model::{Form, Shape, Value};
use unstale::plan::{Hints, Reason, Work};
use unstale::rules::{Pattern, Rules};

use crate::events::Cell::{self, Absent, Int, Null, Text};
use crate::log::Log;
use crate::planned::{keys, nothing, queries, sweeps};

fn posts(rule: &str) -> Log {
    Log::new(&["posts (id int, author int, slug varchar)"], &format!(r#"{{"posts": {rule}}}"#))
}

const POST: &[Cell] = &[Int(1), Int(7), Text("Old")];
const RENAMED: &[Cell] = &[Int(1), Int(7), Text("New")];
const ID_ONLY: &[Cell] = &[Int(1), Absent, Absent];

#[test]
fn a_key_rule_passes_values_through_its_filters() {
    assert_eq!(posts(r#"{"key": "post:{slug|lower}:{id|hex}"}"#).insert("posts", POST), keys(&["post:old:31"]));
}

#[test]
fn a_match_rule_sweeps_the_keys_that_have_the_rows_values() {
    let planned = posts(r#"{"match": "page:{slug}:*"}"#).update("posts", POST, RENAMED);
    assert_eq!(planned, sweeps(Reason::Match, &["page:New:*", "page:Old:*"]).uncounted());
}

const FIELD: &str = r#"{"key": "post:{id}", "field": "{slug}"}"#;

#[test]
fn a_field_rule_deletes_the_old_field_and_the_new() {
    assert_eq!(posts(FIELD).update("posts", POST, RENAMED), keys(&["post:1 field Old", "post:1 field New"]));
}

#[test]
fn a_field_that_is_not_logged_deletes_the_whole_hash() {
    assert_eq!(posts(FIELD).delete("posts", ID_ONLY), sweeps(Reason::PartialImage, &[]).and_keys(&["post:1"]));
}

#[test]
fn a_bump_rule_bumps_its_counter_even_for_a_sweep() {
    let mut log = posts(r#"{"bump": "generation"}"#);
    assert_eq!(log.insert("posts", POST), keys(&["bump generation"]));
    assert_eq!(log.sql("TRUNCATE posts"), sweeps(Reason::Ddl, &[]).and_keys(&["bump generation"]));
}

#[test]
fn a_value_is_queried_only_if_the_rule_refreshes() {
    let rule = |refresh| {
        format!(r#"{{"key": "post:{{id}}", "value": "SELECT slug FROM posts WHERE id = :id", "refresh": {refresh}}}"#)
    };
    assert_eq!(posts(&rule(true)).update("posts", POST, RENAMED), queries(&["refresh post:1 by 1"]));
    assert_eq!(posts(&rule(false)).update("posts", POST, RENAMED), keys(&["post:1"]));
}

const BLOOM: &str = r#"{"bloom": "slugs", "item": "{slug}"}"#;

#[test]
fn a_bloom_filter_gains_new_items_and_loses_none() {
    let mut log = posts(BLOOM);
    assert_eq!(log.insert("posts", POST), keys(&["add Old to slugs"]));
    assert_eq!(log.update("posts", POST, RENAMED), keys(&["add New to slugs"]));
    assert_eq!(log.update("posts", POST, &[Int(1), Int(8), Text("Old")]), nothing());
    assert_eq!(log.delete("posts", POST), nothing());
}

#[test]
fn a_bloom_filter_is_reset_for_an_item_that_is_not_logged() {
    assert_eq!(posts(BLOOM).insert("posts", ID_ONLY), sweeps(Reason::PartialImage, &[]).and_keys(&["reset slugs"]));
}

const LOOKUP: &str = r#"{"key": "team:{team}", "lookup": "SELECT team FROM users WHERE id = :author"}"#;

#[test]
fn a_lookup_is_asked_for_the_old_values_and_the_new_even_if_null() {
    let planned = posts(LOOKUP).update("posts", POST, &[Int(1), Null, Text("Old")]);
    assert_eq!(planned, queries(&["look up Old 7, app, posts", "look up New NULL, app, posts"]));
}

#[test]
fn a_lookup_whose_parameter_is_not_logged_sweeps() {
    assert_eq!(posts(LOOKUP).delete("posts", ID_ONLY), sweeps(Reason::PartialImage, &["team:{team}"]));
}

#[test]
fn a_sweep_knows_a_binary_value_with_a_colon_whose_length_a_change_of_case_alters() {
    let rules = Rules::parse(r#"{"posts": "post:{code|lower}"}"#, Some("app")).unwrap();
    let rule = &rules[0];
    // These three bytes are four in lower case.
    let values = [Value { form: Form::Typed, bytes: "İ:".into() }];
    let mut work = Work::default();
    work.add(0, rule, &values, Reason::PartialImage, Hints::default());
    let colons = work.colons.iter().map(|(_, hash)| *hash).collect();
    let pattern = Pattern::new(&rule.key, &vec![[Shape::Bytes(3)].into()], &rule.fingerprint, Arc::new(colons));
    assert!(pattern.matches(&rule.key.rendered(&values)));
    assert!(!pattern.matches(b"post:session:abc"));
}
