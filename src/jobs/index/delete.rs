//! Deletes the keys that the index has for some changed rows.

use std::cell::RefCell;

use super::caught_up;
use super::entries::{Bucket, Entries, Entry};
use crate::cache::{KeyType, key_types};
use crate::counters::RunningSweep;
use crate::engine::{JobReport, SweepClass};
use crate::error::Result;
use crate::jobs::Context;
use crate::jobs::delete::{Deletes, Pacer};
use crate::plan::{Reason, Scope, Speed, Sweeps};
use crate::rules::{KeyShapes, RuleId};

/// A row with more keys than this has them deleted at the rate of a sweep, since each comes back to MySQL as a miss.
const MOST_UNPACED: usize = 1000;
/// Keys in one round trip.
const AT_ONCE: usize = 2000;

/// One pass of [`SweepClass::Indexed`] or [`SweepClass::IndexedLarge`].
pub async fn delete(
    context: &Context,
    class: SweepClass,
    sweeps: &Sweeps,
    shapes: &KeyShapes,
    sweep: Option<&RunningSweep>,
    report: &mut JobReport,
) -> Result<()> {
    let entries = caught_up(context, sweeps.rules(), shapes).await?;
    // These share one allowance, since a sweep of every rule brings them all at once.
    let mut allowance_of_whole_rules = MOST_UNPACED;
    for (scope, bounds) in sweeps.iter() {
        let mut deleter = entries.as_deref().map(|entries| Deleter::new(context, entries, scope, class, sweep));
        for parts in &bounds.parts {
            let buckets = context.index.templates.borrow().buckets_of_row(scope.rule, parts);
            let outcome = match (&mut deleter, buckets) {
                (Some(deleter), Some(buckets)) if scope.is_indexed() => {
                    let allowance = if scope.is_narrow { &mut { MOST_UNPACED } } else { &mut allowance_of_whole_rules };
                    deleter.delete_row(buckets, allowance, report).await?
                }
                _ => Outcome::NeedsScan,
            };
            match outcome {
                Outcome::Done => {}
                Outcome::TooMany => {
                    let large = report.hand_on(SweepClass::IndexedLarge);
                    large.add(scope.clone(), [parts.clone()], []);
                    large.reasons.merge(&sweeps.reasons);
                }
                Outcome::NeedsScan => {
                    let scanned = report.hand_on(SweepClass::by_scan(scope));
                    scanned.add(scope.clone(), [parts.clone()], []);
                    scanned.reasons.add(scope.rule, Reason::Match);
                    sweeps.reasons.position.iter().for_each(|point| scanned.reasons.place(|| point.clone()));
                }
            }
        }
        if let Some(mut deleter) = deleter {
            deleter.send_waiting(report).await?;
        }
    }
    Ok(())
}

enum Outcome {
    Done,
    TooMany,
    NeedsScan,
}

/// Serves the rows of one scope.
struct Deleter<'a> {
    context: &'a Context,
    entries: &'a RefCell<Entries>,
    rule: RuleId,
    is_narrow: bool,
    pacer: Option<Pacer<'a>>,
    sweep: Option<&'a RunningSweep>,
    /// Gathered from several rows, for one round trip.
    waiting: Vec<Entry>,
}

impl<'a> Deleter<'a> {
    fn new(
        context: &'a Context,
        entries: &'a RefCell<Entries>,
        scope: &Scope,
        class: SweepClass,
        sweep: Option<&'a RunningSweep>,
    ) -> Self {
        let pacer = (class == SweepClass::IndexedLarge).then(|| Pacer::new(context, Speed::Full).within(sweep));
        Self { context, entries, rule: scope.rule, is_narrow: scope.is_narrow, pacer, sweep, waiting: Vec::new() }
    }

    /// Unless it is paced, it takes no more keys than are left of `allowance`.
    async fn delete_row(
        &mut self,
        buckets: [Bucket; 2],
        allowance: &mut usize,
        report: &mut JobReport,
    ) -> Result<Outcome> {
        let most = if self.pacer.is_some() { usize::MAX } else { *allowance + 1 };
        let found: Vec<_> = {
            let entries = self.entries.borrow();
            buckets.into_iter().flat_map(|bucket| entries.in_bucket(bucket)).take(most).cloned().collect()
        };
        if found.len() == most {
            return Ok(Outcome::TooMany);
        }
        *allowance = allowance.saturating_sub(found.len());
        for some in found.chunks(AT_ONCE) {
            // Keys that are gone should use up no rate, and a key that no column narrows down may be no cache.
            if self.pacer.is_none() && self.is_narrow {
                self.waiting.extend_from_slice(some);
            } else if !self.add_by_type(some, report).await? {
                return Ok(Outcome::NeedsScan);
            }
            if self.waiting.len() >= AT_ONCE {
                self.send_waiting(report).await?;
            }
        }
        // Exact deletes share this thread.
        tokio::task::coop::consume_budget().await;
        Ok(Outcome::Done)
    }

    /// Returns false if it needs a type that Redis will not tell. A SCAN can still pick out the strings.
    async fn add_by_type(&mut self, entries: &[Entry], report: &mut JobReport) -> Result<bool> {
        let asked_at = self.entries.borrow().now();
        let keys: Vec<_> = entries.iter().map(|entry| &*entry.key).collect();
        for (entry, key_type) in entries.iter().zip(key_types::of(&self.context.cache, &keys).await?) {
            match key_type {
                KeyType::Missing => self.entries.borrow_mut().forget([entry], asked_at),
                _ if self.is_narrow || key_type.is_cache_of(&self.context.settings.rules[self.rule]) => {
                    self.waiting.push(entry.clone())
                }
                KeyType::Unknown => return Ok(false),
                _ => drop(report.spared.insert(self.rule)),
            }
        }
        Ok(true)
    }

    async fn send_waiting(&mut self, report: &mut JobReport) -> Result<()> {
        let (context, waiting) = (self.context, std::mem::take(&mut self.waiting));
        let sent_at = self.entries.borrow().now();
        let kind = &context.settings.rules[self.rule].kind;
        let list: Vec<_> = waiting.iter().map(|entry| (self.rule, kind.for_key(&entry.key))).collect();
        if let Some(pacer) = &mut self.pacer {
            pacer.send(&list, &mut report.refused).await?;
        } else {
            let mut deletes = Deletes::new(context);
            for (id, invalidation) in list {
                deletes.add(id, invalidation);
            }
            context.count_swept(self.sweep, self.rule, deletes.send_and_count(&mut report.refused).await?.cached);
        }
        if !report.refused.contains_key(&self.rule) && context.cache.is_whole() {
            self.entries.borrow_mut().forget(&waiting, sent_at);
        }
        Ok(())
    }
}
