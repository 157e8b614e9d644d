//! What the daemon costs while no row changes: idling, starting, and building a Bloom filter.

use std::time::Instant;

use crate::Figures;
use crate::figures::{QueryCounter, grouped, milliseconds, quantile};
use crate::keys::bloom_reader;
use crate::logs::Log;
use crate::rig::{Daemon, Redis, Scratch, sleep_ms};
use crate::stage::{Server, Stage, watch};
use crate::stopwatch::{USERS_RULE, users_table};

pub fn idle(stage: &mut Stage) -> Figures {
    let (mysql, cache) = (stage.fresh(Server::Plain, &users_table()), Redis::default());
    let daemon = Daemon::with_defaults(&mysql, &cache, &format!("{{{USERS_RULE}}}")).started();
    daemon.settle();
    let (mut queries, cpu, time) = (QueryCounter::start(&mysql), daemon.cpu_seconds(), stage.time(9.0));
    std::thread::sleep(time);
    let seconds = time.as_secs_f64();
    vec![
        ("share of one core".into(), format!("{:.1}%", 100.0 * (daemon.cpu_seconds() - cpu) / seconds)),
        ("queries to MySQL".into(), format!("{:.1}/s", queries.count() as f64 / seconds)),
        ("memory".into(), format!("{:.0} MB", daemon.resident_megabytes())),
    ]
}

pub fn start_up(stage: &mut Stage) -> Figures {
    let tables = stage.size(5000);
    let create = |n| format!("CREATE TABLE t_{n} (id INT PRIMARY KEY, owner INT, name VARCHAR(40), at DATETIME);");
    let mysql = stage.fresh(Server::Plain, &(0..tables).map(create).collect::<String>());
    let named: Vec<_> = (0..tables).map(|n| format!(r#""t_{n}": "t{n}:{{id}}""#)).collect();
    let ways = [
        ("one with a rule", named[0].clone()),
        ("under one wildcard", r#""t_*": "{@table}:{id}""#.into()),
        ("each with its own rule", named.join(", ")),
    ];
    let measure = |(way, rules): (&str, String)| {
        let files = Scratch::default();
        let rules = files.write("rules", Daemon::fenced(&format!("{{{rules}}}")));
        let once = |_| {
            let cache = Redis::default();
            let mut daemon = Daemon::with_defaults(&mysql, &cache, "{}")
                .unset("RULES")
                .unset("START_FROM")
                .set("RULES_FILE", &rules);
            let began = Instant::now();
            daemon.spawn();
            watch("the daemon is ready", || {
                assert!(daemon.is_running(), "unstale ended");
                daemon.get("/readyz").0 == 200
            });
            [milliseconds(began.elapsed()), daemon.cpu_seconds(), daemon.peak_megabytes() as f64]
        };
        let runs: Vec<_> = (0..stage.runs).map(once).collect();
        let [time, cpu, peak] = [0, 1, 2].map(|figure| quantile(runs.iter().map(|run| run[figure]), 0.5));
        let what = format!("first start until ready, {} tables, {way}", grouped(tables as f64));
        (what, format!("{} ms, {cpu:.2} CPU s, {peak} MB", grouped(time)))
    };
    ways.map(measure).into()
}

pub fn bloom(stage: &mut Stage) -> Figures {
    const ERROR_RATE: f64 = 0.01;
    const TRIALS: u64 = 50_000;
    let (log, cache) = (stage.with_log(Server::Plain, Log::Huge), Redis::default());
    let rows = log.rows;
    let rules =
        serde_json::json!({"t": {"bloom": "known", "item": "{id}", "capacity": rows, "error_rate": ERROR_RATE}});
    let mut daemon = Daemon::with_defaults(&log.mysql, &cache, &rules.to_string());
    let admitted = bloom_reader(&daemon, "known");
    let began = Instant::now();
    daemon.start();
    watch("the filter denies an absent row", || {
        sleep_ms(20);
        admitted(rows + 1..=rows + 10) < 10
    });
    let built = format!("{:.1} s, {:.2} CPU s", began.elapsed().as_secs_f64(), daemon.cpu_seconds());
    let present = TRIALS.min(rows);
    assert_eq!(admitted(rows - present + 1..=rows), present, "the filter denies rows that exist");
    let mistaken = admitted(rows + 1..=rows + TRIALS) as f64 / TRIALS as f64;
    vec![
        (
            format!("building a filter of {} rows", grouped(rows as f64)),
            format!("{built}, {} MB", daemon.peak_megabytes()),
        ),
        (format!("false positives at capacity, with `error_rate` {ERROR_RATE}"), format!("{:.2}%", 100.0 * mistaken)),
    ]
}
