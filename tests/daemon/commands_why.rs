//! `why`: a key's history, from the binlog.

use serde_json::Value;

use crate::commands::ends;
use crate::rig::{Daemon, Flavour, MySql, Redis, sleep_ms, wait};
use crate::users::{self, TOUCH};

/// Each change as `operation table`, with a `?` if it is not certain.
fn changes(daemon: &Daemon, key: &str, since: &str) -> Vec<String> {
    let report: Value =
        serde_json::from_str(&ends(daemon, &["why", key, "--since", since, "--json"], 0, &[]).stdout).unwrap();
    let line = |it: &Value| {
        let doubt = if it["certain"] == true { "" } else { "?" };
        format!("{} {}{doubt}", it["operation"].as_str().unwrap(), it["table"].as_str().unwrap())
    };
    report["changes"].as_array().unwrap().iter().map(line).collect()
}

fn every_way_to_touch_a_key_shows(flavour: Flavour) {
    let setup =
        "CREATE TABLE p (id INT PRIMARY KEY, name VARCHAR(9), old DATE, last TEXT); CREATE TABLE other (id INT);
        CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)";
    let rules = r#"{"p": ["p:{id}", "name:{name}", {"match": "page:{id}:*"}, {"key": "next:{n}", "lookup": "SELECT :id + 1 AS n"}],
                    "c": ["c:{id}", "of:{p}"]}"#;
    let (mysql, cache) = (MySql::private(flavour, &[], setup), Redis::default());
    mysql.reset_binlog();
    mysql.sql(
        "INSERT INTO p (id, name) VALUES (1, 'a'), (2, 'b'); INSERT INTO c VALUES (5, 2); INSERT INTO other VALUES (1); FLUSH BINARY LOGS;
         UPDATE p SET name = 'z' WHERE id = 1; ALTER TABLE p ADD INDEX (name); ALTER TABLE p DROP old, ADD extra INT, ADD more INT; FLUSH BINARY LOGS;
         XA START 'x'; UPDATE p SET extra = 1 WHERE id = 1; XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
         DELETE FROM p WHERE id = 2; TRUNCATE other; TRUNCATE c",
    );
    let daemon = Daemon::new(&mysql, &cache, rules);
    let of_first = ["insert app.p?", "update app.p?", "alter app.p?", "xa commit any table"];
    for key in ["p:1", "page:1:7", "next:2"] {
        assert_eq!(changes(&daemon, key, "1h"), of_first, "{key}");
    }
    assert_eq!(changes(&daemon, "name:a", "1h"), of_first[..3]);
    assert_eq!(changes(&daemon, "p:3", "1h"), ["alter app.p?"]);
    assert_eq!(changes(&daemon, "c:5", "1h"), ["insert app.c", "delete app.p?", "truncate app.c"]);
    assert_eq!(changes(&daemon, "of:2", "1h"), ["insert app.c", "delete app.p", "truncate app.c"]);
    ends(
        &daemon,
        &["why", "p:1"],
        0,
        &["not cached", "oldest binlog begins", "probably deletes", "app.p had other columns", "No daemon has run"],
    );
    ends(&daemon, &["why", "q:1"], 1, &["No rule fits"]);
}
on_flavours!(every_way_to_touch_a_key_shows: mysql57, mysql84, mariadb);

#[test]
fn why_keeps_to_the_time_and_tells_whether_the_daemon_got_there() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    mysql.sql(&format!("FLUSH BINARY LOGS; {TOUCH}; FLUSH BINARY LOGS; {TOUCH}"));
    sleep_ms(7000);
    mysql.sql(&format!("{TOUCH}; FLUSH BINARY LOGS; FLUSH BINARY LOGS"));
    assert_eq!(changes(&daemon, "user:1", "5s"), ["update app.users"]);
    wait("the checkpoint passes it", || !daemon.command(&["why", "user:1"]).stdout.contains("NOT past"));
    daemon.stop();
    cache.run(("SET", "user:1", r#"{"id": 1, "version": 3}"#));
    ends(&daemon, &["why", "user:1"], 0, &["cached and fresh", "the daemon is past it"]);
    mysql.sql(&format!("SET sql_log_bin = 0; {TOUCH}"));
    ends(&daemon, &["why", "user:1"], 0, &["STALE", "No logged change is pending"]);
    mysql.sql(TOUCH);
    ends(&daemon, &["why", "user:1"], 0, &["STALE: differs in version", "NOT past", &mysql.position().0]);
}
