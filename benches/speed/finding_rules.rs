//! `keys --suggest`, `check` and `audit` on a large cache, and what they cost the servers' other clients.

use std::time::{Duration, Instant};

use crate::Figures;
use crate::figures::{QueryCounter, grouped, quantile};
use crate::rig::{Daemon, Database, Process, Redis, command, sleep_ms};
use crate::stage::{Server, Stage};
use crate::stopwatch::beside_a_reader;

/// For each table, half of them by id and half by name.
const KEYS: u64 = 5000;

pub fn commands(stage: &mut Stage) -> Figures {
    // Names without digits, so that the commands must tell the words that are values from those that are not.
    let word =
        |number: u64| number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect::<String>();
    let tables: Vec<_> = (0..stage.size(1000)).map(|number| format!("thing{}", word(number))).collect();
    let (mysql, cache) = (stage.fresh(Server::Plain, ""), Redis::default());
    let names = (0..10).fold("n".to_owned(), |sql, digit| format!("REPLACE({sql}, '{digit}', '{}')", word(digit)));
    mysql.sql(&format!(
        "CREATE TABLE rig.model (id INT PRIMARY KEY, name VARCHAR(40) UNIQUE) SELECT n AS id, {names} AS name FROM {}",
        Database::numbers(KEYS / 2)
    ));
    for table in &tables {
        mysql.sql(&format!(
            "SET sql_log_bin = 0; CREATE TABLE {table} LIKE rig.model; INSERT INTO {table} SELECT * FROM rig.model"
        ));
        let keys = |id| {
            [format!("app:{table}:{id}"), format!("app:{table}:name:{}", word(id))]
                .map(|key| (key, format!(r#"{{"id":{id},"name":"{}"}}"#, word(id))))
        };
        cache.ask_each::<()>([command(("MSET", (1..=KEYS / 2).flat_map(keys).collect::<Vec<_>>()))]);
    }
    let p99 = |samples: Vec<f64>| quantile(samples, 0.99);
    let calm = p99(beside_a_reader(&cache, || sleep_ms(2000)).1);
    let mut daemon = Daemon::with_defaults(&mysql, &cache, "{}").unset("RULES");
    let mut figures = Figures::new();
    for arguments in ["keys --suggest", "check", "audit --sample 10"] {
        let (mut process, mut program, mut queries) =
            (Process::new("unstale"), daemon.program(), QueryCounter::start(&mysql));
        let ((time, peak), gets) = beside_a_reader(&cache, || run(&mut process, program.args(arguments.split(' '))));
        let mut what = format!("`{arguments}`");
        if figures.is_empty() {
            let rules = process.stdout();
            what += &format!(
                " on {} keys and {} tables",
                grouped((KEYS * tables.len() as u64) as f64),
                grouped(tables.len() as f64)
            );
            what += &format!(
                ", which finds {} of {} rules",
                grouped(rules.matches("\"app:").count() as f64),
                grouped(2.0 * tables.len() as f64)
            );
            let file = daemon.dir.write("rules.jsonc", rules);
            daemon = daemon.set("RULES_FILE", file);
        }
        let rate = grouped(queries.count() as f64 / time.as_secs_f64());
        let load = format!("{rate} queries/s; a GET's p99 {:.2} ms, from {calm:.2}", p99(gets));
        figures.push((what, format!("{:.1} s, {peak} MB; {load}", time.as_secs_f64())));
    }
    figures
}

/// Returns its time and its most memory.
pub fn run(process: &mut Process, program: &mut std::process::Command) -> (Duration, u64) {
    let (began, mut peak) = (Instant::now(), 0);
    process.launch(program);
    while process.is_running() {
        peak = peak.max(process.peak_megabytes());
        sleep_ms(10);
    }
    assert_eq!(process.exit_code(), Some(0), "{}", process.stderr());
    (began.elapsed(), peak)
}
