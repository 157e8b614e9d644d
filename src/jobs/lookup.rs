//! `lookup` rules: a query finds the keys that a changed row reaches through other tables.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::Context;
use super::delete::Deletes;
use crate::engine::{JobReport, watched_key};
use crate::error::{Error, Result};
use crate::model::{PackedValues, Projection, Shapes, TableName, Value};
use crate::mysql::{Connection, ResultColumn, results};
use crate::plan::{Hints, Reason, Work};
use crate::rules::{Age, Rule, RuleId};

/// Beyond either of these the rule is swept, which costs MySQL nothing.
const MOST_ROWS: usize = 10_000;
const LONGEST_JOB: Duration = Duration::from_secs(5);
/// Further keys that one job finds for a `refresh` rule are deleted.
const MOST_REFRESHES: usize = 20_000;
/// More keys than the watch takes at once.
const MOST_REPORTED: usize = 20_000;

pub(super) async fn run(
    context: &Context,
    id: RuleId,
    rows: &BTreeMap<(Vec<u8>, Age), bool>,
    has_overflowed: bool,
    report: &mut JobReport,
) -> Result<()> {
    let rule = &context.settings.rules[id];
    let began = Instant::now();
    if has_overflowed {
        return give_up(context, id, Error::mysql("too many rows have changed to look each one up"), report).await;
    }
    for ((inputs, age), is_first_pass) in rows {
        let inputs = PackedValues(inputs).unpack();
        let mut work = Work::default();
        let query = context.queries.run("lookup", async |mysql| find(mysql, id, rule, &inputs, *age, &mut work).await);
        let found = timeout_at((began + LONGEST_JOB).into(), query).await;
        work.keys.each(|_, invalidation| {
            if report.found.len() < MOST_REPORTED
                && let Some(key) = watched_key(invalidation)
            {
                report.found.push((key, *is_first_pass));
            }
        });
        // Even a query that then failed may have found some keys.
        invalidate(context, work, report).await?;
        match found.unwrap_or(Err(Error::mysql("the lookups take too long"))) {
            Ok(columns) => report.shapes = vec![(id, shapes(rule, &columns))],
            Err(error) => return give_up(context, id, error, report).await,
        }
    }
    Ok(())
}

async fn give_up(context: &Context, id: RuleId, error: Error, report: &mut JobReport) -> Result<()> {
    let rule = &context.settings.rules[id];
    tracing::warn!(%rule, "{error}; sweeping the rule instead");
    let mut work = Work::default();
    work.sweep(id, rule, None, Reason::Lookup);
    invalidate(context, work, report).await
}

async fn invalidate(context: &Context, work: Work, report: &mut JobReport) -> Result<()> {
    context.colons.remember(&context.settings.rules, work.colons);
    report.follow_up.sweeps.merge(&work.sweeps, |_| true);
    let mut deletes = Deletes::new(context);
    work.keys.each(|id, invalidation| deletes.add(id, invalidation));
    work.queries.each(|id, refresh| {
        if report.follow_up.queries.len() < MOST_REFRESHES {
            report.follow_up.queries.push(id, refresh);
        } else {
            deletes.add(id, refresh);
        }
    });
    deletes.send(&mut report.refused).await
}

/// Adds to `work` the keys of one changed row, whose [`Rule::inputs`] are given. Returns the result's columns.
pub async fn find(
    mysql: &mut Connection,
    id: RuleId,
    rule: &Rule,
    inputs: &[Value],
    age: Age,
    work: &mut Work,
) -> Result<Vec<ResultColumn>> {
    let (Some(lookup), [parameters @ .., database, table]) = (&rule.lookup, inputs) else { return Ok(Vec::new()) };
    let table = TableName::new(String::from_utf8_lossy(&database.bytes), String::from_utf8_lossy(&table.bytes));
    let mut selection = results::select(mysql, &lookup.sql, parameters).await?;
    // The `@` names are those of the changed row, whatever the query calls its columns.
    let columns: Vec<_> =
        selection.column_names().iter().map(|&it| if it.starts_with('@') { "" } else { it }).collect();
    let projection = Projection::new(&rule.names(), &columns, &table)
        .map_err(|name| Error::mysql(format!("the lookup returns no column {name}")))?;
    selection.projection = Some(projection);
    for found in 0..=MOST_ROWS {
        let Some(values) = selection.next().await? else {
            if found == 0 && age == Age::Old {
                work.sweep_for_empty_lookup(id, rule, lookup, inputs);
            }
            return Ok(selection.columns);
        };
        work.add(id, rule, &values, Reason::Lookup, Hints::default());
    }
    Err(Error::mysql(format!("the lookup returns more than {MOST_ROWS} rows")))
}

/// The shapes of the key's placeholders, as a lookup's result gives them.
pub(super) fn shapes(rule: &Rule, columns: &[ResultColumn]) -> Shapes {
    let shape = |name| ResultColumn::position(columns, name).map(|index| columns[index].shape.clone());
    rule.key.names().into_iter().map(|name| BTreeSet::from_iter(shape(name))).collect()
}
