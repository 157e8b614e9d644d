//! Keeps one pipeline running for each cache, and replaces it when the rules change.
//!
//! New rules start as in a roll-out: beside the old ones, under a lease of their own. So deletes never pause.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, try_join_all};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::{Handle, Handles, Pipeline};
use crate::cache::{Endpoint, topology};
use crate::config::Settings;
use crate::counters::Counters;
use crate::error::{Error, Result};
use crate::model::StartFrom;
use crate::rules::Rules;

/// A cache whose settings prove wrong later than this was down at the start. It must not end the others.
const START_TAKES: Duration = Duration::from_secs(5);
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Supervisor {
    settings: Settings,
    began: Instant,
    /// The rules to run. `None` to stop.
    orders: watch::Sender<Option<Arc<Rules>>>,
    handles: watch::Sender<Vec<Handle>>,
}

struct Running {
    handle: Handle,
    task: JoinHandle<Result<()>>,
}

impl Running {
    fn start(settings: Settings, counters: &Counters) -> Self {
        let pipeline = Pipeline::new(Rc::new(settings), counters.clone());
        Self { handle: pipeline.handle(), task: tokio::task::spawn_local(pipeline.run()) }
    }

    async fn end(&mut self) -> Result<()> {
        (&mut self.task).await.expect("a panic ends the process")
    }

    /// Until it does all that an earlier pipeline did.
    async fn catch_up(&mut self) -> Result<()> {
        let handle = self.handle.clone();
        loop {
            tokio::select! {
                Err(error) = self.end() => return Err(error),
                () = tokio::time::sleep(LOOK_EVERY) => {}
            }
            let status = handle.status().await;
            if status.ready && !status.is_in_backlog {
                return Ok(());
            }
        }
    }

    fn stop(self) -> impl Future<Output = ()> {
        self.handle.stop();
        self.task.map(drop)
    }
}

impl Supervisor {
    pub fn new(settings: Settings) -> Self {
        let orders = watch::Sender::new(Some(settings.rules.clone()));
        Self { settings, began: Instant::now(), orders, handles: watch::Sender::default() }
    }

    pub fn handles(&self) -> Handles {
        self.handles.subscribe()
    }

    pub fn set_rules(&self, rules: Rules) {
        self.orders.send_if_modified(|orders| orders.as_mut().map(|old| *old = Arc::new(rules)).is_some());
    }

    pub fn stop(&self) {
        self.orders.send_replace(None);
    }

    /// Runs until it is stopped, or until the settings prove unworkable.
    pub async fn run(&self) -> Result<()> {
        self.keep_all(self.settings.caches.clone(), self.settings.caches.len() > 1).await
    }

    fn keep_all(&self, caches: Vec<Endpoint>, has_several: bool) -> LocalBoxFuture<'_, Result<()>> {
        try_join_all(caches.into_iter().map(|cache| self.keep(cache, has_several))).map(|it| it.map(drop)).boxed_local()
    }

    async fn keep(&self, cache: Endpoint, has_several: bool) -> Result<()> {
        let counters = Counters::new(has_several.then_some(&cache.name));
        let (mut orders, mut in_force) = (self.orders.subscribe(), self.settings.for_cache(cache.clone()));
        while orders.borrow().is_some() {
            let Err(error) = self.run_pipelines(&mut in_force, &counters, &mut orders).await else { return Ok(()) };
            let apart = topology::caches(&cache).await;
            if apart.len() > 1 {
                tracing::info!(hosts = cache.name, "the hosts are not one Cluster, so each is a cache of its own");
                self.handles.send_modify(|handles| handles.retain(|it| it.cache != cache.name));
                return self.keep_all(apart, true).await;
            } else if !has_several || self.began.elapsed() < START_TAKES {
                return Err(if has_several {
                    Error::Settings(format!("cache {}: {error}", cache.name))
                } else {
                    error
                });
            }
            tracing::error!(cache = cache.name, "{error}; trying again");
            self.handles.send_modify(|handles| {
                handles
                    .iter_mut()
                    .filter(|it| it.cache == cache.name)
                    .for_each(|it| it.failure = Some(error.to_string()))
            });
            let _ = tokio::time::timeout(TRY_AGAIN_AFTER, orders.changed()).await;
        }
        Ok(())
    }

    async fn run_pipelines(
        &self,
        in_force: &mut Settings,
        counters: &Counters,
        orders: &mut watch::Receiver<Option<Arc<Rules>>>,
    ) -> Result<()> {
        let (mut current, mut next) = (Running::start(in_force.clone(), counters), None::<Running>);
        let mut retired = JoinSet::new();
        if orders.borrow_and_update().as_ref().is_none_or(|rules| !Arc::ptr_eq(rules, &in_force.rules)) {
            orders.mark_changed();
        }
        let result = loop {
            self.publish(Handle { is_being_replaced: next.is_some(), ..current.handle.clone() });
            let next_is_ready = async { Some(next.as_mut()?.catch_up().await) };
            tokio::select! {
                result = current.end() => break result,
                Some(result) = next_is_ready => match (next.take(), result) {
                    (Some(new), Ok(())) => {
                        let rules = new.handle.rules.len();
                        *in_force = with_rules(in_force, new.handle.rules.clone());
                        let old = std::mem::replace(&mut current, new).stop();
                        retired.spawn_local(old.map(move |()| tracing::info!(rules, "the new rules are in force")));
                    }
                    (_, result) => result.unwrap_or_else(|error| refuse_rules(&error)),
                },
                _ = orders.changed() => {
                    while retired.try_join_next().is_some() {}
                    retired.extend(next.take().map(Running::stop));
                    match orders.borrow_and_update().clone() {
                        None => current.handle.stop(),
                        Some(rules) if rules.fingerprint() == in_force.rules.fingerprint() => {
                            tracing::info!("the rules have not changed");
                        }
                        Some(rules) => next = Some(Running::start(with_rules(in_force, rules), counters)),
                    }
                }
            }
        };
        retired.extend(next.map(Running::stop));
        retired.join_all().await;
        result
    }

    fn publish(&self, handle: Handle) {
        self.handles.send_modify(|handles| match handles.iter_mut().find(|it| it.cache == handle.cache) {
            Some(old) => *old = handle,
            None => handles.push(handle),
        });
    }
}

/// `UNSTALE_START_FROM` spoke of the cache as it was when the daemon started.
fn with_rules(settings: &Settings, rules: Arc<Rules>) -> Settings {
    Settings { rules, start_from: StartFrom::Sweep, ..settings.clone() }
}

pub fn refuse_rules(error: &Error) {
    tracing::error!("the new rules are refused, and the old ones stay in force: {error}");
}
