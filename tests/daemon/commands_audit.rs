//! `audit`: it finds what is stale, raises no false alarm, and says what it could not compare.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::commands::{EVERY_KIND, SHOP, ends};
use crate::rig::{Daemon, Flavour, MySql, Redis, command, wait};
use crate::users;

/// The stale keys, each with its field if any.
#[track_caller]
fn stale(daemon: &Daemon) -> Vec<String> {
    let outcome = daemon.command(&["audit", "--json"]);
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    let name = |it: &Value| format!("{}{}", it["key"].as_str().unwrap(), it["part"].as_str().unwrap_or_default());
    let mut names: Vec<_> = report["stale"].as_array().unwrap().iter().map(name).collect();
    assert_eq!(outcome.code, Some((!names.is_empty()).into()));
    names.sort();
    names
}

fn audit_takes_applications_spellings_and_sees_a_change_in_each_column(flavour: Flavour) {
    let setup = r#"
        CREATE TABLE t (id INT PRIMARY KEY, full_name VARCHAR(9), price DECIMAL(9,2), is_on BOOL, seen_at DATETIME(3),
                        tags JSON, ratio FLOAT, state ENUM('new', 'paid'));
        INSERT INTO t SELECT n, 'Zoë', 19.90, 1, '2024-03-01 10:00:00.250', '{"a": [1, 2]}', 0.1, 'new'
        FROM rig.thousand WHERE n < 9"#;
    let (mysql, cache) = (MySql::shared(flavour, setup), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, r#"{"t": "t:{id}"}"#).delay("50ms");
    for id in 0..8 {
        let value = json!({"id": id, "fullName": "Zoë", "price": 19.9, "isOn": true, "tags": {"a": [1, 2]},
                           "seenAt": "2024-03-01T12:00:00+02:00", "ratio": 0.1, "state": "NEW", "extra": 1});
        cache.run(("SET", format!("t:{id}"), value.to_string()));
    }
    cache.run(("HSET", "t:8", "price", "19.9", "is_on", "true", "seen_at", 1709287200));
    ends(&daemon, &["audit"], 0, &["9 fresh, 0 stale, 0 not compared"]);
    let changes = ["full_name = 'Zoe'", "price = 19.91", "is_on = 0", "seen_at = NOW()", "tags = '{\"a\": [1]}'"];
    for (id, change) in (1..).zip(changes.into_iter().chain(["ratio = 0.2", "state = 'paid'", "price = 5"])) {
        mysql.sql(&format!("UPDATE t SET {change} WHERE id = {id}"));
    }
    ends(&daemon, &["audit"], 1, &["1 fresh, 8 stale", "t:2: differs in price"]);
}
on_flavours!(audit_takes_applications_spellings_and_sees_a_change_in_each_column: mysql57, mysql84, mariadb);

#[test]
fn audit_covers_every_kind_of_rule_and_counts_what_it_cannot_compare() {
    let (mysql, cache) = (MySql::shared(Flavour::main(), SHOP), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, EVERY_KIND).delay("50ms");
    cache.seed(["user:3", "page:1:a", "rights:1", "generation:5"]);
    for (key, value) in [
        ("user:7", "null"),
        ("user:8", r#"{"id": 8, "email": "was@x"}"#),
        ("user:9", r#"{"id": 9, "email": ""}"#),
        ("mail:ann@x", r#"{"id": 1, "role": 4}"#),
        ("live:3", r#"{"id": 3, "state": "live"}"#),
        ("hot:1", "5"),
        ("hot:2", "4"),
        ("hot:7", "*"),
        ("hot:8", "5"),
    ] {
        cache.run(("SET", key, value));
    }
    cache.run(("HSET", "names", 1, r#"{"email": "Ann@x"}"#, 2, r#"{"email": "rob@x"}"#));
    cache.run(("HSET", "user:1", "unstale:value", r#"{"role": 4}"#, "unstale:token", "t"));
    cache.run(("HSET", "user:2", "unstale:none", 1));
    cache.run(("HSET", "user:6", "unstale:none", 1));
    cache.run(("HSET", "hot:3", "unstale:token", "t"));
    cache.run(("RPUSH", "user:5", "a"));
    assert_eq!(stale(&daemon), ["hot:2", "hot:8", "mail:ann@x", "names2", "user:1", "user:2", "user:8"]);
    let causes = ["not an object", "neither a string", "not-found marker", "\"match\"", "a counter", "\"when\""];
    let dry = daemon.set("PROTECT", "hot:8").set("DRY_RUN", "true");
    ends(
        &dry,
        &["audit", "--fix"],
        1,
        &[&causes[..], &["\"lookup\"", "updating the Bloom filter", "(would be deleted)"]].concat(),
    );
    cache.kept(["user:1"]);
    let daemon = dry.unset("DRY_RUN");
    ends(&daemon, &["audit", "--fix"], 1, &["(protected)", "(deleted)"]);
    assert_eq!(stale(&daemon), ["hot:8"]);
    assert_eq!(cache.ask::<Vec<String>>(("HKEYS", "names")), ["1"]);
    cache.kept(["user:3", "user:6", "user:7", "user:9", "hot:1", "hot:7", "live:3"]);
}

#[test]
fn a_key_is_not_blamed_for_another_tables_columns_or_for_those_its_rule_ignores() {
    let setup = "
        CREATE TABLE a_1 (id INT PRIMARY KEY, name TEXT, views INT); CREATE TABLE a_2 LIKE a_1;
        INSERT INTO a_1 VALUES (1, 'one', 9); INSERT INTO a_2 VALUES (2, 'two', 9), (3, 'three', 9);
        CREATE TABLE notes (id INT PRIMARY KEY, a INT, name TEXT); INSERT INTO notes VALUES (7, 1, 'note');
        CREATE TABLE extras (id INT PRIMARY KEY, a INT UNIQUE); INSERT INTO extras VALUES (8, 2)";
    let (mysql, cache) = (MySql::shared(Flavour::main(), setup), Redis::default());
    let rules = r#"{"a_*": {"key": "a:{id}", "columns": ["name"]}, "notes": "a:{a}", "extras": "a:{a}"}"#;
    for (id, name) in [(1, "one"), (2, "two"), (3, "old")] {
        cache.run(("SET", format!("a:{id}"), json!({"id": id, "name": name, "views": 0}).to_string()));
    }
    let daemon = Daemon::new(&mysql, &cache, rules).delay("50ms");
    assert_eq!(stale(&daemon), ["a:3"]);
    assert!(daemon.command(&["audit", "--sample", "1"]).stdout.contains("of 1 key compared"));
}

#[test]
fn audit_finds_a_row_that_a_bloom_filter_denies_and_has_it_rebuilt() {
    let (mysql, cache) = users::servers();
    let rules = r#"{"users": {"bloom": "ids", "item": "{id}", "capacity": 10000}}"#;
    let daemon = Daemon::new(&mysql, &cache, rules).delay("50ms").started();
    let maybe = daemon.lua("maybe");
    let admits = |id: u32| cache.ask::<bool>(("EVAL", &maybe, 1, "ids", id));
    daemon.settle();
    wait("the filter is built", || !admits(999));
    mysql.sql("SET sql_log_bin = 0; INSERT INTO users (id) VALUES (999)");
    ends(&daemon, &["audit", "--fix"], 1, &["200 fresh, 1 stale", "ids [999]: the filter denies"]);
    wait("the filter is built again", || !admits(998));
    assert!(admits(999));
}

#[test]
fn live_writes_raise_no_alarm_and_hide_no_stale_key() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache).delay("300ms").started();
    cache.run(("SET", "user:200", r#"{"version": 7}"#));
    let is_over = AtomicBool::new(false);
    let found = std::thread::scope(|scope| {
        scope.spawn(|| {
            let (mut session, mut redis) = (mysql.session(), cache.connect().unwrap());
            // Each value is cached just after its row has moved on, as the slowest of readers would.
            for turn in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                session.sql(&format!("UPDATE users SET version = {} WHERE id <= 20", turn + 1));
                for key in users::keys(1..=20).iter().cycle().take(200) {
                    command(("SET", key, json!({"version": turn}).to_string())).exec(&mut *redis).unwrap();
                }
            }
        });
        let outcomes = [(); 3].map(|()| daemon.command(&["audit"]));
        is_over.store(true, Ordering::Relaxed);
        outcomes
    });
    for outcome in &found {
        assert!(outcome.stdout.contains("\n1 stale of") && outcome.stdout.contains("stale: user:200"), "{outcome:?}");
    }
    assert!(found.iter().any(|outcome| outcome.stdout.contains("changed during the audit")), "{found:?}");
}

#[test]
fn a_key_without_a_row_is_not_stale_if_another_primary_may_have_it() {
    let ((mysql, cache), second) = (users::servers(), users::private(Flavour::main(), &[]));
    second.sql("CREATE DATABASE shard; CREATE TABLE shard.users (id INT PRIMARY KEY, version INT)");
    let daemon = users::daemon(&mysql, &cache).delay("50ms").started();
    cache.run(("SET", "user:1", r#"{"id": 1, "version": 7}"#));
    cache.run(("SET", "user:900", r#"{"id": 900, "version": 7}"#));
    let _unrelated = Daemon::new(&second, &cache, r#"{"users": "member:{id}"}"#).set("NAME", "members").started();
    assert_eq!(stale(&daemon), ["user:1", "user:900"]);

    let _neighbour = Daemon::new(&second, &cache, r#"{"shard.users": "user:{id}"}"#).started();
    ends(&daemon, &["audit", "--fix"], 1, &["0 fresh, 1 stale", "1 may belong to another MySQL primary"]);
    assert_eq!(cache.keys("user:*"), ["user:900"]);
}

#[test]
fn an_audit_against_a_replica_takes_its_own_primary_for_no_neighbour() {
    let (primary, cache) = (users::private(Flavour::main(), &[]), Redis::default());
    let replica = primary.replica();
    let _daemon = users::daemon(&primary, &cache).started();
    cache.run(("SET", "user:900", r#"{"id": 900, "version": 7}"#));
    assert_eq!(stale(&users::daemon(&replica, &cache)), ["user:900"]);
}

#[test]
fn audit_reads_serialized_values_and_finds_the_row_in_an_envelope() {
    let (mysql, cache) = users::servers();
    let object = |id| json!({"id": id, "email": format!("u{id}@example.com")});
    let text = |text: &str| [&[0x8c, text.len() as u8], text.as_bytes()].concat();
    let pickle = |id| {
        [&b"\x80\x04}("[..], &text("id"), &[b'K', id], &text("email"), &text(&format!("u{id}@example.com")), b"u."]
            .concat()
    };
    let zlib = |bytes: Vec<u8>| {
        let mut packed = Vec::new();
        flate2::read::ZlibEncoder::new(&bytes[..], Default::default()).read_to_end(&mut packed).unwrap();
        packed
    };
    let forms: [&dyn Fn(u8) -> Vec<u8>; 7] = [
        &|id| format!(r#"O:1:"U":2:{{s:2:"id";i:{id};s:5:"email";s:15:"u{id}@example.com";}}"#).into(),
        &pickle,
        &|id| zlib(pickle(id)),
        &|id| rmp_serde::to_vec(&object(id)).unwrap(),
        &|id| json!({"value": object(id), "expires": 1}).to_string().into(),
        &|id| {
            json!({"time": 1, "result": json!([{"User_id": id, "User_email": object(id)["email"]}]).to_string()})
                .to_string()
                .into()
        },
        // The row that it embeds has the same id, and is another table's.
        &|id| {
            json!({"id": id, "email": object(id)["email"], "firm": {"id": id, "email": "a@b", "version": 7}})
                .to_string()
                .into()
        },
    ];
    for (nth, form) in (0..).zip(forms) {
        [10 + nth, 20 + nth].into_iter().for_each(|id| cache.run(("SET", format!("user:{id}"), form(id))));
    }
    cache.run(("SET", "user:900", b"\x80\x04N."));
    cache.run(("SET", "user:30", b"\xac\xed\0\x05"));
    mysql.sql("UPDATE users SET email = 'new' WHERE id >= 20");
    let daemon = users::daemon(&mysql, &cache).delay("50ms");
    assert_eq!(stale(&daemon), users::keys(20..27));
    ends(&daemon, &["audit"], 1, &["8 fresh, 7 stale", "Java serialization"]);
    ends(&daemon, &["audit", "--key", "user:11", "--key", "user:99"], 0, &["1 fresh, 0 stale", "1 not cached"]);
    ends(&daemon, &["audit", "--key", "user:21"], 1, &["0 fresh, 1 stale"]);
    ends(&daemon, &["audit", "--key", "users:21"], 2, &["no rule fits"]);
}

#[test]
fn audit_takes_neither_an_envelope_nor_another_tables_object_for_the_row() {
    let setup = "CREATE TABLE u (id INT PRIMARY KEY, name CHAR(9), email CHAR(9), status CHAR(9));
                 INSERT INTO u SELECT n, 'Ann', 'a@b', 'new' FROM rig.thousand WHERE n BETWEEN 1 AND 9";
    let (mysql, cache) = (MySql::shared(Flavour::main(), setup), Redis::default());
    for (key, value) in [
        ("u:1", json!({"name": "Ann", "email": "a@b", "firm": {"id": 1, "name": "Acme"}})),
        ("u:2", json!({"status": "ok", "data": {"name": "Ann", "email": "a@b"}})),
        ("u:3", json!([{"id": 3, "u_id": 3, "status": "paid"}])),
        ("u:4", json!({"name": "Old", "email": "a@b", "firm": {"id": 4, "name": "Acme"}})),
        ("u:5", json!({"status": "ok", "data": {"name": "Old", "email": "a@b"}})),
        ("q:6", json!({"id": 6, "name": "Kettle", "price": 42})),
    ] {
        cache.run(("SET", key, value.to_string()));
    }
    cache.run(("SADD", "tag:6", "q:6"));
    let daemon = Daemon::new(&mysql, &cache, r#"{"u": ["u:{id}", {"members": "tag:{id}"}]}"#).delay("50ms");
    assert_eq!(stale(&daemon), ["u:4", "u:5"]);
    ends(&daemon, &["audit", "--key", "u:5"], 1, &["differs in name"]);
}

#[test]
fn each_audit_draws_another_sample() {
    let (mysql, cache) = users::servers();
    (1..=200).for_each(|id| cache.run(("SET", format!("user:{id}"), r#"{"version": 9}"#)));
    let daemon = users::daemon(&mysql, &cache).delay("50ms");
    let [one, other] = [(); 2].map(|()| {
        let said = ends(&daemon, &["audit", "--sample", "20"], 1, &["20 stale", "This was a sample"]).stdout;
        said.lines().map(String::from).collect::<std::collections::BTreeSet<_>>()
    });
    assert_ne!(one, other);
}

#[test]
fn audit_finds_the_rows_behind_filters_and_lets() {
    let setup = "CREATE TABLE t_2 (id INT PRIMARY KEY, uid CHAR(32) UNIQUE, doc JSON, v INT);
                 INSERT INTO t_2 VALUES (1, REPEAT('a', 32), '{\"b\": \"x\"}', 5), (2, REPEAT('b', 32), '{\"b\": \"x\"}', 6)";
    let rules = r#"{"t_*": ["u:{uid|uuid}", "{@1}:s{id|mod:2}:{id}", "b:{doc.b}:{id}", {"key": "h:{h|hex}", "let": {"h": "{id}:"}}]}"#;
    let (mysql, cache) = (MySql::shared(Flavour::main(), setup), Redis::default());
    let of_first = ["2:s1:1", "b:x:1", "h:313a", "u:aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"];
    for key in of_first.into_iter().chain(["2:s0:2", "b:x:2", "h:323a", "u:bbbbbbbb-bbbb-bbbb-bbbb-bbbbbbbbbbbb"]) {
        cache.run(("SET", key, r#"{"v": 6}"#));
    }
    let daemon = Daemon::new(&mysql, &cache, rules).delay("50ms");
    assert_eq!(stale(&daemon), of_first);
    ends(&daemon, &["audit"], 1, &["4 stale of 8 keys compared"]);
}
