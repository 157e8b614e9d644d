//! Rare moments and odd set-ups in which a key could be left stale, or a signal could lie.

use std::time::Duration;

use crate::rig::{Cluster, Daemon, Flavour, Forwarder, Redis, sleep_ms, wait};
use crate::users::{self, TOUCH};

#[test]
fn the_first_sweep_waits_for_a_commit_that_was_logged_but_hidden_at_the_start() {
    let (mysql, cache) = (users::private(Flavour::main(), Flavour::main().gtid()), Redis::default());
    mysql.hide_commits();
    let before = mysql.position();
    std::thread::scope(|scope| {
        scope.spawn(|| mysql.sql(TOUCH));
        wait("the commit is logged", || mysql.position() != before);
        let _daemon = users::daemon(&mysql, &cache).unset("START_FROM").delay("50ms").started();
        sleep_ms(1000);
        cache.seed(["user:1"]);
        mysql.reveal_commits();
        cache.gone(["user:1"]);
    });
}

#[test]
fn a_start_that_outlasts_the_lease_does_not_lose_it() {
    let (mysql, cache) = users::servers();
    let link = Forwarder::to(mysql.port);
    link.delay(Duration::from_millis(100));
    let mut pair = [(); 2].map(|()| users::daemon(&mysql.via(link.port), &cache).unset("START_FROM"));
    cache.seed(["user:1"]);
    pair.iter_mut().for_each(Daemon::spawn);
    cache.gone_within(Duration::from_secs(40), ["user:1"]);
    assert!(pair.iter().all(|daemon| !daemon.log().contains("taking over")));
}

#[test]
fn an_address_that_refuses_new_connections_is_not_trusted_because_of_old_ones() {
    let (mysql, cache) = users::servers();
    let link = Forwarder::to(mysql.port);
    let daemon = users::daemon(&mysql.via(link.port), &cache).started();
    link.retarget(cache.port());
    wait("it is not ready", || daemon.get("/readyz").0 == 503);
    link.retarget(mysql.port);
    users::is_served_by(&daemon);
}

#[test]
fn a_primary_that_leaves_the_cluster_is_forgotten() {
    let (mysql, mut cluster) = (users::mysql(), Cluster::default());
    let spare = cluster.add_node(None);
    cluster.wait_until_whole();
    let daemon = users::daemon(&mysql, &cluster).started();
    let id: String = cluster.nodes[spare].ask(("CLUSTER", "MYID"));
    cluster.nodes[spare].process.kill();
    cluster.nodes[..spare].iter().for_each(|node| drop(node.try_ask::<()>(("CLUSTER", "FORGET", &id))));
    sleep_ms(1500);
    wait("it is whole again", || daemon.get("/sync?timeout=1s").0 == 200);
}

#[test]
fn a_full_redis_still_raises_a_generation_and_never_resets_it() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": {"bump": "generation"}}"#).delay("off").started();
    cache.run(("SET", "generation", 5));
    cache.run(("CONFIG", "SET", "maxmemory", 1));
    mysql.sql(TOUCH);
    daemon.sync();
    assert!(cache.ask::<u64>(("GET", "generation")) > 5);
}

#[test]
fn a_barred_key_holds_up_no_other_key_of_its_rule() {
    let (mysql, cache) = users::servers();
    let _daemon = users::daemon(&mysql, &cache).set("REDIS_URL", cache.account("+@all ~unstale:* ~user:1")).started();
    cache.seed(["user:1", "user:2"]);
    mysql.sql("UPDATE users SET version = 7 WHERE id <= 2");
    cache.gone(["user:1"]);
}

#[test]
fn a_bloom_filter_that_two_primaries_share_fails_open_and_shows() {
    let ((one, cache), other) = (users::servers(), users::private(Flavour::main(), &[]));
    other.sql("INSERT INTO users (id) VALUES (999)");
    let rules = r#"{"users": {"bloom": "ids", "item": "{id}", "capacity": 1000}}"#;
    let first = Daemon::new(&one, &cache, rules).delay("off").started();
    let script = first.lua("maybe");
    let admits = || cache.ask::<bool>(("EVAL", &script, 1, "ids", 999));
    wait("the filter is built", || !admits());
    let _second = Daemon::new(&other, &cache, rules).delay("off").started();
    first.shows("unstale_rules_broken", |broken| broken == 1.0);
    assert!(admits());
}

