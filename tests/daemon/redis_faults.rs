//! A Redis that is down, behind, full, flushed, loading, read-only, silent or strict needs no restart.

use crate::rig::{Daemon, Forwarder, Redis, Scratch, Sentinel, sleep_ms, wait};
use crate::users::{self, TOUCH, recovered};

#[test]
fn deletes_wait_out_an_outage() {
    let (mysql, mut cache) = (users::mysql(), Redis::durable());
    let daemon = users::daemon(&mysql, &cache).started();
    cache.seed(["user:1", "user:2"]);
    cache.process.kill();
    mysql.sql(TOUCH);
    daemon.shows("unstale_lag_seconds", |lag| lag >= 2.0);
    assert_eq!((daemon.get("/healthz").0, daemon.get("/readyz").0), (200, 503));
    assert!(daemon.get("/readyz").1.to_lowercase().contains("redis"));
    assert_eq!(daemon.metric(r#"unstale_up{target="redis"}"#), 0.0);
    assert!(daemon.metric(r#"unstale_retries_total{target="redis"}"#) >= 1.0);
    cache.start();
    recovered("Redis restarted", users::only_that_one_goes(&daemon));
    daemon.shows("unstale_lag_seconds", |lag| lag == 0.0);
}

#[test]
fn it_starts_before_redis_and_stops_without_it() {
    let (mysql, mut cache) = users::servers();
    cache.process.kill();
    let mut daemon = users::daemon(&mysql, &cache);
    daemon.spawn();
    daemon.shows(r#"unstale_retries_total{target="redis"}"#, |retries| retries >= 1.0);
    cache.start();
    daemon.ready();
    users::is_served_by(&daemon);
    cache.process.pause();
    mysql.sql(TOUCH);
    daemon.stop();
}

#[test]
fn an_older_snapshot_rewinds_the_daemon() {
    let (mysql, mut cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    cache.seed(["user:1", "user:2"]);
    cache.run("SAVE");
    mysql.sql(TOUCH);
    daemon.settle();
    // Long enough for the checkpoint to pass the change.
    sleep_ms(2000);
    cache.process.kill();
    cache.start();
    recovered("Redis restored from a snapshot", users::only_that_one_goes(&daemon));
}

#[test]
fn a_snapshot_from_before_the_first_start_is_swept() {
    let (mysql, mut cache) = users::servers();
    cache.seed(["user:1"]);
    cache.run("SAVE");
    let daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    mysql.sql(TOUCH);
    daemon.settle();
    sleep_ms(2000);
    cache.process.kill();
    cache.start();
    cache.gone(["user:1"]);
}

#[test]
fn a_full_redis_still_gets_its_deletes() {
    let (mysql, cache) = users::servers();
    let _daemon = users::daemon(&mysql, &cache).started();
    cache.seed(["user:1", "user:2"]);
    cache.run(("CONFIG", "SET", "maxmemory", 1));
    // Longer than the lease, which cannot be renewed.
    sleep_ms(4000);
    mysql.sql(TOUCH);
    recovered("Redis full", cache.gone(["user:1"]));
    cache.kept(["user:2"]);
    mysql.sql("TRUNCATE users");
    cache.gone(["user:2"]);
}

#[test]
fn a_flushed_redis_gets_its_checkpoint_back() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).started();
    cache.run("FLUSHALL");
    daemon.fence();
    wait("the checkpoint is written again", || !cache.keys("unstale:*").is_empty());
    sleep_ms(2000);
    daemon.kill();
    users::change_one(&mysql, &cache);
    daemon.start();
    users::only_that_one_goes(&daemon);
}

#[test]
fn a_redis_that_is_loading_is_waited_for() {
    let (mysql, mut cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).started();
    cache.seed(users::keys(1..=3000));
    cache.run("SAVE");
    cache.process.kill();
    mysql.sql(TOUCH);
    cache
        .options
        .extend(["--key-load-delay", "1000", "--loading-process-events-interval-bytes", "1024"].map(Into::into));
    cache.spawn();
    wait("Redis says that it is loading", || cache.try_ask::<()>("PING").is_err_and(|it| it.code() == Some("LOADING")));
    users::only_that_one_goes(&daemon);
}

#[test]
fn a_redis_that_refuses_writes_for_a_while_is_waited_for() {
    let ((mysql, cache), nobody) = (users::servers(), crate::rig::Port::claim());
    let daemon = users::daemon(&mysql, &cache).started();
    let port = nobody.number.to_string();
    for (failure, refuse, accept) in [
        ("Redis read-only", &["REPLICAOF", "127.0.0.1", &port][..], &["REPLICAOF", "NO", "ONE"][..]),
        (
            "Redis short of replicas",
            &["CONFIG", "SET", "min-replicas-to-write", "1"],
            &["CONFIG", "SET", "min-replicas-to-write", "0"],
        ),
    ] {
        cache.seed(["user:1", "user:2"]);
        cache.run(refuse);
        mysql.sql(TOUCH);
        daemon.shows("unstale_lag_seconds", |lag| lag >= 1.5);
        assert_eq!(daemon.get("/readyz").0, 503);
        cache.run(accept);
        recovered(failure, users::only_that_one_goes(&daemon));
        daemon.settle();
    }
}

#[test]
fn a_demoted_master_behind_one_address_is_left_for_the_new_one() {
    let ((mysql, old), new) = (users::servers(), Redis::default());
    let address = Forwarder::to(old.port());
    let mut daemon = users::daemon(&mysql, &crate::rig::Cache::Single(address.port)).started();
    new.follow(old.port());
    new.run(("REPLICAOF", "NO", "ONE"));
    old.follow(new.port());
    address.retarget(new.port());
    daemon.cache = new.clone();
    recovered("Redis demoted", users::is_served_by(&daemon));
}

#[test]
fn a_connection_that_goes_silent_is_replaced() {
    let (mysql, cache) = users::servers();
    let link = Forwarder::to(cache.port());
    let daemon = users::daemon(&mysql, &cache).set("REDIS_URL", format!("redis://127.0.0.1:{}", link.port)).started();
    link.silence();
    users::change_one(&mysql, &cache);
    daemon.shows("unstale_lag_seconds", |lag| lag >= 1.0);
    users::only_that_one_goes(&daemon);
    link.silence();
    recovered("Redis connection silent", users::is_served_by(&daemon));
}

#[test]
fn flushed_scripts_are_sent_again() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    cache.run(("SCRIPT", "FLUSH"));
    users::is_served_by(&daemon);
    daemon.settle();
    daemon.stop();
    cache.seed(["user:1"]);
    daemon.start();
    daemon.settle();
    cache.kept(["user:1"]);
}

#[test]
fn a_refused_key_holds_up_no_other_rule_and_is_made_good() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": ["mail:{email}", "user:{id}"]}"#)
        .set("REDIS_URL", cache.account("~* +@all"))
        .started();
    cache.seed(["user:1", "mail:u1@example.com"]);
    cache.run(("ACL", "SETUSER", "daemon", "resetkeys", "~user:*", "~fence:*", "~unstale:*"));
    mysql.sql(TOUCH);
    cache.gone(["user:1"]);
    daemon.fence();
    daemon.shows("unstale_rules_broken", |broken| broken == 1.0);
    cache.run(("ACL", "SETUSER", "daemon", "allkeys"));
    recovered("Redis refused a rule's keys", cache.gone(["mail:u1@example.com"]));
    daemon.shows("unstale_rules_broken", |broken| broken == 0.0);
}

#[test]
fn a_checkpoint_that_cannot_be_written_holds_up_no_delete() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).set("REDIS_URL", cache.account("~* +@all")).started();
    cache.run(("ACL", "SETUSER", "daemon", "resetkeys", "~user:*"));
    daemon.shows("unstale_checkpoint_age_seconds", |age| age >= 4.0);
    users::change_one(&mysql, &cache);
    cache.gone(["user:1"]);
    cache.run(("ACL", "SETUSER", "daemon", "allkeys"));
    daemon.shows("unstale_checkpoint_age_seconds", |age| age < 3.0);
}

