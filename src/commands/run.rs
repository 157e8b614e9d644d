//! `unstale run`: the daemon. It is a pipeline for each cache, the HTTP endpoints, and signals.

use tokio::signal::unix::{SignalKind, signal};

use crate::config::{self, Environment, Settings};
use crate::error::{Error, Result};
use crate::observe;
use crate::pipeline::supervisor::{Supervisor, refuse_rules};

/// Runs until SIGTERM or SIGINT, or until the settings prove unworkable.
pub async fn run(environment: &Environment, settings: Settings) -> Result<()> {
    let supervisor = Supervisor::new(settings.clone());
    tokio::task::spawn_local(observe::serve(settings.listen, supervisor.handles())?);

    let listen = |kind| signal(kind).map_err(|error| Error::Settings(format!("cannot listen for signals: {error}")));
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut hangup = listen(SignalKind::hangup())?;
    let follow_signals = async {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv() => tracing::info!("SIGHUP: reading the rules again"),
            }
            match config::rules(environment, settings.mysql.database.as_deref()) {
                Ok(rules) => supervisor.set_rules(rules),
                Err(error) => refuse_rules(&error),
            }
        }
        tracing::info!("stopping");
        supervisor.stop();
        std::future::pending().await
    };

    tracing::info!(version = env!("CARGO_PKG_VERSION"), name = settings.name, rules = settings.rules.len(), listen = %settings.listen, "starting");
    if settings.dry_run {
        tracing::warn!(
            "this is a dry run: nothing is deleted, so the cache goes stale unless something else invalidates it"
        );
    }
    tokio::select! {
        result = supervisor.run() => result,
        never = follow_signals => never,
    }
}
