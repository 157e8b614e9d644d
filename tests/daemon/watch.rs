//! Old values that slow readers write back with a plain SET. The second delete is off in most of these, so that only the
//! watch can be what deletes them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::redis_faults::{FIRST_ACL, LEAST_ACL, WATCH_ACL};
use crate::rig::{Cache, Cluster, Daemon, Database, Redis, Sentinel, knob, sleep_ms, wait};
use crate::users::{self, TOUCH};

/// Far longer than any test waits, so that a delete cannot be the final one.
const LONG: &str = "10m";

fn watching(mysql: &Database, cache: &Cache, time: &str) -> Daemon {
    users::daemon(mysql, cache).delay("off").set("WATCH_FOR", time)
}

/// Stores a value that the daemon must leave.
#[track_caller]
fn stays(daemon: &Daemon, key: &str, value: &str) {
    daemon.cache.run(("SET", key, value));
    sleep_ms(300);
    daemon.cache.kept([key]);
}

#[track_caller]
fn deletes_the_old_value_on_sight(daemon: &Daemon) {
    users::is_served_by(daemon);
    daemon.cache.seed(["user:1"]);
    daemon.cache.gone(["user:1"]);
    stays(daemon, "user:1", "new");
    daemon.cache.seed(["user:1"]);
    daemon.cache.gone(["user:1"]);
    stays(daemon, "user:2", "unchanged");
    daemon.shows("unstale_late_writes_total", |count| count == 2.0);
}

fn is_tracking(redis: &Cache) -> bool {
    redis.ask::<String>(("CLIENT", "LIST")).contains("flags=PtB")
}

#[test]
fn the_old_value_goes_on_sight_with_the_least_acl() {
    let (mysql, cache) = users::servers();
    let url = cache.account(&format!("{LEAST_ACL} {WATCH_ACL} ~user:* ~fence:*"));
    let daemon = watching(&mysql, &cache, LONG).set("REDIS_URL", url).started();
    deletes_the_old_value_on_sight(&daemon);
    assert!(is_tracking(&cache));
    assert!(!daemon.command(&["check"]).stdout.contains("late write"));
}

#[test]
fn the_old_value_goes_on_sight_on_valkey() {
    let (mysql, cache) = (users::mysql(), Redis::named("valkey", &[]));
    let daemon = watching(&mysql, &cache, LONG).started();
    deletes_the_old_value_on_sight(&daemon);
    assert!(is_tracking(&cache));
}

#[test]
fn the_old_value_goes_on_sight_on_redis6() {
    let (mysql, cache) = (users::mysql(), Redis::named("redis6", &[]));
    let daemon = watching(&mysql, &cache, LONG).started();
    deletes_the_old_value_on_sight(&daemon);
    assert!(is_tracking(&cache));
}

#[test]
fn the_old_value_goes_on_sight_under_sentinel() {
    let (mysql, group) = (users::mysql(), Sentinel::default());
    let daemon = watching(&mysql, &group.master, LONG).set("REDIS_URL", group.url()).started();
    deletes_the_old_value_on_sight(&daemon);
    assert!(is_tracking(&group.master));
}

#[test]
fn old_values_go_on_sight_on_every_shard() {
    let (mysql, cluster) = (users::mysql(), Cluster::default());
    let _daemon = watching(&mysql, &cluster, LONG).started();
    cluster.seed(users::keys(1..=50));
    mysql.sql("UPDATE users SET version = 1 WHERE id <= 40");
    cluster.gone(users::keys(1..=40));
    wait("every shard tracks", || cluster.nodes.iter().all(|node| is_tracking(node)));
    cluster.seed(users::keys(1..=40));
    cluster.gone(users::keys(1..=40));
    cluster.kept(users::keys(41..=50));
}

#[test]
fn without_tracking_it_polls_and_check_names_the_grant() {
    let (mysql, cache) = users::servers();
    let daemon =
        watching(&mysql, &cache, LONG).set("REDIS_URL", cache.account("~* &* +@all -client|tracking")).started();
    users::write_back_after_first_delete(&daemon);
    cache.gone(["user:1"]);
    assert!(daemon.command(&["check"]).stdout.contains("+client|tracking"));
}

