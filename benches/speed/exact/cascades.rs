//! Foreign key cascades, whose children InnoDB does not log.

use std::time::Duration;

use super::latency::Changes;
use super::load::table;
use super::trial::Trial;
use super::{Finding, counted};
use crate::keys::stocked;
use crate::rig::{Daemon, Database, Flavour, MySql, Redis};
use crate::stage::Stage;
use crate::stopwatch::{USERS_RULE, users_table};

pub const CHILDREN_EACH: u64 = 5;
pub const FAMILY_RULES: &str = r#""parents": "parent:{id}", "children": "child:{id}""#;

/// The tables `parents` and `children`. The first children are those of the first parent, and so on.
pub fn family(children: u64) -> String {
    format!(
        "{} CREATE TABLE children (id INT PRIMARY KEY, parent INT,
           CONSTRAINT of_parent FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO children SELECT n, (n - 1) DIV {CHILDREN_EACH} + 1 FROM {} ORDER BY n;",
        table("parents", children / CHILDREN_EACH),
        Database::numbers(children)
    )
}

fn start(mysql: &Database, cache: &Redis) -> Trial {
    Trial::start(Daemon::with_defaults(mysql, cache, &format!("{{{FAMILY_RULES}}}")))
}

pub fn latency(stage: &mut Stage) -> Vec<Finding> {
    let children = stage.size(1_000_000);
    let (mysql, cache) = (stage.emptied(&(family(children) + &users_table())), Redis::default());
    let keys = stocked(&cache, "child", children);
    stocked(&cache, "session", children);
    let trial = Trial::start(Daemon::with_defaults(&mysql, &cache, &format!("{{{FAMILY_RULES}, {USERS_RULE}}}")));
    let statement = "DELETE FROM parents WHERE id =";
    let changes = Changes { per_second: 1, statement, keys: &keys, keys_per_row: CHILDREN_EACH };
    let size = format!("{} among {}", counted(children, "children"), counted(2 * children, "keys"));
    vec![changes.must_be_prompt(&trial, "one parent deleted a second", size)]
}

pub fn many_parents(stage: &mut Stage) -> Vec<Finding> {
    let (parents, children) = (stage.size(1500), stage.size(100_000));
    let (mysql, cache) = (stage.emptied(&family(children)), Redis::default());
    let keys = stocked(&cache, "child", children);
    let trial = start(&mysql, &cache);
    mysql.sql(&format!("UPDATE parents SET id = -id WHERE id <= {parents}"));
    let (changed, sound) = keys.split_at((parents * CHILDREN_EACH) as usize);
    let size = format!("{}, {}", counted(parents, "parents"), counted(children, "children cached"));
    vec![trial.tally(changed, sound).must_be_exact("ON UPDATE CASCADE", size)]
}

pub fn restart(stage: &mut Stage) -> Vec<Finding> {
    let children = stage.size(100_000);
    let (mysql, cache) = (stage.emptied(&family(children)), Redis::default());
    let keys = stocked(&cache, "child", children);
    let trial = start(&mysql, &cache);
    mysql.sql("DELETE FROM parents WHERE id = 1");
    stage.restart_mysql(Duration::from_secs(2));
    let (changed, sound) = keys.split_at(CHILDREN_EACH as usize);
    let tally = trial.tally(changed, sound);
    vec![Finding {
        work: "MySQL restarts just after one cascade".into(),
        size: counted(children, "children cached"),
        measured: tally.to_string(),
        // No snapshot outlives the server, so it may take a SCAN.
        target: "none stale or lost".into(),
        is_met: tally.is_right(),
    }]
}

pub fn two_primaries(stage: &mut Stage) -> Vec<Finding> {
    const RULES: &str = r#"{"children": {"key": "child:{id}", "value": "SELECT 'old' FROM children WHERE id = :id"}}"#;
    let each = stage.size(19_000);
    // The ids differ, as those of shards do: the second has the lower half.
    let first = stage.emptied(&format!("{} DELETE FROM children WHERE id <= {each}", family(2 * each)));
    let (second, cache) = (MySql::private(Flavour::main(), &[], &family(each)), Redis::default());
    let keys = stocked(&cache, "child", 2 * each);
    let _first = Daemon::with_defaults(&first, &cache, RULES).started();
    let trial = Trial::start(Daemon::with_defaults(&second, &cache, RULES));
    // Before the DELETE, since a wrong sweep would leave it none of the other's keys to misjudge.
    let audit = trial.daemon.command(&["audit"]).code;
    let trial = Trial::new(trial.daemon);
    second.sql("DELETE FROM parents WHERE id = 1");
    let (changed, sound) = keys.split_at(CHILDREN_EACH as usize);
    let tally = trial.tally(changed, sound);
    vec![Finding {
        work: "two primaries share a Redis, and one parent is deleted on the second".into(),
        size: counted(each, "children cached of each"),
        measured: format!("{tally}; `audit` exits {}", audit.unwrap_or(-1)),
        target: "exact; `audit` exits 0".into(),
        is_met: tally.is_exact() && audit == Some(0),
    }]
}
