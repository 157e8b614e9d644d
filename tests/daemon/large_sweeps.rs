//! A sweep of many keys, rules or tenants costs others little.

use std::time::Duration;

use crate::rig::{Daemon, Flavour, Forwarder, MySql, Redis};
use crate::users;

#[test]
fn a_small_sweep_does_not_wait_for_a_large_one() {
    let (mysql, cache) = users::servers();
    mysql.sql("CREATE TABLE tiny (id INT)");
    let rules = r#"{"users": "user:{id}", "tiny": "tiny:{id}"}"#;
    let mut daemon = Daemon::new(&mysql, &cache, rules).set("SWEEP_RATE", 50).delay("50ms").started();
    cache.seed(users::keys(1..=10_000));
    cache.seed(["tiny:1"]);
    mysql.sql("TRUNCATE users");
    daemon.shows("unstale_swept_keys_total", |swept| swept > 0.0);
    mysql.sql("TRUNCATE tiny");
    cache.gone(["tiny:1"]);
    assert!(cache.keys("user:*").len() > 5000);
    assert_eq!(daemon.get("/sync?timeout=100ms").0, 504);

    daemon.kill();
    let daemon = daemon.set("SWEEP_RATE", 5000).started();
    daemon.sync();
    assert!(cache.keys("user:*").is_empty());
}

#[test]
fn over_a_slow_link_each_round_trip_deletes_more() {
    let (mysql, cache) = users::servers();
    let link = Forwarder::to(cache.port());
    link.delay(Duration::from_millis(10));
    cache.seed(users::keys(1..=30_000));
    let daemon = users::daemon(&mysql, &cache).set("REDIS_URL", format!("redis://127.0.0.1:{}", link.port));
    cache.run(("CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 10_000));
    assert_eq!(daemon.command(&["sweep"]).code, Some(0));
    // The slow log shortens a command to 32 words, and says how many it left out.
    let log = format!("{:?}", cache.ask::<redis::Value>(("SLOWLOG", "GET", -1)));
    let left_out = log.split("... (").filter_map(|rest| rest.split_once(" more arguments")?.0.parse::<u32>().ok());
    assert!(left_out.max() > Some(200));
    assert!(cache.keys("user:*").is_empty());
}

#[test]
fn a_key_that_many_tenants_rules_share_is_deleted_once() {
    let each = |line: &dyn Fn(u32) -> String, between| (0..20).map(line).collect::<Vec<_>>().join(between);
    let setup = each(&|n| format!("CREATE TABLE t_{n} (id INT)"), ";");
    let (mysql, cache) = (MySql::shared(Flavour::main(), &setup), Redis::default());
    let rules = each(&|n| format!(r#""t_{n}": ["all:{{id}}", "{{@table}}:{{id}}", "app:{{id}}:{n}"]"#), ",");
    cache.seed((0..20).flat_map(|n| [format!("all:{n}"), format!("t_{n}:7"), format!("app:7:{n}")]));
    let others = ["all:x", "t_20:7", "t_1:x", "app:7:20", "xapp:7:1"];
    cache.seed(others);
    let outcome = Daemon::new(&mysql, &cache, &format!("{{{rules}}}")).command(&["sweep"]);
    assert!(outcome.stdout.contains("Swept 60 keys"), "{outcome:?}");
    cache.kept(others);
}
