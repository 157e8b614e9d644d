//! The readers' scripts: the `get` and `fill` lease, and the Bloom filter behind `maybe`.

use std::collections::HashSet;
use std::ops::Range;

use crate::rig::{Cache, Daemon, Database, command, sleep_ms, wait};
use crate::users::{self, TOUCH};

const MINUTE: u32 = 60_000;

struct Reader {
    cache: Cache,
    get: String,
    fill: String,
    maybe: String,
}

impl Reader {
    fn beside(daemon: &Daemon) -> Self {
        let [get, fill, maybe] = ["get", "fill", "maybe"].map(|name| daemon.lua(name));
        Self { cache: daemon.cache.clone(), get, fill, maybe }
    }

    fn get(&self, key: &str, arguments: impl redis::ToRedisArgs) -> String {
        self.cache.ask::<Vec<String>>(("EVAL", &self.get, 1, key, arguments)).join(" ")
    }

    fn fill(&self, key: &str, arguments: impl redis::ToRedisArgs) -> bool {
        self.cache.ask(("EVAL", &self.fill, 1, key, arguments))
    }

    /// How many of the ids the filter lets through.
    fn admitted(&self, ids: Range<u32>) -> usize {
        let script: String = self.cache.ask(("SCRIPT", "LOAD", &self.maybe));
        let answers = self.cache.ask_each::<bool>(ids.map(|id| command(("EVALSHA", &script, 1, "known", id))));
        answers.into_iter().filter(|maybe| *maybe).count()
    }

    #[track_caller]
    fn wait_for_the_filter(&self) {
        wait("the filter is built", || self.admitted(900_000..901_000) < 30);
    }
}

#[test]
fn a_lease_admits_one_reader_and_a_change_revokes_it() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).delay("off").started();
    let reader = Reader::beside(&daemon);
    assert_eq!(["a", "b"].map(|token| reader.get("user:1", (token, MINUTE))), ["fill", "wait"]);
    mysql.sql(TOUCH);
    daemon.sync();
    assert_eq!(reader.get("user:1", ("b", MINUTE)), "fill");
    assert!(!reader.fill("user:1", ("a", MINUTE, "old")));
    assert!(reader.fill("user:1", ("b", MINUTE, "new")));
    assert_eq!(reader.get("user:1", ("c", MINUTE)), "hit new");
}

#[test]
fn a_sweep_and_a_refresh_revoke_a_lease_too() {
    let (mysql, cache) = users::servers();
    let rules =
        r#"{"users": {"key": "user:{id}", "refresh": true, "value": "SELECT version FROM users WHERE id = :id"}}"#;
    let daemon = Daemon::new(&mysql, &cache, rules).delay("off").started();
    let reader = Reader::beside(&daemon);
    for (key, change) in [("user:1", TOUCH), ("user:2", "TRUNCATE users")] {
        assert_eq!(reader.get(key, ("a", MINUTE)), "fill");
        mysql.sql(change);
        daemon.sync();
        assert!(!reader.fill(key, ("a", MINUTE, "old")));
    }
}

#[test]
fn the_lease_of_a_reader_who_died_runs_out() {
    let (mysql, cache) = users::servers();
    let reader = Reader::beside(&users::daemon(&mysql, &cache));
    assert_eq!(reader.get("k", ("a", 50)), "fill");
    wait("another reader gets the lease", || reader.get("k", ("b", MINUTE)) == "fill");
    assert!(!reader.fill("k", ("a", MINUTE, "late")));
}

#[test]
fn one_reader_reloads_early_while_the_rest_still_hit() {
    let (mysql, cache) = users::servers();
    let reader = Reader::beside(&users::daemon(&mysql, &cache));
    reader.get("k", ("a", MINUTE));
    assert!(reader.fill("k", ("a", MINUTE, "first")));
    assert_eq!(reader.get("k", ("b", MINUTE, 1000)), "hit first");
    assert_eq!(["c", "d"].map(|token| reader.get("k", (token, MINUTE, 2 * MINUTE))), ["fill", "hit first"]);
    assert!(reader.fill("k", ("c", MINUTE, "second")));
    assert_eq!(reader.get("k", ("e", MINUTE)), "hit second");
}

#[test]
fn any_value_comes_back_as_it_was_stored_and_lifetimes_are_spread() {
    let (mysql, cache) = users::servers();
    let reader = Reader::beside(&users::daemon(&mysql, &cache));
    let mut lifetimes = HashSet::new();
    for (n, value) in ["", "none", "\0", "\0lease", "wait"].iter().cycle().take(40).enumerate() {
        let (key, token) = (format!("k{n}"), format!("token{n}"));
        reader.get(&key, (&token, MINUTE));
        assert!(reader.fill(&key, (&token, 1_000_000, value)));
        assert_eq!(reader.get(&key, ("other", MINUTE)), format!("hit {value}"));
        lifetimes.insert(cache.ask::<u32>(("TTL", &key)));
    }
    assert!(lifetimes.len() > 10 && lifetimes.iter().all(|seconds| (850..=1100).contains(seconds)), "{lifetimes:?}");
}

