//! Stands in for `pipeline`: carries out one engine's actions on the models, each after a random time.

use std::time::Duration;

use unstale::engine::{Action, Config, Engine, Input, Probed, Question};
use unstale::error::Error;
use unstale::model::{Checkpoint, Record, Saved, Topology};
use unstale::rules::KeyShapes;

use crate::reader::{self, Reader};
use crate::redis::SaveId;
use crate::world::{MILLISECOND, RULES, SECOND, Time, World};
use crate::{invariants, jobs, watch};

#[derive(Default)]
pub struct Daemon {
    pub engine: Option<Engine>,
    /// Names this run of the process, in the lease too.
    process: u64,
    pub frozen_until: Time,
    wake_at: Option<Time>,
    pub connection: Option<Connection>,
    /// What the engine has last said of `/sync`.
    pub caught_up: Time,
}

pub struct Connection {
    id: u64,
    name: String,
    /// The count of Redis's restarts when it was made.
    pub restarts: u64,
    pub lacks_shard: bool,
    has_told_of_shard: bool,
    /// The record that it has last read or written.
    held: Option<Record>,
    pub reader: Option<Reader>,
    pub is_tracking: bool,
    /// The saved watches that it has taken over, in order.
    pub inherited: Vec<SaveId>,
}

/// A task of one connection of one daemon.
#[derive(Clone, Copy)]
pub struct Task {
    pub daemon: usize,
    pub connection: u64,
}

impl Task {
    pub fn of(world: &World, daemon: usize) -> Option<Self> {
        Some(Self { daemon, connection: world.daemons[daemon].connection.as_ref()?.id })
    }

    pub fn connection(self, world: &mut World) -> &mut Connection {
        world.daemons[self.daemon].connection.as_mut().unwrap()
    }

    /// Runs `step` after `delay`, unless the task has been ended by then.
    pub fn after(self, world: &mut World, delay: Time, step: impl FnOnce(&mut World) + 'static) {
        in_process(world, self.daemon, delay, move |world| {
            if Self::of(world, self.daemon).is_some_and(|now| now.connection == self.connection) {
                step(world);
            }
        });
    }

    /// Runs `command` on Redis after a while, unless the connection has broken.
    pub fn on_redis(self, world: &mut World, command: impl FnOnce(&mut World) + 'static) {
        let latency = world.latency();
        self.after(world, latency, move |world| {
            if world.now < world.redis.down_until || self.connection(world).restarts != world.redis.restarts {
                return self.answer(world, Input::Failed(Error::Redis("the connection broke".into())));
            }
            self.connection(world).lacks_shard |= world.now < world.redis.shard_down_until;
            command(world);
        });
    }

    /// Asks Redis something that takes one round trip.
    pub fn ask_redis(self, world: &mut World, command: impl FnOnce(&mut World) -> Input + 'static) {
        self.on_redis(world, move |world| {
            let answer = command(world);
            self.answer(world, answer);
        });
    }

    pub fn answer(self, world: &mut World, input: Input) {
        let latency = world.latency();
        self.after(world, latency, move |world| self.tell(world, input));
    }

    pub fn tell(self, world: &mut World, input: Input) {
        let connection = self.connection(world);
        if connection.lacks_shard && !connection.has_told_of_shard && !matches!(input, Input::Connected { .. }) {
            connection.has_told_of_shard = true;
            world.seen.insert("a shard that was down");
            step(world, self.daemon, Input::ShardsDown(vec!["the second".into()]));
        }
        if Self::of(world, self.daemon).is_some_and(|now| now.connection == self.connection) {
            step(world, self.daemon, input);
        }
    }
}

/// Runs `event` after `delay`, or when the process thaws, unless it has ended.
fn in_process(world: &mut World, daemon: usize, delay: Time, event: impl FnOnce(&mut World) + 'static) {
    fn run(world: &mut World, daemon: usize, process: u64, event: Box<dyn FnOnce(&mut World)>) {
        let Daemon { engine: Some(_), process: running, frozen_until, .. } = world.daemons[daemon] else { return };
        if running == process && world.now < frozen_until {
            world.at(frozen_until, move |world| run(world, daemon, process, event));
        } else if running == process {
            event(world);
        }
    }
    let process = world.daemons[daemon].process;
    world.at(world.now + delay, move |world| run(world, daemon, process, Box::new(event)));
}

