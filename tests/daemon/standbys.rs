//! Two daemons with the same name and rules: one works, and the other takes over with nothing lost.

use crate::rig::{Cache, Daemon, Database, Flavour, Redis, sleep_ms, wait};
use crate::users::{self, TOUCH, recovered};

fn pair(mysql: &Database, cache: &Cache, delay: &str) -> (Daemon, Daemon) {
    let [active, standby] = [(); 2].map(|()| users::daemon(mysql, cache).delay(delay).started());
    assert_eq!([active.role(), standby.role()], ["active", "standby"]);
    assert_eq!([active.metric("unstale_active"), standby.metric("unstale_active")], [1.0, 0.0]);
    (active, standby)
}

#[test]
fn a_standby_deletes_nothing_and_keeps_standing_by() {
    let (mysql, cache) = users::servers();
    let (active, standby) = pair(&mysql, &cache, "50ms");
    users::is_served_by(&active);
    // Longer than the lease.
    sleep_ms(4000);
    assert_eq!([active.role(), standby.role()], ["active", "standby"]);
    assert_eq!(standby.metric("unstale_deletes_total"), 0.0);
}

#[test]
fn a_standby_takes_over_after_a_crash() {
    let (mysql, cache) = users::servers();
    let (mut active, standby) = pair(&mysql, &cache, "1s");
    active.kill();
    recovered("daemon crashed, with a standby", users::is_served_by(&standby));
    assert_eq!(standby.role(), "active");
}

#[test]
fn a_standby_takes_over_after_a_stop_and_sends_the_second_deletes() {
    let (mysql, cache) = users::servers();
    let (mut active, standby) = pair(&mysql, &cache, "10m");
    users::write_back_after_first_delete(&active);
    active.signal("TERM");
    recovered("daemon stopped, with a standby", users::only_that_one_goes(&standby));
    assert_eq!((active.exit_code(), standby.role().as_str()), (Some(0), "active"));
}

#[test]
fn a_paused_daemon_that_lost_the_lease_does_no_harm() {
    let (mysql, cache) = users::servers();
    let (sleeper, mut successor) = pair(&mysql, &cache, "50ms");
    sleeper.pause();
    recovered("daemon frozen, with a standby", users::is_served_by(&successor));
    successor.settle();
    sleeper.resume();
    wait("the sleeper stands by", || sleeper.role() == "standby");
    assert_eq!(successor.role(), "active");

    // The checkpoint is still sound, and the sleeper fit to take over.
    successor.stop();
    users::is_served_by(&sleeper);
    assert_eq!(sleeper.metric("unstale_sweeps_total"), 0.0);
}

#[test]
fn a_lone_daemon_paused_past_its_lease_and_its_timeouts_goes_on() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).started();
    daemon.pause();
    users::change_one(&mysql, &cache);
    sleep_ms(6000);
    daemon.resume();
    users::only_that_one_goes(&daemon);
    assert_eq!((daemon.role().as_str(), daemon.get("/healthz").0), ("active", 200));
}

#[test]
fn a_standby_answers_sync_from_the_active_daemons_progress() {
    let (mysql, cache) = users::servers();
    let link = crate::rig::Forwarder::to(mysql.port);
    let named = |port| users::daemon(&mysql.via(port), &cache).set("NAME", "pair").delay("off").started();
    let (_active, standby) = (named(link.port), named(mysql.port));
    for _ in 0..3 {
        users::change_one(&mysql, &cache);
        assert_eq!(standby.get("/sync?timeout=30s").0, 200);
        assert!(cache.present(["user:1"]).is_empty());
    }
    // The active daemon keeps its lease, but cannot delete. Only by taking over may the standby say yes.
    link.cut();
    users::change_one(&mysql, &cache);
    let status = standby.get("/sync?timeout=300ms").0;
    let has_taken_over = standby.log().contains("taking over") && cache.present(["user:1"]).is_empty();
    assert!(status == 504 || status == 200 && has_taken_over, "/sync answers {status}");
}

#[test]
fn the_name_decides_who_stands_by_for_whom() {
    let (mysql, cache) = users::servers();
    let link = crate::rig::Forwarder::to(mysql.port);
    let named = |name, port| users::daemon(&mysql.via(port), &cache).set("NAME", name).started();
    let daemons = [named("a", mysql.port), named("b", mysql.port), named("a", link.port)];
    assert_eq!(daemons.each_ref().map(Daemon::role), ["active", "active", "standby"]);
}

fn daemons_of_two_servers_run_side_by_side_under_one_name(flavour: Flavour) {
    // MariaDB knows a server only by this number, which is seldom changed.
    let (servers, cache) = ([(); 2].map(|()| users::private(flavour, &["--server-id=1"])), Redis::default());
    let named = |server| users::daemon(server, &cache).set("NAME", "sidecar").delay("50ms");
    let (first, mut second) = (named(&servers[0]).started(), named(&servers[1]));
    second.spawn();
    wait("it says why it is not ready", || second.get("/readyz").1.contains("names collide"));
    users::change_one(&servers[1], &cache);
    cache.gone(["user:1"]);
    second.settle();
    second.stop();
    second.start();
    assert_eq!([first.role(), second.role()], ["active", "active"]);
    users::is_served_by(&first);
    users::is_served_by(&second);
    assert_eq!(first.metric("unstale_sweeps_total") + second.metric("unstale_sweeps_total"), 0.0);
}
on_flavours!(daemons_of_two_servers_run_side_by_side_under_one_name: mysql84, mariadb);

