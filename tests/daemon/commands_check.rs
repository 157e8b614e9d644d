//! `check`: every problem in one run, each with its remedy.

use serde_json::Value;

use crate::commands::{EVERY_KIND, SHOP, ends};
use crate::redis_faults::LEAST_ACL;
use crate::rig::{Daemon, Database, Flavour, MySql, Port, Redis};
use crate::users;

fn check_shows_every_kind_of_rule_and_changes_nothing(flavour: Flavour) {
    let (mysql, cache) = (MySql::shared(flavour, SHOP), Redis::with(&["--rename-command", "CONFIG", ""]));
    cache.seed(["user:1", "user:9", "app:mail:ann@x"]);
    let (daemon, position) = (Daemon::new(&mysql, &cache, EVERY_KIND), mysql.position());
    let words = [
        "such as user:",
        "fits 2 cached keys",
        "such as mail:ann@x",
        "such as names [",
        "such as page:",
        "such as generation:",
        "such as users:ids [",
        "such as rights:1",
        "but there is app:mail:ann@x",
        "found a row for 1 of 2 keys tried",
        "no TTL on 2 of 2 keys tried, and no row maps to user:9",
        "no rule covers app:mail:ann@x (1)",
        "noeviction",
        "SET GLOBAL sync_binlog = 1",
        "0 problems",
    ];
    ends(&daemon, &["check"], 0, &words);
    let report: Value = serde_json::from_str(&daemon.command(&["check", "--json"]).stdout).unwrap();
    assert_eq!((&report["ok"], &report["rules"][0]["fitting_keys"]), (&true.into(), &2.into()));
    assert_eq!((cache.keys("*").len(), mysql.position()), (3, position));
}
on_flavours!(check_shows_every_kind_of_rule_and_changes_nothing: mysql57, mysql84, mariadb);

fn check_lists_the_problems_of_both_servers_at_once(flavour: Flavour) {
    let (mysql, cache) = (MySql::private(flavour, &["--binlog-format=MIXED"], SHOP), Redis::default());
    mysql.sql(
        "REVOKE SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* FROM unstale; GRANT SELECT ON rig.* TO unstale;
         GRANT SELECT ON app.roles TO unstale; GRANT SELECT (id, email) ON app.users TO unstale",
    );
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": "user:{emial}", "roles": "role:{id}", "rolls": "r:{id}"}"#)
        .set("REDIS_URL", cache.account(&format!("{LEAST_ACL} -sadd -info ~user:* ~fence:* ~r:*")))
        .set("SWEEP_RATE", "fast");
    let words = [
        "SET GLOBAL binlog_format = 'ROW'",
        "GRANT REPLICATION SLAVE",
        "GRANT REPLICATION CLIENT",
        "Did you mean email?",
        "Did you mean roles?",
        "cannot see all of app.users",
        "+sadd",
        "+info",
        "~role:*",
        "UNSTALE_SWEEP_RATE",
        "9 problems",
    ];
    ends(&daemon, &["check"], 1, &words);
}
on_flavours!(check_lists_the_problems_of_both_servers_at_once: mysql57, mysql84, mariadb);

