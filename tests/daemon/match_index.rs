//! `match` rules: a changed row's keys come from an index, with no SCAN. Where the index cannot be sure, a SCAN it is.

use crate::redis_faults::{LEAST_ACL, WATCH_ACL};
use crate::rig::{Cache, Cluster, Daemon, Database, Redis, Sentinel, command, wait};
use crate::users::{self, TOUCH};

const PAGES: &str = r#"{"users": {"match": "user:{id}:page:*"}}"#;
const SCANNED: &str = r#"unstale_sweeps_total{reason="match"}"#;

fn daemon(mysql: &Database, cache: &Cache, rules: &str) -> Daemon {
    Daemon::new(mysql, cache, rules).delay("50ms")
}

/// Waits until the index has been seeded so many times.
fn seeded(daemon: &Daemon, times: usize) {
    wait("the index is seeded", || daemon.stderr().matches("indexed the keys").count() >= times);
}

fn calls(redis: &Redis, command: &str) -> u64 {
    let info = redis.info();
    let line = info.lines().find_map(|line| line.strip_prefix(&format!("cmdstat_{command}:calls=")));
    line.map_or(0, |line| line.split(',').next().unwrap().parse().unwrap())
}

/// Caches pages of users 1 and 2, and changes the first.
fn only_the_rows_pages_go(daemon: &Daemon) {
    let stale: Vec<_> = (0..20).map(|page| format!("user:1:page:{page}:50")).collect();
    let sound = ["user:2:page:1", "user:11:page:1", "user:1:name"];
    daemon.cache.seed(sound);
    daemon.cache.seed(&stale);
    daemon.mysql.sql(TOUCH);
    daemon.sync();
    assert!(daemon.cache.present(&stale).is_empty());
    daemon.settle();
    daemon.cache.kept(sound);
}

fn is_exact_without_a_scan(daemon: &Daemon, nodes: &[&Redis]) {
    let scans = || nodes.iter().map(|node| calls(node, "scan")).sum::<u64>();
    let before = scans();
    only_the_rows_pages_go(daemon);
    assert_eq!((scans(), daemon.metric("unstale_sweeps_total")), (before, 0.0));
}

fn keys_from_before_and_after_the_start_need_no_scan(server: &str) {
    let (mysql, cache) = (users::mysql(), Redis::named(server, &[]));
    cache.seed(["user:1:page:early", "user:1:page:locked"]);
    let url = cache.account(&format!("resetchannels {LEAST_ACL} {WATCH_ACL} ~user:* ~fence:*"));
    let daemon = daemon(&mysql, &cache, PAGES).set("REDIS_URL", url).set("PROTECT", "*:locked").started();
    seeded(&daemon, 1);
    is_exact_without_a_scan(&daemon, &[&cache]);
    is_exact_without_a_scan(&daemon, &[&cache]);
    assert_eq!(cache.keys("user:1:page:*"), ["user:1:page:locked"]);
    assert_eq!(daemon.metric("unstale_swept_keys_total"), 41.0);
}

#[test]
fn no_scan_on_the_latest_redis() {
    keys_from_before_and_after_the_start_need_no_scan("redis");
}

#[test]
fn no_scan_on_redis6() {
    keys_from_before_and_after_the_start_need_no_scan("redis6");
}

#[test]
fn no_scan_on_valkey() {
    keys_from_before_and_after_the_start_need_no_scan("valkey");
}

#[test]
fn no_scan_on_a_cluster_before_or_after_a_resharding() {
    let (mysql, cluster) = (users::mysql(), Cluster::default());
    let daemon = daemon(&mysql, &cluster, PAGES).started();
    seeded(&daemon, 1);
    is_exact_without_a_scan(&daemon, &cluster.nodes.iter().collect::<Vec<_>>());

    let slot = cluster.slot("user:1:page:moved");
    let (from, to) = (Cluster::home(slot), (Cluster::home(slot) + 1) % 3);
    cluster.seed(["user:1:page:moved"]);
    cluster.begin_move(slot, from, to);
    cluster.finish_move(slot, from, to);
    only_the_rows_pages_go(&daemon);
    cluster.gone(["user:1:page:moved"]);
    seeded(&daemon, 2);
    let scanned = daemon.metric(SCANNED);
    only_the_rows_pages_go(&daemon);
    assert_eq!(daemon.metric(SCANNED), scanned);
}

#[test]
fn no_scan_after_a_sentinels_failover() {
    let (mysql, group) = (users::mysql(), Sentinel::default());
    let mut daemon = daemon(&mysql, &group.master, PAGES).set("REDIS_URL", group.url()).started();
    seeded(&daemon, 1);
    group.master.seed(["user:1:page:early"]);
    group.master.replicated();
    group.sentinel.run(("SENTINEL", "FAILOVER", "main"));
    seeded(&daemon, 2);
    daemon.cache = group.replica.clone();
    is_exact_without_a_scan(&daemon, &[&group.replica]);
    group.replica.gone(["user:1:page:early"]);
}

