//! Settings: where they come from, and how those that cannot work are refused.

use crate::rig::{Daemon, Flavour, MySql, PASSWORD, Redis, Scratch};
use crate::users::{self, RULES};

#[test]
fn bad_rules_are_refused_with_what_is_wrong() {
    let (mysql, cache) = users::servers();
    mysql.sql("ALTER TABLE users ADD weight DOUBLE, ADD place GEOMETRY");
    for (rules, named) in [
        (r#"{"user": "user:{id}"}"#, "users"),
        (r#"{"users": "user:{emial}"}"#, "email"),
        (r#"{"users": "user:{id"}"#, "user:{id"),
        (r#"{"users": "user:{id|shout}"}"#, "shout"),
        (r#"{"users": "{id}"}"#, "{id}"),
        (r#"{"users": "user:{weight}"}"#, "weight"),
        (r#"{"users": "user:{place}"}"#, "place"),
        (r#"{"users": {"key": "user:{id}", "colums": []}}"#, "colums"),
        (r#"{"users": {"key": "user:{id}", "columns": ["verison"]}}"#, "version"),
        (r#"{"users": {"key": "user:{id}", "when": {"verison": [1]}}}"#, "version"),
        (r#"{"users": {"key": "user:{id}", "bump": "generation"}}"#, "bump"),
        (r#"{"users": {"key": "user:{id}", "refresh": true}}"#, "value"),
        (r#"{"users": {"bloom": "users:ids"}}"#, "item"),
        (r#"{"users": 7}"#, "UNSTALE_RULES"),
        (r#"{"users": "#, "UNSTALE_RULES"),
        ("", "UNSTALE_RULES"),
    ] {
        users::daemon(&mysql, &cache).set("RULES", rules).refuses(&[named]);
    }
    assert_eq!(cache.keys("*"), [""; 0], "refused rules left a trace");
}

#[test]
fn bad_settings_are_refused_by_name() {
    let (mysql, cache) = users::servers();
    for (name, value) in [
        ("MYSQL_URL", String::new()),
        ("MYSQL_URL", format!("postgres://unstale:{PASSWORD}@127.0.0.1:{}/app", mysql.port)),
        ("MYSQL_URL", mysql.url() + "?ssl-mode=sometimes"),
        ("REDIS_URL", String::new()),
        ("REDIS_URL", format!("http://:s3cr3t@127.0.0.1:{}", cache.port())),
        ("MYSQL_REPLICA_URLS", "replica".into()),
        ("SECOND_DELETE_AFTER", "soon".into()),
        ("START_FROM", "yesterday".into()),
        ("LOSSLESS_FAILOVER", "perhaps".into()),
        ("SWEEP_RATE", "fast".into()),
        ("LISTEN", "127.0.0.1:port".into()),
        ("LOG_FORMAT", "xml".into()),
    ] {
        users::daemon(&mysql, &cache).set(name, value).refuses(&[&format!("UNSTALE_{name}")]);
    }
}

#[test]
fn an_address_in_use_is_refused() {
    let (mysql, cache) = users::servers();
    users::daemon(&mysql, &cache).set("LISTEN", format!("127.0.0.1:{}", cache.port())).refuses(&["UNSTALE_LISTEN"]);
}

#[test]
fn a_setting_and_its_file_together_are_refused() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    users::daemon(&mysql, &cache).set("RULES_FILE", files.write("rules", RULES)).refuses(&["UNSTALE_RULES_FILE"]);
}

#[test]
fn a_missing_file_is_refused() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    let daemon = users::daemon(&mysql, &cache).unset("RULES");
    daemon.set("RULES_FILE", files.path().join("absent").display()).refuses(&["UNSTALE_RULES_FILE", "absent"]);
}

#[test]
fn a_rules_file_over_four_megabytes_is_refused() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    // Valid but for its size.
    let path = files.write("rules", RULES.to_owned() + &" ".repeat(5 << 20));
    users::daemon(&mysql, &cache).unset("RULES").set("RULES_FILE", path).refuses(&["UNSTALE_RULES", "4 M"]);
}

#[test]
fn settings_come_from_files_saved_on_windows() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    let daemon = users::daemon(&mysql, &cache)
        .set("RULES", "")
        .set("RULES_FILE", files.write("rules", "\u{feff}{\r\n  \"users\": \"user:{id}\"\r\n}\r\n"))
        .unset("MYSQL_URL")
        .set("MYSQL_URL_FILE", files.write("url", mysql.url() + "\r\n"));
    users::is_served_by(&daemon.started());
}

#[test]
fn an_unknown_setting_gets_a_warning_and_a_misspelled_one_a_refusal() {
    let (mysql, cache) = users::servers();
    cache.seed(["user:1"]);
    for (typed, meant) in [("DRYRUN", "UNSTALE_DRY_RUN"), ("PROTECTED", "UNSTALE_PROTECT,")] {
        let daemon = users::daemon(&mysql, &cache).set(typed, "true");
        daemon.refuses(&[meant]);
        assert_eq!(daemon.command(&["sweep"]).code, Some(2));
    }
    let daemon = users::daemon(&mysql, &cache).set("SERVICE_HOST", "127.0.0.1");
    assert_eq!(daemon.command(&["sweep", "--dry-run"]).stdout, "user:1\n");
    cache.kept(["user:1"]);
    let daemon = daemon.started();
    users::is_served_by(&daemon);
    assert!(daemon.log().contains("UNSTALE_SERVICE_HOST is not a known setting"));
}

#[test]
fn a_hundred_thousand_missing_tables_are_one_short_refusal() {
    let (mysql, cache) = users::servers();
    let rules: Vec<_> = (0..100_000).map(|n| format!(r#""t{n}": "k{n}:{{id}}""#)).collect();
    let daemon = users::daemon(&mysql, &cache).unset("RULES");
    let file = daemon.dir.write("rules", format!("{{{}}}", rules.join(",")));
    let outcome = daemon.set("RULES_FILE", file).command(&["run"]);
    assert!(outcome.code == Some(2) && outcome.stderr.len() < 10_000, "{:.2000}", outcome.stderr);
    assert!(outcome.stderr.contains("and 99980 more"));
}

#[test]
fn a_dry_run_says_that_it_deletes_nothing() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).set("DRY_RUN", true).started();
    assert_eq!((daemon.get("/sync").0, daemon.metric("unstale_dry_run")), (503, 1.0));
    assert!(daemon.log().contains("nothing is deleted"));
}

#[test]
fn the_redis_url_picks_a_database() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).set("REDIS_URL", cache.url() + "/3").started();
    cache.seed(["user:1"]);
    cache.run(("COPY", "user:1", "user:1", "DB", 3));
    mysql.sql(users::TOUCH);
    daemon.sync();
    assert_eq!(cache.keys("*"), ["user:1"]);
    assert!(cache.ask::<bool>(("MOVE", "user:1", 3)), "the key is still in database 3");
}

#[test]
fn a_column_that_holds_the_separator_needs_any() {
    let (mysql, cache) = users::servers();
    mysql.sql("UPDATE users SET email = CONCAT('mailto:', email)");
    Daemon::new(&mysql, &cache, r#"{"users": "mail:{email}"}"#).refuses(&["any"]);
    Daemon::new(&mysql, &cache, r#"{"users": "mail:{email|any}"}"#).started().fence();
}

fn a_server_that_cannot_serve_is_refused_with_the_remedy(flavour: Flavour) {
    let (mut mysql, cache) = (users::private(flavour, &[]), Redis::default());
    let daemon = users::daemon(&mysql, &cache);
    let with = |mysql: &MySql, damage: &str, repair: &str, words: &[&str]| {
        mysql.sql(damage);
        daemon.refuses(words);
        mysql.sql(repair);
    };
    with(&mysql, "SET GLOBAL binlog_format = MIXED", "SET GLOBAL binlog_format = ROW", &["binlog_format", "ROW"]);
    for privilege in ["REPLICATION SLAVE", "REPLICATION CLIENT"] {
        let revoke = format!("REVOKE {privilege} ON *.* FROM unstale");
        with(&mysql, &revoke, &format!("GRANT {privilege} ON *.* TO unstale"), &["GRANT", "REPLICATION"]);
    }
    mysql.process.stop();
    mysql.options.push("--skip-log-bin".into());
    mysql.start();
    daemon.refuses(&["log", "bin"]);
}
on_flavours!(a_server_that_cannot_serve_is_refused_with_the_remedy: mysql84, mariadb);

fn the_account_of_the_migrations_is_enough(flavour: Flavour) {
    let (mysql, cache) = (MySql::private(flavour, &[], ""), Redis::default());
    mysql.sql("DROP USER unstale");
    let account = include_str!("../../migrations/01-account.sql");
    // As `mysql --force` would run it.
    for statement in account.split(";\n").filter(|statement| !statement.is_empty()) {
        assert!(mysql.session().try_sql(statement).is_err(), "it works unedited: {statement}");
    }
    mysql.sql(&account.replace("<password>", "'unstale'"));
    mysql.sql(include_str!("../../migrations/02-shop.sql"));
    let daemon = users::daemon(&mysql, &cache)
        .set("MYSQL_URL", format!("mysql://unstale:unstale@127.0.0.1:{}/shop", mysql.port))
        .set("RULES", r#"{"users": "user:{id}", "orders": "order:{id}"}"#)
        .started();
    cache.seed(["user:1", "user:2", "order:1", "order:2", "order:3"]);
    mysql.sql("DELETE FROM shop.users WHERE id = 1");
    cache.gone(["user:1", "order:1", "order:2"]);
    daemon.sync();
    cache.kept(["user:2", "order:3"]);
}
on_flavours!(the_account_of_the_migrations_is_enough);

#[test]
fn a_redis_account_that_may_not_delete_is_refused() {
    let (mysql, cache) = users::servers();
    let outcome =
        users::daemon(&mysql, &cache).set("REDIS_URL", cache.account("~* +@all -unlink -del")).command(&["run"]);
    assert_eq!(outcome.code, Some(2));
    assert!(outcome.stderr.to_lowercase().contains("unlink"), "{outcome:?}");
}

#[test]
fn passwords_and_row_values_reach_no_log_and_no_page() {
    let (mysql, cache) = users::servers();
    let rules = r#"{"users": ["mail:{email}", {"match": "inbox:{email}:*"}]}"#;
    let mut daemon = Daemon::new(&mysql, &cache, rules)
        .set("REDIS_URL", cache.account("~* +@all"))
        .set("LOG", "debug")
        .delay("50ms")
        .started();
    cache.seed(["mail:confidential", "inbox:confidential:1"]);
    mysql.sql("UPDATE users SET email = 'confidential' WHERE id = 1");
    mysql.sql("SET binlog_format = STATEMENT; UPDATE users SET email = 'confidential' WHERE id = 2");
    cache.gone(["mail:confidential", "inbox:confidential:1"]);
    let mut shown = ["/status", "/metrics", "/readyz", "/healthz"].map(|path| daemon.get(path).1).concat();
    daemon.stop();
    shown += &daemon.log();
    for secret in ["s3cr3t", "confidential"] {
        assert_eq!(shown.lines().find(|line| line.contains(secret)), None);
    }
}

#[test]
fn json_logs_are_one_object_a_line() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).set("LOG_FORMAT", "json").set("UNHEARD_OF", 1).started();
    mysql.sql("TRUNCATE users");
    daemon.sync();
    daemon.stop();
    assert!(!daemon.log().is_empty());
    for line in daemon.log().lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).is_ok_and(|entry| entry.is_object()), "{line}");
    }
}
