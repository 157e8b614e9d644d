//! `explain`, `status`, `sweep`, `warm`, and the commands that need no server.

use std::process::Stdio;
use std::time::Instant;

use crate::redis_faults::LEAST_ACL;
use crate::rig::{Cluster, Daemon, Flavour, MySql, Outcome, Process, Redis, wait};
use crate::users;

pub const SHOP: &str = "
    CREATE TABLE users (id INT PRIMARY KEY, email VARCHAR(80) UNIQUE, role INT, state VARCHAR(9) COLLATE utf8mb4_bin);
    INSERT INTO users VALUES (1, 'Ann@x', 5, 'live'), (2, 'bob@x', 5, 'live'), (3, NULL, 6, 'gone');
    CREATE TABLE roles (id INT PRIMARY KEY); INSERT INTO roles VALUES (5), (6)";
pub const EVERY_KIND: &str = r#"{
    "users": [
        "user:{id}",
        {"key": "mail:{email|lower}", "publish": "gone"},
        {"key": "names", "field": "{id}"},
        {"match": "page:{id}:*"},
        {"bump": "generation:{role}"},
        {"key": "live:{id}", "when": {"state": ["live"]}},
        {"key": "hot:{id}", "refresh": true, "value": "SELECT role FROM users WHERE id = :id"},
        {"bloom": "users:ids", "item": "{id}", "capacity": 1000}
    ],
    "roles": {"key": "rights:{user}", "lookup": "SELECT id AS user FROM users WHERE role = :id"}}"#;
const WARM: &str = r#"{"users": {"key": "user:{id}", "value": "SELECT version FROM users WHERE id = :id",
    "warm": "SELECT id FROM users", "ttl": "1000s"}}"#;

/// Demands this exit code, and each of `words` in the output.
#[track_caller]
pub fn ends(daemon: &Daemon, arguments: &[&str], code: i32, words: &[&str]) -> Outcome {
    let outcome = daemon.command(arguments);
    let all = format!("{}{}", outcome.stdout, outcome.stderr);
    println!("$ unstale {}\n{all:.3000}", arguments.join(" "));
    assert_eq!(outcome.code, Some(code));
    words.iter().for_each(|word| assert!(all.contains(word), "expected {word:?}"));
    assert!(!all.contains("s3cr3t"), "the password shows");
    outcome
}

#[test]
fn help_lists_every_setting_and_completions_every_command() {
    let run = |arguments: &[&str]| {
        let output = std::process::Command::new(crate::rig::binary()).args(arguments).output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    };
    let help = run(&["--help"]);
    unstale::config::variables::ALL.iter().for_each(|setting| assert!(help.contains(setting.name), "{}", setting.name));
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&["completions", shell]);
        assert!(["check", "explain", "status", "sweep", "warm", "audit"].iter().all(|name| script.contains(name)));
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, WARM).set("DRY_RUN", "true");
    cache.seed(["user:1"]);
    for command in ["lua get", "completions bash", "check", "check --json", "explain users id=1", "sweep", "warm"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = daemon.program().args(command.split(' ')).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success(), "{command}: {output:?}");
    }
}

#[test]
fn explain_shows_every_kind_of_rule_and_what_is_cached() {
    let (mysql, cache) = (MySql::shared(Flavour::main(), SHOP), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, EVERY_KIND).set("PROTECT", "hot:*");
    cache.seed(["user:1", "page:1:a", "page:2:a", "rights:2", "hot:1"]);
    cache.run(("HSET", "names", 1, "Ann"));
    let words = [
        "user:1  cached",
        "mail:ann@x  not cached",
        "names [1]  cached",
        "1 such key cached\n    page:1:a",
        "1 such key cached",
        "generation:5  not cached",
        "state does not meet",
        "hot:1  cached, protected",
        "users:ids [1]  admitted, like any item",
    ];
    ends(&daemon, &["explain", "users", "ID=01", "email=Ann@x", "role=5", "state=gone"], 0, &words);
    ends(&daemon, &["explain", "app.roles", "id=5"], 0, &["rights:1  not cached", "rights:2  cached"]);
    ends(&daemon, &["explain", "users", "id=1", "role=NULL"], 0, &["needs email=", "a value is NULL"]);
}

