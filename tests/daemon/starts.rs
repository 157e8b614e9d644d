//! Starts without a checkpoint: which keep the cache, and which cannot.

use crate::commands::ends;
use crate::rig::{Daemon, wait};
use crate::users::{self, TOUCH};

#[test]
fn an_evicted_checkpoint_is_no_first_start() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).started();
    daemon.stop();
    cache.run(("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", 1));
    wait("all is evicted", || cache.ask::<u64>("DBSIZE") == 0);
    cache.run(("CONFIG", "SET", "maxmemory", 0));
    users::change_one(&mysql, &cache);
    daemon.start();
    cache.gone(["user:1"]);
    assert!(daemon.log().contains("unstale adopt"));

    // With a checkpoint there, a new rule still starts from now.
    daemon.settle();
    daemon.stop();
    cache.seed(["mail:a"]);
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": ["user:{id}", "mail:{email}"]}"#).delay("50ms").started();
    daemon.settle();
    cache.kept(["mail:a"]);
}

#[test]
fn adopt_keeps_a_warm_cache_and_never_skips_a_change_after_it() {
    let (mysql, cache) = users::servers();
    cache.seed(["user:1", "user:2", "version:1", "version:2"]);
    let daemon = users::daemon(&mysql, &cache).unset("START_FROM");
    ends(&daemon, &["adopt", "--dry-run"], 0, &["Would adopt"]);
    assert_eq!(cache.keys("unstale:*"), [""; 0]);
    ends(&daemon, &["adopt"], 0, &["Adopted"]);
    mysql.sql(TOUCH);
    ends(&daemon, &["adopt"], 0, &["nothing to adopt"]);

    let wider = Daemon::new(&mysql, &cache, r#"{"users": ["user:{id}", "version:{id}"]}"#).unset("START_FROM");
    ends(&wider, &["adopt"], 0, &["1 rule"]);
    let wider = wider.delay("50ms").started();
    cache.gone(["user:1", "version:1"]);
    wider.settle();
    cache.kept(["user:2", "version:2"]);
}
