//! The loop that owns one engine: it feeds it inputs, and has tasks carry out its actions. It decides nothing itself.

mod handle;
mod held;
mod kept_schema;
mod log_end;
mod past;
mod reader;
mod redis_stats;
mod snapshots;
mod start;
mod store;
pub mod stream;
pub mod supervisor;
mod table_check;
mod tasks;
mod visibility;

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use handle::{Handle, Handles};
use handle::{Message, TableSync};
use kept_schema::KeptSchema;
use tasks::CacheTasks;

use crate::cache::Lease;
use crate::config::Settings;
use crate::counters::{Counters, TableLabels};
use crate::engine::{Action, Config, Engine, Input, Status};
use crate::error::Result;
use crate::model::{LogEnd, Saved};

/// The most bytes that keys may take while they wait for their deletes.
const MEMORY: usize = 20 << 20;
const WATCH_MEMORY: usize = 24 << 20;
const LONGEST_DRAIN: Duration = Duration::from_secs(4);

/// From one MySQL to one Redis. It has its own status and counters.
pub struct Pipeline {
    settings: Rc<Settings>,
    engine: Engine,
    counters: Counters,
    tables: TableLabels,
    /// From handles, and from the tasks that outlast a connection.
    messages: UnboundedReceiver<Message>,
    sender: UnboundedSender<Message>,
    tasks: JoinSet<()>,
    ask_log_end: UnboundedSender<()>,
    /// For the reader, which needs only the latest.
    log_ends: watch::Sender<Option<LogEnd>>,
    caught_up: watch::Sender<Option<Instant>>,
    table_syncs: Vec<TableSync>,
    /// With its name. It outlasts a connection, since a daemon that reconnects must know the lease for its own.
    lease: Option<(String, Rc<Lease>)>,
    schema: KeptSchema,
    connection: Option<CacheTasks>,
}

impl Pipeline {
    /// It must be made and run inside a `LocalSet`.
    pub fn new(settings: Rc<Settings>, counters: Counters) -> Self {
        // A dry run shows each key once.
        let repeats = !settings.dry_run;
        let config = Config {
            name: settings.name.clone(),
            rules: settings.rules.clone(),
            delays: if repeats { settings.delays.clone() } else { Vec::new() },
            replicas: if repeats { settings.replicas.len() } else { 0 },
            memory: MEMORY,
            watch_for: if repeats { settings.watch_for } else { Duration::ZERO },
            watch_memory: WATCH_MEMORY,
            longest_drain: if repeats { LONGEST_DRAIN } else { Duration::ZERO },
        };
        let (sender, messages) = unbounded_channel();
        let (ask_log_end, asked) = unbounded_channel();
        let mut tasks = JoinSet::new();
        tasks.spawn_local(log_end::serve(settings.mysql.clone(), asked, sender.clone()));
        let tables = TableLabels::new(&settings.rules);
        // A series that is there from the start shows its first rise.
        for table in settings.rules.ids().map(|id| tables.of(id)) {
            counters.swept_keys(table);
            counters.sweep_log.note_table(table);
        }
        Self {
            settings,
            tables,
            table_syncs: Vec::new(),
            engine: Engine::new(config, Instant::now()),
            counters,
            messages,
            sender,
            tasks,
            ask_log_end,
            log_ends: watch::Sender::new(None),
            caught_up: watch::Sender::new(None),
            lease: None,
            schema: KeptSchema::default(),
            connection: None,
        }
    }

    pub fn handle(&self) -> Handle {
        Handle::new(&self.settings, self.sender.clone(), self.caught_up.subscribe(), self.counters.clone())
    }

    /// Runs until it is stopped, or until the settings prove unworkable.
    pub async fn run(mut self) -> Result<()> {
        let mut timer = std::pin::pin!(tokio::time::sleep_until(Instant::now().into()));
        let mut input = Input::Time;
        loop {
            self.note(&input);
            let out = self.engine.step(input, Instant::now());
            for action in out.actions {
                match action {
                    Action::Exit(result) => return result,
                    action => self.act(action),
                }
            }
            // To wake too early is harmless, and cheaper than moving the timer at every step.
            if let Some(wake_at) = out.wake_at.map(Into::into)
                && (timer.is_elapsed() || wake_at < timer.deadline())
            {
                timer.as_mut().reset(wake_at);
            }
            input = loop {
                tokio::select! {
                    biased;
                    Some(message) = self.messages.recv() => match message {
                        Message::Input(input) => break input,
                        Message::TableSync(sync) => {
                            self.table_syncs.retain(|it| !it.done.is_closed());
                            self.table_syncs.push(sync);
                        }
                        Message::Status(reply) => drop(reply.send(self.status())),
                    },
                    input = next_input(&mut self.connection) => break input,
                    () = &mut timer, if out.wake_at.is_some() => break Input::Time,
                }
            };
        }
    }

    fn note(&self, input: &Input) {
        match input {
            Input::LogEnd(Ok(log_end)) => drop(self.log_ends.send_replace(Some(log_end.clone()))),
            Input::LogEnd(Err(error))
            | Input::Failed(error)
            | Input::StreamFailed(error)
            | Input::Probed { result: Err(error), .. } => self.counters.count_retry(error),
            Input::Saved { checkpoint: Saved::Conflict, .. } => self.counters.count_redis_retry(),
            _ => {}
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::AskLogEnd => drop(self.ask_log_end.send(())),
            Action::CaughtUp(until) => drop(self.caught_up.send_replace(Some(until))),
            Action::CaughtUpOn(rules, until) => {
                for sync in self.table_syncs.extract_if(.., |it| it.rules == rules && it.called <= until) {
                    let _ = sync.done.send(());
                }
            }
            Action::CountSweeps(reasons) => self.counters.count_sweeps(&reasons, &self.tables),
            Action::CountUnwatched(keys) => self.counters.unwatched_keys.inc_by(keys as u64),
            Action::Connect { name, checks_access } => {
                let lease = self.lease_for(&name);
                let mut connection = CacheTasks::new(name, lease, self.schema.clone(), self.log_ends.subscribe());
                connection.open(self.settings.clone(), self.counters.clone(), checks_access);
                self.connection = Some(connection);
            }
            Action::Disconnect { releases_lease } => {
                let connection = self.connection.take();
                let sender = self.sender.clone();
                while self.tasks.try_join_next().is_some() {}
                self.tasks.spawn_local(async move {
                    if let Some(connection) = connection {
                        connection.close(releases_lease).await;
                    }
                    let _ = sender.send(Message::Input(Input::Disconnected));
                });
            }
            action => {
                if let Some(connection) = &mut self.connection {
                    connection.act(action);
                }
            }
        }
    }

    fn lease_for(&mut self, name: &str) -> Rc<Lease> {
        self.lease.take_if(|(known, _)| known != name);
        let new = || (name.into(), Rc::new(Lease::new(name, &self.settings.rules.fingerprint())));
        self.lease.get_or_insert_with(new).1.clone()
    }

    fn status(&self) -> Status {
        let (cache, sweeps) = (self.settings.redis.name.clone(), self.counters.sweep_log.running());
        let status = Status { cache, sweeps, ..self.engine.status(Instant::now()) };
        if self.settings.dry_run { Status { dry_run: true, checkpoint_age_seconds: 0.0, ..status } } else { status }
    }
}

async fn next_input(connection: &mut Option<CacheTasks>) -> Input {
    match connection {
        Some(connection) => connection.next_input().await,
        None => std::future::pending().await,
    }
}