#[test]
fn explain_names_each_mistake() {
    let (mysql, cache) = users::servers();
    let daemon = users::daemon(&mysql, &cache);
    ends(&daemon, &["explain", "usres", "id=1"], 2, &["Did you mean app.users?"]);
    ends(&daemon, &["explain", "users", "emial=a"], 2, &["Did you mean email?"]);
    ends(&daemon, &["explain", "users", "id=x"], 2, &["whole number"]);
    ends(&daemon, &["explain", "users", "7"], 2, &["column=value"]);
    ends(&daemon, &["explain", "users", "email=a"], 2, &["needs id="]);
}

#[test]
fn status_needs_only_the_address_and_fails_unless_all_is_well() {
    let (mysql, mut cache) = users::servers();
    let mut daemon = Daemon::new(&mysql, &cache, r#"{"users": "mail:{email}"}"#);
    let asker = users::daemon(&mysql, &cache).unset("MYSQL_URL").unset("REDIS_URL").unset("RULES");
    let asker = asker.set("LISTEN", format!("0.0.0.0:{}", daemon.port()));
    ends(&asker, &["status"], 1, &["no daemon answers at 127.0.0.1"]);
    daemon.start();
    daemon.sync();
    ends(&asker, &["status"], 0, &["active", "binlog.", "0 broken"]);
    ends(&asker, &["status", "--json"], 0, &[r#""role": "active""#]);
    mysql.sql("ALTER TABLE users DROP email");
    daemon.shows("unstale_rules_broken", |broken| broken == 1.0);
    ends(&asker, &["status"], 1, &["mail:{email}"]);
    cache.process.kill();
    wait("it is not ready", || daemon.get("/readyz").0 == 503);
    ends(&asker, &["status"], 1, &["no: "]);
}

#[test]
fn sweep_takes_the_named_tables_keys_at_its_rate_and_spares_the_protected() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": ["user:{id}", "users:all"]}"#).set("PROTECT", "user:1");
    cache.seed(users::keys(1..=200));
    cache.seed(["user:session:a", "fence:1", "users:all"]);
    let dry = daemon.set("DRY_RUN", "true");
    assert_eq!(ends(&dry, &["sweep", "users"], 0, &["Would sweep 200 keys"]).stdout.lines().count(), 200);
    cache.kept(users::keys(1..=200));
    let (daemon, began) = (dry.unset("DRY_RUN").set("SWEEP_RATE", 100), Instant::now());
    ends(&daemon, &["sweep", "users"], 0, &["Swept 200 keys"]);
    assert!(began.elapsed().as_secs_f64() > 1.5);
    assert_eq!(cache.keys("*"), ["fence:1", "user:1", "user:session:a"]);
    ends(&daemon, &["sweep", "user"], 2, &["Did you mean app.users?"]);
}

#[test]
fn sweep_knows_the_keys_from_before_a_change_of_type() {
    let mysql = MySql::shared(Flavour::main(), "CREATE TABLE t (id VARCHAR(9))");
    let cache = Redis::default();
    let mut daemon = Daemon::new(&mysql, &cache, r#"{"t": "t:{id}"}"#).started();
    daemon.stop();
    mysql.sql("ALTER TABLE t MODIFY id INT");
    cache.seed(["t:abc"]);
    ends(&daemon, &["sweep"], 0, &["Swept 1 key"]);
}

#[test]
fn sweep_fails_if_redis_refuses_a_rule_or_the_rule_is_misspelt() {
    let (mysql, cache) = users::servers();
    cache.seed(["user:1", "fence:1"]);
    ends(&Daemon::new(&mysql, &cache, r#"{"users": "user:{di}"}"#), &["sweep"], 2, &["Did you mean id?"]);
    let daemon = users::daemon(&mysql, &cache).set("REDIS_URL", cache.account(&format!("{LEAST_ACL} ~fence:*")));
    ends(&daemon, &["sweep"], 1, &["refused 1 rule", "user:{id}"]);
    assert_eq!(cache.keys("*"), ["user:1"]);
}

#[test]
fn warm_audit_and_sweep_cover_a_cluster_and_fail_without_a_shard() {
    let (mysql, mut cluster) = (users::mysql(), Cluster::default());
    let daemon = Daemon::new(&mysql, &cluster, WARM);
    ends(&daemon, &["warm"], 0, &["200 stored"]);
    ends(&daemon, &["check"], 0, &["Cluster", "fits 200 cached keys"]);
    mysql.sql("UPDATE users SET version = 1 WHERE id <= 50");
    ends(&daemon, &["audit", "--fix"], 1, &["150 fresh, 50 stale"]);
    assert_eq!(cluster.present(users::keys(1..=200)).len(), 150);
    ends(&daemon, &["sweep"], 0, &["Swept 150 keys"]);
    assert!(cluster.present(users::keys(1..=200)).is_empty());
    cluster.nodes[2].process.kill();
    for command in ["sweep", "warm", "audit", "check"] {
        ends(&daemon, &[command], 1, &["a shard is down"]);
    }
}

#[test]
fn warm_overwrites_nothing_and_honours_protect_and_dry_run() {
    let (mysql, cache) = users::servers();
    cache.seed(["user:1"]);
    let dry = Daemon::new(&mysql, &cache, WARM).set("PROTECT", "user:2").set("DRY_RUN", "true");
    assert_eq!(ends(&dry, &["warm"], 0, &[]).stdout.lines().count(), 198);
    assert_eq!(cache.keys("*"), ["user:1"]);
    // Without PTTL, only the script itself keeps the cached value.
    let daemon = dry.unset("DRY_RUN").set("REDIS_URL", cache.account(&format!("{LEAST_ACL} +get +set ~user:*")));
    ends(&daemon, &["warm", "users"], 0, &["200 rows, 198 stored, 1 already cached, 1 protected"]);
    assert_eq!(["user:1", "user:2", "user:3"].map(|key| cache.get(key)), [Some("old".into()), None, Some("0".into())]);
    assert!((800..=1000).contains(&cache.ask::<i64>(("TTL", "user:3"))));
    ends(&daemon, &["warm", "rig.fence"], 2, &["\"warm\" query"]);
}

#[test]
fn warm_fails_if_its_queries_do() {
    let (mysql, cache) = users::servers();
    let daemon = Daemon::new(&mysql, &cache, &WARM.replace("id = :id", "id >= :id"));
    ends(&daemon, &["warm"], 1, &["more than one row"]);
}

#[test]
fn warm_never_stores_a_value_older_than_a_delete_that_it_raced_with() {
    let (mysql, cache) = users::servers();
    // The first read of the row waits for a lock after it has seen the old version.
    let rules = r#"{"users": {"key": "user:{id}", "warm": "SELECT 1 AS id",
        "value": "SELECT version FROM users WHERE id = :id AND GET_LOCK(CONCAT('v', version), 9) IS NOT NULL"}}"#;
    let daemon = Daemon::new(&mysql, &cache, rules).delay("off").started();
    let mut session = mysql.session();
    session.sql("DO GET_LOCK('v0', 9)");
    let mut warm = Process::new("unstale");
    warm.launch(daemon.program().arg("warm"));
    let waiting = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE = 'User lock'";
    wait("warm has read the old row", || mysql.value(waiting) == "1");
    session.sql(users::TOUCH);
    daemon.sync();
    session.sql("DO RELEASE_LOCK('v0')");
    warm.exit_code();
    // On a slow machine the query runs out of time first, and nothing is stored.
    let expected = if warm.stdout().contains("1 stored") { Some("1") } else { None };
    assert_eq!(cache.get("user:1").as_deref(), expected, "{}", warm.log());
    println!("{}", warm.log());
}

#[test]
fn explain_gives_json_without_redis() {
    let (mysql, mut cache) = (MySql::shared(Flavour::main(), "CREATE TABLE t_7 (id INT, doc JSON)"), Redis::default());
    let rules = r#"{"t_*": ["{@1}:{doc.a|upper}", {"key": "h:{h|hex}", "let": {"h": "{id}:"}}, "b:{doc.b}"]}"#;
    cache.process.kill();
    for daemon in [Daemon::new(&mysql, &cache, rules), Daemon::new(&mysql, &cache, rules).unset("REDIS_URL")] {
        let said = ends(&daemon, &["explain", "--json", "t_7", r#"doc={"a": "x"}"#, "doc.b=y", "id=1"], 0, &["cached"]);
        let report: serde_json::Value = serde_json::from_str(&said.stdout).unwrap();
        let keys: Vec<_> = report["rules"].as_array().unwrap().iter().map(|rule| &rule["keys"][0]).collect();
        assert_eq!(keys.iter().map(|it| &it["key"]).collect::<Vec<_>>(), ["7:X", "h:313a", "b:y"]);
        assert!(keys[0]["state"].is_null());
    }
}