#[test]
fn a_daemon_that_saw_a_failover_first_stands_by_again_once_the_other_has_followed() {
    let ((old, cache), new) = (users::servers(), users::private(Flavour::main(), &[]));
    let link = crate::rig::Forwarder::to(old.port);
    let slow = users::daemon(&new.via(link.port), &cache).set("NAME", "pair").started();
    let quick = users::daemon(&new, &cache).set("NAME", "pair").started();
    assert_eq!(quick.role(), "active");
    link.retarget(new.port);
    wait("it stands by", || quick.role() == "standby");
    slow.settle();
    users::is_served_by(&slow);
}

#[test]
fn the_roles_hold_while_redis_evicts_the_lease() {
    let (mysql, cache) = users::servers();
    let (mut active, standby) = pair(&mysql, &cache, "50ms");
    cache.run(("CONFIG", "SET", "maxmemory-policy", "volatile-ttl", "maxmemory", 1));
    sleep_ms(5000);
    assert!(!cache.info().contains("evicted_keys:0\r") && !standby.log().contains("taking over"));
    mysql.sql(TOUCH);
    standby.sync();
    active.kill();
    wait("the standby takes over", || standby.role() == "active");
}

/// How many statements read the columns of the rules' tables, as a schema's load does.
fn schema_reads(mysql: &Database) -> u64 {
    mysql
        .value(
            "SELECT VARIABLE_VALUE FROM information_schema.GLOBAL_STATUS WHERE VARIABLE_NAME = 'Com_show_create_table'",
        )
        .parse()
        .unwrap()
}

#[test]
fn mariadb_is_not_asked_for_the_schema_again_after_a_takeover_or_a_broken_connection() {
    let (mysql, cache) = (users::private(Flavour::named("mariadb"), &[]), Redis::default());
    let (mut active, standby) = pair(&mysql, &cache, "50ms");
    // The standby must follow this, or it would take the new first column for the id.
    mysql.sql("ALTER TABLE users MODIFY version INT NOT NULL DEFAULT 0 FIRST, MODIFY id INT AFTER email");
    active.settle();
    let (_, offset) = mysql.position();
    let checkpoint = cache.keys("unstale:*:checkpoint").remove(0);
    wait("it is saved", || cache.ask::<Vec<String>>(("HVALS", &checkpoint)).concat().contains(&format!(":{offset},")));
    let before = schema_reads(&mysql);

    active.kill();
    users::is_served_by(&standby);
    cache.run(("CLIENT", "KILL", "TYPE", "normal"));
    users::is_served_by(&standby);
    assert_eq!(schema_reads(&mysql), before);
}

#[test]
fn a_standby_takes_over_with_unlogged_ddl_that_the_active_daemon_had_found() {
    let (mysql, cache) = users::servers();
    let (mut active, standby) = pair(&mysql, &cache, "50ms");
    // The two integers trade places, so a row still fits the old schema.
    mysql.sql(
        "SET sql_log_bin = 0; ALTER TABLE users MODIFY version INT NOT NULL DEFAULT 0 FIRST, MODIFY id INT AFTER email",
    );
    active.shows(r#"unstale_sweeps_total{reason="unlogged_ddl"}"#, |sweeps| sweeps > 0.0);
    active.settle();
    active.stop();
    cache.seed(["user:7"]);
    mysql.sql("UPDATE users SET version = 99 WHERE id = 7");
    cache.gone(["user:7"]);
    assert_eq!(standby.role(), "active");
}

#[test]
fn a_lease_that_names_no_renewal_is_waited_out_without_flooding_redis() {
    let (mysql, cache) = users::servers();
    users::daemon(&mysql, &cache).started().kill();
    // As release 0.1 holds it.
    for lease in cache.keys("unstale:*lease*") {
        cache.run(("HDEL", &lease, "renewed"));
        cache.run(("HSET", &lease, "holder", 1));
        cache.run(("PERSIST", &lease));
    }
    let standby = users::daemon(&mysql, &cache).started();
    cache.run(("CONFIG", "RESETSTAT"));
    let began = std::time::Instant::now();
    sleep_ms(1500);
    let stats: String = cache.ask(("INFO", "commandstats"));
    let calls: f64 = stats.split("cmdstat_eval:calls=").nth(1).unwrap().split(',').next().unwrap().parse().unwrap();
    assert!(calls < 50.0 * began.elapsed().as_secs_f64(), "{calls} calls");
    assert_eq!(standby.role(), "standby");
}
