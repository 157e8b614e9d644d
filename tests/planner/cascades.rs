//! Child rows that a foreign key changes, which the log does not show.

use unstale::plan::Reason;

use crate::events::Cell::{Int, Null, Text};
use crate::events::deletes;
use crate::log::Log;
use crate::planned::{keys, nothing, queries, sweeps};

const USERS: &str = "users (id int, visits int)";

fn orders(actions: &str) -> String {
    let key = "CONSTRAINT c FOREIGN KEY (user) REFERENCES users (id)";
    format!("orders (id int, user int, total int, PRIMARY KEY (id), {key} {actions})")
}

fn shop(actions: &str, rules: &str) -> Log {
    Log::new(&[USERS, &orders(actions)], &format!(r#"{{"orders": {rules}}}"#))
}

#[test]
fn a_cascading_delete_gives_the_key_that_the_foreign_key_fills() {
    let mut log = shop("ON DELETE CASCADE", r#""orders:{user}""#);
    assert_eq!(log.delete("users", &[Int(7), Int(0)]), keys(&["orders:7"]));
}

#[test]
fn a_cascading_delete_sweeps_other_keys_and_spares_those_whose_row_is_left() {
    let mut log = shop("ON DELETE CASCADE", r#"["order:{id}", "total:{user}:{total}"]"#);
    let expected = sweeps(Reason::Cascade, &["order:{id} if Deleted", "total:7:{total}"]);
    assert_eq!(log.delete("users", &[Int(7), Int(0)]), expected);
}

#[test]
fn set_null_reaches_only_rules_that_see_the_column() {
    let rules = r#"["orders:{user}", "order:{id}", {"key": "total:{id}", "columns": ["total"]}]"#;
    let expected = sweeps(Reason::Cascade, &["order:{id} if Nulled(user)"]).and_keys(&["orders:7"]);
    assert_eq!(shop("ON DELETE SET NULL", rules).delete("users", &[Int(7), Int(0)]), expected);
}

#[test]
fn a_cascading_update_gives_the_old_key_and_the_new() {
    let mut log = shop("ON UPDATE CASCADE", r#"["orders:{user}", "order:{id}"]"#);
    let expected = sweeps(Reason::Cascade, &["order:{id} if Moved(user) to 8"]).and_keys(&["orders:7", "orders:8"]);
    assert_eq!(log.update("users", &[Int(7), Int(0)], &[Int(8), Int(0)]), expected);
}

#[test]
fn a_change_that_no_child_follows_gives_nothing() {
    let mut log = shop("ON DELETE RESTRICT ON UPDATE CASCADE", r#""order:{id}""#);
    assert_eq!(log.insert("users", &[Int(7), Int(0)]), nothing());
    assert_eq!(log.update("users", &[Int(7), Int(0)], &[Int(7), Int(1)]), nothing());
    assert_eq!(log.update("users", &[Null, Int(0)], &[Int(7), Int(0)]), nothing());
    assert_eq!(log.delete("users", &[Int(7), Int(0)]), nothing());
}

#[test]
fn nothing_is_inferred_if_checks_were_off_or_mysql_logs_the_children() {
    let mut log = shop("ON DELETE CASCADE", r#""orders:{user}""#);
    let rows = deletes(&[&[Int(7), Int(0)]]);
    assert_eq!(log.rows("users", rows.clone().without_foreign_key_checks()), nothing());
    assert_eq!(log.rows("users", rows.with_cascades_logged()), nothing());
}

#[test]
fn in_mariadb_the_flag_for_logged_children_means_something_else() {
    let mut log = shop("ON DELETE CASCADE", r#""orders:{user}""#);
    log.resume(true);
    assert_eq!(log.rows("users", deletes(&[&[Int(7), Int(0)]]).with_cascades_logged()), keys(&["orders:7"]));
}

fn with_items(order_actions: &str, item_key: &str) -> Log {
    let items =
        format!("items (parent int, CONSTRAINT c FOREIGN KEY (parent) REFERENCES {item_key} ON DELETE CASCADE)");
    Log::new(&[USERS, &orders(order_actions), &items], r#"{"items": "items:{parent}"}"#)
}

#[test]
fn a_delete_reaches_a_grandchild_through_a_table_without_rules() {
    let mut log = with_items("ON DELETE CASCADE", "orders (id)");
    assert_eq!(log.delete("users", &[Int(7), Int(0)]), sweeps(Reason::Cascade, &["items:{parent}"]));
}

#[test]
fn a_value_that_both_foreign_keys_carry_gives_the_grandchilds_key() {
    let mut log = with_items("ON DELETE CASCADE", "orders (user)");
    assert_eq!(log.delete("users", &[Int(7), Int(0)]), keys(&["items:7"]));
}

#[test]
fn set_null_deletes_no_grandchild() {
    assert_eq!(with_items("ON DELETE SET NULL", "orders (id)").delete("users", &[Int(7), Int(0)]), nothing());
}

#[test]
fn a_table_that_cascades_into_itself_sweeps_for_the_deeper_levels() {
    let nodes = "nodes (id int, parent int, CONSTRAINT c FOREIGN KEY (parent) REFERENCES nodes (id) ON DELETE CASCADE)";
    let planned = Log::new(&[nodes], r#"{"nodes": "node:{id}"}"#).delete("nodes", &[Int(1), Null]);
    assert_eq!(planned, sweeps(Reason::Cascade, &["node:{id}"]).and_keys(&["node:1"]));
}

#[test]
fn a_text_key_also_sweeps_for_spellings_that_its_collation_calls_equal() {
    let members = "members (team varchar, CONSTRAINT c FOREIGN KEY (team) REFERENCES teams (code) ON DELETE CASCADE)";
    let mut log = Log::new(&["teams (code varchar)", members], r#"{"members": "members:{team}"}"#);
    let expected = sweeps(Reason::Cascade, &["members:~red"]).and_keys(&["members:red"]);
    assert_eq!(log.delete("teams", &[Text("red")]), expected);
}

#[test]
fn a_cascade_feeds_a_lookup() {
    let rule = r#"{"key": "team:{team}", "lookup": "SELECT team FROM members WHERE user = :user"}"#;
    let planned = shop("ON DELETE CASCADE", rule).delete("users", &[Int(7), Int(0)]);
    assert_eq!(planned, queries(&["look up Old 7, app, orders"]));
}

#[test]
fn a_parent_row_that_cannot_be_read_sweeps_the_children() {
    let mut log = shop("ON DELETE CASCADE", r#""orders:{user}""#);
    let planned = log.rows_written_as("users (id varchar)", deletes(&[&[Text("7")]]));
    assert_eq!(planned, sweeps(Reason::Cascade, &["orders:{user}"]));
}

#[test]
fn ddl_that_rewrites_a_parent_sweeps_its_children_only_if_cascades_may_have_been_missed() {
    let mut log = shop("ON DELETE CASCADE", r#""order:{id}""#);
    assert_eq!(log.sql("TRUNCATE users"), nothing());
    log.start_behind(1);
    assert_eq!(log.sql("TRUNCATE users"), sweeps(Reason::Ddl, &["order:{id}"]));
}

#[test]
fn a_dropped_foreign_key_sweeps_only_if_a_delete_was_planned_without_it() {
    for is_deleted in [false, true] {
        let mut log = shop("ON DELETE CASCADE", r#""order:{id}""#);
        log.define("orders (id int, user int, total int, PRIMARY KEY (id))");
        log.lag = 1;
        assert_eq!(log.sql("ALTER TABLE orders COMMENT 'read ahead of the next statement'"), nothing());
        if is_deleted {
            assert_eq!(log.delete("users", &[Int(7), Int(0)]), nothing());
        }
        let expected = if is_deleted { sweeps(Reason::Ddl, &["order:{id}"]) } else { nothing() };
        assert_eq!(log.sql("ALTER TABLE orders DROP FOREIGN KEY c"), expected);
    }
}

#[test]
fn truncating_a_table_between_sweeps_its_children_if_a_snapshot_may_have_found_it_empty() {
    let mut log = with_items("ON DELETE CASCADE", "orders (id)");
    assert_eq!(log.sql("TRUNCATE orders"), nothing());
    log.planner.past.is_asked_ahead = true;
    assert_eq!(log.sql("TRUNCATE orders"), sweeps(Reason::Ddl, &["items:{parent}"]));
}
