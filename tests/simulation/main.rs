//! Drives the real engine against a model of MySQL and Redis, with no I/O and no real time. One seed is one schedule of
//! commits, readers and faults, and replays exactly:
//!
//! ```text
//! SIMULATION_SEEDS=0..1000000 cargo test --release --test simulation
//! SIMULATION_SEEDS=4711 SIMULATION_TRACE=1 cargo test --test simulation every_schedule -- --nocapture
//! ```

mod daemon;
mod faults;
mod invariants;
mod jobs;
mod mysql;
mod reader;
mod redis;
mod traffic;
mod watch;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use world::{SECOND, World};

const USUAL_SEEDS: Range<u64> = 0..10_000;

/// Runs one schedule, and panics with its seed if an invariant breaks.
fn simulate(seed: u64) -> World {
    let mut world = World::new(seed);
    for daemon in 0..world.daemons.len() {
        daemon::launch(&mut world, daemon);
    }
    if world.setup.has_slow_readers {
        // Changes from before the first checkpoint get a sweep, and no watch.
        invariants::settle(&mut world);
    }
    let busy_until = world.now + world.random(SECOND..8 * SECOND);
    traffic::schedule(&mut world, busy_until);
    faults::schedule(&mut world, busy_until);
    world.run_until(busy_until);
    invariants::settle(&mut world);
    world
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("SIMULATION_SEEDS is a seed, or a range such as 0..1000");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_schedule_keeps_the_invariants() {
    let seeds = seeds();
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let mut seen = BTreeMap::new();
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let Ok(world) = std::panic::catch_unwind(|| simulate(seed)) else {
                next.store(seeds.end, Ordering::Relaxed);
                panic!("the schedule fails. To replay it, set SIMULATION_SEEDS={seed} SIMULATION_TRACE=1");
            };
            for what in world.seen {
                *seen.entry(what).or_insert(0u64) += 1;
            }
        }
        seen
    };
    let mut seen = BTreeMap::new();
    std::thread::scope(|scope| {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        for (what, count) in workers.into_iter().flat_map(|worker| worker.join().unwrap()) {
            *seen.entry(what).or_insert(0) += count;
        }
    });
    println!("{} schedules. How many had each of these: {seen:#?}", seeds.end - seeds.start);
    // A simulation that no longer reaches a corner would pass for the wrong reason.
    if seeds == USUAL_SEEDS {
        for corner in CORNERS {
            assert!(seen.get(corner) >= Some(&10), "too few schedules had: {corner}");
        }
    }
}

const CORNERS: [&str; 22] = [
    "a late write that was deleted",
    "a reader slower than the delay",
    "a watch that was cut short",
    "polling",
    "watches that were taken over",
    "a delete without proof",
    "a failover followed by GTIDs",
    "a checkpoint conflict",
    "a checkpoint past a stalled replica",
    "a clean stop",
    "a lookup that gave way to a sweep",
    "a part of a transaction",
    "a shard that was down",
    "a standby that answered /sync",
    "a stretch of the log that was read again",
    "a sweep that was handed on",
    "a write-back of an old value",
    "failover",
    "lost_log",
    "overflow",
    "refused",
    "resharding",
];

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..50 {
        assert_eq!(simulate(seed).fingerprint, simulate(seed).fingerprint, "seed {seed}");
    }
    assert_ne!(simulate(1).fingerprint, simulate(2).fingerprint);
}