/// Gives the engine an input from outside its connection.
pub fn send(world: &mut World, daemon: usize, delay: Time, input: Input) {
    in_process(world, daemon, delay, move |world| step(world, daemon, input));
}

pub fn launch(world: &mut World, daemon: usize) {
    let config = Config {
        name: "cache".into(),
        rules: RULES.clone(),
        delays: world.setup.delays.iter().map(|delay| Duration::from_micros(*delay)).collect(),
        replicas: world.setup.replicas,
        memory: world.setup.memory,
        watch_for: Duration::from_micros(world.setup.watch_for),
        watch_memory: if world.setup.has_slow_readers { 1 << 20 } else { 4 << 10 },
        longest_drain: Duration::from_secs(4),
    };
    let engine = Some(Engine::new(config, world.instant()));
    world.daemons[daemon] = Daemon { engine, process: world.random(0..u64::MAX), ..Daemon::default() };
    send(world, daemon, 0, Input::Time);
}

/// Ends the process. Its supervisor starts another after a while.
pub fn end(world: &mut World, daemon: usize) {
    if world.daemons[daemon].engine.is_some() {
        world.daemons[daemon] = Daemon::default();
        let restart_at = world.now + world.random(0..3 * SECOND);
        world.healed_at = world.healed_at.max(restart_at);
        world.at(restart_at, move |world| launch(world, daemon));
    }
}

fn step(world: &mut World, daemon: usize, input: Input) {
    world.trace(|| format!("daemon {daemon} <- {input:?}"));
    let now = world.instant();
    let out = world.daemons[daemon].engine.as_mut().unwrap().step(input, now);
    if let Some(wake_at) = out.wake_at.map(|wake_at| world.time_of(wake_at))
        && world.daemons[daemon].wake_at.is_none_or(|set| wake_at < set)
    {
        world.daemons[daemon].wake_at = Some(wake_at);
        in_process(world, daemon, wake_at - world.now, move |world| {
            if world.daemons[daemon].wake_at.take_if(|set| *set == wake_at).is_some() {
                step(world, daemon, Input::Time);
            }
        });
    }
    for action in out.actions {
        world.trace(|| format!("daemon {daemon} -> {action:?}"));
        act(world, daemon, action);
    }
}

fn act(world: &mut World, daemon: usize, action: Action) {
    match action {
        Action::AskLogEnd => ask_log_end(world, daemon),
        Action::CaughtUp(until) => {
            world.daemons[daemon].caught_up = world.time_of(until);
            invariants::sync_is_not_early(world, daemon);
        }
        Action::CaughtUpOn(..) => {}
        Action::CountSweeps(reasons) => world.seen.extend(reasons.iter().map(|reason| reason.label())),
        Action::CountUnwatched(_) => drop(world.seen.insert("a watch that was cut short")),
        Action::Connect { name, .. } => connect(world, daemon, name),
        Action::Disconnect { releases_lease } => {
            if let Some(connection) = world.daemons[daemon].connection.take().filter(|_| releases_lease) {
                world.redis.release(&connection.name, world.daemons[daemon].process);
            }
            let latency = world.latency();
            send(world, daemon, latency, Input::Disconnected);
        }
        Action::Exit(result) => {
            result.expect("no setting is wrong");
            world.seen.insert("a clean stop");
            end(world, daemon);
        }
        action => {
            let task = Task::of(world, daemon).expect("the engine asks for this only while connected");
            act_on_connection(world, task, action);
        }
    }
}

fn ask_log_end(world: &mut World, daemon: usize) {
    let asked = world.instant();
    let latency = world.latency();
    in_process(world, daemon, latency, move |world| {
        let result = world.mysql.demand_up(world.now).map(|()| world.mysql.log_end(asked));
        let latency = world.latency();
        in_process(world, daemon, latency, move |world| {
            if let Ok(log_end) = &result {
                reader::offer_log_end(world, daemon, log_end);
            }
            step(world, daemon, Input::LogEnd(result));
        });
    });
}

