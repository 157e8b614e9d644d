//! One pass of some sweeps: a single SCAN of every node for all of them, and paced deletes.

mod backlog;
mod cascade_check;
mod filter;
mod repeats;
mod search;
mod throttle;

use std::collections::BTreeSet;

use backlog::Backlog;
use repeats::without_repeats;
pub use search::Search;
pub(super) use throttle::Throttle;

use super::Context;
use super::delete::{Deletes, Pacer};
use crate::cache::{KeyType, Scan, topology, values};
use crate::counters::RunningSweep;
use crate::engine::{JobReport, Refusal, SweepClass};
use crate::error::{Error, Result};
use crate::model::Topology;
use crate::plan::{Speed, Sweeps};
use crate::rules::{KeyShapes, RuleId};

/// Returns how many keys it deleted. `progress` is told how many it has looked at and deleted so far.
pub async fn run(
    context: &Context,
    sweeps: &Sweeps,
    shapes: &KeyShapes,
    report: &mut JobReport,
    progress: impl Fn(u64, u64),
) -> Result<u64> {
    pass(Order { context, sweeps, shapes, when_behind: WhenBehind::Wait, running: None }, report, progress).await
}

/// As a job of the daemon.
pub(super) async fn run_in_class(
    context: &Context,
    class: SweepClass,
    sweeps: &Sweeps,
    shapes: &KeyShapes,
    running: Option<&RunningSweep>,
    report: &mut JobReport,
) -> Result<()> {
    let when_behind =
        if matches!(class, SweepClass::Wide | SweepClass::Narrow) { WhenBehind::HandOn } else { WhenBehind::Wait };
    let progress = |scanned, _| running.iter().for_each(|it| it.scanned(scanned));
    pass(Order { context, sweeps, shapes, when_behind, running }, report, progress).await.map(drop)
}

/// What the scan does when it finds keys faster than the rate lets them be deleted.
#[derive(Clone, Copy, PartialEq)]
enum WhenBehind {
    Wait,
    /// It leaves the rules with the most keys to [`SweepClass::Large`], so that the next sweep need not wait for them.
    HandOn,
}

#[derive(Clone, Copy)]
struct Order<'a> {
    context: &'a Context,
    sweeps: &'a Sweeps,
    shapes: &'a KeyShapes,
    when_behind: WhenBehind,
    running: Option<&'a RunningSweep>,
}

async fn pass(
    order @ Order { context, sweeps, .. }: Order<'_>,
    report: &mut JobReport,
    progress: impl Fn(u64, u64),
) -> Result<u64> {
    let before = topology::review_slots(&context.cache).await?;
    let deleted = match scan_and_delete(order, report, progress).await {
        Err(Error::Settings(_)) => {
            let refusal = Refusal { code: "SCAN".into(), command: Scan::smallest_step().to_command() };
            report.refused.extend(sweeps.rules().map(|rule| (rule, refusal.clone())));
            0
        }
        result => result?,
    };
    match (before, topology::review_slots(&context.cache).await?) {
        (Topology::Same(before), Topology::Same(after)) if after.are_as_at(before) => {}
        _ => report.missed.merge(sweeps, |_| true),
    }
    Ok(deleted)
}

async fn scan_and_delete(
    Order { context, sweeps, shapes, when_behind, running }: Order<'_>,
    report: &mut JobReport,
    progress: impl Fn(u64, u64),
) -> Result<u64> {
    let rules = &context.settings.rules;
    let colons = context.colons.load(&context.cache).await?;
    let sweeps = &without_repeats(sweeps, rules, shapes, &colons);
    let mut ids: BTreeSet<_> = sweeps.rules().collect();
    if let Some(warmed) = ids.iter().find(|id| rules[**id].warm.is_some() && !context.settings.dry_run) {
        revoke_all_guards(context, *warmed, report).await?;
    }
    // Sweeps of different speeds are in different queues.
    let speed = sweeps.iter().next().map_or(Speed::Full, |(scope, _)| scope.speed);
    let asks_mysql = sweeps.iter().any(|(scope, _)| scope.asks_mysql());
    let mut search = Search::new(&context.settings, &context.cache, colons, sweeps, shapes);
    let backlog = Backlog::new(context.settings.sweep_rate);
    let scan = async {
        let mut is_finished = false;
        while !is_finished && !ids.is_empty() {
            match search.next_keys().await? {
                Some(keys) => search.offer(&keys).await?,
                None => is_finished = true,
            }
            if asks_mysql {
                search.filter.resolve(&context.queries, is_finished).await;
            }
            report.spared.extend(search.filter.spared.drain(..).map(|(id, _)| id));
            search.filter.caught.retain(|(id, _)| ids.contains(id));
            backlog.add(&mut search.filter.caught);
            if when_behind == WhenBehind::HandOn && backlog.is_full() {
                ids = &ids - &backlog.drop_largest_rules();
            }
            backlog.wait_for_room().await;
            progress(search.looked_at(), backlog.deleted.get());
        }
        backlog.close();
        Ok(())
    };
    tokio::try_join!(scan, backlog.delete_all(rules, Pacer::new(context, speed).within(running), &mut report.refused))?;
    if sweeps.rules().any(|id| !ids.contains(&id)) {
        report.hand_on(SweepClass::Large).merge(sweeps, |scope| !ids.contains(&scope.rule));
    }
    // A subscriber may hold keys that Redis does not, so it is told their pattern too.
    let mut deletes = Deletes::new(context);
    for id in ids {
        deletes.publish(id, rules[id].key.glob().as_bytes());
    }
    deletes.send(&mut report.refused).await?;
    Ok(backlog.deleted.get())
}

/// Keeps a running `unstale warm` from storing, behind the scan, rows that it read before the change.
async fn revoke_all_guards(context: &Context, rule: RuleId, report: &mut JobReport) -> Result<()> {
    let mut scan = Scan::new(&context.cache, values::guards_glob(&context.cache));
    while let Some(guards) = scan.next().await? {
        let mut deletes = Deletes::new(context);
        for guard in &guards {
            deletes.delete_own_key(rule, guard);
        }
        deletes.send(&mut report.refused).await?;
    }
    Ok(())
}

/// For rules whose sweep once spared a key: deletes the lists and the like that are now known to be cache, and clears
/// the rules that fit no other.
pub(super) async fn review_spared(
    context: &Context,
    ids: BTreeSet<RuleId>,
    shapes: &KeyShapes,
    report: &mut JobReport,
) -> Result<()> {
    let sweeps = Sweeps::of_all_keys(&context.settings.rules, ids.iter().copied());
    let mut search = Search::begin(&context.settings, &context.cache, &context.colons, &sweeps, shapes).await?;
    let mut pacer = Pacer::new(context, Speed::Full);
    loop {
        let keys = match search.next_keys().await {
            Ok(Some(keys)) => keys,
            Ok(None) => break,
            // Redis refuses SCAN. The rules stay marked, and exact deletes go on.
            Err(Error::Settings(_)) => return Ok(()),
            Err(error) => return Err(error),
        };
        search.offer_by_type(&keys, |key_type| key_type != KeyType::Ordinary).await?;
        report.spared.extend(search.filter.spared.drain(..).map(|(id, _)| id));
        let caught = std::mem::take(&mut search.filter.caught);
        let list: Vec<_> =
            caught.iter().map(|(id, key)| (*id, context.settings.rules[*id].kind.for_key(key))).collect();
        pacer.send(&list, &mut report.refused).await?;
    }
    if context.cache.is_whole() {
        report.no_longer_spared = &ids - &report.spared;
    }
    Ok(())
}
