//! A later delete of keys that were too many to keep in memory: their part of the binlog is read and planned again.

use std::collections::BTreeSet;

use super::delete::Deletes;
use super::{Context, TIME_LIMIT};
use crate::engine::JobReport;
use crate::error::{Error, Result};
use crate::mysql::binlog::{Binlog, Cursor, Event};
use crate::mysql::schema::Schema;
use crate::plan::{Planner, Reason, Stretch, Work};
use crate::rules::{Invalidation, RuleId};

/// Queries and patterns are left to other jobs. Beyond this many bytes of them, their rules are swept.
const MOST_LEFT: usize = 12 << 20;

pub(super) async fn run(context: &Context, stretches: &[Stretch], report: &mut JobReport) -> Result<()> {
    let _permit = context.queries.long_reads.acquire().await;
    for stretch in stretches {
        let mut tries = 0;
        while let Err(error) = reread(context, stretch, report).await {
            if matches!(error, Error::Redis(_)) {
                return Err(error);
            }
            if !context.queries.outlast(&error, &mut tries).await {
                tracing::warn!("{error}; could not read the binlog again for a later delete, so its rules are swept");
                sweep(context, stretch.rules.iter().copied(), report).await?;
                break;
            }
        }
    }
    Ok(())
}

async fn reread(context: &Context, stretch: &Stretch, report: &mut JobReport) -> Result<()> {
    let rules = &context.settings.rules;
    let mut mysql = context.queries.open(TIME_LIMIT * 30).await?;
    if mysql.server.id != stretch.from.point.server {
        return Err(Error::another_server());
    }
    let schema = Schema::load(&mut mysql, rules).await?;
    // The rows of a table that has other columns now cannot be decoded.
    let mut swept = BTreeSet::new();
    for (name, signature) in stretch.signatures.iter() {
        if schema.table(name).is_none_or(|table| table.signature.columns != signature.columns) {
            let tables = schema.aliases(name).into_iter().chain([name]);
            swept.extend(tables.flat_map(|table| rules.on(table, schema.case)).filter(|id| stretch.rules.contains(id)));
        }
    }
    sweep(context, swept.iter().copied(), report).await?;

    let mut planner = Planner::new(rules.clone(), schema, mysql.server.mariadb);
    take_work(&mut planner);
    let mut cursor = Cursor::at(stretch.from.clone());
    let mut binlog = Binlog::open(&context.settings.mysql, mysql, &mut cursor, None).await?;
    let is_wanted = |id: RuleId| stretch.rules.binary_search(&id).is_ok() && !swept.contains(&id);
    while !cursor.boundary().reaches(&stretch.until) && stretch.until.reaches(cursor.point()) {
        match binlog.next(&mut cursor)? {
            Some(Event::TableMap { id, body }) => planner.table_map(id, body),
            Some(Event::Rows(rows)) if cursor.point().reaches(&stretch.after) => drop(planner.rows(&rows)),
            Some(_) if cursor.is_at_boundary() => planner.tidy(),
            Some(_) => {}
            None if cursor.boundary().reaches(&stretch.until) => {}
            None => binlog.fill_in_time().await?,
        }
        if planner.work.is_full() || planner.past.is_full() {
            send(context, take_work(&mut planner), is_wanted, report).await?;
        }
    }
    if !cursor.point().reaches(&stretch.until) {
        return Err(Error::mysql("the binlog's file name has changed"));
    }
    send(context, take_work(&mut planner), is_wanted, report).await
}

/// What needs the past is left out. Its answers were kept.
fn take_work(planner: &mut Planner) -> Work {
    let mut work = std::mem::take(&mut planner.work);
    planner.past.take(&mut work, true);
    work
}

async fn sweep(context: &Context, ids: impl Iterator<Item = RuleId>, report: &mut JobReport) -> Result<()> {
    let rules = &context.settings.rules;
    let mut work = Work::default();
    work.sweep_rules(rules, ids.filter(|id| !rules[*id].is_bloom()), Reason::Overflow);
    send(context, work, |_| true, report).await
}

async fn send(context: &Context, work: Work, is_wanted: impl Fn(RuleId) -> bool, report: &mut JobReport) -> Result<()> {
    let mut deletes = Deletes::new(context);
    work.keys.each(|id, invalidation| {
        // Readers never write a Bloom filter, so it needs no later pass.
        if is_wanted(id) && !matches!(invalidation, Invalidation::AddToFilter { .. } | Invalidation::ResetFilter { .. })
        {
            deletes.add(id, invalidation);
        }
    });
    let left = &mut report.follow_up;
    left.sweeps.merge(&work.sweeps, |scope| is_wanted(scope.rule));
    work.queries.each(|id, query| {
        if is_wanted(id) {
            left.queries.push(id, query);
        }
    });
    if left.full_size() > MOST_LEFT {
        *left = Work::covering([&*left], &context.settings.rules);
        std::mem::take(&mut left.keys).each(|id, invalidation| deletes.add(id, invalidation));
    }
    context.counters.second_deletes.inc_by(work.count() as u64);
    deletes.send(&mut report.refused).await
}