/// What the docs give as the least that the daemon's Redis user needs, beside the rules' own keys.
pub const LEAST_ACL: &str = "~unstale:* +unlink +scan +eval +hget +hset +hdel +hgetall +pexpire +sadd +sscan +select +cluster|nodes +asking \
     +type +pttl +info";
/// What the docs add for the watch.
pub const WATCH_ACL: &str = "+get +strlen +hlen +hkeys +hstrlen +client|tracking +subscribe &__redis__:invalidate";
/// What the first release's docs gave. It must go on working.
pub const FIRST_ACL: &str =
    "~unstale:* +unlink +scan +eval +hget +hset +hdel +hgetall +pexpire +sadd +sscan +select +cluster|nodes +asking";

#[test]
fn the_least_acl_is_enough() {
    let (mysql, cache) = users::servers();
    let mut daemon = Daemon::new(&mysql, &cache, r#"{"users": ["user:{id}", "mail:{email}"]}"#)
        .set("REDIS_URL", cache.account(&format!("{LEAST_ACL} ~user:* ~mail:* ~fence:*")))
        .unset("START_FROM")
        .delay("50ms")
        .started();
    mysql.sql("INSERT INTO users (id, email) VALUES (999, 'a:b')");
    daemon.settle();
    daemon.stop();
    daemon.start();
    users::is_served_by(&daemon);
    cache.seed(["mail:a:b"]);
    mysql.sql("TRUNCATE users");
    cache.gone(["user:2", "mail:a:b"]);
    daemon.stop();
    // The client library introduces itself with CLIENT SETINFO, and does without.
    let refusals: Vec<Vec<redis::Value>> = cache.ask(("ACL", "LOG"));
    let refusals =
        refusals.iter().map(|entry| format!("{entry:?}")).filter(|entry| !entry.contains("client|setinfo\"'"));
    assert_eq!(refusals.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_rotated_password_is_read_from_its_file() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    let url = cache.account("~* +@all");
    let daemon =
        users::daemon(&mysql, &cache).unset("REDIS_URL").set("REDIS_URL_FILE", files.write("url", &url)).started();
    cache.run(("ACL", "SETUSER", "daemon", "resetpass", ">rotated"));
    cache.run(("CLIENT", "KILL", "USER", "daemon"));
    users::change_one(&mysql, &cache);
    daemon.shows("unstale_lag_seconds", |lag| lag >= 1.0);
    files.write("url", url.replace("s3cr3t", "rotated"));
    recovered("Redis password rotated", users::only_that_one_goes(&daemon));
}

#[test]
fn sentinel_promotes_a_replica_that_missed_deletes() {
    let (mysql, mut group) = (users::mysql(), Sentinel::default());
    let mut daemon = users::daemon(&mysql, &group.master).set("REDIS_URL", group.url()).delay("50ms").started();
    group.master.seed(["user:1", "user:2"]);
    group.master.replicated();
    group.link.silence();
    mysql.sql(TOUCH);
    daemon.settle();
    sleep_ms(2000);
    group.replica.kept(["user:1"]);
    group.master.process.kill();
    daemon.cache = group.replica.clone();
    recovered("Sentinel failover, its 2 s of detection included", users::only_that_one_goes(&daemon));
}

#[test]
fn sentinel_is_followed_while_the_old_master_stays_up() {
    let (mysql, group, dead) = (users::mysql(), Sentinel::default(), crate::rig::Port::claim());
    let url = group.url().replace("://", &format!("://127.0.0.1:{},", dead.number));
    let mut daemon = users::daemon(&mysql, &group.master).set("REDIS_URL", url).started();
    group.master.replicated();
    group.sentinel.run(("SENTINEL", "FAILOVER", "main"));
    wait("the replica is promoted", || group.replica.info().contains("role:master"));
    daemon.cache = group.replica.clone();
    recovered("Sentinel switchover", users::is_served_by(&daemon));
}
