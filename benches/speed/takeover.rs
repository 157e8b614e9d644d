//! How long deletes stop when the active daemon or its connections are lost, with a large schema.

use std::time::Instant;

use crate::Figures;
use crate::figures::{grouped, milliseconds, quantile};
use crate::rig::{Daemon, Redis, sleep_ms};
use crate::stage::{Server, Stage, watch};

type Fault = fn(&mut Daemon);

pub fn gap(stage: &mut Stage) -> Figures {
    let tables = stage.size(10_000);
    let create = |n| format!("CREATE TABLE t_{n} (id INT PRIMARY KEY, k INT, name VARCHAR(40));");
    let mysql = stage
        .fresh(Server::Plain, &((0..tables).map(create).collect::<String>() + "INSERT INTO t_0 (id, k) VALUES (1, 0)"));
    let faults: [(&str, Fault); 3] = [
        ("the active daemon is killed", |daemon| daemon.kill()),
        ("it is frozen", |daemon| daemon.pause()),
        ("Redis drops its connections", |daemon| daemon.cache.run(("CLIENT", "KILL", "TYPE", "normal"))),
    ];
    let once = |fault: Fault| {
        let cache = Redis::default();
        let daemon = || Daemon::with_defaults(&mysql, &cache, r#"{"t_*": "{@table}:{id}"}"#).started();
        let (mut active, _standby) = (daemon(), daemon());
        let mut session = mysql.session();
        // The standby is ready before it has read the schema.
        sleep_ms(2500);
        cache.seed(["t_0:1"]);
        fault(&mut active);
        let began = Instant::now();
        // A signal takes a moment to arrive.
        sleep_ms(5);
        session.sql("UPDATE t_0 SET k = k + 1");
        watch("the key is gone", || cache.get("t_0:1").is_none());
        milliseconds(began.elapsed())
    };
    let measure = |(what, fault)| {
        let gap = quantile((0..stage.runs).map(|_| once(fault)), 0.5);
        (format!("until the next delete after {what}, {} tables", grouped(tables as f64)), format!("{gap:.0} ms"))
    };
    faults.map(measure).into()
}
