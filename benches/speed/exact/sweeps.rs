//! The sweeps that remain: their speed, and what they cost the daemon, Redis's clients and each other.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use super::trial::{self, LIMIT, Trial};
use super::{Finding, counted};
use crate::figures::quantile;
use crate::keys::{numbered, stocked};
use crate::rig::{Cache, Daemon, Redis, command, sleep_ms};
use crate::stage::{Stage, holds_within};
use crate::stopwatch::{Stopwatch, USERS_RULE, beside_a_reader, p50_and_p99, users_table};

const ITEMS: &str = "CREATE TABLE items (id INT PRIMARY KEY);";
const ITEMS_RULE: &str = r#""items": "item:{id}""#;
const TIMES_A_PLAIN_SCAN: f64 = 2.5;
/// An `UNSTALE_SWEEP_RATE` that never binds.
pub const UNLIMITED: u64 = 100_000_000;

/// The seconds that SCAN takes over all keys, 1,000 at a time; the median of three.
fn plain_scan(cache: &Cache) -> f64 {
    let mut socket = TcpStream::connect(("127.0.0.1", cache.port())).unwrap();
    let mut buffer = vec![0; 1 << 20];
    // Parsing the keys would time this program, not Redis. A PING marks the end of each reply instead.
    let mut step = |cursor: &str| {
        socket.write_all(format!("SCAN {cursor} COUNT 1000\r\nPING\r\n").as_bytes()).unwrap();
        let mut length = 0;
        while !buffer[..length].ends_with(b"+PONG\r\n") {
            let more = socket.read(&mut buffer[length..]).unwrap();
            assert!(more > 0, "Redis has gone");
            length += more;
        }
        str::from_utf8(&buffer[..length]).unwrap().lines().nth(2).unwrap().to_owned()
    };
    let once = |_| {
        let (began, mut cursor) = (Instant::now(), step("0"));
        while cursor != "0" {
            cursor = step(&cursor);
        }
        began.elapsed().as_secs_f64()
    };
    quantile((0..3).map(once), 0.5)
}

/// A TRUNCATE, whose table has one key in a hundred.
pub fn large_keyspace(stage: &mut Stage) -> Vec<Finding> {
    let (mysql, cache) = (stage.emptied(&(users_table() + ITEMS)), Redis::default());
    let (items, others) =
        (stocked(&cache, "item", stage.size(20_000)), stocked(&cache, "session", stage.size(1_980_000)));
    let size = counted((items.len() + others.len()) as u64, "keys");
    let daemon = Daemon::with_defaults(&mysql, &cache, &format!("{{{ITEMS_RULE}, {USERS_RULE}}}"));
    let trial = Trial::start(daemon.set("SWEEP_RATE", UNLIMITED));

    let mut stopwatch = Stopwatch::new(&mysql, &cache);
    let (((), gets_before), deletes_before) = stopwatch.beside(|| beside_a_reader(&cache, || sleep_ms(2000)));
    let sweep = || {
        mysql.sql("TRUNCATE items");
        trial.seconds_behind()
    };
    let [mut plain, mut seconds, mut gets, mut deletes] = [const { Vec::new() }; 4];
    // One short sweep has too few GETs beside it for a p99.
    while gets.len() < gets_before.len() {
        trial.finish();
        cache.seed(&items);
        plain.push(plain_scan(&cache));
        let ((took, more_gets), more_deletes) = stopwatch.beside(|| beside_a_reader(&cache, sweep));
        seconds.push(took);
        gets.extend(more_gets);
        deletes.extend(more_deletes);
    }
    let (sweeps, plain, seconds) = (seconds.len(), quantile(plain, 0.5), quantile(seconds, 0.5));
    let tally = trial.tally(&items, &others);
    let speed = Finding {
        work: format!("a sweep's first pass, median of {sweeps}"),
        size: size.clone(),
        measured: format!("{seconds:.2} s, a plain SCAN {plain:.2} s; {tally}, {} MB", trial.daemon.peak_megabytes()),
        target: format!("within {TIMES_A_PLAIN_SCAN} times the plain SCAN"),
        is_met: tally.is_right() && seconds <= TIMES_A_PLAIN_SCAN * plain,
    };
    let compare =
        |before: &[f64], during: &[f64]| format!("{} before, {} during", p50_and_p99(before), p50_and_p99(during));
    let harm = Finding {
        work: "others beside that sweep, p50 / p99".into(),
        size,
        measured: format!("a GET {}; a plain key {}", compare(&gets_before, &gets), compare(&deletes_before, &deletes)),
        target: "the GET's p99 under twice what it was".into(),
        is_met: quantile(gets, 0.99) < 2.0 * quantile(gets_before, 0.99),
    };
    vec![speed, harm]
}