#[test]
fn cached_absence_is_short_and_ends_with_an_insert() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).started();
    let reader = Reader::beside(&daemon);
    assert_eq!(reader.get("user:999", ("a", MINUTE)), "fill");
    assert!(reader.fill("user:999", ("a", 60 * MINUTE)));
    assert_eq!(reader.get("user:999", ("b", MINUTE)), "none");
    assert!((1..=300).contains(&cache.ask::<i32>(("TTL", "user:999"))));
    mysql.sql("INSERT INTO users (id) VALUES (999)");
    daemon.sync();
    assert_eq!(reader.get("user:999", ("b", MINUTE)), "fill");
}

fn filtered(mysql: &Database, cache: &Cache, capacity: u32) -> (Daemon, Reader) {
    let rule = format!(r#"{{"bloom": "known", "item": "{{id}}", "capacity": {capacity}, "error_rate": 0.01}}"#);
    let daemon = Daemon::new(mysql, cache, &format!(r#"{{"users": {rule}}}"#));
    let reader = Reader::beside(&daemon);
    assert_eq!(reader.admitted(5000..5100), 100, "a missing filter must fail open");
    let daemon = daemon.started();
    reader.wait_for_the_filter();
    (daemon, reader)
}

#[test]
fn the_filter_admits_every_row_however_it_came() {
    let (mysql, cache) = users::servers();
    let (daemon, reader) = filtered(&mysql, &cache, 1000);
    for (id, change) in (201..).zip([
        "INSERT INTO users (id) VALUES (201)",
        "INSERT INTO users (id) VALUES (0); UPDATE users SET id = 202 WHERE id = 0",
        "SET binlog_format = STATEMENT; INSERT INTO users (id) VALUES (203)",
        "SET sql_log_bin = 0; CREATE TABLE ghost LIKE users; INSERT INTO ghost SELECT * FROM users;
         INSERT INTO ghost (id) VALUES (204); SET sql_log_bin = 1; RENAME TABLE users TO retired, ghost TO users",
    ]) {
        mysql.sql(change);
        daemon.sync();
        assert_eq!(reader.admitted(1..id + 1), id as usize, "after {change}");
        reader.wait_for_the_filter();
        assert_eq!(reader.admitted(1..id + 1), id as usize, "once rebuilt after {change}");
    }
}

#[test]
fn a_lost_filter_fails_open_and_is_rebuilt() {
    let (mysql, cache) = users::servers();
    let (daemon, reader) = filtered(&mysql, &cache, 1000);
    cache.run(("DEL", "known"));
    mysql.sql("INSERT INTO users (id) VALUES (201)");
    daemon.sync();
    assert_eq!(reader.admitted(1..202), 201);
    reader.wait_for_the_filter();
    assert_eq!(reader.admitted(1..202), 201);
}

#[test]
fn a_filter_that_nobody_keeps_fails_open() {
    let (mysql, cache) = users::servers();
    let link = crate::rig::Forwarder::to(mysql.port);
    let (mut daemon, reader) = filtered(&mysql.via(link.port), &cache, 1000);
    link.cut();
    wait("a daemon that cannot see MySQL lets the filter fail open", || reader.admitted(5000..5100) == 100);
    link.mend();
    reader.wait_for_the_filter();

    daemon.kill();
    mysql.sql("INSERT INTO users (id) VALUES (201)");
    sleep_ms(3200);
    assert_eq!(reader.admitted(5000..5100), 100);
    daemon.start();
    reader.wait_for_the_filter();
    assert_eq!(reader.admitted(1..202), 201);
}

#[test]
fn the_filter_keeps_its_error_rate_at_capacity_and_beyond() {
    let (mysql, cache) = users::servers();
    let grow_to = |rows| mysql.sql(&format!("INSERT IGNORE INTO users (id) SELECT n FROM {}", Database::numbers(rows)));
    grow_to(5000);
    let (daemon, reader) = filtered(&mysql, &cache, 5000);
    assert!(reader.admitted(100_000..120_000) <= 300, "more than 1.5% of strangers get through");
    grow_to(25_000);
    daemon.sync();
    reader.wait_for_the_filter();
    assert_eq!(reader.admitted(1..25_001), 25_000);
}
