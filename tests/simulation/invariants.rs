//! What must hold in every schedule. Each check looks only at what happened on the servers, never into the engine.

use unstale::engine::{PRIMARY, Pass};
use unstale::model::Record;

use crate::mysql::{Transaction, TransactionId};
use crate::traffic;
use crate::world::{RULES, SECOND, World};

/// After the last fault, everything is done within this time.
const SETTLING: u64 = 60 * SECOND;

pub fn delete_is_not_early(world: &World, id: TransactionId, pass: Pass) {
    let transaction = &world.mysql.transactions[id];
    let (server, delay) = match pass {
        Pass::Unproven => return,
        Pass::First => (PRIMARY, 0),
        Pass::Second(index) => world.setup.second_passes().nth(index).unwrap(),
    };
    let due = transaction.visible_at[server] + delay;
    assert!(transaction.is_lost || world.now >= due, "an early delete: {pass:?} of transaction {id} is due at {due}");
}

pub fn checkpoint_passes_nothing_unfinished(world: &mut World, record: &Record) {
    let before = |log: &crate::mysql::Log| Some(log.history[..log.count_before(&record.position.point)?].to_vec());
    for id in world.mysql.logs.iter().find_map(before).expect("the checkpoint is in some log") {
        let Transaction { keys, visible_at, is_lost: false, .. } = &world.mysql.transactions[id] else { continue };
        let due_times = world.setup.second_passes().map(|(server, delay)| visible_at[server] + delay);
        let last_due = due_times.fold(visible_at[PRIMARY], u64::max);
        if last_due > world.now + SECOND && world.now > 600 * SECOND {
            world.seen.insert("a checkpoint past a stalled replica");
        }
        for key in keys.iter().filter(|key| !record.owed.contains(&RULES[key.rule].fingerprint)) {
            assert!(
                world.redis.data.deleted_at.get(key) >= Some(&last_due),
                "the checkpoint passes an unfinished delete: {key:?} of transaction {id} is due at {last_due}"
            );
        }
    }
}

pub fn sync_is_not_early(world: &mut World, index: usize) {
    let daemon = &world.daemons[index];
    let connection = daemon.connection.as_ref();
    let is_active = connection.is_some_and(|connection| connection.reader.is_some());
    // No daemon can know of a rewind before its connection shows it, and a standby knows only what the lease says.
    let knows_of_rewinds = is_active && connection.is_some_and(|it| it.restarts == world.redis.restarts);
    let deleted_at = if knows_of_rewinds { &world.redis.data.deleted_at } else { &world.redis.ever_deleted_at };
    if !is_active {
        world.seen.insert("a standby that answered /sync");
    }
    for (id, transaction) in world.mysql.transactions.iter().enumerate() {
        let committed_at = transaction.visible_at[PRIMARY];
        for key in transaction.keys.iter().filter(|_| !transaction.is_lost && committed_at < daemon.caught_up) {
            assert!(
                deleted_at.get(key) >= Some(&committed_at),
                "/sync answers early: {key:?} of transaction {id}, committed at {committed_at}, has had no delete"
            );
        }
    }
}

/// Runs on without faults until the daemons say that all is done, and checks that it is.
pub fn settle(world: &mut World) {
    let longest_delay = world.setup.delays.last().copied().unwrap_or(0).max(world.setup.watch_for);
    let quiet_at = |world: &World| world.mysql.held_until.iter().copied().fold(world.healed_at, u64::max);
    // The last readers come within 3 s, and write back within the delay.
    if !world.mysql.transactions.is_empty() {
        world.run_until(quiet_at(world) + 3 * SECOND + longest_delay);
    }
    let called_at = world.now;
    while !is_settled(world, called_at) {
        assert!(world.now < quiet_at(world) + SETTLING, "the daemons never finish");
        for daemon in 0..world.daemons.len() {
            traffic::sync(world, daemon);
        }
        world.run_until(world.now + SECOND);
    }
    for (key, cached) in &world.redis.data.cache {
        assert_eq!(cached.version, world.mysql.read(PRIMARY, *key, world.now), "a key ends stale: {key:?}");
    }
}

fn is_settled(world: &World, called_at: u64) -> bool {
    let end = world.mysql.log().point(world.mysql.log().history.len());
    let is_at_end = |record: &Record| record.position.point == end && record.owed.is_empty();
    let is_ready = |daemon: &crate::daemon::Daemon| {
        let status = daemon.engine.as_ref().map(|engine| engine.status(world.instant()));
        daemon.caught_up >= called_at
            && status.is_some_and(|status| status.ready && status.pending_bytes == 0 && status.watched_keys == 0)
    };
    world.redis.data.checkpoints.get("cache").is_some_and(|it| is_at_end(&it.record))
        && world.daemons.iter().all(is_ready)
}
