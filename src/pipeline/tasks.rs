//! One set of connections to Redis, and every task that depends on it. To close it ends them all, so no answer from
//! before a failure reaches the engine after it.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use super::kept_schema::{self, KeptSchema};
use super::reader::ReaderLink;
use super::{redis_stats, start, store, visibility};
use crate::cache::{Lease, Reply, Request, access, topology, tracking};
use crate::config::Settings;
use crate::counters::Counters;
use crate::engine::{Action, Input, Question, Resume};
use crate::error::{Error, Result};
use crate::jobs::{self, Context};
use crate::model::{LogEnd, RedisCommand};
use crate::rules::RuleId;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

enum Event {
    Opened(Rc<Context>),
    Input(Input),
}

/// Where a task of the connection sends its answers.
#[derive(Clone)]
pub struct Inputs(UnboundedSender<Event>);

impl Inputs {
    pub fn send(&self, input: Input) {
        // If no one listens, the task is about to be ended.
        let _ = self.0.send(Event::Input(input));
    }

    pub fn send_or_fail(&self, result: Result<Input>) {
        self.send(result.unwrap_or_else(Input::Failed));
    }
}

pub struct CacheTasks {
    name: Rc<str>,
    lease: Rc<Lease>,
    schema: KeptSchema,
    log_ends: watch::Receiver<Option<LogEnd>>,
    tasks: JoinSet<()>,
    inputs: Inputs,
    events: UnboundedReceiver<Event>,
    /// An input that waits while the engine is told of a shard's failure.
    held_back: Option<Input>,
    shards_down: usize,
    /// Each of these is there once its task runs.
    context: Option<Rc<Context>>,
    store: Option<UnboundedSender<Action>>,
    reader: Option<UnboundedSender<()>>,
    follower: Option<AbortHandle>,
    tracking: Option<AbortHandle>,
    probes: Vec<UnboundedSender<Option<Box<Question>>>>,
}

impl CacheTasks {
    pub fn new(name: String, lease: Rc<Lease>, schema: KeptSchema, log_ends: watch::Receiver<Option<LogEnd>>) -> Self {
        let (sender, events) = unbounded_channel();
        Self {
            name: name.into(),
            lease,
            schema,
            log_ends,
            tasks: JoinSet::new(),
            inputs: Inputs(sender),
            events,
            held_back: None,
            shards_down: 0,
            context: None,
            store: None,
            reader: None,
            follower: None,
            tracking: None,
            probes: Vec::new(),
        }
    }

    pub fn open(&mut self, settings: Rc<Settings>, counters: Counters, checks_access: bool) {
        let inputs = self.inputs.clone();
        self.tasks.spawn_local(async move {
            match connect(settings, counters, checks_access).await {
                Ok(context) => drop(inputs.0.send(Event::Opened(Rc::new(context)))),
                Err(error) => inputs.send(Input::Failed(error)),
            }
        });
    }

    /// It may be cancelled without loss.
    pub async fn next_input(&mut self) -> Input {
        if let Some(input) = self.held_back.take() {
            return input;
        }
        let input = match self.events.recv().await.expect("the connection has a sender of its own") {
            Event::Opened(context) => return self.opened(context),
            Event::Input(input) => input,
        };
        // Deletes for a shard that is down were dropped. The engine must know before it takes them for done.
        let down = self.context.as_ref().map_or(Vec::new(), |context| context.cache.down_shards());
        if down.len() == self.shards_down {
            return input;
        }
        self.shards_down = down.len();
        self.held_back = Some(input);
        Input::ShardsDown(down)
    }

    fn opened(&mut self, context: Rc<Context>) -> Input {
        let (sender, actions) = unbounded_channel();
        self.tasks.spawn_local(store::serve(
            context.clone(),
            self.name.clone(),
            self.lease.clone(),
            actions,
            self.inputs.clone(),
        ));
        self.store = Some(sender);
        self.tasks.spawn_local(redis_stats::follow(context.clone()));
        let is_cluster = context.cache.is_cluster();
        self.context = Some(context);
        Input::Connected { is_cluster }
    }

