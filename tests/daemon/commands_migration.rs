//! `explain --sql`, held against what the daemon then does.

use std::process::Stdio;

use serde_json::Value;

use crate::commands::ends;
use crate::rig::{Daemon, Flavour, MySql, Redis, Scratch};
use crate::users;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20), note TEXT, price DECIMAL(8,2), at DATETIME,
    state ENUM('a','b'), live BOOL, doc JSON, score DOUBLE) CHARSET utf8; CREATE TABLE other (id INT)";
const MIGRATION: [&str; 27] = [
    "ALTER TABLE t ADD INDEX (name), ALGORITHM = INPLACE",
    "ALTER TABLE app.t MODIFY name VARCHAR(40) NOT NULL DEFAULT '' COMMENT 'after, as first'",
    "ALTER TABLE t MODIFY id BIGINT UNSIGNED NOT NULL",
    "ALTER TABLE t MODIFY price NUMERIC(10, 2), MODIFY at DATETIME(0), CHANGE live live BOOLEAN",
    "ALTER TABLE t MODIFY price DECIMAL(10)",
    "ALTER TABLE t MODIFY at DATETIME(3)",
    "ALTER TABLE `t` MODIFY COLUMN `state` ENUM('a', 'b', 'c')",
    "ALTER TABLE t MODIFY state ENUM('b', 'c')",
    "ALTER TABLE t MODIFY doc JSON, MODIFY score DOUBLE PRECISION",
    "ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4",
    "ALTER TABLE t MODIFY note LONGTEXT",
    "ALTER TABLE t MODIFY score FLOAT(53)",
    "ALTER TABLE t MODIFY note LONGTEXT, DEFAULT CHARSET = latin1",
    "ALTER TABLE t ENGINE = InnoDB DEFAULT CHARSET = ascii",
    "ALTER TABLE t MODIFY name VARCHAR(40)",
    "ALTER TABLE t MODIFY name VARCHAR(10)",
    "ALTER TABLE t MODIFY score DOUBLE AFTER id",
    "ALTER TABLE t ADD COLUMN extra INT",
    "ALTER TABLE t MODIFY extra BIGINT",
    "ALTER TABLE t CHANGE extra more BIGINT",
    "ALTER TABLE t DROP more",
    "CREATE UNIQUE INDEX one ON t (price)",
    "INSERT INTO t (id) VALUES (900)",
    "CREATE TABLE copy SELECT * FROM other",
    "DROP TABLE other",
    "TRUNCATE t",
    "RENAME TABLE t TO gone",
];

fn the_forecast_is_what_the_daemon_then_does(flavour: Flavour) {
    let rules = r#"{"t": ["all:{id}", {"key": "name:{id}", "columns": ["name"]}]}"#;
    let (mysql, cache) = (MySql::shared(flavour, TABLE), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, rules).delay("10ms").started();
    let report: Value =
        serde_json::from_str(&daemon.command(&["explain", "--json", "--sql", &MIGRATION.join(";\n")]).stdout).unwrap();
    for (place, statement) in MIGRATION.iter().enumerate() {
        let sweeps = report["statements"][place]["sweeps"].as_array().unwrap();
        let foretold: Vec<_> = sweeps
            .iter()
            .map(|it| it["rule"].as_str().unwrap()[1..].split('{').next().unwrap().to_owned() + "1")
            .collect();
        cache.seed(["all:1", "name:1"]);
        mysql.sql(statement);
        daemon.settle();
        let swept: Vec<_> = ["all:1", "name:1"].into_iter().filter(|key| cache.get(key).is_none()).collect();
        assert_eq!(foretold, swept, "{statement}");
    }
}
on_flavours!(the_forecast_is_what_the_daemon_then_does: mysql57, mysql84, mariadb);

#[test]
fn a_script_is_counted_and_not_run() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    cache.seed(users::keys(1..=137));
    let daemon = users::daemon(&mysql, &cache);
    let costs = |sql: &str, code, words: &[&str]| drop(ends(&daemon, &["explain", "--sql", sql], code, words));
    costs(
        "-- first\nBEGIN; SET NAMES utf8mb4; DELETE FROM users; USE other; TRUNCATE users; COMMIT;",
        0,
        &["one by one"],
    );
    costs("ALTER TABLE users ADD age INT", 1, &["\"user:{id}\" on app.users gently: about 137 keys"]);
    costs("SET SESSION binlog_format = 'STATEMENT'; DELETE FROM users", 1, &["about 137 keys"]);
    costs("SET sql_log_bin = 0; DELETE FROM users", 1, &["keys can go stale"]);
    costs("ALTER TABLE usrs DROP email", 0, &["no rule is on a table of this name"]);
    costs(
        "SET @@SESSION.SQL_LOG_BIN= 0; SET @@SESSION.SQL_LOG_BIN = @OLD, @sql_log_bin = 0; DELETE FROM users",
        0,
        &[],
    );
    costs("ALTR TABLE users", 1, &["does not know this statement"]);
    costs(" ; -- nothing", 2, &["no statement"]);
    let script = std::fs::File::open(files.write("migration.sql", "\u{feff}truncate users;\r\n")).unwrap();
    let output = daemon
        .unset("REDIS_URL")
        .program()
        .args(["explain", "--sql", "-"])
        .stdin(Stdio::from(script))
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &*String::from_utf8_lossy(&output.stdout)),
        (Some(1), "truncate users\n  sweeps \"user:{id}\" on app.users\n")
    );
    assert_eq!(mysql.value("SELECT COUNT(*) FROM users"), "200");
}
