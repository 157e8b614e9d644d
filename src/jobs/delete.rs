//! Turns invalidations into Redis commands. All of them pass through here, so this is where protected keys are left
//! out, and where a dry run prints keys instead.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use futures_util::future::try_join;

use super::{Context, members, watch};
use crate::cache::sets::Cursor;
use crate::cache::values::Seen;
use crate::cache::{CommandBatch, Refused};
use crate::counters::RunningSweep;
use crate::engine::{self, Refusal, Refusals};
use crate::error::Result;
use crate::model::{Held, printable};
use crate::plan::Speed;
use crate::rules::{Invalidation, RuleId};

/// Commands that are sent together.
pub struct Deletes<'a> {
    context: &'a Context,
    batch: CommandBatch<'a>,
    /// To raise a counter twice at one moment would add nothing.
    bumped: HashSet<(RuleId, Vec<u8>)>,
    /// Those whose members are to be deleted, which takes round trips of its own.
    sets: Vec<(RuleId, Vec<u8>)>,
}

pub struct Deleted {
    /// How many of the keys that were named were cached.
    pub cached: u64,
    /// How many keys the sets listed.
    pub listed: usize,
}

impl<'a> Deletes<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, batch: CommandBatch::new(&context.cache), bumped: HashSet::default(), sets: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, id: RuleId, invalidation: Invalidation) {
        let settings = &self.context.settings;
        let key = invalidation.key();
        if settings.protect.matches(key) && !settings.rules[id].is_bloom() {
            return;
        }
        if settings.dry_run && !matches!(invalidation, Invalidation::DeleteMembers { .. }) {
            // A closed pipe is no reason to stop.
            let _ = writeln!(std::io::stdout(), "{}", printable(key));
            return;
        }
        self.revoke_guard(id, key);
        match invalidation {
            Invalidation::DeleteField { key, field } => self.batch.delete_field(id, key, field),
            Invalidation::DeleteMembers { key } => self.sets.push((id, key.to_vec())),
            Invalidation::Bump { key } if !self.bumped.insert((id, key.to_vec())) => {}
            Invalidation::Bump { key } => self.batch.bump(id, key),
            Invalidation::AddToFilter { key, item } => self.batch.add_to_bloom(id, key, item),
            // Without its query, a refresh is a delete.
            Invalidation::Delete { key } | Invalidation::ResetFilter { key } | Invalidation::Refresh { key, .. } => {
                self.batch.unlink(id, key);
            }
            Invalidation::LookUp { .. } => unreachable!("lookups are kept apart from keys"),
        }
        self.publish(id, key);
    }

    /// Overwrites the key, unless it has changed since it was `seen`.
    pub fn overwrite(&mut self, id: RuleId, key: &[u8], seen: &Seen, value: &[u8]) {
        self.batch.refresh(id, key, seen, value, self.context.settings.rules[id].ttl);
        self.publish(id, key);
    }

    /// Keeps a running `unstale warm` from storing a row that it read before the change.
    #[inline]
    pub fn revoke_guard(&mut self, id: RuleId, key: &[u8]) {
        if self.context.settings.rules[id].warm.is_some() {
            self.batch.revoke_guard(id, key);
        }
    }

    pub(super) fn take_off(&mut self, id: RuleId, set: &[u8], cursor: Cursor, members: &[Vec<u8>]) {
        self.batch.take_off(id, set, cursor, members);
    }

    /// Deletes one of the daemon's own keys, on the rule's behalf.
    pub fn delete_own_key(&mut self, id: RuleId, key: &[u8]) {
        self.batch.unlink(id, key);
    }

    /// Tells the rule's subscribers, if it has any.
    #[inline]
    pub fn publish(&mut self, id: RuleId, key: &[u8]) {
        if let Some(channel) = &self.context.settings.rules[id].publish {
            self.batch.publish(id, channel, key);
        }
    }

    pub async fn send(self, refused: &mut Refusals) -> Result<()> {
        self.send_and_count(refused).await.map(drop)
    }

    pub async fn send_and_count(mut self, refused: &mut Refusals) -> Result<Deleted> {
        let (context, sets, mut listed) = (self.context, std::mem::take(&mut self.sets), 0);
        let cached = self.send_commands(refused).await?;
        if !sets.is_empty() {
            members::delete(context, sets, members::Sets::Doubtful, refused, |_| listed += 1).await?;
        }
        Ok(Deleted { cached, listed })
    }

    /// All but the sets. Returns how many of the keys to delete were cached.
    pub(super) async fn send_commands(self, refused: &mut Refusals) -> Result<u64> {
        if self.context.settings.dry_run {
            return Ok(0);
        }
        let (refusals, unlinked) = self.batch.send().await?;
        for Refused { rule, code, request } in refusals {
            refused.entry(rule).or_insert_with(|| Refusal { code, command: request.to_command() });
        }
        Ok(unlinked)
    }
}

