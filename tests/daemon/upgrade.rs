//! An upgrade from the first release of stored format 1, commit 694771c, neither skips a change nor sweeps.
//!
//! The constants are what that commit's binary left in Redis, on MySQL 8.4 with and without GTIDs and on MariaDB.
//! Caches hold such bytes, so when a test here fails, it is the code that must change.

use std::time::SystemTime;

use sha1::{Digest, Sha1};
use unstale::rules::Rules;

use crate::rig::{Cache, Daemon, Flavour, MySql, Redis, wait};

const TABLES: &str = "
    CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(50), version INT NOT NULL DEFAULT 0);
    CREATE TABLE posts (id INT PRIMARY KEY, author_id INT, title VARCHAR(50), status ENUM('draft', 'Published'),
        tags SET('a', 'b'), token BINARY(16), raw VARBINARY(20), price DECIMAL(8, 2), day DATE, at DATETIME(3),
        stamp TIMESTAMP NULL, span TIME, year YEAR, flag BIT(1), code CHAR(3) CHARACTER SET latin1, `two words` INT);
    CREATE TABLE `größen` (`größe` INT PRIMARY KEY, `名前` VARCHAR(20));
    CREATE TABLE app2.orders_1 (id BIGINT UNSIGNED PRIMARY KEY);
    CREATE TABLE app2.orders_2 (id VARCHAR(20) PRIMARY KEY);
    INSERT INTO users (id, email) VALUES (1, 'a'), (2, 'b'), (3, 'c');
    UPDATE users SET email = 'x:y' WHERE id = 3";