    pub fn act(&mut self, action: Action) {
        let Some(context) = self.context.clone() else { return };
        match action {
            Action::Probe { server, question } => drop(self.probes[server].send(question)),
            Action::ReadMore => send(&self.reader, ()),
            Action::Delete(batch) => self.spawn(async move {
                let (refused, before) = jobs::delete::exact(&context, &batch).await?;
                Ok(Input::Deleted { pass: batch.pass, refused, before })
            }),
            Action::Inspect(inspections) => {
                self.spawn(async move { Ok(Input::Inspected(jobs::watch::inspect(&context, &inspections).await?)) });
            }
            Action::StartTracking => self.start_tracking(context),
            Action::StopTracking => stop(&mut self.tracking),
            Action::RunJob { queue, job, shapes } => {
                let name = self.name.clone();
                self.spawn(async move {
                    Ok(Input::JobDone { queue, report: jobs::run(&context, &name, job, &shapes).await?.into() })
                });
            }
            Action::ClaimLease { note, overdue } => {
                self.spawn(store::claim(context, self.lease.clone(), note, overdue))
            }
            Action::ReviewCache { refused } => self.spawn(review(context, refused)),
            Action::FollowSchema => {
                let follow = kept_schema::follow(context.settings.clone(), self.schema.clone());
                self.follower = Some(self.tasks.spawn_local(follow));
            }
            Action::StartReader(resume) => self.start_reader(context, *resume),
            // The rest is about the lease and the checkpoint.
            action => send(&self.store, action),
        }
    }

    /// Runs a task that has one answer.
    fn spawn(&mut self, task: impl Future<Output = Result<Input>> + 'static) {
        while self.tasks.try_join_next().is_some() {}
        let inputs = self.inputs.clone();
        self.tasks.spawn_local(async move { inputs.send_or_fail(task.await) });
    }

    fn start_reader(&mut self, context: Rc<Context>, resume: Resume) {
        stop(&mut self.follower);
        for server in 0..=context.settings.replicas.len() {
            let (sender, questions) = unbounded_channel();
            self.tasks.spawn_local(visibility::serve(context.clone(), server, questions, self.inputs.clone()));
            self.probes.push(sender);
        }
        self.tasks.spawn_local(jobs::index::keep(context.clone()));
        let (sender, read_more) = unbounded_channel();
        let link = ReaderLink {
            inputs: self.inputs.clone(),
            read_more,
            log_ends: self.log_ends.clone(),
            schema: self.schema.clone(),
        };
        self.reader = Some(sender);
        self.spawn(async move { match start::run(context, resume, link).await? {} });
    }

    fn start_tracking(&mut self, context: Rc<Context>) {
        stop(&mut self.tracking);
        let inputs = self.inputs.clone();
        self.tracking = Some(self.tasks.spawn_local(async move {
            let started = || inputs.send(Input::TrackingStarted);
            let written = |keys| inputs.send(Input::Written(keys));
            let Err(error) = tracking::follow(&context.cache, &context.settings.rules, started, written).await;
            inputs.send(Input::TrackingEnded(error));
        }));
    }

    pub async fn close(mut self, releases_lease: bool) {
        self.tasks.shutdown().await;
        if let Some(context) = self.context.filter(|context| releases_lease && !context.settings.dry_run) {
            let _ = tokio::time::timeout(RELEASE_TIMEOUT, self.lease.release(&context.cache)).await;
        }
    }
}

fn stop(task: &mut Option<AbortHandle>) {
    if let Some(task) = task.take() {
        task.abort();
    }
}

fn send<T>(task: &Option<UnboundedSender<T>>, message: T) {
    if let Some(task) = task {
        // A task that has ended has said why.
        let _ = task.send(message);
    }
}

async fn connect(settings: Rc<Settings>, counters: Counters, checks_access: bool) -> Result<Context> {
    let writes = !settings.dry_run;
    let cache = topology::connect(&settings.redis, writes).await?;
    for shard in cache.down_shards() {
        tracing::warn!("going on without the shard at {shard}");
    }
    if writes && checks_access {
        Error::unless_empty(access::problems(&cache, &settings.rules).await?)?;
    }
    Ok(Context::new(settings, cache, counters))
}

async fn review(context: Rc<Context>, refused: Vec<(RuleId, RedisCommand)>) -> Result<Input> {
    let topology = topology::review(&context.cache).await?;
    let replies =
        context.cache.send(refused.iter().map(|(_, command)| Request::from_command(command)).collect()).await?;
    let allowed = refused.iter().zip(replies).filter(|(_, (_, reply))| matches!(reply, Reply::Done(_)));
    Ok(Input::CacheReviewed { topology, allowed: allowed.map(|((rule, _), _)| *rule).collect() })
}
