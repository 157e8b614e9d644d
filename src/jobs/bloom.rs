//! `bloom` rules: builds each filter from its tables, tells readers to trust it for a few seconds more, and builds it
//! anew when it is lost or outgrown.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::Context;
use crate::cache::bloom::{self, Build, Finished, State};
use crate::engine::JobReport;
use crate::error::Result;
use crate::model::Value;
use crate::mysql::results;
use crate::mysql::schema::listing;
use crate::retry::Backoff;
use crate::rules::kinds::Bloom;
use crate::rules::{Rule, RuleId};

/// Each attempt scans the table and presses on a full Redis.
const NO_ROOM_PAUSE: Duration = Duration::from_secs(30);
const SCAN_LIMIT: Duration = Duration::from_secs(3600);
/// A filter is outgrown when it errs this many times as often as it should.
const OUTGROWN: f64 = 1.5;
/// A table that outgrows even the largest filter is scanned no more often than this.
const LEAST_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Filters {
    /// Each is taken out while its job runs.
    histories: RefCell<HashMap<RuleId, History>>,
}

/// What earlier builds of one filter have shown.
#[derive(Default)]
struct History {
    /// It rises above the rule's when the table outgrows that.
    capacity: u64,
    rows: u64,
    built_at: Option<Instant>,
    next_build_at: Option<Instant>,
    backoff: Backoff,
}

/// `name` is the daemon's.
pub async fn keep(context: &Context, name: &str, id: RuleId, is_caught_up: bool, report: &mut JobReport) -> Result<()> {
    let rule = &context.settings.rules[id];
    let Some(bloom) = rule.kind.as_bloom() else { return Ok(()) };
    let mut history = context.filters.histories.borrow_mut().remove(&id).unwrap_or_default();
    history.capacity = history.capacity.max(bloom.capacity);
    let needs_building =
        match bloom::inspect(&context.cache, rule.key.prefix(), &rule.fingerprint, name, is_caught_up).await? {
            Some(State::Missing) => true,
            Some(State::Built(fill)) if fill.powi(bloom.hashes() as i32) > OUTGROWN * bloom.error_rate => {
                history.capacity = history.capacity.max(2 * history.rows);
                history.built_at.is_none_or(|at| at.elapsed() > LEAST_LIFETIME)
            }
            Some(State::Contested) => {
                report.is_contested = true;
                false
            }
            Some(State::Built(_)) | None => false,
        };
    // Until deletes have caught up, one of them may yet reset the filter.
    if needs_building && is_caught_up && history.next_build_at < Some(Instant::now()) {
        build(context, name, rule, bloom, &mut history).await?;
    }
    context.filters.histories.borrow_mut().insert(id, history);
    Ok(())
}

async fn build(context: &Context, name: &str, rule: &Rule, bloom: &Bloom, history: &mut History) -> Result<()> {
    let _permit = context.queries.long_reads.acquire().await;
    let key = rule.key.prefix();
    let bits = bloom.bits_for(history.capacity);
    let Some(mut build) = bloom::begin(&context.cache, key, &rule.fingerprint, name, bits, bloom.hashes()).await?
    else {
        return Ok(());
    };
    let scanned = scan_items(context, rule, bloom, &mut build).await;
    context.counters.count_query("bloom", &scanned);
    match scanned {
        Err(error) => {
            context.counters.count_retry(&error);
            history.next_build_at = Some(history.backoff.after(&error, Instant::now()));
        }
        Ok(rows) if rows > history.capacity && bloom.bits_for(2 * rows) > bits => history.capacity = 2 * rows,
        Ok(rows) => match bloom::finish(&context.cache, key, build).await? {
            Finished::Whole => {
                tracing::info!(%rule, rows, capacity = history.capacity, "built a Bloom filter");
                history.rows = rows;
                history.built_at = Some(Instant::now());
            }
            Finished::Outdated => {}
            Finished::NoRoom => {
                tracing::warn!(%rule, bytes = bits / 4, "Redis has too little free memory to build a Bloom filter, so the filter admits every item. Raise maxmemory, or lower the rule's \"capacity\"");
                history.next_build_at = Some(Instant::now() + NO_ROOM_PAUSE);
            }
        },
    }
    Ok(())
}

/// Returns the number of items.
async fn scan_items(context: &Context, rule: &Rule, bloom: &Bloom, build: &mut Build) -> Result<u64> {
    let mut mysql = context.queries.open(SCAN_LIMIT).await?;
    // The limit is on the whole scan; rows come all the while.
    mysql.timeout = Duration::from_secs(60);
    let case = mysql.server.case;
    let tables = match rule.table.exact() {
        Some(table) => [case.fold(table.clone())].into(),
        None => listing::tables_near(&mut mysql, &[&rule.table]).await?,
    };
    let mut count = 0;
    for table in tables.iter().filter(|table| rule.table.matches(table, case)) {
        let mut selection =
            results::select_from(&mut mysql, (&rule.table, table), &bloom.item.names(), "", &[]).await?;
        while let Some(row) = selection.next().await? {
            if row.iter().all(Value::is_spelled) {
                build.add(&bloom.item.rendered(&row));
                count += 1;
            }
            // Deletes share this thread.
            tokio::task::coop::consume_budget().await;
        }
    }
    mysql.close().await;
    Ok(count)
}
