//! One round of sweeps: a single SCAN of every node for all of them, and paced deletes.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use super::sieve::Sieve;
use super::{GENTLE_LANE, Invalidator};
use crate::cache::{Batch, Cache, KeyKind, Refusal};
use crate::error::{Error, Result};
use crate::observe::METRICS;
use crate::plan::{Reason, Speed, Sweeps};
use crate::rules::RuleId;

pub const SPARED_REMEDY: &str = "If it is no cache, list it in UNSTALE_PROTECT. If it is, give it a TTL or add \
    \"type\": \"set\" (or list, zset, stream) to the rule. Telling a TTL needs +type +pttl in the ACL";

impl Invalidator {
    /// Returns how many keys it deleted. `report` is told how many it has looked at and deleted so far.
    pub async fn sweep(&self, sweeps: &Sweeps, report: impl Fn(u64, u64)) -> Result<u64> {
        let ids: BTreeSet<_> = sweeps.iter().map(|(scope, _)| scope.rule).collect();
        let began = tokio::time::Instant::now();
        self.sweeps_running.fetch_add(sweeps.len(), Ordering::Relaxed);
        let moves = self.cache.review_shards().await?;
        let deleted = match self.scan_and_delete(sweeps, &ids, report).await {
            Err(Error::Settings(_)) => {
                ids.iter().for_each(|id| {
                    self.refused(Refusal { rule: *id, code: "SCAN".into(), order: Some(Cache::scan_probe()) })
                });
                0
            }
            result => result?,
        };
        // A key that moved to a node which had been scanned was missed.
        if moves.is_none() || moves != self.cache.review_shards().await? {
            self.missed.lock().merge(sweeps, |_| true);
            for id in &ids {
                self.deferred.lock().entry(*id).or_insert((Reason::Resharding, None));
            }
        }
        self.sweeps_running.fetch_sub(sweeps.len(), Ordering::Relaxed);
        tracing::debug!(
            rules = ids.len(),
            deleted,
            seconds = began.elapsed().as_secs_f64(),
            "a pass of a sweep is done"
        );
        Ok(deleted)
    }

    async fn scan_and_delete(&self, sweeps: &Sweeps, ids: &BTreeSet<RuleId>, report: impl Fn(u64, u64)) -> Result<u64> {
        let rules = &self.settings.rules;
        if let Some(&warmed) = ids.iter().find(|id| rules[**id].warm.is_some() && !self.settings.dry_run) {
            self.revoke_all_guards(warmed).await?;
        }
        let speed = sweeps.iter().next().map_or(Speed::Full, |(scope, _)| scope.speed);
        let mut sieve = self.sieve(sweeps).await?;
        let (has_doubts, mut scan, mut deleted) = (sieve.has_doubts(), self.cache.scan(sieve.glob()), 0);
        loop {
            let keys = scan.next().await?;
            sieve.offer_step(&scan, self.deletable(keys.as_deref().unwrap_or_default())).await?;
            sieve.spared.drain(..).for_each(|(id, _)| self.mark_spared(id));
            if has_doubts {
                sieve.resolve(&self.queries, keys.is_none()).await;
            }
            deleted += self.delete_caught(&mut sieve, speed).await?;
            report(scan.looked_at, deleted);
            if keys.is_none() {
                break;
            }
        }
        // A subscriber may hold keys that Redis does not, so it is told their pattern too.
        let mut batch = Batch::new(&self.cache);
        ids.iter().for_each(|id| self.announce(*id, rules[*id].key.glob().as_bytes(), &mut batch));
        self.send(batch).await?;
        Ok(deleted)
    }

    async fn sieve<'a>(&'a self, sweeps: &'a Sweeps) -> Result<Sieve<'a>> {
        let colons = self.colons.load(&self.cache).await?;
        Ok(Sieve::new(sweeps, &self.settings.rules, &self.survey.lock().shapes, colons))
    }

    fn deletable<'a>(&self, keys: &'a [Vec<u8>]) -> impl Iterator<Item = &'a [u8]> {
        keys.iter().map(Vec::as_slice).filter(|key| self.settings.may_sweep(key))
    }

    fn mark_spared(&self, id: RuleId) {
        if self.survey.lock().spared.insert(id) {
            tracing::error!(
                rule = %self.settings.rules[id],
                "a sweep has spared a list, set, sorted set or stream without a TTL, since it may be no cache. \
                 {SPARED_REMEDY}. `unstale check` names it"
            );
        }
    }

    async fn delete_caught(&self, sieve: &mut Sieve<'_>, speed: Speed) -> Result<u64> {
        let total = sieve.caught.len() as u64;
        while !sieve.caught.is_empty() {
            let count = self.throttle.admit(speed, sieve.caught.len()).await;
            let mut batch = Batch::new(&self.cache);
            sieve.caught.drain(..count).for_each(|(id, key)| self.queue(id, &key, &[], &mut batch));
            self.send(batch).await?;
            METRICS.swept_keys.inc_by(count as u64);
        }
        Ok(total)
    }

    /// For rules whose sweep once spared a key: deletes the lists and the like that are now known to be cache, and clears
    /// the rules that fit no other.
    pub async fn review_spared(&self, ids: BTreeSet<RuleId>) -> Result<()> {
        let sweeps = Sweeps::of_all_keys(&self.settings.rules, ids.iter().copied());
        let mut sieve = self.sieve(&sweeps).await?;
        let (mut scan, mut mended) = (self.cache.scan(sieve.glob()), ids);
        while let Some(keys) = scan.next().await? {
            let keys: Vec<_> = self.deletable(&keys).collect();
            for (key, kind) in keys.iter().zip(scan.kinds(&keys).await?) {
                if !matches!(kind, KeyKind::Ordinary | KeyKind::Missing) {
                    sieve.offer(key, kind);
                }
            }
            self.delete_caught(&mut sieve, Speed::Full).await?;
            for (id, _) in sieve.spared.drain(..) {
                mended.remove(&id);
            }
        }
        if self.cache.is_whole() {
            self.survey.lock().spared.retain(|id| !mended.contains(id));
        }
        Ok(())
    }

    /// Keeps a running `unstale warm` from storing, behind the scan, rows that it read before the change.
    async fn revoke_all_guards(&self, rule: RuleId) -> Result<()> {
        let mut scan = self.cache.scan(self.cache.guards_glob());
        while let Some(guards) = scan.next().await? {
            let mut batch = Batch::new(&self.cache);
            guards.iter().for_each(|guard| batch.unlink(rule, guard));
            self.send(batch).await?;
        }
        Ok(())
    }

    /// The rules whose gentle sweep waits or runs.
    pub fn gentle_rules(&self) -> Vec<RuleId> {
        let waiting = self.sweeps[GENTLE_LANE].peek(|sweeps| sweeps.iter().map(|(scope, _)| scope.rule).collect());
        [waiting.unwrap_or_default(), self.gentle_running.lock().clone()].concat()
    }

    /// Sweeps that wait or run.
    pub fn sweeps_pending(&self) -> usize {
        self.sweeps_running.load(Ordering::Relaxed)
            + self.sweeps.iter().filter_map(|lane| lane.peek(Sweeps::len)).sum::<usize>()
    }
}
