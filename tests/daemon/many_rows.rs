//! Many changed rows stay exact: lookups and refreshes share their queries, and late deletes are read from the log again.

use crate::rig::{Daemon, Database, Flavour, MySql, Redis, command};

fn numbered(prefix: &str, ids: std::ops::RangeInclusive<u64>) -> Vec<String> {
    ids.map(|id| format!("{prefix}:{id}")).collect()
}

fn lookups_of_every_form_share_their_queries(flavour: Flavour) {
    let setup = format!(
        "CREATE TABLE roles (id INT PRIMARY KEY, name VARCHAR(9), v INT) SELECT n AS id, CONCAT('r', n) AS name FROM {};
         CREATE TABLE holders (role INT PRIMARY KEY, name VARCHAR(9), person INT, KEY (name)) SELECT id AS role, UPPER(name) AS name, id AS person FROM roles",
        Database::numbers(3000)
    );
    let lookups = [
        "SELECT person FROM holders h WHERE person > 0 AND h.role = :id AND TRUE;",
        "SELECT person FROM holders WHERE name = :name",
        "SELECT MAX(person) AS person FROM holders WHERE role = :id -- one row",
        "SELECT person FROM holders WHERE role = :id AND name = :name ORDER BY person LIMIT 1",
        "SELECT :id AS person",
    ];
    let rule = |(nth, lookup)| format!(r#"{{"key": "may{nth}:{{person}}", "lookup": "{lookup}"}}"#);
    let rules = format!(r#"{{"roles": [{}]}}"#, lookups.iter().enumerate().map(rule).collect::<Vec<_>>().join(", "));
    let (mysql, cache) = (MySql::shared(flavour, &setup), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, &rules).delay("off").started();
    let keys = |ids: std::ops::RangeInclusive<u64>| {
        (0..lookups.len()).flat_map(move |nth| numbered(&format!("may{nth}"), ids.clone()))
    };
    cache.seed(keys(1..=3000));
    mysql.sql("UPDATE roles SET v = 1 WHERE id <= 2000; DELETE FROM roles WHERE id BETWEEN 2001 AND 2300");
    cache.gone(keys(1..=2300));
    daemon.settle();
    cache.kept(keys(2301..=3000));
    assert!(daemon.metric(r#"unstale_queries_total{kind="lookup"}"#) < 500.0);
    assert_eq!(daemon.metric(r#"unstale_queries_total{result="error"}"#), 0.0);
}
on_flavours!(lookups_of_every_form_share_their_queries);

#[test]
fn rows_that_together_find_too_much_are_looked_up_in_smaller_groups() {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, v INT) SELECT n AS id FROM rig.thousand WHERE n < 60";
    let (mysql, cache) = (MySql::shared(Flavour::main(), setup), Redis::default());
    let rules = r#"{"t": {"key": "k:{n}", "lookup": "SELECT 1000 * :id + n AS n FROM rig.thousand"}}"#;
    let daemon = Daemon::new(&mysql, &cache, rules).delay("off").started();
    cache.seed(["k:0", "k:59999", "k:60000"]);
    mysql.sql("UPDATE t SET v = 1");
    cache.gone(["k:0", "k:59999"]);
    daemon.settle();
    cache.kept(["k:60000"]);
}

fn a_refresh_of_many_rows_stores_what_each_query_alone_gives(flavour: Flavour) {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, v INT, f FLOAT, d DECIMAL(6, 2), e ENUM('a', 'b'), t DATETIME(2), b BLOB);
        INSERT INTO t SELECT n, 0, n / 10, n / 7, 1 + n % 2, '2020-01-01' + INTERVAL n SECOND, REPEAT('é', n * 20) FROM rig.thousand WHERE n BETWEEN 1 AND 100";
    let values = [
        "v",
        "f",
        "d / 3",
        "e",
        "t",
        "b",
        "JSON_OBJECT('d', d, 'e', e, 'b', CONVERT(b USING utf8mb4))",
        "NULLIF(id, 7)",
    ];
    let rule = |(nth, value)| {
        format!(r#"{{"key": "v{nth}:{{id}}", "refresh": true, "value": "SELECT {value} FROM t WHERE id = :id"}}"#)
    };
    let rules = format!(r#"{{"t": [{}]}}"#, values.iter().enumerate().map(rule).collect::<Vec<_>>().join(", "));
    let (mysql, cache) = (MySql::shared(flavour, setup), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, &rules).delay("off").started();
    let keys: Vec<_> = (0..values.len()).flat_map(|nth| numbered(&format!("v{nth}"), 1..=100)).collect();
    cache.seed(&keys);
    mysql.sql("UPDATE t SET v = id");
    daemon.settle();

    let stored = cache.ask_each::<Option<Vec<u8>>>(keys.iter().map(|key| command(("GET", key))));
    let selected = values.iter().flat_map(|value| mysql.sql(&format!("SELECT {value} FROM t ORDER BY id")));
    let mut refreshed = 0;
    for ((key, stored), row) in keys.iter().zip(stored).zip(selected) {
        // On a slow machine a refresh may be late, and delete instead.
        assert!(stored.is_none() || stored == row[0], "{key} holds {stored:?}");
        refreshed += usize::from(stored.is_some());
    }
    assert!(refreshed > keys.len() / 4, "{refreshed} were refreshed");
    // The FLOAT is asked for row by row.
    assert!(daemon.metric(r#"unstale_queries_total{kind="value"}"#) < 200.0);
}
on_flavours!(a_refresh_of_many_rows_stores_what_each_query_alone_gives);

/// Rows whose keys take more than the memory for second deletes, and a daemon that has sent their first.
fn overflowing(mysql: &Database, cache: &Redis) -> (Daemon, Vec<String>) {
    let rules = format!(r#"{{"t": "k:{{id|sha256}}:{}"}}"#, "x".repeat(900));
    let daemon = Daemon::new(mysql, cache, &rules).delay("8s").started();
    mysql.sql(&format!("INSERT INTO t (id) SELECT n FROM {}", Database::numbers(30_000)));
    daemon.sync();
    let keys = mysql.column("SELECT CONCAT('k:', SHA2(n, 256), ':', REPEAT('x', 900)) FROM (SELECT 0 AS n UNION SELECT id FROM t WHERE id % 100 = 1) AS ids ORDER BY n");
    cache.seed(&keys);
    (daemon, keys)
}

fn a_late_delete_that_does_not_fit_in_memory_is_read_from_the_log_again(flavour: Flavour) {
    let (mysql, cache) = (MySql::shared(flavour, "CREATE TABLE t (id INT PRIMARY KEY)"), Redis::default());
    let (daemon, keys) = overflowing(&mysql, &cache);
    let status: serde_json::Value = serde_json::from_str(&daemon.get("/status").1).unwrap();
    assert!(status["pending_keys"].as_u64().unwrap() < 25_000, "all keys are still in memory");
    mysql.sql("FLUSH BINARY LOGS");
    cache.gone(&keys[1..]);
    daemon.shows("unstale_pending_bytes", |pending| pending == 0.0);
    cache.kept(&keys[..1]);
    assert_eq!(daemon.metric("unstale_sweeps_total"), 0.0);
}
on_flavours!(a_late_delete_that_does_not_fit_in_memory_is_read_from_the_log_again: mysql84, mariadb);

#[test]
fn a_stretch_that_has_been_purged_is_swept() {
    let (mysql, cache) =
        (MySql::private(Flavour::main(), &[], "CREATE TABLE t (id INT PRIMARY KEY)"), Redis::default());
    let (_daemon, keys) = overflowing(&mysql, &cache);
    mysql.purge_binlog();
    cache.gone(&keys[1..]);
}

#[test]
fn a_stretch_whose_table_has_other_columns_now_is_swept() {
    let (mysql, cache) =
        (MySql::shared(Flavour::main(), "CREATE TABLE t (id INT PRIMARY KEY, v INT DEFAULT 0)"), Redis::default());
    let (daemon, keys) = overflowing(&mysql, &cache);
    mysql.sql("ALTER TABLE t MODIFY v INT FIRST");
    daemon.sync();
    daemon.shows("unstale_sweeps_pending", |pending| pending == 0.0);
    cache.seed(&keys);
    daemon.shows(r#"unstale_sweeps_total{reason="overflow"}"#, |sweeps| sweeps > 0.0);
    cache.gone(&keys[1..]);
}
