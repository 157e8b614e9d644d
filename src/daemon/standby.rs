//! Waiting for the lease, while answering `/sync` from the progress that the active daemon leaves in it.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::{Daemon, Resume};
use crate::cache::{Cache, Checkpoint, Claim};
use crate::error::{Error, Result};
use crate::mysql::Connection;
use crate::observe::Pulse;

const CALL_EVERY: Duration = Duration::from_millis(250);
/// While a `/sync` waits, the progress is read back to back this many times, and then once a millisecond.
const EAGER_READS: u32 = 20;
/// Daemons that read one address all follow its failover within this time.
const FAILOVER: Duration = Duration::from_secs(5);

#[derive(PartialEq)]
pub(super) enum End {
    TookOver,
    /// The daemon goes on under this name.
    Renamed(String),
}

impl Daemon {
    pub(super) async fn stand_by(&mut self, cache: &Cache) -> Result<End> {
        tracing::info!("another daemon holds the lease; standing by");
        {
            let mut state = self.watch.state.lock();
            (state.is_standby, state.has_checkpoint, state.stream_failure) = (true, false, None);
        }
        // A standby that could never take over had better say so now.
        let check = async {
            let mut mysql = Connection::open(&self.settings.mysql).await?;
            mysql.head().await.map_err(|error| self.settings.mysql.explain(error, "REPLICATION CLIENT"))?;
            mysql.close().await;
            Ok(())
        };
        let checked = async {
            match check.await {
                Err(error @ Error::Settings(_)) if !self.has_streamed => Err(error),
                _ => std::future::pending().await,
            }
        };
        let result = tokio::select! {
            result = self.call(cache) => result,
            result = self.relay_progress(cache) => result,
            result = self.until_names_agree(cache) => result.map(|()| End::Renamed(self.settings.name.clone())),
            result = checked => result,
            result = async { loop { sleep(4 * CALL_EVERY).await; cache.review().await?; } } => result,
        };
        self.has_run |= self.watch.state.lock().has_checkpoint;
        self.watch.state.lock().names_collide = false;
        if let Ok(End::Renamed(name)) = &result {
            self.rename(name.clone());
        }
        result
    }

    async fn call(&self, cache: &Cache) -> Result<End> {
        let (pulse, began) = (Pulse::new("standby"), Instant::now());
        let mut agreed_at = began;
        while let Claim::Taken { server: theirs } = self.claim(cache).await? {
            pulse.beat(Instant::now());
            let ours = self.watch.freshness.server();
            let is_compared = ours.is_some() && theirs.is_some() || began.elapsed() > 6 * CALL_EVERY;
            let collision = ours.filter(|ours| theirs.is_some_and(|theirs| theirs != **ours));
            self.watch.state.lock().names_collide = collision.is_some();
            if let Some(server) = collision {
                let name = format!("{}@{server}", self.settings.name);
                if agreed_at.elapsed() > FAILOVER || name != self.name && self.has_checkpoint(cache, &name).await? {
                    tracing::warn!(
                        name,
                        "a daemon with this name reads another MySQL server, so this one runs beside it. Give each server's daemons an UNSTALE_NAME of their own"
                    );
                    return Ok(End::Renamed(name));
                }
            } else {
                agreed_at = Instant::now();
            }
            // It is not ready before it knows whose standby it is, or that MySQL cannot be asked.
            if !self.watch.state.lock().has_checkpoint && is_compared {
                let has_checkpoint = self.has_checkpoint(cache, &self.name).await?;
                self.watch.state.lock().has_checkpoint = has_checkpoint;
            }
            sleep(CALL_EVERY).await;
        }
        tracing::info!("taking over");
        Ok(End::TookOver)
    }

    async fn has_checkpoint(&self, cache: &Cache, name: &str) -> Result<bool> {
        let rules = &self.settings.rules;
        let records = Checkpoint::new(name, &rules.fingerprint()).load(cache, false).await?;
        Ok(Resume::new(rules, &records).new.is_empty())
    }

    async fn relay_progress(&self, cache: &Cache) -> Result<End> {
        let freshness = &self.watch.freshness;
        let (mut reads, mut calls) = (0, 0);
        loop {
            let progress = self.lease.progress(cache).await?.and_then(|text| serde_json::from_str(&text).ok());
            freshness.set_progress(progress.as_ref().filter(|_| !self.watch.state.lock().names_collide));
            // The active daemon sees the same gap, and sweeps for it.
            freshness.take_gap();
            // Let the callers that are now satisfied leave.
            tokio::task::yield_now().await;
            reads = if std::mem::replace(&mut calls, freshness.calls()) == freshness.calls() { reads + 1 } else { 0 };
            if reads > EAGER_READS {
                sleep(Duration::from_millis(1)).await;
            }
            let _ = timeout_at(Instant::now() + 4 * CALL_EVERY, freshness.awaited()).await;
        }
    }
}
