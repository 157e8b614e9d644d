//! The daemon: it stands by while another holds the lease, and otherwise runs one session after another.

mod freshness;
mod keeper;
mod ledger;
mod prover;
mod reader;
mod resume;
mod review;
mod session;
mod standby;
mod start;
pub mod stream;
mod table_check;
pub mod vet;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch::Sender;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

use keeper::Keeper;
pub use resume::Resume;
pub use watch::Watch;

use crate::cache::{Cache, Checkpoint, Claim, Lease};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::observe;
use crate::patience::{Backoff, SILENCE};
use crate::rules::{RuleId, Shapes};

/// From a signal to the end of the process, whatever the servers do.
const LONGEST_STOP: Duration = Duration::from_secs(8);

struct Daemon {
    settings: Arc<Settings>,
    watch: Arc<Watch>,
    /// That of the checkpoint and the lease: `UNSTALE_NAME`, unless a daemon of another MySQL server has that.
    name: String,
    lease: Lease,
    stopping: Sender<bool>,
    /// The rules have been accepted and had a checkpoint. If Redis has none now, it has been lost.
    has_run: bool,
    /// Settings have been seen to work, so a failure now is an outage, whatever it looks like.
    has_streamed: bool,
    /// From the last session, for when Redis loses them.
    shapes: Vec<(RuleId, Shapes)>,
}

