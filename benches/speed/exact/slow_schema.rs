//! Reading the definitions of many tables over a slow link to MySQL.

use std::time::Instant;

use super::latency::Bystander;
use super::trial::{LIMIT, Trial, slow_link};
use super::{Finding, counted};
use crate::keys::stock;
use crate::rig::{Daemon, Redis};
use crate::stage::{Stage, holds_within};
use crate::stopwatch::{USERS_RULE, users_table};

const START_SECONDS: f64 = 2.0;

pub fn start_and_alters(stage: &mut Stage) -> Vec<Finding> {
    let (tables, alters) = (stage.size(1000), stage.size(200));
    let create = |n| format!("CREATE TABLE t_{n} (id INT PRIMARY KEY, name VARCHAR(40));");
    let (mysql, cache) =
        (stage.emptied(&(1..=tables).map(create).chain([users_table()]).collect::<String>()), Redis::default());
    let keys: Vec<_> = (1..=tables).map(|n| format!("t_{n}:1")).collect();
    stock(&cache, &keys);
    let link = slow_link(mysql.port);
    let rules = format!(r#"{{"t_*": "{{@table}}:{{id}}", {USERS_RULE}}}"#);
    let mut daemon = Daemon::with_defaults(&mysql, &cache, &rules).set("MYSQL_URL", mysql.via(link.port).url());

    let began = Instant::now();
    daemon.spawn();
    let is_ready = holds_within(LIMIT, || daemon.get("/readyz").0 == 200);
    let seconds = began.elapsed().as_secs_f64();
    let start = Finding {
        work: "start until ready, 20 ms to MySQL".into(),
        size: counted(tables, "tables"),
        measured: format!("{}{seconds:.1} s", if is_ready { "" } else { "not ready after " }),
        target: format!("under {START_SECONDS} s"),
        is_met: seconds < START_SECONDS,
    };
    if !is_ready {
        return vec![start];
    }

    let trial = Trial::new(daemon);
    trial.finish();
    let bystander = Bystander::beside(&trial, || {
        mysql.sql(&(1..=alters).map(|n| format!("ALTER TABLE t_{n} ADD INDEX by_name (name);")).collect::<String>());
    });
    let altered = trial.tally(&[], &keys).must_be_exact("harmless ALTERs, 20 ms to MySQL", counted(alters, "ALTERs"));
    vec![start, bystander.qualify(altered)]
}
