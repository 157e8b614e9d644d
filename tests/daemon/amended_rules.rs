//! A rule that gains `columns`, `value` or the like goes on from its old checkpoint, since the old rule deleted at
//! least as much.

use crate::rig::Daemon;
use crate::users;

const WITH_COLUMNS: &str = r#"{"users": {"key": "user:{id}", "columns": ["version"]}}"#;
const WITH_ALL: &str = r#"{"users": {"key": "user:{id}", "columns": ["version"], "when": {"id": [1, 2]},
    "value": "SELECT version FROM users WHERE id = :id", "ttl": "1h"}}"#;

/// Stops it, and gives it other rules, for which a start without a checkpoint sweeps.
fn amended(mut daemon: Daemon, rules: &str) -> Daemon {
    daemon.stop();
    daemon.unset("START_FROM").set("RULES", Daemon::fenced(rules))
}

#[test]
fn a_narrower_rule_sweeps_nothing_and_misses_nothing() {
    let (mysql, cache) = users::servers();
    let mut daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    for rules in [WITH_COLUMNS, WITH_ALL] {
        daemon = amended(daemon, rules);
        users::change_one(&mysql, &cache);
        daemon.start();
        users::only_that_one_goes(&daemon);
        assert_eq!(daemon.metric("unstale_sweeps_total"), 0.0);
    }
}

#[test]
fn a_wider_rule_sweeps() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, WITH_COLUMNS).delay("50ms").started();
    cache.seed(["user:2"]);
    let _daemon = amended(daemon, users::RULES).started();
    cache.gone(["user:2"]);
}

#[test]
fn what_a_rule_gains_is_validated() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    let daemon = amended(daemon, &WITH_COLUMNS.replace("version", "verison"));
    daemon.refuses(&["verison"]);
    assert_eq!(daemon.command(&["sweep"]).code, Some(2));
}

#[test]
fn the_old_rules_unfinished_sweep_is_still_owed() {
    let (mysql, cache) = users::servers();
    cache.seed(users::keys(1..=200));
    let mut daemon = users::daemon(&mysql, &cache).unset("START_FROM").set("SWEEP_RATE", 1).started();
    daemon.kill();
    let _daemon = daemon.set("RULES", Daemon::fenced(WITH_COLUMNS)).unset("SWEEP_RATE").started();
    cache.gone(users::keys(1..=200));
}

#[test]
fn the_old_rules_watches_and_values_with_a_colon_are_kept() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::with_defaults(&mysql, &cache, r#"{"users": "mail:{email}"}"#).delay("50ms").started();
    mysql.sql("UPDATE users SET email = 'a:b' WHERE id = 2; UPDATE users SET email = 'c' WHERE id = 2");
    daemon.settle();
    let mut daemon = amended(daemon, r#"{"users": {"key": "mail:{email}", "columns": ["version"]}}"#).started();
    daemon.shows("unstale_watched_keys", |keys| keys >= 3.0);

    daemon.stop();
    cache.seed(["mail:a:b", "mail:a:c"]);
    assert_eq!(daemon.command(&["sweep"]).code, Some(0));
    assert_eq!(cache.keys("mail:*"), ["mail:a:c"]);
}
