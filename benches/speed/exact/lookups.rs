//! Keys that the log does not spell out, so that the daemon must ask MySQL.

use super::load::{Load, table};
use super::trial::{self, Trial};
use super::{Finding, counted};
use crate::keys::stocked;
use crate::rig::{Daemon, Database, Redis};
use crate::stage::Stage;

const RULES: &str = r#"{"roles": {"key": "may:{person}", "lookup": "SELECT person FROM holders WHERE role = :id"}}"#;

/// Each role has one holder, of the same number.
fn roles(count: u64) -> String {
    table("roles", count)
        + "CREATE TABLE holders (role INT PRIMARY KEY, person INT); INSERT INTO holders SELECT id, id FROM roles"
}

pub fn minimal_image(stage: &mut Stage) -> Vec<Finding> {
    let rows = stage.size(100_000);
    let setup = format!(
        "CREATE TABLE people (id INT PRIMARY KEY, badge INT, k INT); INSERT INTO people SELECT n, n, 0 FROM {}",
        Database::numbers(rows)
    );
    let (mysql, cache) = (stage.emptied(&setup), Redis::default());
    let keys = stocked(&cache, "badge", rows);
    let trial = Trial::start(Daemon::with_defaults(&mysql, &cache, r#"{"people": "badge:{badge}"}"#));
    mysql.sql("SET binlog_row_image = MINIMAL; UPDATE people SET k = 1 WHERE id = 1");
    let work = "one MINIMAL update under a rule on a second column";
    vec![trial.tally(&keys[..1], &keys[1..]).must_be_exact(work, counted(rows, "keys"))]
}

pub fn rate(stage: &mut Stage) -> Vec<Finding> {
    let load = Load::new(stage.size(20_000));
    let rows = load.rows() + stage.size(20_000);
    let (mysql, cache) = (stage.emptied(&roles(rows)), Redis::default());
    let keys = stocked(&cache, "may", rows);
    let trial = Trial::start(Daemon::with_defaults(&mysql, &cache, RULES));
    vec![load.must_be_exact("`lookup`", &trial, "roles", &keys, 1)]
}

pub fn slow_link(stage: &mut Stage) -> Vec<Finding> {
    let (load, at_once) = (Load::new(stage.size(2000)), stage.size(300));
    let rows = load.rows() + stage.size(20_000);
    let mysql = stage.emptied(&roles(rows));
    let link = trial::slow_link(mysql.port);
    let measure = |change: &dyn Fn(&Trial, &[String]) -> Finding| {
        let cache = Redis::default();
        let keys = stocked(&cache, "may", rows);
        let daemon = Daemon::with_defaults(&mysql, &cache, RULES).set("MYSQL_URL", mysql.via(link.port).url());
        change(&Trial::start(daemon), &keys)
    };
    let one_update = measure(&|trial, keys| {
        mysql.sql(&format!("UPDATE roles SET k = 2 WHERE id <= {at_once}"));
        let (changed, sound) = keys.split_at(at_once as usize);
        trial.tally(changed, sound).must_be_exact("`lookup`, one UPDATE, 20 ms to MySQL", counted(at_once, "rows"))
    });
    vec![one_update, measure(&|trial, keys| load.must_be_exact("`lookup`, 20 ms to MySQL", trial, "roles", keys, 1))]
}