/// Each rule as it was written, its fingerprint, and the shapes that were stored for it.
#[rustfmt::skip]
const RULES: &[(&str, &str, &str)] = &[
    (r#""users": "user:{id}""#, "a28143d84d4d1327", r#"[["integer"]]"#),
    (r#""users": "mail:{email}""#, "f44f625d8aff05ac", r#"[["text"]]"#),
    (r#""users": {"bloom": "ids", "item": "{id}", "capacity": 100}"#, "29bc2c66cabf7aba", "[]"),
    (r#""rig.fence": "fence:{id}""#, "17eedc79d404b2e4", r#"[["integer"]]"#),
    (r#""posts": "posts:all""#, "3c5d7c20b0c859b6", "[]"),
    (r#""posts": ["post:{id}"]"#, "a22ab3a2f4a5b137", r#"[["integer"]]"#),
    (r#""posts": [[{"key": "nested:{id}"}]]"#, "fcea13dcc225c392", r#"[["integer"]]"#),
    (r#""posts": "braces:{{{id}}}""#, "55035ba0bfc84c95", r#"[["integer"]]"#),
    (r#""posts": "star:*:{id}""#, "cb003083b5e65f7e", r#"[["integer"]]"#),
    (r#""posts": "url://host/*x*/{id}""#, "d3f1c24926e50346", r#"[["integer"]]"#),
    (r#""posts": "quote:\"\\\/\t\u00e9:{id}""#, "fcb190ea7dc69ee9", r#"[["integer"]]"#),
    (r#""posts": "named:{@database}:{@TABLE}:{id}""#, "8e2b40b111d707a0", r#"[[{"one_of":["app"]}],[{"one_of":["posts"]}],["integer"]]"#),
    (r#""posts": "lower:{title|lower}""#, "a02d8070e4d6396c", r#"[["text"]]"#),
    (r#""posts": "upper:{title|upper}""#, "70a18fc383d09f02", r#"[["text"]]"#),
    (r#""posts": "hex:{raw|hex}:{token|hex}""#, "37ae1abf93a87189", r#"[["text"],[{"bytes":16}]]"#),
    (r#""posts": "uuid:{token|uuid}""#, "fc9a9678c2a2d389", r#"[[{"bytes":16}]]"#),
    (r#""posts": "digests:{title|md5}:{title|sha1}:{title|sha256}""#, "eace4e8db8eed7f3", r#"[["text"],["text"],["text"]]"#),
    (r#""posts": "any:{title|any}""#, "e23ad08583872047", r#"[["text"]]"#),
    (r#""posts": "chain:{title|lower|md5|upper}""#, "c19272062b4e4526", r#"[["text"]]"#),
    (r#""posts": "spaced:{ TITLE | Lower }""#, "3c859b6cbe072995", r#"[["text"]]"#),
    (r#""posts": "quoted:{`two words`}:{two words}""#, "f660c7eed7d560ed", r#"[["integer"],["integer"]]"#),
    (r#""posts": "labels:{status}:{tags}:{code}""#, "aa18c3b81174f270", r#"[[{"one_of":["","Published","draft"]}],[{"some_of":["a","b"]}],["text"]]"#),
    (r#""posts": "numbers:{price}:{year}:{flag}""#, "ac3d7f4b3bf39bff", r#"[["decimal"],["year"],["integer"]]"#),
    (r#""posts": "times:{day}:{at}:{stamp}:{span}""#, "ee5c33467d734ba8", r#"[["date"],["date_time"],["date_time"],["time"]]"#),
    (r#""posts": "bytes:{token}:{raw}""#, "5b2f3f80c3bbc5cc", r#"[[{"bytes":16}],["text"]]"#),
    (r#""app.posts": "qualified:{id}""#, "92f98ed3946d5c14", r#"[["integer"]]"#),
    (r#""`app`.`posts`": "backticks:{id}""#, "3721811e385b3c7f", r#"[["integer"]]"#),
    (r#"" app . posts " :   { "key" : "loose:{id}" }"#, "3f96ff570c6f6d13", r#"[["integer"]]"#),
    (r#""größen": "größe:{GRÖßE}:{名前}:😀""#, "29982767981303a7", r#"[["integer"],["text"]]"#),
    (r#""app2.orders_*": "order:{@table}:{id}""#, "e109ac2ef2931f54", r#"[[{"one_of":["orders_1","orders_2"]}],["integer","text"]]"#),
    (r#""app*.*_1": "first:{id}""#, "d5cc5490fd0663da", r#"[["integer"]]"#),
    (r#""Later_*": "later:{id}""#, "72227e69e95a6300", "[[]]"),
    (r#""posts": {"key": "columns:{id}", "columns": ["title", " Status ", "title"]}"#, "12b6d2bc9169eb22", r#"[["integer"]]"#),
    (r#""posts": {"key": "no-columns:{id}", "columns": []}"#, "1f8b6b0df81b171e", r#"[["integer"]]"#),
    (r#""posts": {"when": {"status": ["published", "draft"], "author_id": [2, 1]}, "key": "when:{id}"}"#, "12cd01394b9afcd0", r#"[["integer"]]"#),
    (r#""posts": {"key": "when-one:{id}", "when": {" STATUS ": "draft", "flag": true}}"#, "25e6750422b3c2fe", r#"[["integer"]]"#),
    (r#""posts": {"key": "when-odd:{id}", "when": {"price": [1.50, 1e2, -3, null], "title": ["Zoë"]}}"#, "2e332793359b4c80", r#"[["integer"]]"#),
    (r#""posts": {"key": "when-twice:{id}", "when": {"id": [1, 2], "id": [2]}}"#, "f6d1b69dbaa02003", r#"[["integer"]]"#),
    (r#""posts": {"key": "when-empty:{id}", "when": {}}"#, "3f86eb3a7d19ffe6", r#"[["integer"]]"#),
    (r#""posts": {"key": "unset:{id}", "refresh": false, "ttl": null, "columns": null}"#, "69a89ddffa450733", r#"[["integer"]]"#),
    (r#""posts": {"match": "author:{author_id}:page:*"}"#, "d95d5bb25f98e761", r#"[["integer"]]"#),
    (r#""posts": {"match": "search:*:{id}:*", "columns": ["title"], "when": {"flag": [1]}}"#, "878e2aa16784208c", r#"[["integer"]]"#),
    (r#""posts": {"bump": "generation"}"#, "5abc9a39d0f1c020", "[]"),
    (r#""posts": {"bump": "generation:{author_id}", "columns": ["title"]}"#, "34c6a812c2461e72", r#"[["integer"]]"#),
    (r#""posts": {"key": "titles", "field": "{id}"}"#, "9e6ed2fc34cf10e5", "[]"),
    (r#""posts": {"key": "titles:{author_id}", "field": "t:{title|lower}", "publish": "evict"}"#, "78de068d359f9152", r#"[["integer"]]"#),
    (r#""posts": {"key": "told:{id}", "publish": "evict"}"#, "7408da3b850251d8", r#"[["integer"]]"#),
    (r#""posts": {"key": "by:{email}", "lookup": "SELECT email FROM users WHERE id = :author_id"}"#, "4f58324579d7adc6", r#"[["text"]]"#),
    (r#""posts": {"bump": "of:{id}", "lookup": " select  id\nfrom users /* :no */ where id = :`two words`"}"#, "6dde8a216d50128d", r#"[["integer"]]"#),
    (r#""posts": {"key": "value:{id}", "value": "SELECT title FROM posts WHERE id = :id"}"#, "00e50629c7c08310", r#"[["integer"]]"#),
    (r#""posts": {"key": "hot:{id}", "refresh": true, "ttl": " 1h 30m", "value": "SELECT :ID"}"#, "eca7f8ba3a4369fe", r#"[["integer"]]"#),
    (r#""posts": {"key": "warm:{id}", "value": "SELECT :id", "warm": "SELECT id FROM posts", "ttl": "90s"}"#, "4a925e8ad84673c3", r#"[["integer"]]"#),
];
/// The fingerprint of all of `RULES` together.
const RULE_SET: &str = "30aa8ff6e2425f43";

/// Rules that ran on their own, since their filters are too large to write out here.
const LARGE_FILTERS: &[(&str, &str)] = &[
    (r#""posts": {"bloom": "titles-known", "item": "{title|lower}"}"#, "2c54bba2158b164b"),
    (r#""posts": {"bloom": "ids-known", "item": "p:{id}", "capacity": 5000, "error_rate": 1e-4}"#, "4de7b39c6a8ab8b8"),
    (r#""posts": {"bloom": "ids-rough", "item": "{id}", "error_rate": 0.50}"#, "77f7616ae050788c"),
];

const RECORD: &str = concat!(
    r#"{"position":{"server":"$server","file":"$file","offset":$offset,"created":$created,"gtids":$gtids},"#,
    r#""owed":[],"written":$written}"#
);

/// The set that remembers that the key `mail:x:y` belongs to the rule `mail:{email}`.
const COLONS: [&str; 2] = ["0", "4452337609392267716"];

/// The Bloom filter `ids`, of the users 1, 2 and 3, begins with this. A hash of the daemon's name follows.
const FILTER_START: &str = "UBF129bc2c66cabf7aba";
/// Then, in hex: 1024 bits, 7 hashes, the number of the build, and that it is finished.
const FILTER_BUILD: &str = "00000400079c15834601";
/// Then the time until which readers trust it, two bytes of padding, and these bits with their end mark.
const FILTER_BITS: &str = "\
    000000000000000008000010800000000000000000000000000000800000000000001000002000000000000000401000\
    000000000000000000000000000008200000000000100000000000000000000000120000000000020008000000000000\
    000000010000000010000000000000000080020010001000000000000000000021";

fn rules_json<'a>(rules: impl IntoIterator<Item = &'a str>) -> String {
    format!("{{{}}}", Vec::from_iter(rules).join(",\n"))
}

/// The default `UNSTALE_NAME`.
fn name(mysql: &MySql) -> String {
    format!("127.0.0.1:{}/app", mysql.port)
}

fn checkpoint_key(mysql: &MySql) -> String {
    format!("unstale:{}:checkpoint", name(mysql))
}

/// `RECORD` at the end of this server's binlog.
fn record(mysql: &MySql) -> String {
    let (file, offset) = mysql.position();
    let server =
        mysql.value(if mysql.flavour == Flavour::Mariadb { "SELECT @@server_id" } else { "SELECT @@server_uuid" });
    // The time of the file's first event, which follows a magic number.
    let binlog = std::fs::read(mysql.process.dir.path().join("data").join(&file)).unwrap();
    let created = u32::from_le_bytes(binlog[4..8].try_into().unwrap());
    let gtids = Some(mysql.gtids()).filter(|gtids| !gtids.is_empty());
    RECORD
        .replace("$server", &server)
        .replace("$file", &file)
        .replace("$offset", &offset.to_string())
        .replace("$created", &created.to_string())
        .replace("$gtids", &serde_json::to_string(&gtids).unwrap())
        .replace("$written", &SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis().to_string())
}

/// The filter's header, up to the time of trust. A rebuild gives it another number.
fn filter_header(mysql: &MySql) -> Vec<u8> {
    let owner = hex::encode(&Sha1::digest(name(mysql))[..4]);
    [FILTER_START.as_bytes(), owner.as_bytes(), &hex::decode(FILTER_BUILD).unwrap()].concat()
}

/// Leaves Redis as the first release did when it had caught up and was stopped.
fn plant(mysql: &MySql, cache: &Cache) {
    let mut shapes: Vec<_> =
        RULES.iter().map(|(_, fingerprint, shapes)| format!("\"{fingerprint}\":{shapes}")).collect();
    shapes.sort();
    let key = checkpoint_key(mysql);
    cache.run(("HSET", &key, "format", "1"));
    cache.run(("HSET", &key, format!("{RULE_SET}:record"), record(mysql)));
    cache.run(("HSET", &key, format!("{RULE_SET}:rules"), format!("{{{}}}", shapes.join(","))));
    cache.run(("SADD", format!("unstale:{}:colons", name(mysql)), &COLONS));
    let trust_has_ended = vec![0; 10];
    cache.run(("SET", "ids", [filter_header(mysql), trust_has_ended, hex::decode(FILTER_BITS).unwrap()].concat()));
}

fn goes_on_where_the_first_release_stopped(mysql: &MySql) {
    let cache = Redis::default();
    plant(mysql, &cache);
    let changed = ["user:1", "mail:a", "user:4"];
    let unchanged = ["user:2", "mail:b", "post:1", "author:1:page:1", "order:orders_1:1", "größe:1:a:😀"];
    cache.seed(changed.iter().chain(&unchanged));
    mysql.sql("DELETE FROM users WHERE id = 1; INSERT INTO users (id) VALUES (4)");

    let rules = rules_json(RULES.iter().map(|(rule, ..)| *rule));
    let daemon = Daemon::with_defaults(mysql, &cache, &rules).set("RULES", &rules).unset("START_FROM");
    let mut daemon = daemon.delay("50ms").started();
    daemon.settle();
    assert_eq!(daemon.metric("unstale_sweeps_total"), 0.0, "{}", daemon.log());
    cache.gone(changed);
    cache.kept(unchanged);

    // User 1 has left the table, so only the old bits can admit it.
    let maybe = daemon.lua("maybe");
    let admits = |id: u32| cache.ask::<bool>(("EVAL", &maybe, 1, "ids", id));
    wait("readers trust the filter", || !admits(5));
    assert_eq!([1, 2, 3, 4].map(admits), [true; 4]);
    assert!(cache.ask::<Vec<u8>>(("GET", "ids")).starts_with(&filter_header(mysql)), "the filter was built again");
    mysql.sql("INSERT INTO users (id) VALUES (5)");
    wait("the filter admits a new row", || admits(5));

    // It has written over the old record, so a roll-back finds the new position.
    daemon.settle();
    daemon.stop();
    let fields: Vec<String> = cache.ask(("HKEYS", checkpoint_key(mysql)));
    assert!(fields.iter().all(|field| field == "format" || field.starts_with(RULE_SET)), "{fields:?}");

    cache.seed(["mail:x:y", "mail:x:z"]);
    assert_eq!(daemon.command(&["sweep", "users"]).code, Some(0));
    assert_eq!(cache.keys("mail:*"), ["mail:x:z"]);
}

on_flavours!(with_gtids: mysql84, mariadb);
fn with_gtids(flavour: Flavour) {
    goes_on_where_the_first_release_stopped(&MySql::private(flavour, flavour.gtid(), TABLES));
}

on_flavours!(without_gtids: mysql84);
fn without_gtids(flavour: Flavour) {
    goes_on_where_the_first_release_stopped(&MySql::shared(flavour, TABLES));
}

#[test]
fn rules_keep_their_fingerprints() {
    let parse = |json: String| Rules::parse(&json, Some("app")).unwrap_or_else(|why| panic!("{json}: {why}"));
    let each = RULES.iter().map(|(rule, fingerprint, _)| (*rule, *fingerprint));
    for (rule, fingerprint) in each.chain(LARGE_FILTERS.iter().copied()) {
        assert_eq!(parse(rules_json([rule]))[0].fingerprint, fingerprint, "{rule}");
    }

    // Neither their order nor a rule that is there twice changes the set's.
    let all = RULES.iter().map(|(rule, ..)| *rule);
    assert_eq!(parse(rules_json(all.clone())).fingerprint(), RULE_SET);
    assert_eq!(parse(rules_json(all.clone().rev().chain(all))).fingerprint(), RULE_SET);
}
