//! SIGHUP reads the rules again.

use std::time::Duration;

use crate::rig::{Daemon, Forwarder, Scratch, sleep_ms, wait};
use crate::users::{self, TOUCH};

fn reload(daemon: &Daemon, files: &Scratch, rules: &str, answer: &str) {
    let said = daemon.log().matches(answer).count();
    files.write("rules.json", Daemon::fenced(rules));
    daemon.signal("HUP");
    wait(answer, || daemon.log().matches(answer).count() > said);
}

#[test]
fn new_rules_are_swept_faulty_ones_are_refused_and_removed_ones_end() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    let file = files.write("rules.json", Daemon::fenced(users::RULES));
    let mut daemon = users::daemon(&mysql, &cache)
        .unset("RULES")
        .unset("START_FROM")
        .set("RULES_FILE", file)
        .delay("50ms")
        .started();
    daemon.settle();
    // New rules go on from the stored checkpoint, which must know that the first sweep is over.
    sleep_ms(2500);
    cache.seed(["user:7", "v2:7"]);
    reload(&daemon, &files, r#"{"users": ["user:{id}", "v2:{id}"]}"#, "the new rules are in force");
    cache.gone(["v2:7"]);
    daemon.settle();
    cache.kept(["user:7"]);
    reload(&daemon, &files, r#"{"users": ["v2:{id}", "user:{id}"]}"#, "have not changed");
    for faulty in [r#"{"users": }"#, r#"{"users": "user:{nothing}"}"#] {
        reload(&daemon, &files, faulty, "the old ones stay in force");
        cache.seed(["v2:1"]);
        users::is_served_by(&daemon);
        cache.gone(["v2:1"]);
        daemon.settle();
    }
    reload(&daemon, &files, r#"{"users": "v2:{id}"}"#, "the new rules are in force");
    cache.seed(["user:1", "v2:1"]);
    mysql.sql(TOUCH);
    daemon.settle();
    cache.gone(["v2:1"]);
    cache.kept(["user:1"]);
    daemon.stop();
}

#[test]
fn no_change_is_missed_while_a_pair_reloads() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    let file = files.write("rules.json", Daemon::fenced(users::RULES));
    let pair = [(); 2].map(|()| users::daemon(&mysql, &cache).unset("RULES").set("RULES_FILE", &file).started());
    cache.seed(users::keys(1..=200));
    for id in 1..=100 {
        if id % 10 == 0 {
            files.write(
                "rules.json",
                Daemon::fenced(&format!(r#"{{"users": ["user:{{id}}", "v{}:{{id}}"]}}"#, id / 20)),
            );
            pair[id / 10 % 2].signal("HUP");
        }
        mysql.sql(&format!("UPDATE users SET version = 1 WHERE id = {id}"));
        assert_eq!(pair[id % 2].get("/sync?timeout=30s").0, 200);
        assert!(cache.present([format!("user:{id}")]).is_empty(), "{id}");
    }
    cache.kept(users::keys(101..=200));
    cache.seed(["v5:1"]);
    mysql.sql(TOUCH);
    cache.gone(["v5:1"]);
}

#[test]
fn a_changed_rule_is_swept_whatever_the_start_was_and_keeps_its_watches() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    let file = files.write("rules.json", Daemon::fenced(r#"{"users": {"key": "user:{id}", "columns": ["version"]}}"#));
    let daemon = users::daemon(&mysql, &cache).unset("RULES").set("RULES_FILE", file).set("WATCH_FOR", "12s");
    let daemon = daemon.delay("50ms").started();
    users::is_served_by(&daemon);
    // Until the checkpoint has passed the change, a replay would begin its watch again.
    sleep_ms(2500);
    reload(&daemon, &files, users::RULES, "the new rules are in force");
    cache.gone(["user:2"]);
    daemon.settle();
    cache.seed(["user:1"]);
    cache.gone(["user:1"]);
}

#[test]
fn sync_speaks_for_the_new_rules_from_the_signal_on() {
    let ((mysql, cache), files) = (users::servers(), Scratch::default());
    let (file, link) = (files.write("rules.json", Daemon::fenced(users::RULES)), Forwarder::to(mysql.port));
    let daemon = users::daemon(&mysql.via(link.port), &cache).unset("RULES").set("RULES_FILE", file).started();
    link.delay(Duration::from_millis(30));
    cache.seed(["v2:1"]);
    reload(&daemon, &files, r#"{"users": ["user:{id}", "v2:{id}"]}"#, "reading the rules again");
    mysql.sql(TOUCH);
    assert_eq!(daemon.get("/sync?timeout=30s").0, 200);
    assert!(cache.present(["v2:1"]).is_empty());
}
