//! The load that the daemon puts on MySQL, by its own queries and by the misses after a sweep. These tests bound a
//! rate from above, so a slow machine cannot fail them.

use std::time::Instant;

use crate::rig::{Cache, Daemon, Flavour, MySql, Redis, sleep_ms, wait};
use crate::users;

/// How many of `seeded` keys go per second, from `began` until a while from now.
fn deletes_per_second(cache: &Cache, seeded: usize, began: Instant) -> f64 {
    sleep_ms(2000);
    let deleted = seeded - cache.keys("user:*").len();
    assert!(deleted > 0, "the sweep stands still");
    deleted as f64 / began.elapsed().as_secs_f64()
}

fn a_sweep_slows_while_mysql_is_busy(flavour: Flavour) {
    let (mysql, cache) = (MySql::shared(flavour, users::TABLE), Redis::default());
    let daemon = users::daemon(&mysql, &cache).set("MAX_THREADS_RUNNING", 12).delay("off").started();
    cache.seed(users::keys(1..=20_000));
    let mut gate = mysql.session();
    gate.sql("DO GET_LOCK('gate', 0)");
    std::thread::scope(|scope| {
        for _ in 0..15 {
            scope.spawn(|| mysql.sql("DO GET_LOCK('gate', 60)"));
        }
        let waiting = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'DO GET_LOCK%'";
        wait("they all wait", || mysql.value(waiting) == "15");
        let began = Instant::now();
        mysql.sql("TRUNCATE users");
        let rate = deletes_per_second(&cache, 20_000, began);
        drop(gate);
        assert!(rate < 1200.0, "{rate}");
    });
    daemon.sync();
    assert_eq!(cache.keys("user:*").len(), 0);
}
on_flavours!(a_sweep_slows_while_mysql_is_busy: mysql57, mysql84, mariadb);

#[test]
fn a_first_sweep_begins_slowly_even_after_a_restart() {
    let (mysql, cache) = users::servers();
    cache.seed(users::keys(1..=10_000));
    let began = Instant::now();
    let mut daemon = users::daemon(&mysql, &cache).unset("START_FROM").delay("10m").started();
    daemon.stop();
    daemon.start();
    let rate = deletes_per_second(&cache, 10_000, began);
    // It starts at 500 a second, and doubles in four.
    assert!(rate < 600.0 * (began.elapsed().as_secs_f64() / 4.0).exp2(), "{rate}");
    daemon.sync();
    assert_eq!(cache.keys("user:*").len(), 0);
}

#[test]
fn the_sweep_for_a_new_column_is_gentle_holds_nothing_up_and_outlives_a_crash() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).set("SWEEP_RATE", 2000).delay("50ms").started();
    cache.seed(users::keys(1..=5000));
    let began = Instant::now();
    mysql.sql("ALTER TABLE users ADD active INT DEFAULT 1");
    daemon.sync();
    let (file, offset) = mysql.position();
    wait("the checkpoint passes it", || {
        daemon.get("/status").1.contains(&format!(r#""checkpoint":"{file}:{offset}""#))
    });
    assert!(deletes_per_second(&cache, 5000, began) < 60.0);
    assert_eq!((daemon.metric("unstale_lag_seconds"), daemon.metric("unstale_sweeps_pending") > 0.0), (0.0, true));

    daemon.kill();
    let _daemon = daemon.set("SWEEP_RATE", 400_000).started();
    cache.gone(users::keys(1..=5000));
}

#[test]
fn many_bloom_filters_take_few_connections_and_one_scan_each() {
    let tables: String = (0..60).map(|n| format!("CREATE TABLE t{n} SELECT n AS id FROM rig.thousand;")).collect();
    let (mysql, cache) = (MySql::private(Flavour::main(), &[], &tables), Redis::default());
    let rule = |n| format!(r#""t{n}": {{"bloom": "ids{n}", "item": "{{id}}", "capacity": 2000}}"#);
    let rules = format!("{{{}}}", (0..60).map(rule).collect::<Vec<_>>().join(","));
    let daemon = Daemon::new(&mysql, &cache, &rules).started();
    let builds = r#"unstale_queries_total{kind="bloom"}"#;
    daemon.shows(builds, |builds| builds >= 60.0);
    daemon.settle();
    sleep_ms(1000);
    assert_eq!((daemon.metric(builds), cache.keys("ids*").len()), (60.0, 60));
    let most = &mysql.sql("SHOW GLOBAL STATUS LIKE 'Max_used_connections'")[0][1];
    assert!(String::from_utf8_lossy(most.as_deref().unwrap()).parse::<u32>().unwrap() <= 16);
}