/// Runs until SIGTERM or SIGINT, or until the settings prove unworkable. It needs a `LocalSet`.
pub async fn run(settings: Settings) -> Result<()> {
    let settings = Arc::new(settings);
    let watch = Arc::new(Watch::new(settings.clone()));
    let http = observe::serve(settings.listen, watch.clone())?;
    let listen = |kind| signal(kind).map_err(|error| Error::Settings(format!("cannot listen for signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let mut hangup = listen(SignalKind::hangup())?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), name = settings.name, rules = settings.rules.len(), listen = %settings.listen, "starting");
    if settings.dry_run {
        tracing::warn!("this is a dry run: nothing is deleted, so the cache goes stale unless something else keeps it");
    }

    let (lease, stopping) = (Lease::new(&settings.name, &settings.rules.fingerprint()), Sender::new(false));
    let mut daemon = Daemon {
        settings: settings.clone(),
        watch: watch.clone(),
        name: settings.name.clone(),
        lease,
        stopping: stopping.clone(),
        has_run: false,
        has_streamed: false,
        shapes: Vec::new(),
    };
    tokio::task::spawn_local(http);
    tokio::task::spawn_local(async move { watch.freshness.follow(&settings.mysql).await });
    tokio::task::spawn_local(async move {
        while hangup.recv().await.is_some() {
            tracing::warn!("SIGHUP is ignored. To take up new rules or settings, restart the daemon");
        }
    });
    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        stopping.send_replace(true);
        sleep(LONGEST_STOP).await;
    };
    tokio::select! {
        result = daemon.supervise() => result,
        () = signalled => Ok(()),
    }
}

impl Daemon {
    fn stopped(&self) -> impl Future<Output = ()> + use<> {
        let mut stopping = self.stopping.subscribe();
        async move { drop(stopping.wait_for(|stopping| *stopping).await) }
    }

    async fn supervise(&mut self) -> Result<()> {
        let mut backoff = Backoff::default();
        while !*self.stopping.borrow() {
            let began = Instant::now();
            let result = self.take_turn().await;
            self.watch.freshness.set_progress(None);
            let Err(error) = result else { continue };
            if matches!(error, Error::Settings(_)) && !self.has_streamed {
                return Err(error);
            }
            self.watch.state.lock().fail(&error);
            if began.elapsed() > SILENCE {
                backoff.reset();
            }
            tokio::select! {
                () = backoff.after(&error) => {}
                () = self.stopped() => {}
            }
        }
        Ok(())
    }

    /// One set of connections to Redis, for as long as it lasts.
    async fn take_turn(&mut self) -> Result<()> {
        let stopped = self.stopped();
        let cache = tokio::select! {
            cache = self.await_lease() => cache?,
            () = stopped => return Ok(()),
        };
        let result = self.be_active(cache.clone()).await;
        // A standby may well reach MySQL. Redis's trouble is no reason to hand over: the lease lapses if it lasts.
        let cannot_read = matches!(result, Err(Error::Settings(_) | Error::MySql { .. }));
        if !self.settings.dry_run && (*self.stopping.borrow() || cannot_read) {
            let _ = timeout(Duration::from_secs(1), self.lease.release(&cache)).await;
        }
        result
    }

    async fn await_lease(&mut self) -> Result<Arc<Cache>> {
        let cache = Cache::connect(&self.settings.redis, !self.settings.dry_run).await.inspect_err(|error| {
            self.watch.state.lock().redis_failure = Some(error.to_string());
        })?;
        self.watch.state.lock().redis_failure = None;
        for shard in cache.down_shards() {
            tracing::warn!("going on without the shard at {shard}");
        }
        while !self.settings.dry_run && self.claim(&cache).await?.is_taken() {
            if self.stand_by(&cache).await? == standby::End::TookOver {
                break;
            }
        }
        self.watch.state.lock().is_standby = false;
        Ok(Arc::new(cache))
    }

    /// For when there is no progress to tell.
    async fn claim(&self, cache: &Cache) -> Result<Claim> {
        self.lease.claim(cache, "null", self.watch.freshness.server().as_deref()).await
    }

    fn rename(&mut self, name: String) {
        self.lease = Lease::new(&name, &self.settings.rules.fingerprint());
        self.name = name;
        // The checkpoint under the other name has been passed meanwhile, or lost.
        self.has_run = true;
    }

    /// Returns once the daemon that has `UNSTALE_NAME` reads our server after all, as it does when a failover is over.
    async fn until_names_agree(&self, cache: &Cache) -> Result<()> {
        if self.name == self.settings.name {
            return std::future::pending().await;
        }
        let lease = Lease::new(&self.settings.name, &self.settings.rules.fingerprint());
        loop {
            sleep(keeper::TICK).await;
            let theirs = lease.server(cache).await?;
            if theirs.is_some() && theirs.as_deref() == self.watch.freshness.server().as_deref() {
                return Ok(());
            }
        }
    }

    /// A start can take longer than the lease lasts. Returns if another daemon has it.
    async fn hold_lease(&self, cache: &Cache) -> Result<()> {
        loop {
            sleep(keeper::TICK).await;
            if self.claim(cache).await?.is_taken() {
                return Ok(());
            }
        }
    }

    async fn be_active(&mut self, cache: Arc<Cache>) -> Result<()> {
        let mut checkpoint = Checkpoint::new(&self.name, &self.settings.rules.fingerprint());
        let mut running = tokio::select! {
            running = self.start(cache.clone(), &mut checkpoint) => running?,
            lost = self.hold_lease(&cache), if !self.settings.dry_run => return lost,
            () = self.stopped() => return Ok(()),
        };
        (self.has_run, self.has_streamed) = (true, true);
        let keeper = Keeper::new(running.session.clone(), &self.lease, checkpoint);
        let (result, names_agree) = tokio::select! {
            result = self.keep(keeper, running.reader.clone()) => (result, false),
            result = running.failure() => (result, false),
            result = self.until_names_agree(&cache) => (result.clone(), result.is_ok()),
        };
        if names_agree {
            self.rename(self.settings.name.clone());
        }
        self.shapes = running.session.invalidator.survey.lock().shapes.iter().cloned().enumerate().collect();
        running.tasks.shutdown().await;
        result
    }

    async fn keep(&self, mut keeper: Keeper<'_>, reader: AbortHandle) -> Result<()> {
        if self.settings.dry_run {
            self.stopped().await;
            return Ok(());
        }
        keeper.run(self.stopped()).await?;
        reader.abort();
        if *self.stopping.borrow() { keeper.wind_down().await } else { Ok(()) }
    }
}