#[test]
fn a_key_that_is_written_while_tracking_is_broken_is_not_missed() {
    let (mysql, cache) = users::servers();
    let daemon = daemon(&mysql, &cache, PAGES).started();
    seeded(&daemon, 1);
    cache.run(("CLIENT", "KILL", "TYPE", "pubsub"));
    cache.seed(["user:3:page:unheard"]);
    only_the_rows_pages_go(&daemon);
    seeded(&daemon, 2);
    let scans = calls(&cache, "scan");
    mysql.sql("DELETE FROM users WHERE id = 3");
    cache.gone(["user:3:page:unheard"]);
    assert_eq!(calls(&cache, "scan"), scans);
}

#[test]
fn without_tracking_or_memory_each_change_is_a_scan() {
    for (grants, memory) in [("", "256MB"), (WATCH_ACL, "off"), (WATCH_ACL, "16KB")] {
        let (mysql, cache) = users::servers();
        let others: Vec<_> = (0..1000).map(|page| format!("user:3:page:{page}")).collect();
        cache.seed(&others);
        let url = cache.account(&format!("{LEAST_ACL} {grants} ~user:* ~fence:*"));
        let daemon = daemon(&mysql, &cache, PAGES).set("REDIS_URL", url).set("INDEX_MEMORY", memory).started();
        only_the_rows_pages_go(&daemon);
        cache.kept(&others);
        assert!(daemon.metric(SCANNED) > 0.0);
        assert_eq!(daemon.stderr().contains("needs a SCAN"), memory != "off");
        assert_eq!(daemon.command(&["check"]).stdout.contains("needs a SCAN"), grants.is_empty());
    }
}

#[test]
fn keys_that_are_gone_give_their_memory_back() {
    let (mysql, cache) = users::servers();
    cache.seed(["user:1:page:early"]);
    let daemon = daemon(&mysql, &cache, PAGES).set("INDEX_MEMORY", "64KB").started();
    seeded(&daemon, 1);
    // Each round fills two thirds of it.
    for round in 0..5 {
        let asked = calls(&cache, "pttl");
        let script = "for n = 1, 500 do redis.call('SET', ARGV[1] .. n, '') redis.call('DEL', ARGV[1] .. n) end";
        cache.run(("EVAL", script, 0, format!("user:3:page:{round}:")));
        wait("they are looked at", || calls(&cache, "pttl") > asked + 500);
        daemon.fence();
    }
    is_exact_without_a_scan(&daemon, &[&cache]);
    cache.gone(["user:1:page:early"]);
}

#[test]
fn a_hundred_thousand_rows_in_one_statement_stay_exact() {
    let (mysql, cache) = users::servers();
    let daemon = daemon(&mysql, &cache, PAGES).started();
    let stale: Vec<_> = (201..=100_200).step_by(97).map(|id| format!("user:{id}:page:1")).collect();
    cache.seed(&stale);
    cache.seed(["user:1:page:1"]);
    mysql.sql(&format!("INSERT INTO users (id) SELECT 200 + n FROM {}", Database::numbers(100_000)));
    cache.gone(&stale);
    daemon.settle();
    cache.kept(["user:1:page:1"]);
    assert_eq!(daemon.metric("unstale_sweeps_total"), 0.0);
}

#[test]
fn a_row_with_very_many_keys_is_paced_and_holds_up_no_other() {
    let (mysql, cache) = users::servers();
    let daemon = daemon(&mysql, &cache, PAGES).set("SWEEP_RATE", 20).started();
    cache.seed((0..10_000).map(|page| format!("user:2:page:{page}")).chain(["user:1:page:1".into()]));
    mysql.sql("DELETE FROM users WHERE id = 2");
    daemon.shows("unstale_swept_keys_total", |swept| swept > 0.0);
    mysql.sql(TOUCH);
    cache.gone(["user:1:page:1"]);
    assert!(cache.keys("user:2:*").len() > 5000);
    assert_eq!(daemon.get("/sync?timeout=100ms").0, 504);
}

#[test]
fn keys_of_a_new_shape_are_found() {
    let (mysql, cache) = users::servers();
    let daemon = daemon(&mysql, &cache, r#"{"users": {"match": "inbox:{email}:page:*"}}"#).started();
    cache.seed(["inbox:a:b:page:1", "inbox:a:c:page:1"]);
    seeded(&daemon, 1);
    mysql.sql("UPDATE users SET email = 'a:b' WHERE id = 1");
    cache.gone(["inbox:a:b:page:1"]);
    daemon.settle();
    cache.kept(["inbox:a:c:page:1"]);
    assert_eq!(daemon.metric("unstale_sweeps_total"), 0.0);
}

#[test]
fn a_rule_without_a_placeholder_spares_what_may_be_a_queue() {
    let (mysql, cache) = users::servers();
    let daemon = daemon(&mysql, &cache, r#"{"users": {"match": "list:*"}}"#).started();
    cache.ask_each::<()>([command(("RPUSH", "list:outbox", "job")), command(("SET", "list:1", "old"))]);
    mysql.sql(TOUCH);
    daemon.settle();
    assert_eq!(cache.keys("list:*"), ["list:outbox"]);
    assert_eq!((daemon.metric("unstale_sweeps_total"), daemon.metric("unstale_rules_broken")), (0.0, 1.0));
}
