//! `members` rules: sets that list the keys to delete.

use crate::commands::ends;
use crate::redis_faults::LEAST_ACL;
use crate::rig::{Cache, Cluster, Daemon, Database, Flavour, MySql, Redis, command, sleep_ms};
use crate::users::{self, TOUCH};

const RULES: &str = r#"{"users": {"members": "tag:{id}"}}"#;

fn cache_under(cache: &Cache, set: &str, keys: &[impl AsRef<str>]) {
    cache.seed(keys.iter().map(|key| key.as_ref()));
    cache.ask_each::<()>(keys.iter().map(|key| command(("SADD", set, key.as_ref()))));
}

fn sets_of_any_size_and_both_types_are_emptied(mysql: &Database, cache: &Cache) {
    let daemon = Daemon::new(mysql, cache, RULES).set("PROTECT", "lock:*").delay("50ms").started();
    let many: Vec<_> = (0..3000).map(|n| format!("q:{n}")).collect();
    cache_under(cache, "tag:1", &many);
    cache_under(cache, "tag:3", &["q:three", "lock:a", "unstale:own"]);
    cache_under(cache, "tag:9", &["q:nine"]);
    cache.seed(["q:two", "5", "tag:4"]);
    cache.run(("ZADD", "tag:2", 5, "q:two"));
    mysql.sql("UPDATE users SET version = 1 WHERE id <= 5");
    daemon.sync();
    assert!(cache.present(many.iter().map(String::as_str).chain(["tag:1", "tag:2", "q:two", "q:three"])).is_empty());
    daemon.settle();
    cache.kept(["q:nine", "tag:9", "5", "tag:4", "lock:a", "unstale:own"]);
    assert_eq!(cache.ask::<u32>(("SCARD", "tag:3")), 2);
    mysql.sql("TRUNCATE users");
    cache.gone(["q:nine", "tag:9"]);
}

#[test]
fn listed_keys_go_on_one_server() {
    let (mysql, cache) = users::servers();
    sets_of_any_size_and_both_types_are_emptied(&mysql, &cache);
}

#[test]
fn listed_keys_go_on_every_shard() {
    sets_of_any_size_and_both_types_are_emptied(&users::mysql(), &Cluster::default());
}

#[test]
fn a_prefix_a_cascade_a_lookup_and_a_set_without_placeholders() {
    let setup = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2);
        CREATE TABLE c (id INT PRIMARY KEY, name VARCHAR(9), p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
        INSERT INTO c VALUES (1, 'a', 1), (2, 'b', 2)";
    let rules = r#"{"c": [{"members": "c:{name}", "prefix": "app:"}, {"members": "all"}],
                    "p": {"members": "next:{n}", "lookup": "SELECT :id + 1 AS n"}}"#;
    let (mysql, cache) = (MySql::shared(Flavour::main(), setup), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, rules).delay("50ms").started();
    for (set, key) in [("c:a", "a"), ("c:b", "b"), ("all", "list"), ("next:2", "n2"), ("next:3", "n3")] {
        cache_under(&cache, set, &[key]);
    }
    cache.seed(["app:a", "app:b"]);
    mysql.sql("DELETE FROM p WHERE id = 1");
    cache.gone(["app:a", "c:a", "list", "n2"]);
    daemon.settle();
    cache.kept(["a", "app:b", "n3"]);
    cache_under(&cache, "all", &["list"]);
    ends(&daemon, &["sweep", "c", "--dry-run"], 0, &["app:b\n", "list\n"]);
    cache.kept(["app:b", "c:b", "list"]);
    ends(&daemon, &["sweep", "c"], 0, &[]);
    cache.gone(["app:b", "c:b", "list", "all"]);
}

#[test]
fn a_sweep_leaves_a_set_that_only_looks_like_the_rules() {
    let (mysql, cache) = users::servers();
    cache_under(&cache, "tag:u1@example.com", &["q:one"]);
    cache.run(("SADD", "tag:popular", &["1", "2", "rust"]));
    cache.seed(["2"]);
    ends(&Daemon::new(&mysql, &cache, r#"{"users": {"members": "tag:{email}"}}"#).delay("50ms"), &["sweep"], 0, &[]);
    cache.gone(["q:one", "tag:u1@example.com"]);
    cache.kept(["2"]);
    assert_eq!(cache.ask::<u32>(("SCARD", "tag:popular")), 3);
}

#[test]
fn rules_that_share_a_set_lose_none_of_its_keys() {
    let (mysql, cache) = users::servers();
    let rules = r#"{"users": [{"members": "tag:{id}", "prefix": "a:"},
                              {"members": "tag:{n}", "prefix": "b:", "lookup": "SELECT :id + SLEEP(0.3) AS n"}]}"#;
    let daemon = Daemon::new(&mysql, &cache, rules).delay("50ms").started();
    cache.run(("SADD", "tag:1", "k"));
    cache.seed(["a:k", "b:k"]);
    mysql.sql(TOUCH);
    daemon.settle();
    cache.gone(["a:k", "b:k"]);
}