#[test]
fn a_bad_setting_or_a_missing_server_hides_no_other_problem() {
    let ((mysql, cache), nobody) = (users::servers(), Port::claim());
    let misspelt = || Daemon::new(&mysql, &cache, r#"{"users": "user:{di}"}"#);
    let daemon = misspelt().set("REDIS_URL", format!("redis://:s3cr3t@127.0.0.1:{}", nobody.number));
    ends(&daemon, &["check"], 1, &["Check UNSTALE_REDIS_URL", "Did you mean id?"]);
    ends(&misspelt().set("REDIS_URL", "s3cr3t"), &["check"], 1, &["UNSTALE_REDIS_URL", "mean id?", "2 problems"]);
    let daemon = misspelt().set("MYSQL_URL", mysql.via(nobody.number).url()).set("REDIS_URL", cache.account(LEAST_ACL));
    ends(&daemon, &["check"], 1, &["Check UNSTALE_MYSQL_URL", "~user:*"]);
    let daemon = misspelt().set("RULES", "{").set("DRY_RUN", "perhaps").set("LOG", "loud").set("PROTEKT", "a");
    ends(
        &daemon,
        &["check"],
        1,
        &["UNSTALE_RULES", "UNSTALE_DRY_RUN", "UNSTALE_LOG", "Rename it to UNSTALE_PROTECT", "4 problems"],
    );
}

#[test]
fn check_warns_of_what_costs_sweeps_or_safety_on_mysql84() {
    let setup = format!("{SHOP}; ALTER TABLE users ADD FOREIGN KEY (role) REFERENCES roles (id) ON DELETE CASCADE");
    let options = ["--binlog-row-image=MINIMAL", "--binlog-expire-logs-seconds=3600"];
    let (mysql, cache) = (MySql::private(Flavour::Mysql84, &options, &setup), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": ["mail:{email}", {"bloom": "mails", "item": "{email}"}]}"#);
    let words = ["binlog_row_image = 'FULL'", "kept for 1h", "app.roles cascade", "{email|lower}", "the filter denies"];
    ends(&daemon, &["check"], 0, &words);
    mysql.sql(
        "CREATE TABLE mysql.rds_configuration (name VARCHAR(100), value VARCHAR(100));
         INSERT INTO mysql.rds_configuration VALUES ('binlog retention hours', NULL)",
    );
    ends(&daemon, &["check"], 0, &["CALL mysql.rds_set_configuration"]);
}

#[test]
fn check_tries_each_replica() {
    let (primary, cache, nobody) = (users::private(Flavour::main(), &[]), Redis::default(), Port::claim());
    let replica = primary.replica();
    ends(&users::daemon(&primary, &cache), &["check"], 0, &["does not list", &format!("(server_id {})", replica.port)]);
    let daemon = users::daemon(&primary, &cache).set("MYSQL_REPLICA_URLS", replica.url());
    assert!(!ends(&daemon, &["check"], 0, &[]).stdout.contains("replica"));
    replica.replication("STOP REPLICA");
    primary.sql(users::TOUCH);
    let daemon = daemon.set("MYSQL_REPLICA_URLS", format!("{},{}", replica.via(nobody.number).url(), replica.url()));
    let [dead, stopped] = [("PROBLEM", nobody.number), ("warning", replica.port)]
        .map(|(level, port)| format!("{level}: the replica 127.0.0.1:{port}"));
    ends(&daemon, &["check"], 1, &[&dead, &stopped]);
}

#[test]
fn check_stays_short_with_thousands_of_rules() {
    let (mysql, cache) = users::servers();
    let rules: Vec<_> = (0..5000).map(|n| format!(r#""users": "u{n}:{{id}}""#)).collect();
    let daemon = users::daemon(&mysql, &cache).unset("RULES");
    let file = daemon.dir.write("rules.json", format!("{{{}}}", rules.join(",")));
    cache.seed(["u1:1", "other"]);
    let outcome = ends(&daemon.set("RULES_FILE", file), &["check"], 0, &["and 4,960 more rules"]);
    assert!(outcome.stdout.lines().count() < 80);
}

#[test]
fn check_tells_a_key_that_has_the_shape_from_one_that_a_row_gives() {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, uid CHAR(32)); INSERT INTO t VALUES (1, REPEAT('a', 32));
                 CREATE TABLE child (t INT); INSERT INTO child VALUES (999)";
    let (mysql, cache) = (MySql::shared(Flavour::main(), setup), Redis::default());
    let check =
        |rules: &str, code, words: &[&str]| ends(&Daemon::new(&mysql, &cache, rules), &["check"], code, words).stdout;
    cache.seed([
        "p:aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa",
        &format!("card.{}", mysql.value("SELECT MD5('1:')")),
        "few:7",
    ]);
    check(r#"{"t": "p:{uid}"}"#, 1, &[r#"Rows do map to them with "p:{uid|uuid}""#]);
    check(r#"{"t": "card.{id|md5}"}"#, 1, &[r#""let": {"id_and_colon":"{id}:"}"#]);
    check(
        r#"{"t": "few:{id}"}"#,
        0,
        &["warning: the rule \"few:{id}\" on app.t: it fits keys such as few:7, but no row"],
    );
    for id in 1..30 {
        cache.seed([format!("t:{id}"), format!("other:{}", id + 1)]);
        cache.run(("SET", format!("list:{id}"), "[]"));
    }
    check(r#"{"t": "other:{id}"}"#, 1, &["no row maps to any of them, so it deletes none"]);
    let right = r#"{"t": ["p:{uid|uuid}", {"key": "card.{h|md5}", "let": {"h": "{id}:"}}, "t:{id}"], "child": ["t:{t}", "list:{t}"]}"#;
    assert!(!check(right, 0, &[]).contains("it fits keys"));
}

#[test]
fn a_table_that_is_too_large_to_be_sure_gives_a_warning() {
    let setup = format!("CREATE TABLE t (id INT PRIMARY KEY) SELECT n AS id FROM {}", Database::numbers(201_000));
    let (mysql, cache) = (MySql::shared(Flavour::main(), &setup), Redis::default());
    cache.seed((0..20).flat_map(|n| [format!("h:{n:032}"), format!("t:-{}", n + 1)]));
    ends(&Daemon::new(&mysql, &cache, r#"{"t": "h:{id|md5}"}"#), &["check"], 0, &["too large to be sure"]);
    ends(&Daemon::new(&mysql, &cache, r#"{"t": "t:{id}"}"#), &["check"], 1, &["no row maps to any of them"]);
}

#[test]
fn check_names_the_database_that_has_the_keys_and_says_each_kind_of_thing_once() {
    let (mysql, cache) = users::servers();
    cache.seed(["a:u1@example.com", "other"]);
    cache.run(("MOVE", "a:u1@example.com", 3));
    cache.run(("MOVE", "other", 4));
    let daemon = Daemon::new(&mysql, &cache, r#"{"users": ["a:{email}", "b:{email}", "c:{email}"]}"#);
    let said = ends(
        &daemon,
        &["check"],
        0,
        &["end UNSTALE_REDIS_URL with /3", "The same goes for \"b:{email}\" on app.users, \"c:"],
    )
    .stdout;
    assert!(said.matches("ignores letter case").count() == 1 && !said.contains("/4"));
}

#[test]
fn a_filter_or_a_member_that_its_column_cannot_give_is_refused_on_mysql84() {
    let (mysql, cache) = (
        MySql::shared(
            Flavour::Mysql84,
            "CREATE TABLE t (id INT, day DATE, doc JSON); INSERT INTO t (doc) VALUES ('{\"a\": \"b:c\"}')",
        ),
        Redis::default(),
    );
    let daemon =
        Daemon::new(&mysql, &cache, r#"{"t": ["a:{id|uuid}", "b:{day|mod:2}", "c:{id.x}", "d:{doc}", "e:{doc.a}"]}"#);
    ends(
        &daemon,
        &["check"],
        1,
        &["|uuid is for", "|mod is for", "neither JSON nor text", "such as doc.brand", "{doc.a|any}"],
    );
}

#[test]
fn only_a_rule_that_the_parents_row_cannot_fill_is_warned_of_cascades() {
    let setup = "CREATE TABLE p (id INT PRIMARY KEY);
                 CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)";
    let (mysql, cache) = (MySql::shared(Flavour::main(), setup), Redis::default());
    let warns = |rules| ends(&Daemon::new(&mysql, &cache, rules), &["check"], 0, &[]).stdout.contains("cascade into");
    assert_eq!([r#"{"c": "c:{id}"}"#, r#"{"c": "of:{p}"}"#].map(warns), [true, false]);
}
