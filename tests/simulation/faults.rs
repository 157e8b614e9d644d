//! What goes wrong. Each fault heals by itself.

use unstale::engine::Input;
use unstale::error::Error;

use crate::daemon::Task;
use crate::world::{RULES, SECOND, Time, World};
use crate::{daemon, reader};

pub fn schedule(world: &mut World, until: Time) {
    for _ in 0..world.random(0..6) {
        let at = world.random(world.now..until);
        world.at(at, strike);
    }
}

fn strike(world: &mut World) {
    let daemon = world.pick(world.daemons.len());
    let until = world.now + world.random(0..5 * SECOND);
    world.healed_at = world.healed_at.max(until);
    let without_sweeps = [0, 2, 3, 4, 5, 7, 13, 14, 15];
    let choice =
        if world.setup.has_slow_readers { without_sweeps[world.pick(without_sweeps.len())] } else { world.pick(17) };
    let fault = match choice {
        0 | 1 => {
            daemon::end(world, daemon);
            "a crash"
        }
        2 => {
            daemon::send(world, daemon, 0, Input::Stop);
            // It may take this long to stop and be started again.
            world.healed_at = world.healed_at.max(world.now + 4 * SECOND);
            "SIGTERM"
        }
        3 => {
            world.daemons[daemon].frozen_until = until;
            "a frozen daemon"
        }
        4 => {
            let snapshot = world.redis.data.clone();
            world.at(until, move |world| {
                world.trace(|| "Redis goes back to the snapshot".into());
                world.redis.data = snapshot;
                world.redis.restarts += 1;
            });
            "a snapshot that Redis will go back to"
        }
        5 => {
            world.redis.restarts += 1;
            world.redis.down_until = until;
            "Redis is down"
        }
        6 => {
            world.redis.data.checkpoints.clear();
            "the checkpoint is evicted"
        }
        7 => {
            world.redis.shard_down_until = until;
            "a shard is down"
        }
        8 => {
            world.redis.barred = Some((world.pick(RULES.len()), until));
            "an ACL bars a rule"
        }
        9 => {
            world.redis.moves += 1;
            world.redis.moving_until = until;
            "slots move"
        }
        10 => {
            let lost = if world.setup.lossless_failover { 0 } else { world.pick(4) };
            world.mysql.fail_over(lost, world.now);
            "a failover"
        }
        11 => {
            world.mysql.down_until = until;
            if world.one_in(2) {
                world.mysql.purge();
            }
            "MySQL is down, and may purge its log"
        }
        12 => {
            world.mysql.reset();
            "the log is reset"
        }
        13 => {
            world.redis.data.leases.clear();
            "the lease is lost, so two daemons may be active"
        }
        14 => {
            let checkpoints = world.redis.data.checkpoints.clone();
            let restarts = world.redis.restarts;
            world.at(until, move |world| {
                // After a rewind it might be the newer one.
                if world.redis.restarts == restarts {
                    world.redis.data.checkpoints = checkpoints;
                }
            });
            "an older checkpoint will be put back, on unbroken connections"
        }
        15 => {
            world.redis.refuses_tracking_until = until;
            // Until the daemon notices, it takes silence for no writes.
            if let Some(task) = Task::of(world, daemon).filter(|task| task.connection(world).is_tracking) {
                task.connection(world).is_tracking = false;
                let ended = Input::TrackingEnded(Error::Redis("it has gone silent".into()));
                task.after(world, until - world.now, move |world| task.tell(world, ended));
            }
            "tracking fails"
        }
        _ => {
            let server = world.pick(1 + world.setup.replicas);
            // Past ten minutes, a replica no longer holds the checkpoint. That is many events, so it is rare.
            let until =
                if server > 0 && world.daemons.len() == 1 && world.one_in(3) { until + 610 * SECOND } else { until };
            world.mysql.held_until[server] = world.mysql.held_until[server].max(until);
            if until > world.now + 600 * SECOND && world.one_in(2) {
                world.at(until - 2 * SECOND, move |world| daemon::end(world, daemon));
            }
            world.healed_at = world.healed_at.max(until);
            "a server stalls"
        }
    };
    world.trace(|| format!("{fault} (daemon {daemon}, until {until})"));
    for daemon in 0..world.daemons.len() {
        reader::wake(world, daemon);
    }
}
