//! More keys waiting for a long delay than the daemon's memory holds.

use std::thread;
use std::time::{Duration, Instant};

use super::Finding;
use super::load::{Load, table};
use super::trial::Trial;
use crate::figures::sleep_until;
use crate::keys::stock;
use crate::rig::{Daemon, Redis};
use crate::stage::Stage;

const DELAYS: &str = "1s,10s,60s";
const LONGEST: Duration = Duration::from_secs(60);
/// At the full rate, the keys outgrow their 20 MB after about 25 s.
const SECONDS: u64 = 40;
/// An old value that comes back this long after its change is left to the last delete.
const SLOW_READER: Duration = Duration::from_secs(30);

pub fn long(stage: &mut Stage) -> Vec<Finding> {
    let load = Load { per_second: stage.size(12_000), seconds: SECONDS };
    let rows = load.rows() + stage.size(30_000);
    let (mysql, cache) = (stage.emptied(&table("items", rows)), Redis::default());
    // Digests, since keys that compress would fit in memory.
    let keys = mysql.column("SELECT CONCAT('item:', SHA2(id, 256)) FROM items ORDER BY id");
    let (changed, sound) = keys.split_at(load.rows() as usize);
    stock(&cache, &keys);
    // The watch would delete the slow readers' values, and so hide a missing pass.
    let daemon = Daemon::with_defaults(&mysql, &cache, r#"{"items": "item:{id|sha256}"}"#).set("WATCH_FOR", "off");
    // Not `Trial::start`, which would wait out the longest delay with nothing pending.
    let trial = Trial::new(daemon.delay(DELAYS).started());

    let began = Instant::now();
    let pace = thread::scope(|scope| {
        scope.spawn(|| {
            for (second, keys) in (0..).zip(changed.chunks(load.per_second as usize)) {
                sleep_until(began + Duration::from_secs(second) + SLOW_READER);
                stock(&cache, keys);
            }
        });
        let pace = load.run(&trial, "items");
        thread::sleep(LONGEST);
        pace
    });
    let finding = trial.tally(changed, sound).must_be_exact(&format!("delays `{DELAYS}`"), load.size());
    let measured = format!("{}, {} MB", finding.measured, trial.daemon.peak_megabytes());
    vec![pace.qualify(Finding { measured, ..finding })]
}
