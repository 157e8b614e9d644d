//! `unstale run`: the daemon. It is one pipeline, the HTTP endpoints, and signals.

use std::rc::Rc;

use tokio::signal::unix::{SignalKind, signal};

use crate::config::Settings;
use crate::error::{Error, Result};
use crate::observe;
use crate::pipeline::Pipeline;

/// Runs until SIGTERM or SIGINT, or until the settings prove unworkable.
pub async fn run(settings: Settings) -> Result<()> {
    let settings = Rc::new(settings);
    let pipeline = Pipeline::new(settings.clone());
    let handle = pipeline.handle();
    tokio::task::spawn_local(observe::serve(settings.listen, handle.clone())?);

    let listen = |kind| signal(kind).map_err(|error| Error::Settings(format!("cannot listen for signals: {error}")));
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut hangup = listen(SignalKind::hangup())?;
    tokio::task::spawn_local(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv() => tracing::warn!("SIGHUP is ignored. To take up new rules or settings, restart the daemon"),
            }
        }
        tracing::info!("stopping");
        handle.stop();
    });

    tracing::info!(version = env!("CARGO_PKG_VERSION"), name = settings.name, rules = settings.rules.len(), listen = %settings.listen, "starting");
    if settings.dry_run {
        tracing::warn!("this is a dry run: nothing is deleted, so the cache goes stale unless something else keeps it");
    }
    pipeline.run().await
}