/// Waits until Redis has no more than `most` keys, and returns how many it has.
fn shrunk_to(cache: &Cache, most: u64) -> u64 {
    let (mut connection, mut keys) = (cache.connect().unwrap(), 0);
    holds_within(LIMIT, || {
        keys = command("DBSIZE").query(&mut *connection).unwrap();
        keys <= most
    });
    keys
}

pub fn slow_link(stage: &mut Stage) -> Vec<Finding> {
    const RATE: u64 = 20_000;
    const LEAST_SHARE: f64 = 0.9;
    let (mysql, cache, count) = (stage.emptied(ITEMS), Redis::default(), stage.size(200_000));
    stocked(&cache, "item", count);
    let link = trial::slow_link(cache.port());
    let daemon = Daemon::with_defaults(&mysql, &cache, &format!("{{{ITEMS_RULE}}}"));
    let _trial = Trial::start(daemon.set("REDIS_URL", Cache::Single(link.port).url()).set("SWEEP_RATE", RATE));
    mysql.sql("TRUNCATE items");
    // The first and last tenths are left out, with the round trips that begin and end any sweep.
    let (first, began) = (shrunk_to(&cache, count * 9 / 10), Instant::now());
    let rate = first.saturating_sub(shrunk_to(&cache, count / 10)) as f64 / began.elapsed().as_secs_f64();
    vec![Finding {
        work: "a sweep, 20 ms to Redis".into(),
        size: counted(count, "keys"),
        measured: counted(rate as u64, "deletes a second"),
        target: format!("{:.0}% of the configured {}", 100.0 * LEAST_SHARE, counted(RATE, "a second")),
        is_met: rate >= LEAST_SHARE * RATE as f64,
    }]
}

pub fn small_beside_large(stage: &mut Stage) -> Vec<Finding> {
    let (mysql, cache) = (stage.emptied(&format!("{ITEMS} CREATE TABLE tiny (id INT PRIMARY KEY)")), Redis::default());
    let count = stage.size(1_000_000);
    stocked(&cache, "item", count);
    stocked(&cache, "session", count);
    let plain = plain_scan(&cache);
    let _trial =
        Trial::start(Daemon::with_defaults(&mysql, &cache, &format!(r#"{{{ITEMS_RULE}, "tiny": "tiny:{{id}}"}}"#)));
    let mut stopwatch = Stopwatch::new(&mysql, &cache);
    mysql.sql("TRUNCATE items");
    shrunk_to(&cache, 2 * count - count / 100);
    // Enough keys that the last is near the end of any scan.
    let (returned, gone) = stopwatch.time("TRUNCATE tiny", &numbered("tiny", 20));
    let seconds = (gone - returned) / 1000.0;
    vec![Finding {
        work: "a TRUNCATE of a tiny table while a large sweep runs".into(),
        size: format!("{} among {}", counted(count, "swept"), counted(2 * count, "keys")),
        measured: format!("stale for {seconds:.2} s, a plain SCAN {plain:.2} s"),
        target: format!("one sweep's scan: within {TIMES_A_PLAIN_SCAN} times the plain SCAN"),
        is_met: seconds <= TIMES_A_PLAIN_SCAN * plain,
    }]
}
