//! Very many rows under a counter or a Bloom filter cost Redis, and other rules, little.

use crate::rig::{Daemon, Database, command, wait};
use crate::users::{self, TOUCH};

#[test]
fn many_rows_raise_each_counter_only_a_few_times() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": {"bump": "generation:{version}"}}"#).delay("50ms").started();
    let counters = || (0..10).map(|n| format!("generation:{n}"));
    cache.ask_each::<()>(counters().map(|key| command(("SET", key, 0))));
    mysql
        .sql(&format!("INSERT INTO users SELECT 1000 + n, NULL, n % 10 FROM {} ORDER BY n", Database::numbers(50_000)));
    daemon.settle();
    for raised in cache.ask_each::<u64>(counters().map(|key| command(("GET", key)))) {
        assert!((2..500).contains(&raised), "{raised}");
    }
}

#[test]
fn many_items_for_a_filter_hold_up_sync_and_the_checkpoint_but_no_other_rule() {
    const ITEMS: u64 = 100_000;
    let (mysql, cache) = users::servers();
    mysql.sql("CREATE TABLE events (id INT)");
    let rules = r#"{"users": "user:{id}", "events": {"bloom": "ids", "item": "{id}", "error_rate": 1e-6}}"#;
    let mut daemon = Daemon::new(&mysql, &cache, rules).delay("50ms").started();
    let maybe = daemon.lua("maybe");
    let admits = |id: u64| cache.ask::<bool>(("EVAL", &maybe, 1, "ids", id));
    let bits = || cache.ask::<u64>(("BITCOUNT", "ids", 48, -1));
    daemon.settle();
    wait("the filter is built", || !admits(0));

    // Redis counts the filter's bits in the very script that finds the other rule's key gone.
    let count_if_gone = "return redis.call('EXISTS', 'user:1') == 0 and redis.call('BITCOUNT', 'ids', 48, -1)";
    cache.seed(["user:1"]);
    mysql.sql(&format!("BEGIN; INSERT INTO events SELECT n FROM {}; {TOUCH}; COMMIT", Database::numbers(ITEMS)));
    let mut by_then = None;
    wait("the key is gone", || {
        by_then = cache.ask::<Option<u64>>(("EVAL", count_if_gone, 0));
        by_then.is_some()
    });
    daemon.kill();
    daemon.start();
    daemon.sync();
    let at_sync = bits();
    daemon.settle();
    assert!(by_then < Some(at_sync) && at_sync == bits());
    wait("the filter is trusted", || !admits(0));
    assert!((1..=ITEMS).step_by(499).chain([ITEMS]).all(admits));
}
