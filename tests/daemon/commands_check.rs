//! `check`: every problem in one run, each with its remedy.

use serde_json::Value;

use crate::commands::{EVERY_KIND, SHOP, ends};
use crate::redis_faults::LEAST_ACL;
use crate::rig::{Daemon, Flavour, MySql, Port, Redis};
use crate::users;

fn check_shows_every_kind_of_rule_and_changes_nothing(flavour: Flavour) {
    let (mysql, cache) = (MySql::shared(flavour, SHOP), Redis::with(&["--rename-command", "CONFIG", ""]));
    cache.seed(["user:1", "user:2", "app:mail:ann@x"]);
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
        "no TTL on 2 of 2 keys",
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
