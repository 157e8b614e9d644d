//! What the watch for late writes costs Redis and the daemon.

use std::thread;
use std::time::{Duration, Instant};

use crate::Figures;
use crate::figures::{grouped, quantile, sleep_until};
use crate::rig::{Cache, Daemon, Database, Redis, command, sleep_ms};
use crate::stage::{Server, Stage};
use crate::stopwatch::USERS_RULE;

const ROWS_PER_SECOND: u64 = 20_000;
const ROWS_PER_COMMIT: u64 = 40;
const USERS: u64 = 1_000_000;
const CLIENTS: usize = 16;

pub fn cost(stage: &mut Stage) -> Figures {
    let users = format!(
        "CREATE TABLE users (id INT PRIMARY KEY, k INT); INSERT INTO users SELECT n, 0 FROM {}",
        Database::numbers(USERS)
    );
    let mysql = stage.fresh(Server::Plain, &users);
    let rules = format!("{{{USERS_RULE}}}");
    let cost_of_a_set = |watch_for| {
        let cache = Redis::default();
        let daemon = Daemon::with_defaults(&mysql, &cache, &rules).set("WATCH_FOR", watch_for).started();
        mysql.sql("UPDATE users SET k = k + 1 WHERE id <= 100");
        daemon.settle();
        redis_seconds_per_set(&cache, stage.time(2.0))
    };
    let ratios: Vec<_> = (0..stage.runs).map(|_| cost_of_a_set("off") / cost_of_a_set("60s")).collect();
    let loss = 100.0 * (1.0 - quantile(ratios, 0.5));

    let cache = Redis::default();
    let daemon = Daemon::with_defaults(&mysql, &cache, &rules).started();
    let (mut session, began, time) = (mysql.session(), Instant::now(), stage.time(20.0));
    let mut rows = 0;
    while began.elapsed() < time {
        session.sql(&format!("UPDATE users SET k = k + 1 WHERE id > {} LIMIT {ROWS_PER_COMMIT}", rows % USERS));
        rows += ROWS_PER_COMMIT;
        sleep_until(began + Duration::from_secs_f64(rows as f64 / ROWS_PER_SECOND as f64));
    }
    let rate = grouped(rows as f64 / began.elapsed().as_secs_f64());
    let busy = 100.0 * daemon.cpu_seconds() / began.elapsed().as_secs_f64();
    let watched = grouped(daemon.metric("unstale_watched_keys"));
    vec![
        (
            format!("SETs that Redis does less for each CPU second, from {CLIENTS} clients on a rule's keys"),
            format!("{loss:.0}%"),
        ),
        (
            format!("at {rate} changed rows a second"),
            format!("{} MB, {busy:.0}% of one core, {watched} keys watched", daemon.peak_megabytes()),
        ),
    ]
}

/// Redis's own CPU time, since on few cores its clients and the daemon would otherwise take from its throughput.
fn redis_seconds_per_set(cache: &Redis, time: Duration) -> f64 {
    let used = || -> f64 {
        let info: String = cache.ask(("INFO", "cpu"));
        let seconds = |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<f64>().ok()).unwrap();
        seconds("used_cpu_sys:") + seconds("used_cpu_user:")
    };
    sleep_ms(100);
    let (before, end) = (used(), Instant::now() + time);
    let address: &Cache = cache;
    let set_until_end = || {
        let mut connection = address.connect().unwrap();
        let mut count = 0u32;
        while Instant::now() < end {
            command(("SET", format!("user:{}", fastrand::u64(..100_000)), "x".repeat(200)))
                .exec(&mut *connection)
                .unwrap();
            count += 1;
        }
        count
    };
    let sets: u32 = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(set_until_end)).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    (used() - before) / f64::from(sets)
}