#[test]
fn a_grant_on_columns_is_refused_since_it_hides_foreign_keys() {
    let (mysql, cache) = (users::private(Flavour::main(), &[]), Redis::default());
    mysql.sql(
        "REVOKE SELECT ON *.* FROM unstale; GRANT SELECT ON rig.* TO unstale; GRANT SELECT (id) ON app.users TO unstale",
    );
    users::daemon(&mysql, &cache).refuses(&["app.users", "GRANT SELECT"]);
}

#[test]
fn a_redis_that_repeats_the_password_does_not_get_it_into_the_log() {
    let (mysql, cache) = (users::mysql(), Redis::with(&["--rename-command", "AUTH", ""]));
    let url = format!("redis://:hunter2@127.0.0.1:{}", cache.port());
    let outcome = users::daemon(&mysql, &cache).set("REDIS_URL", url).command(&["run"]);
    assert!(outcome.stderr.contains("password") && !outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
}

#[test]
fn an_account_that_does_not_exist_is_refused_whichever_plugin_mysql_pretends() {
    let (mysql, cache) = users::servers();
    for user in ["nobody", "unstal", "someone", "app", "cache", "admin"] {
        let url = format!("mysql://{user}:x@127.0.0.1:{}/app", mysql.port);
        users::daemon(&mysql, &cache).set("MYSQL_URL", url).refuses(&["UNSTALE_MYSQL_URL", "user"]);
    }
}

#[test]
fn a_daemon_that_is_cut_off_from_mysql_leaves_the_lease_to_one_that_is_not() {
    let (mysql, cache) = users::servers();
    let link = Forwarder::to(mysql.port);
    let _active = users::daemon(&mysql.via(link.port), &cache).set("NAME", "pair").started();
    let _standby = users::daemon(&mysql, &cache).set("NAME", "pair").started();
    link.cut();
    cache.seed(["user:1"]);
    mysql.sql(TOUCH);
    cache.gone_within(Duration::from_secs(40), ["user:1"]);
}

#[test]
fn a_mariadb_that_is_demoted_in_place_shows_and_is_swept_when_it_is_primary_again() {
    let (mysql, cache) = (users::private(Flavour::Mariadb, &["--log-slave-updates=OFF"]), Redis::default());
    let other = users::private(Flavour::Mariadb, &[]);
    let daemon = users::daemon(&mysql, &cache).started();
    let (file, offset) = other.position();
    mysql.sql(&format!(
        "SET GLOBAL read_only = ON; CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = 'root',
         MASTER_LOG_FILE = '{file}', MASTER_LOG_POS = {offset}; START SLAVE",
        other.port
    ));
    cache.seed(["user:1"]);
    wait("it is not ready", || daemon.get("/readyz").1.contains("log_slave_updates"));
    assert_eq!(daemon.get("/sync?timeout=100ms").0, 504);
    mysql.sql("STOP SLAVE; SET GLOBAL read_only = OFF");
    cache.gone(["user:1"]);
}

#[test]
fn a_narrow_sweep_that_meets_a_resharding_is_repeated_no_wider() {
    let (mysql, cluster) = (users::mysql(), Cluster::default());
    let daemon = Daemon::new(&mysql, &cluster, r#"{"users": {"match": "user:{id}:*"}}"#).delay("50ms").started();
    cluster.seed(["user:1:a", "user:2:a"]);
    cluster.begin_move(0, 0, 1);
    mysql.sql(TOUCH);
    cluster.gone(["user:1:a"]);
    sleep_ms(500);
    cluster.seed(["user:1:a"]);
    cluster.finish_move(0, 0, 1);
    cluster.gone(["user:1:a"]);
    daemon.settle();
    cluster.kept(["user:2:a"]);
}

#[test]
fn a_when_that_can_never_hold_is_refused() {
    let (mysql, cache) = users::servers();
    Daemon::new(&mysql, &cache, r#"{"users": {"key": "all", "when": {"version": ["true"]}}}"#).refuses(&["never"]);
}