/// Sends the exact keys of one of the engine's batches. Also returns what its `read_first` held.
pub async fn exact(context: &Context, batch: &engine::Batch) -> Result<(Refusals, Vec<Held>)> {
    let is_second = batch.pass.is_second();
    let mut deletes = Deletes::new(context);
    for list in batch.works.iter().map(|work| &work.keys).chain([&batch.left_over]) {
        list.each(|id, invalidation| match invalidation {
            // One reset is enough: the rebuilt filter has every row, and readers never write a filter.
            Invalidation::ResetFilter { .. } if is_second => {}
            // So is one addition after proof: any later build of the filter finds the row.
            Invalidation::AddToFilter { .. } if is_second || batch.has_queued_additions => {}
            _ => deletes.add(id, invalidation),
        });
    }
    let mut refused = Refusals::new();
    // Both go out at once, and Redis runs them in this order.
    let (before, ()) = try_join(watch::read_first(context, &batch.read_first), deletes.send(&mut refused)).await?;

    let counters = &context.counters;
    let counter = if is_second { &counters.second_deletes } else { &counters.first_deletes };
    counter.inc_by(batch.works.iter().map(|work| work.count() as u64).sum());
    for read_at in &batch.read_at {
        counters.invalidation_seconds.observe(read_at.elapsed().as_secs_f64());
    }
    Ok((refused, before))
}

/// Sends invalidations at the rate that `UNSTALE_SWEEP_RATE` and MySQL's load allow.
pub struct Pacer<'a> {
    context: &'a Context,
    speed: Speed,
    sweep: Option<&'a RunningSweep>,
    /// The shortest so far.
    round_trip: Option<Duration>,
}

impl<'a> Pacer<'a> {
    pub fn new(context: &'a Context, speed: Speed) -> Self {
        Self { context, speed, sweep: None, round_trip: None }
    }

    /// Its keys count for this sweep.
    pub fn within(self, sweep: Option<&'a RunningSweep>) -> Self {
        Self { sweep, ..self }
    }

    pub async fn send(&mut self, mut list: &[(RuleId, Invalidation<'_>)], refused: &mut Refusals) -> Result<()> {
        while !list.is_empty() {
            let (admitted, rest) = list.split_at(self.admit(list.len()).await);
            self.send_admitted(admitted, refused).await?;
            list = rest;
        }
        Ok(())
    }

    /// Waits until some of the `waiting` keys may be sent, and returns how many.
    pub async fn admit(&self, waiting: usize) -> usize {
        self.context.throttle.admit(self.speed, waiting, self.round_trip.unwrap_or_default()).await
    }

    pub async fn send_admitted(&mut self, list: &[(RuleId, Invalidation<'_>)], refused: &mut Refusals) -> Result<()> {
        if list.is_empty() {
            return Ok(());
        }
        let mut deletes = Deletes::new(self.context);
        for (id, invalidation) in list {
            deletes.add(*id, *invalidation);
        }
        let began = Instant::now();
        let Deleted { mut listed, .. } = deletes.send_and_count(refused).await?;
        self.round_trip = Some(began.elapsed().min(self.round_trip.unwrap_or(Duration::MAX)));
        let mut by_rule = BTreeMap::<_, usize>::new();
        list.iter().for_each(|(id, _)| *by_rule.entry(*id).or_default() += 1);
        if let Some((_, keys)) = by_rule.iter_mut().find(|(id, _)| self.context.settings.rules[**id].lists_keys()) {
            *keys += listed;
        }
        by_rule.into_iter().for_each(|(id, keys)| self.context.count_swept(self.sweep, id, keys as u64));
        // What sets list is known only afterwards, so it is paid for then.
        while listed > 0 {
            listed -= self.admit(listed).await;
        }
        Ok(())
    }
}
