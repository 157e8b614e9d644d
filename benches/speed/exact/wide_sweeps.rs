//! One sweep for a great many tables, whose keys all begin alike, so that no prefix tells them apart.

use std::ops::RangeInclusive;

use super::sweeps::UNLIMITED;
use super::trial::Trial;
use super::{Finding, counted};
use crate::keys::stock;
use crate::rig::{Daemon, Database, Redis};
use crate::stage::Stage;

const KEYS: u64 = 100_000;
const CPU_SECONDS: f64 = 2.0;
const MEGABYTES: u64 = 64;

/// A cascade in each tenant's tables while the daemon is down, so that it has no snapshot to look in.
pub fn many_tenants(stage: &mut Stage) -> Vec<Finding> {
    let tenants = stage.size(1000);
    let each = stage.size(KEYS) / tenants;
    let tables = |n| {
        format!(
            "CREATE TABLE parents_{n} (id INT PRIMARY KEY); INSERT INTO parents_{n} VALUES (0), (1);
             CREATE TABLE t_{n} (id INT PRIMARY KEY, parent INT,
               FOREIGN KEY (parent) REFERENCES parents_{n} (id) ON DELETE CASCADE);
             INSERT INTO t_{n} SELECT n + 1, n = 0 FROM rig.thousand WHERE n < {each};"
        )
    };
    let mysql = stage.emptied(&(1..=tenants).map(tables).collect::<String>());
    let change: String = (1..=tenants).map(|n| format!("DELETE FROM parents_{n} WHERE id = 1;")).collect();
    let (changed, sound) = (keys(tenants, 1..=1), keys(tenants, 2..=each));
    let rules = r#"{"t_*": "app:{id}:{@table}"}"#;
    vec![measure(&mysql, rules, &change, &changed, &sound, counted(tenants, "tenants"))]
}

/// One statement drops all the tables.
pub fn many_rules(stage: &mut Stage) -> Vec<Finding> {
    let tables = stage.size(2000);
    let names: Vec<_> = (1..=tables).map(|n| format!("t_{n}")).collect();
    let mysql =
        stage.emptied(&names.iter().map(|t| format!("CREATE TABLE {t} (id INT PRIMARY KEY);")).collect::<String>());
    let rules: Vec<_> = names.iter().map(|t| format!(r#""{t}": "app:{{id}}:{t}""#)).collect();
    let (rules, change) = (format!("{{{}}}", rules.join(",")), format!("DROP TABLE {}", names.join(", ")));
    let changed = keys(tables, 1..=stage.size(KEYS) / tables);
    vec![measure(&mysql, &rules, &change, &changed, &[], counted(tables, "rules"))]
}

fn keys(tables: u64, ids: RangeInclusive<u64>) -> Vec<String> {
    ids.flat_map(|id| (1..=tables).map(move |n| format!("app:{id}:t_{n}"))).collect()
}

/// The daemon is stopped during the change, so its start counts too.
fn measure(
    mysql: &Database,
    rules: &str,
    change: &str,
    changed: &[String],
    sound: &[String],
    under: String,
) -> Finding {
    let cache = Redis::default();
    stock(&cache, &[changed, sound].concat());
    let mut trial = Trial::start(Daemon::with_defaults(mysql, &cache, rules).set("SWEEP_RATE", UNLIMITED));
    trial.daemon.stop();
    mysql.sql(change);
    trial.daemon.start();
    let seconds = trial.seconds_behind();
    let tally = trial.tally(changed, sound);
    let (cpu, peak) = (trial.daemon.cpu_seconds(), trial.daemon.peak_megabytes());
    Finding {
        work: "a sweep of keys that share a prefix".into(),
        size: format!("{}, {under}", counted((changed.len() + sound.len()) as u64, "keys")),
        measured: format!("{cpu:.2} CPU s, {peak} MB, first pass in {seconds:.1} s; {tally}"),
        target: format!("under {CPU_SECONDS} CPU s and {MEGABYTES} MB"),
        is_met: tally.is_right() && cpu < CPU_SECONDS && peak < MEGABYTES,
    }
}
