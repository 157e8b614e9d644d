//! What the daemon tells of its sweeps and its failures, and `/sync` for one table.

use serde_json::Value;

use crate::commands::ends;
use crate::rig::{Daemon, Flavour, MySql, Redis, wait};
use crate::users::{self, TOUCH};

fn logged(daemon: &Daemon, message: &str) -> Vec<Value> {
    let lines = daemon.stderr().lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<Value>>();
    lines.into_iter().filter(|line| line["message"].as_str().unwrap().starts_with(message)).collect()
}

#[test]
fn a_sweep_tells_its_table_rules_position_progress_and_result() {
    let (mysql, cache) = (MySql::shared(Flavour::main(), "CREATE TABLE t_7 (id INT PRIMARY KEY)"), Redis::default());
    cache.seed((0..1500).map(|id| format!("t:{id}")));
    cache.get("t:1");
    let daemon = Daemon::new(&mysql, &cache, r#"{"t_*": "t:{id}"}"#).set("LOG", "info").set("LOG_FORMAT", "json");
    let daemon = daemon.set("SWEEP_RATE", 500).delay("4s").started();
    let (file, offset) = mysql.position();
    mysql.sql("TRUNCATE t_7");
    daemon.shows("unstale_swept_keys_total{table=\"app.t_*\"}", |keys| keys > 0.0);
    ends(&daemon, &["status"], 0, &["app.t_7: t:{id} (ddl at", "% scanned", "deleted in"]);
    daemon.settle();
    let (started, finished) = (logged(&daemon, "sweep started"), logged(&daemon, "sweep finished"));
    let position = format!("{file}:{offset}");
    for line in [&started[0], &finished[0]] {
        assert_eq!(
            ["reason", "table", "rules", "position", "pass"].map(|it| &line[it]),
            ["ddl", "app.t_7", "t:{id}", &position, "first"]
        );
    }
    assert_eq!(finished.iter().map(|line| line["keys"].as_u64().unwrap()).sum::<u64>(), 1500);
    assert_eq!((started.len(), &finished[finished.len() - 1]["pass"]), (finished.len(), &Value::from("second")));
    assert_eq!(daemon.metric("unstale_sweeps_total{reason=\"ddl\",table=\"app.t_*\"}"), 1.0);
    assert!(daemon.metric("unstale_largest_sweep_keys{table=\"app.t_*\"}") > 1000.0);
    assert!(daemon.metric("unstale_redis_reads_total{result=\"hit\"}") >= 1.0);
}

#[test]
fn mysql_is_not_down_while_deletes_go_on_and_its_recovery_is_logged() {
    let (mysql, cache) = (users::private(Flavour::main(), &[]), Redis::default());
    let daemon = users::daemon(&mysql, &cache).set("LOG", "info").started();
    users::is_served_by(&daemon);
    mysql.sql("ALTER USER unstale ACCOUNT LOCK");
    wait("it notices", || daemon.get("/readyz").1.contains("deletes go on"));
    daemon.fence();
    assert_eq!(daemon.metric("unstale_up{target=\"mysql\"}"), 1.0);
    mysql.sql("ALTER USER unstale ACCOUNT UNLOCK");
    wait("it says so", || daemon.log().contains("MySQL answers again"));
}

#[test]
fn sync_for_one_table_waits_for_its_cascades_and_for_no_other_table() {
    let setup = format!(
        "{}; CREATE TABLE big (id INT); CREATE TABLE slow (id INT PRIMARY KEY); CREATE TABLE kids_1 (id INT PRIMARY KEY,
         user INT, FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE); INSERT INTO kids_1 VALUES (5, 9)",
        users::TABLE
    );
    let rules = r#"{"users": "user:{id}", "big": "big:{id}", "kids_{int}": "kid:{id}",
                    "slow": {"key": "slow:{n}", "lookup": "SELECT :id + SLEEP(0.5 * (:id = 77)) AS n"}}"#;
    let (mysql, cache) = (MySql::shared(Flavour::main(), &setup), Redis::default());
    let daemon = Daemon::new(&mysql, &cache, rules).set("SWEEP_RATE", 50).started();
    cache.seed((0..3000).map(|id| format!("big:{id}")).chain(["user:1", "kid:5", "slow:77"].map(String::from)));
    mysql.sql(&format!("TRUNCATE big; {TOUCH}; DELETE FROM users WHERE id = 9; INSERT INTO slow VALUES (77)"));
    for (tables, key) in [("slow", "slow:77"), ("app.users,+Slow", "user:1"), ("kids_1&table=kids_{int}", "kid:5")] {
        assert_eq!(
            daemon.get(&format!("/sync?timeout=20s&table={}", tables.replace('{', "%7B").replace('}', "%7D"))).0,
            200
        );
        assert!(cache.present([key]).is_empty(), "{key}");
    }
    let answers = ["table=big", "table=users,big", "", "table=nothing", "table=other.users", "table="];
    assert_eq!(answers.map(|it| daemon.get(&format!("/sync?timeout=300ms&{it}")).0), [504, 504, 504, 400, 400, 400]);
}
