//! Stands in for `jobs`. A job deletes one key at a time, so that anything can happen in the middle of it.

use std::collections::BTreeSet;

use unstale::engine::{Batch, Input, Job, JobReport, Pass, Queue, Refreshed, Refusals, SweepClass};
use unstale::model::{Held, Slots, WatchedKey};
use unstale::plan::{Reason, Speed, Sweeps, Work};

use crate::daemon::Task;
use crate::reader::{read_again, transaction_of};
use crate::world::{Key, RULES, World};
use crate::{invariants, watch};

pub fn delete(world: &mut World, task: Task, batch: Batch) {
    let mut keys = Vec::new();
    for list in batch.works.iter().map(|work| &work.keys).chain([&batch.left_over]) {
        list.each(|_, invalidation| match transaction_of(invalidation.key()) {
            Some(transaction) => invariants::delete_is_not_early(world, transaction, batch.pass),
            None => keys.extend(Key::parse(invalidation.key())),
        });
    }
    if batch.pass == Pass::Unproven {
        world.seen.insert("a delete without proof");
    }
    task.on_redis(world, move |world| {
        let before = batch.read_first.iter().map(|read| watch::inspect(world, task, read).held).collect();
        let mut refused = Refusals::new();
        let lacks_shard = task.connection(world).lacks_shard;
        for key in keys {
            world.redis.delete(key, lacks_shard, &mut refused, world.now);
        }
        task.answer(world, Input::Deleted { pass: batch.pass, refused, before });
    });
}

struct Running {
    queue: Queue,
    keys: Vec<Key>,
    /// For a sweep, the slots when it began.
    sweep: Option<(Sweeps, Slots)>,
    report: JobReport,
}

pub fn run(world: &mut World, task: Task, queue: Queue, job: Job) {
    let mut running = Running { queue, keys: Vec::new(), sweep: None, report: JobReport::default() };
    match job {
        Job::Sweep(SweepClass::Wide, sweeps) if world.one_in(4) => {
            world.seen.insert("a sweep that was handed on");
            let large = running.report.hand_on(SweepClass::Large);
            large.merge(&sweeps, |_| true);
        }
        Job::Sweep(_, sweeps) => {
            running.keys = sweeps.rules().collect::<BTreeSet<_>>().into_iter().flat_map(Key::all_of).collect();
            running.sweep = Some((sweeps, world.redis.slots(world.now)));
        }
        Job::LookUp { rule, .. } if !world.setup.has_slow_readers && world.one_in(10) => {
            world.seen.insert("a lookup that gave way to a sweep");
            running.report.follow_up = Work::sweeping(&RULES, [rule], Speed::Full, Reason::Lookup);
        }
        Job::LookUp { rows, .. } => {
            for ((key, _), is_first_pass) in rows {
                running.keys.extend(Key::parse(&key));
                running.report.found.push((WatchedKey { key, field: None }, is_first_pass));
            }
        }
        Job::Refresh { keys, .. } => {
            for (key, _) in keys {
                running.keys.extend(Key::parse(&key));
                running.report.refreshed.push(Refreshed { key, before: Held::Unknown, stored: None });
            }
        }
        Job::DeleteMembers { .. } => unreachable!("no rule of the simulation has members"),
        Job::Reread(stretches) => {
            for stretch in stretches {
                match read_again(world, &stretch) {
                    Some(keys) => {
                        world.seen.insert("a stretch of the log that was read again");
                        running.keys.extend(keys);
                    }
                    None => running.report.follow_up.sweep_rules(&RULES, stretch.rules, Reason::Overflow),
                }
            }
        }
        Job::AddToFilter(_) | Job::KeepFilter { .. } | Job::ReviewSpared(_) => {
            unreachable!("no rule has a filter, and no key is spared")
        }
    }
    go_on(world, task, running);
}

fn go_on(world: &mut World, task: Task, mut running: Running) {
    task.on_redis(world, move |world| {
        let slots = world.redis.slots(world.now);
        let Some(key) = running.keys.pop() else {
            if let Some((sweeps, _)) = running.sweep.filter(|(_, before)| !slots.are_as_at(*before)) {
                running.report.missed = sweeps;
            }
            return task.answer(world, Input::JobDone { queue: running.queue, report: running.report.into() });
        };
        let escapes_scan = running.sweep.is_some() && slots == Slots::Moving;
        if !escapes_scan {
            let lacks_shard = task.connection(world).lacks_shard;
            world.redis.delete(key, lacks_shard, &mut running.report.refused, world.now);
        }
        go_on(world, task, running);
    });
}