#[test]
fn a_key_that_redis_will_not_delete_stays_listed_until_it_does() {
    let (mysql, cache) = users::servers();
    let url = cache.account(&format!("{LEAST_ACL} +srem +zscan +zrem ~tag:* ~fence:*"));
    let daemon = Daemon::new(&mysql, &cache, RULES).set("REDIS_URL", url).delay("50ms").started();
    cache_under(&cache, "tag:1", &["q:a"]);
    mysql.sql(TOUCH);
    daemon.shows("unstale_rules_broken", |count| count == 1.0);
    cache.kept(["q:a", "tag:1"]);
    cache.run(("ACL", "SETUSER", "daemon", "~q:*"));
    cache.gone(["q:a", "tag:1"]);
}

#[test]
fn the_watch_deletes_a_listed_key_on_sight_and_one_that_was_listed_late_at_its_end() {
    let (mysql, cache) = users::servers();
    let _daemon = Daemon::new(&mysql, &cache, RULES).delay("50ms").set("WATCH_FOR", "3s").started();
    cache_under(&cache, "tag:1", &["q:old"]);
    mysql.sql(TOUCH);
    cache.gone(["q:old", "tag:1"]);
    sleep_ms(400);
    cache_under(&cache, "tag:1", &["q:late"]);
    cache.seed(["q:old"]);
    cache.gone(["q:old"]);
    cache.kept(["q:late"]);
    cache.gone(["q:late", "tag:1"]);
}

#[test]
fn a_bulk_update_stays_exact() {
    let setup = format!(
        "CREATE TABLE users (id INT PRIMARY KEY, version INT) SELECT n AS id, 0 AS version FROM {}",
        Database::numbers(60_000)
    );
    let (mysql, cache) = (MySql::shared(Flavour::main(), &setup), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, RULES).delay("50ms").started();
    let ids = [1, 30_000, 59_000];
    ids.iter().for_each(|id| cache_under(&cache, &format!("tag:{id}"), &[format!("q:{id}")]));
    cache_under(&cache, "tag:70000", &["q:other"]);
    mysql.sql("UPDATE users SET version = 1");
    daemon.settle();
    cache.gone(ids.map(|id| format!("q:{id}")));
    cache.kept(["q:other"]);
}

#[test]
fn check_explain_audit_and_keys_follow_the_sets() {
    let (mysql, cache) = users::servers();
    for id in 1..=3 {
        let key = format!("q:{id:032}");
        cache_under(&cache, &format!("tag:{id}"), &[&key]);
        cache.run(("SET", key, format!(r#"[{{"id": {id}, "email": "u{id}@example.com"}}]"#)));
    }
    let daemon = Daemon::new(&mysql, &cache, RULES).delay("50ms");
    let wrong = |rules: &str| Daemon::new(&mysql, &cache, rules);
    ends(&wrong(r#"{"users": "tag:{id}"}"#), &["check"], 1, &["lists cached keys such as q:", "Write \"members\""]);
    ends(&wrong(r#"{"users": {"members": "tag:{id}", "prefix": "x"}}"#), &["check"], 0, &["list no cached key"]);
    assert!(!ends(&daemon, &["check"], 0, &["found a row for 3 of 3"]).stdout.contains("no rule covers"));
    ends(&daemon, &["keys", "--fail-uncovered"], 0, &["q:{hex}"]);
    ends(&daemon, &["explain", "users", "id=2"], 0, &["tag:2  lists 1 key", "    q:0"]);
    mysql.sql("UPDATE users SET email = 'new' WHERE id = 2");
    ends(&daemon, &["audit", "--fix"], 1, &["2 fresh, 1 stale", "differs in email (deleted)"]);
    assert_eq!(cache.keys("q:*").len(), 2);
}
