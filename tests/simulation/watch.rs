//! Redis's side of the watch for late writes: tracking, inspections, and the saved keys.

use std::time::Duration;

use unstale::engine::{Action, Input, Inspection, LoadedWatches, SavedWatches};
use unstale::error::Error;
use unstale::model::{Digest, Finding, Held, Verdict, WatchedKey};
use unstale::rules::RuleId;

use crate::daemon::Task;
use crate::redis::SaveId;
use crate::world::{Key, World};

pub fn act(world: &mut World, task: Task, action: Action) {
    match action {
        Action::StartTracking => task.ask_redis(world, move |world| {
            if world.now < world.redis.refuses_tracking_until {
                world.seen.insert("polling");
                return Input::TrackingEnded(Error::Settings("tracking is refused".into()));
            }
            task.connection(world).is_tracking = true;
            Input::TrackingStarted
        }),
        Action::StopTracking => task.connection(world).is_tracking = false,
        Action::Inspect(inspections) => task.ask_redis(world, move |world| {
            Input::Inspected(inspections.iter().map(|inspection| inspect(world, task, inspection)).collect())
        }),
        Action::LoadWatches => task.ask_redis(world, move |world| {
            task.connection(world).inherited = world.redis.data.watched.keys().copied().collect();
            let load = |(number, ((end, ..), keys)): (u64, (&SaveId, &Vec<Key>))| LoadedWatches {
                number,
                time_left: Duration::from_micros(end.saturating_sub(world.now)),
                keys: keys.iter().map(|key| (key.rule, WatchedKey { key: key.bytes().into(), field: None })).collect(),
            };
            let saves: Vec<_> = (1..).zip(&world.redis.data.watched).map(load).collect();
            if saves.iter().any(|save| !save.keys.is_empty()) {
                world.seen.insert("watches that were taken over");
            }
            Input::WatchesLoaded(saves)
        }),
        _ => unreachable!("the caller takes the rest"),
    }
}

pub fn save(world: &mut World, task: Task, watches: &SavedWatches) {
    let keys = watches.keys.iter().filter_map(|(_, key)| Key::parse(&key.key)).collect();
    let inherited = task.connection(world).inherited.clone();
    let watched = &mut world.redis.data.watched;
    watched.insert((world.now + world.setup.watch_for, task.connection, watches.number), keys);
    watched.retain(|field, _| match inherited.iter().position(|known| known == field) {
        Some(index) => index as u64 + 1 >= watches.oldest_needed,
        None => field.1 != task.connection || field.2 >= watches.oldest_needed,
    });
}

pub fn held(world: &World, key: Key) -> Held {
    world.redis.data.cache.get(&key).map_or(Held::Nothing, |cached| Held::Value(cached.digest))
}

pub fn inspect(world: &mut World, task: Task, inspection: &Inspection) -> Finding {
    let Some(key) = Key::parse(&inspection.key.key) else { return Finding::kept(Held::Exempt) };
    if task.connection(world).lacks_shard && !key.row.is_multiple_of(2) {
        return Finding::kept(Held::Unknown);
    }
    let held = held(world, key);
    let is_deleted = match (held, &inspection.verdict) {
        (Held::Value(digest), Verdict::DeleteThese(digests)) => digests.contains(&digest),
        (Held::Value(digest), Verdict::DeleteOthers(digests)) => !digests.contains(&digest),
        (Held::Value(digest), Verdict::KeepOnly(kept)) => *kept != Some(digest),
        _ => false,
    };
    if is_deleted {
        world.seen.insert("a late write that was deleted");
        world.redis.data.cache.remove(&key);
    }
    Finding { held, is_deleted }
}

/// Tells each daemon that tracks.
pub fn announce(world: &mut World, key: Key) {
    for daemon in 0..world.daemons.len() {
        if let Some(task) = Task::of(world, daemon).filter(|task| task.connection(world).is_tracking) {
            task.answer(world, Input::Written(vec![key.bytes().into()]));
        }
    }
}

/// The digest of a row's value, as this application would serialise it.
pub fn digest(world: &mut World, rule: RuleId, version: Option<usize>) -> Digest {
    let is_stamped = rule == 1;
    Digest(if is_stamped { world.random(0..u64::MAX) } else { version.map_or(0, |version| version as u64 + 1) })
}
