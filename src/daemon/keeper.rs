//! A session's housekeeping: the lease and the checkpoint.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::session::Session;
use crate::cache::{Checkpoint, Claim, Lease, Record};
use crate::error::{Error, Result};
use crate::mysql::schema::Signatures;
use crate::observe::Pulse;
use crate::plan::encode_signatures;

pub const TICK: Duration = Duration::from_secs(1);
/// A standby calls four times in a tick.
const STANDBY_GONE: Duration = Duration::from_secs(2);
/// Long enough for a restart of MySQL not to cause it.
const HAND_OVER_AFTER: Duration = Duration::from_secs(15);
/// How long a stopping daemon waits for second deletes that no standby would take over.
const LONGEST_DRAIN: Duration = Duration::from_secs(4);

pub struct Keeper<'a> {
    session: Arc<Session>,
    lease: &'a Lease,
    checkpoint: Checkpoint,
    /// The survey's version and the signatures that the checkpoint has.
    described: Option<(u64, Arc<Signatures>)>,
    standby_called_at: Option<Instant>,
}

impl<'a> Keeper<'a> {
    pub fn new(session: Arc<Session>, lease: &'a Lease, checkpoint: Checkpoint) -> Self {
        Self { session, lease, checkpoint, described: None, standby_called_at: None }
    }

    /// Returns when another daemon holds the lease, or after `stop` has come.
    pub async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let (pulse, mut stop) = (Pulse::new("checkpoint"), std::pin::pin!(stop));
        let mut progress = self.session.watch.freshness.progress.subscribe();
        let (mut tick, mut streamed_at) = (Instant::now(), Instant::now());
        loop {
            tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                () = sleep_until(tick) => {}
                // A standby answers `/sync` from the progress in the lease.
                _ = progress.changed(), if self.has_standby() => {}
            }
            let now = Instant::now();
            pulse.beat(now);
            if !self.renew().await? {
                return Ok(());
            }
            if now >= tick {
                tick = now + TICK;
                self.save().await?;
            }
            if self.session.watch.state.lock().stream_failure.is_none() {
                streamed_at = now;
            } else if now > streamed_at + HAND_OVER_AFTER && self.has_standby() {
                return Err(Error::mysql("the binlog cannot be read from here, so a standby gets its turn"));
            }
        }
    }

    fn has_standby(&self) -> bool {
        self.standby_called_at.is_some_and(|at| at.elapsed() < STANDBY_GONE)
    }

    /// Whether the lease is still ours.
    async fn renew(&mut self) -> Result<bool> {
        let freshness = &self.session.watch.freshness;
        let progress = serde_json::to_string(&*freshness.progress.borrow()).unwrap_or_default();
        let claim = self.lease.claim(&self.session.invalidator.cache, &progress, freshness.server().as_deref()).await?;
        if claim == (Claim::Ours { standby_called: true }) {
            self.standby_called_at = Some(Instant::now());
        }
        Ok(!claim.is_taken())
    }

    async fn save(&mut self) -> Result<()> {
        let (session, invalidator) = (&self.session, &self.session.invalidator);
        let (cache, rules) = (&invalidator.cache, &invalidator.settings.rules);
        // All of this is read at one moment: no other task runs in between.
        let record = {
            let (ledger, survey) = (session.ledger.lock(), invalidator.survey.lock());
            let (position, owed) = ledger.checkpoint(Instant::now());
            session.rising.lock().retain(|id| owed.contains(id));
            let deferred = invalidator.deferred().into_iter().map(|(id, _)| id);
            let signatures = session.signatures.lock().clone();
            let is_described =
                |(version, stored): &(u64, Arc<_>)| *version == survey.version && Arc::ptr_eq(stored, &signatures);
            if !self.described.as_ref().is_some_and(is_described) {
                self.checkpoint.describe(survey.shapes_by_fingerprint(rules), encode_signatures(&signatures));
                self.described = Some((survey.version, signatures));
            }
            // What ends a blind spot is mostly a restart, which this daemon may not see.
            let owed = rules.fingerprints(owed.into_iter().chain(deferred).chain(survey.blind()));
            Record {
                rising: rules.fingerprints(session.rising.lock().iter().copied()),
                gentle: rules.fingerprints(invalidator.gentle_rules()),
                spared: rules.fingerprints(survey.spared.iter().copied()),
                replicated: session.watch.freshness.replication_mark(),
                ..Record::new(position.clone(), owed)
            }
        };
        // Deletes for a shard that is down were dropped, so the checkpoint must stay before them.
        let is_saved =
            cache.is_whole() && invalidator.colons.save(cache).await? && self.checkpoint.write(cache, &record).await?;
        let mut state = session.watch.state.lock();
        if is_saved {
            (state.has_checkpoint, state.checkpoint_at) = (true, Instant::now());
        } else if state.checkpoint_at.elapsed().as_secs() % 30 == 3 {
            tracing::warn!("Redis does not take the checkpoint. Deletes go on, and a restart will replay more");
        }
        Ok(())
    }

    /// Sends the second deletes that are soon due, unless a standby can, and leaves the checkpoint for the next start.
    pub async fn wind_down(&mut self) -> Result<()> {
        let deadline = Instant::now() + LONGEST_DRAIN;
        let can_drain = self.session.invalidator.settings.delays.first().is_none_or(|delay| *delay < LONGEST_DRAIN);
        while self.renew().await? {
            if !can_drain || self.has_standby() || self.session.ledger.lock().is_idle() || Instant::now() > deadline {
                return self.save().await;
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}