#[test]
fn an_account_that_may_not_read_keeps_both_deletes_and_check_names_the_grants() {
    let (mysql, cache) = users::servers();
    let url = cache.account(&format!("{FIRST_ACL} ~user:* ~fence:*"));
    let daemon = watching(&mysql, &cache, LONG).delay("2s").set("REDIS_URL", url).started();
    users::write_back_after_first_delete(&daemon);
    cache.gone(["user:1"]);
    assert_eq!((daemon.metric("unstale_rules_broken"), daemon.metric("unstale_unwatched_keys_total")), (0.0, 1.0));
    assert!(daemon.command(&["check"]).stdout.contains("+strlen +get +hlen +hkeys +hstrlen"));
}

#[test]
fn a_broken_tracking_connection_is_made_again() {
    let (mysql, cache) = users::servers();
    let daemon = watching(&mysql, &cache, LONG).started();
    users::is_served_by(&daemon);
    wait("it tracks", || is_tracking(&cache));
    cache.run(("CLIENT", "KILL", "TYPE", "pubsub"));
    cache.seed(["user:1"]);
    cache.gone(["user:1"]);
    wait("it tracks again", || is_tracking(&cache));
}

#[test]
fn the_first_write_to_a_key_that_was_not_cached_goes() {
    let (mysql, cache) = users::servers();
    let daemon = watching(&mysql, &cache, LONG).started();
    mysql.sql(TOUCH);
    daemon.sync();
    cache.seed(["user:1"]);
    cache.gone(["user:1"]);
    stays(&daemon, "user:1", "old");
}

#[test]
fn hashes_and_their_fields_are_compared() {
    let (mysql, cache) = users::servers();
    let rules = r#"{"users": ["user:{id}", {"key": "all", "field": "{id}"}]}"#;
    let daemon = Daemon::new(&mysql, &cache, rules).delay("off").set("WATCH_FOR", LONG).started();
    cache.run(("HSET", "user:1", "a", 1, "b", 2));
    cache.run(("HSET", "all", 1, "old", 2, "old"));
    mysql.sql(TOUCH);
    daemon.sync();
    cache.run(("HSET", "user:1", "b", 2, "a", 1));
    cache.run(("HSET", "all", 1, "old"));
    cache.gone(["user:1"]);
    wait("the field goes", || cache.ask::<Vec<u32>>(("HKEYS", "all")) == [2]);
    cache.run(("HSET", "user:1", "a", 1, "b", 3));
    cache.run(("HSET", "all", 1, "new"));
    sleep_ms(300);
    assert_eq!(cache.ask_each::<u32>(["user:1", "all"].map(|key| crate::rig::command(("HLEN", key)))), [2, 2]);
}

#[test]
fn at_the_end_all_goes_that_is_not_known_to_be_new_and_nothing_is_left_behind() {
    let (mysql, cache) = users::servers();
    let daemon = watching(&mysql, &cache, "4s").started();
    cache.seed(users::keys(1..=4));
    mysql.sql("UPDATE users SET version = 1 WHERE id <= 4");
    cache.gone(users::keys(1..=4));
    cache.run(("SET", "user:1", "perhaps new"));
    cache.run(("SET", "user:2", "large".repeat(100_000)));
    cache.run(("ZADD", "user:3", 1, "old"));
    sleep_ms(300);
    cache.kept(users::keys(1..=3));
    cache.gone(users::keys(1..=3));
    daemon.shows("unstale_watched_keys", |count| count == 0.0);
    wait("tracking ends", || !is_tracking(&cache));
    wait("the stored watches go", || cache.keys("unstale:*:watched").is_empty());
    stays(&daemon, "user:2", "old");
}

#[test]
fn no_application_can_make_one_change_cost_more_than_eight_deletes() {
    let (mysql, cache) = users::servers();
    let daemon = watching(&mysql, &cache, "3s").started();
    users::is_served_by(&daemon);
    let mut value = 0;
    while daemon.metric("unstale_watched_keys") > 0.0 {
        value += 1;
        cache.run(("SET", "user:1", value));
        sleep_ms(20);
    }
    assert!((4.0..=8.0).contains(&daemon.metric("unstale_late_writes_total")));
}

