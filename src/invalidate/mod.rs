//! Carries out planned work on Redis: exact keys at once, and in lanes beside them whatever needs a SCAN or a query.

mod bloom;
mod lane;
mod lookup;
mod queries;
mod refresh;
mod sieve;
mod sweep;
mod throttle;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use lane::Lane;
pub use lane::Ticket;
pub use lookup::find as find_keys;
pub use queries::{Queries, TIME_LIMIT};
pub use sieve::Sieve;
pub use sweep::SPARED_REMEDY;
use throttle::Throttle;

use crate::cache::{Batch, Cache, ColonSet, Order, Refusal, Reply};
use crate::config::Settings;
use crate::error::Result;
use crate::plan::{Reason, Reasons, Scope, Speed, Survey, Sweeps, Work};
use crate::rules::{Action, RuleId, unpack};

const GENTLE_LANE: usize = 4;

/// Where work comes from, which decides what may be asked of MySQL for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The log, with no proof yet that readers see the commit. A query now would read the old rows.
    Unproven,
    Log,
    /// The log, for a second delete.
    Repeated,
    /// A lookup or a command: even the items of a rule with a lookup are keys.
    Resolved,
}

pub struct Invalidator {
    pub settings: Arc<Settings>,
    pub cache: Arc<Cache>,
    pub queries: Queries,
    pub colons: ColonSet,
    pub survey: Mutex<Survey>,
    /// Rules that are owed a sweep which cannot be done now.
    deferred: Mutex<BTreeMap<RuleId, (Reason, Option<Order>)>>,
    /// Of those, the sweeps that ran while slots were moving.
    missed: Mutex<Sweeps>,
    /// So that a long sweep of one kind holds up none of another: see [`sweep_lane`].
    sweeps: [Lane<Sweeps>; 5],
    sweeps_running: AtomicUsize,
    gentle_running: Mutex<Vec<RuleId>>,
    throttle: Throttle,
    /// Each build of a Bloom filter takes a connection, and scans a table.
    bloom_builds: Semaphore,
    lookups: HashMap<RuleId, Lane<lookup::Round>>,
    refreshes: HashMap<RuleId, Lane<refresh::Round>>,
}

impl Invalidator {
    pub fn new(settings: Arc<Settings>, cache: Arc<Cache>, survey: Survey) -> Self {
        let rules = &settings.rules;
        let refreshed = rules.ids().filter(|id| matches!(rules[*id].action, Action::Refresh) && !settings.dry_run);
        Self {
            queries: Queries::new(settings.mysql.clone()),
            colons: ColonSet::new(&settings.name),
            survey: Mutex::new(survey),
            deferred: Mutex::default(),
            missed: Mutex::default(),
            sweeps: Default::default(),
            sweeps_running: AtomicUsize::new(0),
            gentle_running: Mutex::default(),
            throttle: Throttle::new(settings.clone()),
            bloom_builds: Semaphore::new(bloom::BUILDS_AT_ONCE),
            lookups: rules.ids().filter(|id| rules[*id].lookup.is_some()).map(|id| (id, Lane::default())).collect(),
            refreshes: refreshed.map(|id| (id, Lane::default())).collect(),
            settings,
            cache,
        }
    }

    /// Returns once the exact keys are done, with the tickets of the rest.
    pub async fn carry_out(&self, works: &[Arc<Work>], origin: Origin) -> Result<Vec<Ticket>> {
        let (mut batch, mut tickets) = (Batch::new(&self.cache), Vec::new());
        for work in works {
            work.keys.each(|id, item| self.route(id, item, origin, &mut batch, &mut tickets));
            self.submit(&work.sweeps, &mut tickets);
        }
        self.send(batch).await?;
        Ok(tickets)
    }

    /// Nothing waits for a gentle sweep, so it has no ticket. The checkpoint lists its rules instead.
    pub fn submit(&self, sweeps: &Sweeps, tickets: &mut Vec<Ticket>) {
        for (index, lane) in self.sweeps.iter().enumerate() {
            if sweeps.iter().any(|(scope, _)| sweep_lane(scope) == index) {
                let tickets = if index == GENTLE_LANE { &mut Vec::new() } else { &mut *tickets };
                lane.submit(tickets, |round| round.merge(sweeps, |scope| sweep_lane(scope) == index));
            }
        }
    }

    #[inline]
    fn route(&self, id: RuleId, item: &[u8], origin: Origin, batch: &mut Batch, tickets: &mut Vec<Ticket>) {
        let rule = &self.settings.rules[id];
        if rule.lookup.is_some() && origin != Origin::Resolved {
            if origin != Origin::Unproven {
                self.lookups[&id].submit(tickets, |round| round.add(item));
            }
            return;
        }
        let (key, details) = rule.split(item);
        // A filter that is built after its first delete has every row. No reader writes an old one back.
        if origin == Origin::Repeated && matches!(rule.action, Action::Bloom(_)) && details.is_empty() {
            return;
        }
        if matches!(rule.action, Action::Refresh)
            && !details.is_empty()
            && origin != Origin::Unproven
            && !self.settings.protect.matches(key)
            && self.refreshes.get(&id).is_some_and(|lane| lane.submit(tickets, |round| round.add(item)))
        {
            return self.revoke_guard(id, key, batch);
        }
        self.queue(id, key, details, batch);
    }

