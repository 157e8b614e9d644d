//! The application: commits, cache-aside readers that race them, and calls of `/sync`.

use std::time::Duration;

use unstale::engine::{Input, PRIMARY};

use crate::redis::Cached;
use crate::world::{Key, MILLISECOND, ROWS, RULES, SECOND, Time, World};
use crate::{daemon, reader, watch};

pub fn schedule(world: &mut World, until: Time) {
    for _ in 0..world.random(1..6) {
        let start = world.random(world.now..until);
        let spread = [10 * MILLISECOND, SECOND][world.pick(2)];
        for _ in 0..world.random(1..16) {
            let at = until.min(start + world.random(0..spread));
            world.at(at, commit);
        }
    }
    for _ in 0..world.random(0..8) {
        let at = world.random(world.now..until);
        world.at(at, |world| {
            let daemon = world.pick(world.daemons.len());
            sync(world, daemon);
        });
    }
}

pub fn sync(world: &mut World, daemon: usize) {
    let until = world.instant() + Duration::from_millis(30);
    daemon::send(world, daemon, 0, Input::Sync { until, rules: None });
}

fn commit(world: &mut World) {
    if world.mysql.demand_up(world.now).is_err() {
        return;
    }
    let is_truncate = !world.setup.has_slow_readers && world.one_in(12);
    let keys: Vec<_> = if is_truncate {
        Key::all_of(world.pick(RULES.len())).collect()
    } else {
        (0..world.random(1..4))
            .map(|_| Key { rule: world.pick(RULES.len()), row: world.pick(ROWS.into()) as u8 })
            .collect()
    };
    let mut lags: Vec<_> = (0..=world.setup.replicas).map(|_| world.latency()).collect();
    if world.one_in(30) {
        lags[PRIMARY] = world.random(0..2 * SECOND);
    }
    world.mysql.commit(keys.clone(), is_truncate, &lags, world.now);
    for daemon in 0..world.daemons.len() {
        reader::wake(world, daemon);
    }
    // The reads that matter are those just before the commit shows on a server, and those long after.
    for key in keys {
        let server = world.pick(lags.len());
        let visible_at = world.mysql.held_until[server];
        for at in [visible_at.saturating_sub(1 + world.latency()), visible_at + world.random(0..3 * SECOND)] {
            world.at(at, move |world| read(world, server, key));
        }
    }
}

/// The promise holds for a reader that writes back within the longest delay, or within the watch.
fn read(world: &mut World, server: usize, key: Key) {
    if world.redis.data.cache.contains_key(&key) {
        return;
    }
    let value = world.mysql.read(server, key, world.now);
    let write_back = move |world: &mut World| {
        if value != world.mysql.read(server, key, world.now) {
            world.seen.insert("a write-back of an old value");
        }
        let digest = watch::digest(world, key.rule, value);
        world.redis.data.cache.insert(key, Cached { version: value, digest });
        watch::announce(world, key);
    };
    if world.setup.has_slow_readers && world.one_in(2) {
        world.seen.insert("a reader slower than the delay");
        let at = world.now + world.random(0..world.setup.watch_for - MILLISECOND);
        return world.at(at, write_back);
    }
    match world.setup.delays.last().copied() {
        None => write_back(world),
        Some(delay) => {
            let at = world.now + world.random(0..delay - MILLISECOND);
            world.at(at, write_back);
        }
    }
}