#[test]
fn an_old_value_goes_on_sight_though_each_fill_holds_the_time() {
    let (mysql, cache) = users::servers();
    let daemon = watching(&mysql, &cache, LONG).started();
    let mut time = 1_798_900_000.5;
    let mut fill = |id: u32, version: u32| {
        time += 1.25;
        cache.run(("SET", format!("user:{id}"), format!(r#"{{"version": {version}, "made": {time}}}"#)));
    };
    // Refills that disagree teach it the rule's habit.
    users::is_served_by(&daemon);
    for _ in 0..7 {
        fill(1, 1);
        sleep_ms(100);
    }
    fill(2, 0);
    mysql.sql("UPDATE users SET version = 1 WHERE id = 2");
    daemon.sync();
    fill(2, 0);
    cache.gone(["user:2"]);
    fill(2, 1);
    sleep_ms(300);
    cache.kept(["user:2"]);
}

#[test]
fn a_daemon_with_other_rules_leaves_the_stored_watches() {
    let (mysql, cache) = users::servers();
    let daemon = watching(&mysql, &cache, LONG).started();
    users::is_served_by(&daemon);
    wait("the watch is stored", || !cache.keys("unstale:*:watched").is_empty());
    let other = Daemon::new(&mysql, &cache, r#"{"users": "other:{id}"}"#).set("WATCH_FOR", LONG).started();
    other.settle();
    sleep_ms(1500);
    assert!(!cache.keys("unstale:*:watched").is_empty());
}

#[test]
fn protected_keys_and_those_of_a_sweep_are_not_watched() {
    let (mysql, cache) = users::servers();
    let daemon = watching(&mysql, &cache, LONG).set("PROTECT", "user:1").started();
    cache.seed(["user:1", "user:2"]);
    mysql.sql(&format!("{TOUCH}; TRUNCATE users"));
    cache.gone(["user:2"]);
    daemon.sync();
    stays(&daemon, "user:1", "old");
    stays(&daemon, "user:2", "old");
    assert_eq!(daemon.metric("unstale_watched_keys"), 0.0);
}

#[test]
fn the_keys_of_a_lookup_are_watched_and_subscribers_are_told() {
    let (mysql, cache) = users::servers();
    let rules = r#"{"users": {"key": "user:{n}", "lookup": "SELECT :id + 1 AS n", "publish": "gone"}}"#;
    let daemon = Daemon::new(&mysql, &cache, rules).delay("off").set("WATCH_FOR", LONG).started();
    mysql.sql(TOUCH);
    daemon.sync();
    let mut published = cache.subscribe("gone");
    cache.seed(["user:2"]);
    cache.gone(["user:2"]);
    wait("it is published", || published() == ["user:2"]);
}

const VALUE: &str = r#""key": "user:{id}", "value": "SELECT version FROM users WHERE id = :id""#;

#[test]
fn a_refresh_is_no_late_write_but_an_old_value_over_it_is() {
    let (mysql, cache) = users::servers();
    let rules = format!(r#"{{"users": {{{VALUE}, "refresh": true}}}}"#);
    let daemon = Daemon::new(&mysql, &cache, &rules).delay("20ms").set("WATCH_FOR", "4s").started();
    cache.seed(["user:1", "user:2"]);
    for _ in 0..100 {
        mysql.sql("UPDATE users SET version = version + 1 WHERE id <= 2");
    }
    daemon.settle();
    assert_eq!(daemon.metric("unstale_late_writes_total"), 0.0);
    cache.run(("SET", "user:2", 99));
    cache.gone(["user:2"]);
    daemon.shows("unstale_watched_keys", |count| count == 0.0);
    assert_eq!(cache.get("user:1").as_deref(), Some("100"));
}

#[test]
fn warm_and_the_readers_scripts_are_no_late_writers() {
    let (mysql, cache) = users::servers();
    let rules = format!(r#"{{"users": {{{VALUE}, "warm": "SELECT id FROM users WHERE id = 1"}}}}"#);
    let daemon = Daemon::new(&mysql, &cache, &rules).delay("off").set("WATCH_FOR", "5s").started();
    let (get, fill) = (daemon.lua("get"), daemon.lua("fill"));
    mysql.sql("UPDATE users SET version = 7 WHERE id <= 2");
    daemon.sync();
    assert_eq!(daemon.command(&["warm"]).code, Some(0));
    cache.run(("EVAL", get, 1, "user:2", "token", 60_000));
    daemon.shows("unstale_watched_keys", |count| count < 2.0);
    cache.run(("EVAL", fill, 1, "user:2", "token", 60_000, 7));
    daemon.shows("unstale_watched_keys", |count| count == 0.0);
    cache.kept(["user:1", "user:2"]);
}

#[test]
fn the_watch_holds_across_a_crash() {
    let (mysql, cache) = users::servers();
    let mut daemon = watching(&mysql, &cache, "10s").started();
    mysql.sql("UPDATE users SET version = 1 WHERE id IN (1, 3)");
    // Until the checkpoint has passed the change, so that no replay brings it again.
    let (_, offset) = mysql.position();
    let checkpoint = cache.keys("unstale:*:checkpoint").remove(0);
    wait("it is saved", || cache.ask::<Vec<String>>(("HVALS", &checkpoint)).concat().contains(&format!(":{offset},")));
    daemon.kill();
    cache.seed(["user:2", "user:3"]);
    daemon.start();
    wait("it tracks", || is_tracking(&cache));
    sleep_ms(300);
    cache.seed(["user:1"]);
    cache.gone(["user:1"]);
    // What was there already is left until the end, so that a takeover is no wave of misses.
    cache.kept(["user:3"]);
    cache.gone(["user:3"]);
    cache.kept(["user:2"]);
    wait("the stored watches go", || cache.keys("unstale:*:watched").is_empty());
    assert_eq!(daemon.metric("unstale_deletes_total"), 0.0);
}

#[test]
fn a_backlog_is_counted_as_unwatched_and_never_swept() {
    let (mysql, cache) = users::servers();
    let daemon = watching(&mysql, &cache, LONG).started();
    mysql.sql(&format!("INSERT INTO users (id) SELECT 1000 + n FROM {}", Database::numbers(300_000)));
    daemon.sync();
    assert!(daemon.metric("unstale_unwatched_keys_total") > 200_000.0);
    assert!(daemon.metric("unstale_watched_keys") < 80_000.0);
    assert_eq!(daemon.metric("unstale_sweeps_total"), 0.0);
}

/// Each write races a reader that is slower than the delay, while daemons die and lose their connections.
#[test]
fn chaos_with_readers_slower_than_the_delay_leaves_no_key_stale() {
    const WATCH: Duration = Duration::from_secs(4);
    let (mysql, cache) = users::servers();
    let mut daemons = [(); 2].map(|()| watching(&mysql, &cache, "4s").delay("50ms").started());
    let (is_running, turns) = (AtomicBool::new(true), AtomicU64::new(0));
    let race = |mut dice: fastrand::Rng| {
        let mut session = mysql.session();
        while is_running.load(Relaxed) {
            let id = turns.fetch_add(1, Relaxed) % 200 + 1;
            let began = Instant::now();
            let version = session.number(&format!("SELECT version FROM users WHERE id = {id}"));
            session.sql(&format!("UPDATE users SET version = version + 1 WHERE id = {id}"));
            sleep_ms(dice.u64(100..1500));
            if began.elapsed() < WATCH / 2 {
                let _ = cache.try_ask::<()>(("SET", format!("user:{id}"), version));
            }
        }
    };
    let mut dice = fastrand::Rng::with_seed(knob("TEST_SEED").unwrap_or(1));
    thread::scope(|scope| {
        for _ in 0..12 {
            let (dice, race) = (dice.fork(), &race);
            scope.spawn(move || race(dice));
        }
        let faults = scope.spawn(|| {
            for fault in 0..knob("TEST_FAULTS").unwrap_or(8) {
                sleep_ms(1200);
                let daemon = &mut daemons[usize::from(daemons[1].role() == "active")];
                match fault % 4 {
                    0 => daemon.kill(),
                    1 => daemon.stop(),
                    2 => cache.run(("CLIENT", "KILL", "TYPE", "normal")),
                    _ => {
                        daemon.pause();
                        sleep_ms(1000);
                        daemon.resume();
                    }
                }
                if !daemon.is_running() {
                    daemon.start();
                }
            }
        });
        let outcome = faults.join();
        is_running.store(false, Relaxed);
        outcome.unwrap();
    });
    assert!(turns.into_inner() > 50);
    // Every value that a reader has stored is an old one.
    cache.gone(users::keys(1..=200));
    assert_eq!(daemons.iter().map(|daemon| daemon.metric("unstale_sweeps_total")).sum::<f64>(), 0.0);
}
