//! What fits a rule and is no cache, or is a counter: neither may be lost.

use crate::commands::ends;
use crate::redis_faults::{FIRST_ACL, LEAST_ACL};
use crate::rig::{Cache, Daemon, Redis, wait};
use crate::users::{self, TOUCH};

const BY_EMAIL: &str = r#"{"users": ["mail:{email}", "user:{id}"]}"#;
const DATA: [&str; 4] = ["mail:outbox", "mail:seen", "mail:ranks", "mail:events"];
const CACHED: [&str; 3] = ["mail:ann", "mail:bob", "user:1"];

fn fill(cache: &Cache) {
    cache.run(("RPUSH", DATA[0], "job"));
    cache.run(("SADD", DATA[1], 1));
    cache.run(("ZADD", DATA[2], 1, 1));
    cache.run(("XADD", DATA[3], "*", "a", 1));
    cache.seed([CACHED[0]]);
    cache.run(("HSET", CACHED[1], "id", 2));
    cache.run(("SADD", CACHED[2], 1));
}

#[test]
fn a_sweep_spares_what_may_be_a_queue_under_any_account() {
    for acl in [LEAST_ACL, FIRST_ACL] {
        let (mysql, cache) = users::servers();
        fill(&cache);
        cache.seed((0..3000).map(|n| format!("mail:{n}")));
        let url = cache.account(&format!("{acl} ~*"));
        let daemon = Daemon::new(&mysql, &cache, BY_EMAIL).set("REDIS_URL", url).delay("50ms").started();
        mysql.sql("TRUNCATE users");
        daemon.settle();
        cache.gone(CACHED);
        cache.kept(DATA);
        assert_eq!((cache.keys("mail:*").len(), daemon.metric("unstale_rules_broken")), (DATA.len(), 1.0));
    }
}

#[test]
fn a_spared_key_shows_until_it_is_protected_expires_or_has_its_type_in_the_rule() {
    let (mysql, cache) = users::servers();
    fill(&cache);
    let mut daemon = Daemon::new(&mysql, &cache, BY_EMAIL).unset("START_FROM").delay("50ms");
    ends(&daemon, &["check"], 1, &["UNSTALE_PROTECT", "\"type\""]);
    ends(&daemon, &["sweep"], 1, &["were not deleted"]);
    daemon.start();
    daemon.settle();
    daemon.stop();
    daemon.start();
    daemon.settle();
    cache.kept(DATA);
    assert_eq!(daemon.metric("unstale_rules_broken"), 1.0);

    daemon.stop();
    cache.seed(["mail:ann"]);
    cache.run(("EXPIRE", "mail:ranks", 999));
    let daemon = daemon.set("PROTECT", "mail:outbox,mail:events,mail:seen").started();
    daemon.shows("unstale_rules_broken", |broken| broken == 0.0);
    assert_eq!(cache.keys("mail:*"), ["mail:ann", "mail:events", "mail:outbox", "mail:seen"]);
    ends(&daemon, &["check"], 0, &[]);

    let typed = Daemon::new(&mysql, &cache, r#"{"users": {"key": "mail:{email}", "type": "set"}}"#);
    ends(&typed.set("PROTECT", "mail:outbox,mail:events"), &["sweep"], 0, &["Swept 2 keys"]);
    assert_eq!(cache.keys("mail:*"), ["mail:events", "mail:outbox"]);
}

#[test]
fn a_refused_look_at_spared_keys_holds_up_no_delete() {
    let (mysql, cache) = users::servers();
    fill(&cache);
    let url = cache.account(&format!("{LEAST_ACL} ~*"));
    let daemon =
        Daemon::new(&mysql, &cache, BY_EMAIL).set("REDIS_URL", url).unset("START_FROM").delay("50ms").started();
    daemon.settle();
    crate::rig::sleep_ms(2500);
    cache.run(("ACL", "SETUSER", "daemon", "-scan"));
    cache.run(("CLIENT", "KILL", "USER", "daemon"));
    users::is_served_by(&daemon);
    let retries = daemon.metric("unstale_retries_total");
    crate::rig::sleep_ms(1500);
    assert_eq!(daemon.metric("unstale_retries_total"), retries);
}

#[test]
fn a_star_is_text_too_unless_a_changed_row_names_the_rest() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": {"match": "user:{id}:*"}}"#).delay("50ms").started();
    cache.run(("SADD", "user:1:friends", 2));
    cache.run(("RPUSH", "user:7:outbox", "job"));
    mysql.sql(&format!("{TOUCH}; TRUNCATE users"));
    daemon.settle();
    assert_eq!(cache.keys("user:*"), ["user:7:outbox"]);
}

fn a_counter_survives_a_full_redis_and_a_refused_incr(server: &str) {
    let (mysql, cache) = (users::mysql(), Redis::named(server, &[]));
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": {"bump": "generation"}}"#)
        .set("REDIS_URL", cache.account("+@all ~*"))
        .delay("off")
        .started();
    let generation = || cache.ask::<Option<u64>>(("GET", "generation"));
    cache.run(("SET", "generation", 5));
    cache.run(("CONFIG", "SET", "maxmemory", 1));
    mysql.sql(TOUCH);
    daemon.sync();
    assert_eq!(generation(), Some(6));

    cache.run(("CONFIG", "SET", "maxmemory", 0));
    cache.run(("ACL", "SETUSER", "daemon", "-incr"));
    mysql.sql(TOUCH);
    daemon.shows("unstale_rules_broken", |broken| broken == 1.0);
    assert_eq!(generation(), Some(6));
    cache.run(("ACL", "SETUSER", "daemon", "+incr"));
    wait("it is raised", || generation() > Some(6));

    daemon.settle();
    cache.run(("SET", "generation", "no number"));
    mysql.sql(TOUCH);
    cache.gone(["generation"]);
}

#[test]
fn a_counter_survives_on_the_latest_redis() {
    a_counter_survives_a_full_redis_and_a_refused_incr("redis");
}

#[test]
fn a_counter_survives_on_redis6() {
    a_counter_survives_a_full_redis_and_a_refused_incr("redis6");
}

#[test]
fn an_audit_that_compared_nothing_does_not_pass() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache);
    ends(&daemon, &["audit"], 0, &[]);
    cache.seed(users::keys(1..=50));
    ends(&daemon, &["audit"], 1, &["Nothing was compared", "\"value\""]);
}