fn connect(world: &mut World, daemon: usize, name: String) {
    let id = world.random(0..u64::MAX);
    let restarts = world.redis.restarts;
    world.daemons[daemon].connection = Some(Connection {
        id,
        name,
        restarts,
        lacks_shard: false,
        has_told_of_shard: false,
        held: None,
        reader: None,
        is_tracking: false,
        inherited: Vec::new(),
    });
    Task { daemon, connection: id }.ask_redis(world, |_| Input::Connected { is_cluster: true });
}

fn act_on_connection(world: &mut World, task: Task, action: Action) {
    let own_name = task.connection(world).name.clone();
    let process = world.daemons[task.daemon].process;
    match action {
        Action::ClaimLease { note, overdue } => {
            task.ask_redis(world, move |world| {
                Input::Claimed(world.redis.claim(&own_name, process, note, overdue, world.now))
            });
        }
        Action::ReadLease { name } => task.ask_redis(world, |world| {
            let note = world.redis.data.leases.get(&name).map(|lease| lease.note.clone()).unwrap_or_default();
            Input::LeaseRead { name, note }
        }),
        Action::FindCheckpoint { name } => {
            task.ask_redis(world, |world| Input::CheckpointFound { nodes: world.redis.checkpoints(&name), name });
        }
        Action::LoadCheckpoint => task.ask_redis(world, move |world| {
            task.connection(world).held = world.redis.data.checkpoints.get(&own_name).map(|it| it.record.clone());
            Input::CheckpointLoaded(world.redis.checkpoints(&own_name))
        }),
        Action::SaveCheckpoint { record, shapes, watches, .. } => {
            task.ask_redis(world, move |world| {
                watch::save(world, task, &watches);
                Input::Saved { checkpoint: save(world, task, own_name, *record, &shapes), has_watches: true }
            });
        }
        Action::ReviewCache { refused } => task.ask_redis(world, move |world| {
            let is_shard_back = task.connection(world).lacks_shard && world.now >= world.redis.shard_down_until;
            let topology = if is_shard_back {
                Topology::Changed("a shard is back")
            } else {
                Topology::Same(world.redis.slots(world.now))
            };
            let allowed = refused.iter().map(|(rule, _)| *rule).filter(|rule| !world.redis.is_barred(*rule, world.now));
            Input::CacheReviewed { topology, allowed: allowed.collect() }
        }),
        Action::StartReader(resume) => reader::start(world, task, *resume),
        Action::ReadMore => reader::read_more(world, task),
        Action::Probe { server, question } => probe(world, task, server, question),
        Action::Delete(batch) => jobs::delete(world, task, batch),
        Action::RunJob { queue, job, .. } => jobs::run(world, task, queue, job),
        Action::FollowSchema => {}
        action => watch::act(world, task, action),
    }
}

fn save(world: &mut World, task: Task, name: String, record: Record, shapes: &KeyShapes) -> Saved {
    let stored = world.redis.data.checkpoints.get(&name).map(|checkpoint| checkpoint.record.clone());
    if stored.is_some() && stored != task.connection(world).held {
        world.seen.insert("a checkpoint conflict");
        return Saved::Conflict;
    }
    if world.one_in(50) {
        return Saved::NotTaken;
    }
    invariants::checkpoint_passes_nothing_unfinished(world, &record);
    let record = Record { written: world.now / MILLISECOND, ..record };
    task.connection(world).held = Some(record.clone());
    world
        .redis
        .data
        .checkpoints
        .insert(name, Checkpoint { record, rules: shapes.by_fingerprint(&RULES), tables: None });
    Saved::Everywhere
}

fn probe(world: &mut World, task: Task, server: usize, question: Option<Box<Question>>) {
    let latency = world.latency();
    task.after(world, latency, move |world| {
        let visible = world.mysql.demand_up(world.now).and_then(|()| {
            question.map(|question| world.mysql.probe(server, &question, world.now).map(Box::new)).transpose()
        });
        let result = visible.map(|visible| Probed { visible, cost: Duration::from_micros(latency) });
        task.answer(world, Input::Probed { server, result });
    });
}
