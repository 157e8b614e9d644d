//! DDL, and writes that are logged as statements.

use unstale::plan::Reason;
use unstale::rules::TablePattern;

use crate::events::Cell::{Int, Text};
use crate::events::{format_description, query};
use crate::log::Log;
use crate::planned::{keys, nothing, sweeps};

fn shop() -> Log {
    let tables = ["users (id int, email varchar)", "notes (id int)", "billing.orders (id int)"];
    Log::new(&tables, r#"{"users": "user:{id}", "billing.orders": "order:{id}"}"#)
}

const EVERYTHING: &[&str] = &["order:{id}", "user:{id}"];

#[test]
fn truncate_sweeps_its_own_table_only() {
    let mut log = shop();
    assert_eq!(log.sql("TRUNCATE users"), sweeps(Reason::Ddl, &["user:{id}"]));
    assert_eq!(log.sql("TRUNCATE TABLE billing.orders"), sweeps(Reason::Ddl, &["order:{id}"]));
    assert_eq!(log.sql("TRUNCATE notes"), nothing());
}

#[test]
fn truncate_of_one_table_of_a_wildcard_sweeps_the_keys_with_its_name() {
    let mut log = Log::new(&["o_1 (id int)", "o_2 (id int)"], r#"{"o_*": "{@table}:{id}"}"#);
    assert_eq!(log.sql("TRUNCATE o_2"), sweeps(Reason::Ddl, &["o_2:{id}"]));
}

#[test]
fn ddl_that_changes_no_value_sweeps_nothing() {
    for statement in [
        "ALTER TABLE users ADD INDEX (email), COMMENT = 'x'",
        "CREATE INDEX i ON users (email)",
        "OPTIMIZE TABLE users",
        "CREATE VIEW v AS SELECT * FROM users",
        "GRANT SELECT ON users TO ann",
    ] {
        assert_eq!(shop().sql(statement), nothing(), "{statement}");
    }
}

const BY_COLUMN: &str =
    r#"{"t": ["row:{id}", {"key": "a:{id}", "columns": ["a"]}, {"key": "b:{id}", "columns": ["b"]}]}"#;

fn two_columns() -> Log {
    Log::new(&["t (id int, a bigint, b int)"], BY_COLUMN)
}

#[test]
fn an_alter_sweeps_the_rules_that_see_a_column_whose_values_may_have_changed() {
    let mut log = two_columns();
    log.define("t (id int, a int, b bigint)");
    assert_eq!(log.sql("ALTER TABLE t MODIFY a INT, MODIFY b BIGINT"), sweeps(Reason::Ddl, &["a:{id}", "row:{id}"]));
    log.define("t (id int, a bigint, b bigint)");
    assert_eq!(log.sql("ALTER TABLE t MODIFY a BIGINT"), nothing());
    log.define("t (id int, a bigint)");
    assert_eq!(log.sql("ALTER TABLE t DROP b"), sweeps(Reason::Ddl, &["b:{id}", "row:{id}"]));
}

#[test]
fn two_alters_of_a_column_whose_sum_looks_like_none_sweep() {
    let mut log = two_columns();
    log.lag = 2;
    assert_eq!(log.sql("ALTER TABLE t MODIFY a INT"), nothing());
    assert_eq!(log.sql("ALTER TABLE t MODIFY b INT"), nothing());
    assert_eq!(log.sql("ALTER TABLE t MODIFY a BIGINT"), sweeps(Reason::Ddl, &["a:{id}", "row:{id}"]));
}

#[test]
fn alters_that_arrive_together_share_one_reading_of_the_schema() {
    let mut log = two_columns();
    let statements = ["ALTER TABLE t MODIFY a INT", "ALTER TABLE t COMMENT 'x'", "ALTER TABLE t MODIFY a BIGINT"];
    assert_eq!(log.read(&statements.map(query)), sweeps(Reason::Ddl, &["a:{id}", "row:{id}"]));
    assert_eq!(log.reloads, 1);
}

#[test]
fn an_alter_from_before_the_start_cannot_be_judged() {
    let mut log = two_columns();
    log.start_behind(2);
    assert_eq!(log.sql("ALTER TABLE t COMMENT 'x'"), nothing());
    assert_eq!(log.sql("ALTER TABLE t MODIFY a BIGINT"), sweeps(Reason::Ddl, &["a:{id}", "b:{id}", "row:{id}"]));
}

#[test]
fn a_column_that_changed_without_being_named_is_swept_too() {
    let mut log = two_columns();
    log.define("t (id int, a int, b bigint)");
    assert_eq!(log.sql("ALTER TABLE t MODIFY b BIGINT"), sweeps(Reason::Ddl, &["a:{id}", "row:{id}"]));
}

#[test]
fn a_column_that_moves_gently_sweeps_whole_rows_and_one_that_stays_does_not() {
    let mut log = two_columns();
    assert_eq!(log.sql("ALTER TABLE t MODIFY b INT AFTER a"), nothing());
    log.define("t (b int, id int, a bigint)");
    assert_eq!(log.sql("ALTER TABLE t MODIFY b INT FIRST"), sweeps(Reason::NewColumn, &["row:{id} Gentle"]));
}

#[test]
fn a_move_sweeps_every_rule_if_earlier_rows_were_decoded_by_the_new_order() {
    let mut log = Log::new(&["t (id int, a int, b int)"], BY_COLUMN);
    log.define("t (b int, id int, a int)");
    log.lag = 1;
    log.sql("ALTER TABLE t COMMENT 'read ahead of the next statement'");
    log.insert("t", &[Int(1), Int(2), Int(3)]);
    assert_eq!(log.sql("ALTER TABLE t MODIFY b INT FIRST"), sweeps(Reason::Ddl, &["a:{id}", "b:{id}", "row:{id}"]));
}

#[test]
fn add_column_gently_sweeps_only_the_rules_that_cache_whole_rows() {
    let rules = r#"{"users": ["user:{id}", {"key": "mail:{id}", "columns": ["email"]}]}"#;
    let mut log = Log::new(&["users (id int, email varchar)"], rules);
    log.define("users (age int, id int, email varchar)");
    assert_eq!(log.sql("ALTER TABLE users ADD age INT FIRST"), sweeps(Reason::NewColumn, &["user:{id} Gentle"]));
    assert_eq!(log.insert("users", &[Int(30), Int(1), Text("ann")]), keys(&["user:1", "mail:1"]));
}

#[test]
fn add_column_sweeps_at_once_if_earlier_rows_were_read_with_the_later_schema() {
    let mut log = Log::new(&["users (age int, id int)"], r#"{"users": "user:{id}"}"#);
    log.start_behind(1);
    log.insert("users", &[Int(1), Int(2)]);
    assert_eq!(log.sql("ALTER TABLE users ADD age INT FIRST"), sweeps(Reason::Ddl, &["user:{id}"]));
}

#[test]
fn a_swap_by_rename_sweeps_and_later_rows_are_read_by_the_new_columns() {
    let mut log = Log::new(&["users (id int, age int)"], r#"{"users": "user:{id}"}"#);
    assert_eq!(log.insert("users", &[Int(1), Int(2)]), keys(&["user:1"]));
    log.define("users (age int, id int)");
    assert_eq!(log.sql("RENAME TABLE users TO old, new TO users"), sweeps(Reason::Ddl, &["user:{id}"]));
    assert_eq!(log.insert("users", &[Int(1), Int(2)]), keys(&["user:2"]));
}

#[test]
fn a_new_table_of_a_wildcard_is_followed_without_a_sweep() {
    let mut log = Log::new(&[], r#"{"o_*": "order:{id}"}"#);
    log.define("o_1 (id int)");
    assert_eq!(log.sql("CREATE TABLE o_1 (id INT)"), nothing());
    assert_eq!(log.insert("o_1", &[Int(1)]), keys(&["order:1"]));
}

#[test]
fn drop_database_sweeps_the_rules_of_that_database_only() {
    let mut log = shop();
    log.remove("billing.orders");
    assert_eq!(log.sql("DROP DATABASE billing"), sweeps(Reason::Ddl, &["order:{id}"]));
    assert_eq!(log.sql("DROP DATABASE other"), nothing());
}

#[test]
fn drop_database_sweeps_for_tables_that_were_gone_before_the_schema_was_read() {
    let mut log = Log::new(&[], r#"{"shard_*.orders": "{@database}:order:{id}"}"#);
    assert_eq!(log.sql("DROP DATABASE shard_2"), sweeps(Reason::Ddl, &["shard_2:order:{id}"]));
}

#[test]
fn a_statement_that_is_not_understood_sweeps_everything() {
    assert_eq!(shop().sql("IMPORT TABLE FROM 'users.sdi'"), sweeps(Reason::Ddl, EVERYTHING));
}

#[test]
fn a_write_logged_as_a_statement_sweeps_everything_since_a_trigger_may_have_run() {
    assert_eq!(shop().sql("UPDATE notes SET id = 2"), sweeps(Reason::Statement, EVERYTHING));
}

#[test]
fn the_ignore_list_covers_only_writes_whose_one_target_is_on_it() {
    let mut log = shop();
    log.ignored = vec![TablePattern::parse("no*", Some("app")).unwrap()];
    assert_eq!(log.sql("REPLACE INTO notes VALUES (1)"), nothing());
    for statement in ["DELETE FROM users", "DELETE FROM billing.notes", "UPDATE notes, users SET users.id = 2"] {
        assert_eq!(log.sql(statement), sweeps(Reason::Statement, EVERYTHING), "{statement}");
    }
}

#[test]
fn a_start_of_the_server_sweeps_memory_tables_only() {
    let tables = ["users (id int)", "online (id int) ENGINE=MEMORY"];
    let mut log = Log::new(&tables, r#"{"users": "user:{id}", "online": "online:{id}"}"#);
    assert_eq!(log.read(&[format_description(1)]), sweeps(Reason::Restart, &["online:{id}"]));
}