    /// Without `details`, all that is cached under the key goes.
    #[inline]
    fn queue(&self, id: RuleId, key: &[u8], details: &[u8], batch: &mut Batch) {
        let rule = &self.settings.rules[id];
        if self.settings.protect.matches(key) && !matches!(rule.action, Action::Bloom(_)) {
            return;
        }
        if self.settings.dry_run {
            // A closed pipe is no reason to stop.
            return drop(writeln!(std::io::stdout(), "{}", printable(key)));
        }
        self.revoke_guard(id, key, batch);
        match (&rule.action, unpack(details).next()) {
            (Action::Bump, _) => batch.bump(id, key),
            (Action::Field(_), Some(field)) => batch.delete_field(id, key, field),
            (Action::Bloom(_), Some(item)) => batch.add_to_bloom(id, key, item),
            _ => batch.unlink(id, key),
        }
        self.announce(id, key, batch);
    }

    #[inline]
    fn revoke_guard(&self, id: RuleId, key: &[u8], batch: &mut Batch) {
        if self.settings.rules[id].warm.is_some() {
            batch.revoke_guard(id, key);
        }
    }

    #[inline]
    fn announce(&self, id: RuleId, key: &[u8], batch: &mut Batch) {
        if let Some(channel) = self.settings.rules[id].publish.as_ref().filter(|_| !self.settings.dry_run) {
            batch.publish(id, channel, key);
        }
    }

    async fn send(&self, batch: Batch<'_>) -> Result<()> {
        batch.send().await?.into_iter().for_each(|refusal| self.refused(refusal));
        Ok(())
    }

    fn refused(&self, Refusal { rule, code, order }: Refusal) {
        if self.deferred.lock().insert(rule, (Reason::Refused, order)).is_none() {
            let rule = &self.settings.rules[rule];
            tracing::error!(%rule, code, "Redis refuses a rule; it will be swept once that is mended. `unstale check` shows how");
        }
    }

    /// The rules that are owed a sweep which has not been planned yet.
    pub fn deferred(&self) -> Vec<(RuleId, Reason)> {
        self.deferred.lock().iter().map(|(id, (reason, _))| (*id, *reason)).collect()
    }

    /// Takes the deferred sweeps that can now be done, with their rules. The caller must plan them before it waits.
    pub async fn resume_deferred(&self) -> Result<(Vec<RuleId>, Work)> {
        let (mut ids, mut work) = (Vec::new(), Work::default());
        let deferred = self.deferred.lock().clone();
        for (id, (reason, order)) in deferred {
            let replies = self.cache.send(order.into_iter().collect()).await?;
            if reason == Reason::Refused && replies.iter().all(|(_, reply)| matches!(reply, Reply::Done(_))) {
                work.sweep(id, &self.settings.rules[id], None, reason);
                ids.push(id);
            }
        }
        // A rule that is still refused will be swept whole.
        let is_due = |id: &RuleId, (reason, _): &mut (Reason, _)| *reason == Reason::Resharding || ids.contains(id);
        let ids: Vec<_> = self.deferred.lock().extract_if(.., is_due).map(|(id, _)| id).collect();
        let mut missed = std::mem::take(&mut *self.missed.lock());
        if !missed.is_empty() {
            missed.reasons = Reasons::default();
            missed.reasons.add(Reason::Resharding);
            work.sweeps.merge(&missed, |scope| ids.binary_search(&scope.rule).is_ok());
        }
        Ok((ids, work))
    }

    async fn run_sweeps(&self, lane: usize, round: Sweeps) -> Result<()> {
        if lane == GENTLE_LANE {
            *self.gentle_running.lock() = round.iter().map(|(scope, _)| scope.rule).collect();
        }
        self.sweep(&round, |_, _| {}).await?;
        if lane == GENTLE_LANE {
            self.gentle_running.lock().clear();
        }
        Ok(())
    }

    /// Starts a task for each lane. `finished` is called whenever a ticket may have become done.
    pub fn start(self: &Arc<Self>, tasks: &mut JoinSet<Result<()>>, finished: impl Fn() + Clone + 'static) {
        macro_rules! serve {
            ($lanes:ident[$index:expr], $work:expr) => {{
                let (this, finished) = (self.clone(), finished.clone());
                tasks.spawn_local(async move {
                    loop {
                        let (round, ticket) = this.$lanes[$index].take().await;
                        ticket.finish($work(&*this, round).await?);
                        finished();
                    }
                });
            }};
        }
        for index in 0..self.sweeps.len() {
            serve!(sweeps[index], async |this: &Self, round| this.run_sweeps(index, round).await.map(|()| Vec::new()));
        }
        for id in self.lookups.keys().copied() {
            serve!(lookups[&id], async |this: &Self, round| this.look_up(id, round).await);
        }
        for id in self.refreshes.keys().copied() {
            serve!(refreshes[&id], async |this: &Self, round| this.refresh(id, round).await.map(|()| Vec::new()));
        }
    }
}

/// Sweeps that delete much wait on the pace, and those that ask MySQL wait on it. The rest only scan.
fn sweep_lane(scope: &Scope) -> usize {
    match scope.speed {
        Speed::Full if scope.asks_mysql() => 0,
        Speed::Full => 1 + usize::from(scope.is_narrow),
        Speed::Rising => 3,
        Speed::Gentle => GENTLE_LANE,
    }
}

/// A key on one line: control characters, backslashes and bytes that are not UTF-8 are escaped.
pub fn printable(key: &[u8]) -> String {
    let mut text = String::new();
    for chunk in key.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || character == '\\' {
                text.extend(character.escape_default())
            } else {
                text.push(character)
            }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}
