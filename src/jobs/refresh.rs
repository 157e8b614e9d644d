//! `refresh` rules: a cached key gets its fresh value, so that readers never miss. When in doubt, it is deleted.

use std::collections::BTreeSet;
use std::time::Instant;

use tokio::time::timeout_at;

use super::delete::Deletes;
use super::{Context, QueryPool, TIME_LIMIT};
use crate::cache::values::{self, Observed};
use crate::engine::{JobReport, Refreshed};
use crate::error::{Error, Result};
use crate::model::{Digest, Held, PackedValues, Value};
use crate::mysql::{Connection, results};
use crate::rules::{Invalidation, Query, RuleId};

/// Keys that share each round trip, to Redis and to MySQL.
const AT_ONCE: usize = 128;

/// Each of `keys` has its query's parameters, packed. The oldest has waited `since` then.
pub(super) async fn run(
    context: &Context,
    id: RuleId,
    keys: &BTreeSet<(Vec<u8>, Vec<u8>)>,
    since: Instant,
    report: &mut JobReport,
) -> Result<()> {
    let settings = &context.settings;
    // An old value is served until its key is dealt with, so that must not take long.
    let deadline = since + TIME_LIMIT;
    let (protected, keys): (Vec<_>, Vec<_>) = keys.iter().partition(|(key, _)| settings.protect.matches(key));
    for (key, _) in protected {
        report.refreshed.push(Refreshed { key: key.clone(), before: Held::Exempt, stored: None });
    }
    for some in keys.chunks(AT_ONCE) {
        let query = settings.rules[id].value.as_ref().filter(|_| Instant::now() < deadline && !settings.dry_run);
        let observed = if query.is_some() { observe(context, id, some, report).await? } else { Vec::new() };
        let cached = some.iter().zip(&observed).filter(|(_, observed)| matches!(observed, Observed::Value(_)));
        let parameters: Vec<_> = cached.map(|((_, parameters), _)| PackedValues(parameters).unpack()).collect();
        let mut values = Vec::new();
        if let Some(query) = query {
            let _ = timeout_at(deadline.into(), add_values(&context.queries, query, &parameters, &mut values)).await;
        }
        let (mut observed, mut values) = (observed.into_iter(), values.into_iter());
        let mut deletes = Deletes::new(context);
        for (key, _) in some {
            let mut refreshed = Refreshed { key: key.clone(), before: Held::Unknown, stored: None };
            match observed.next() {
                Some(Observed::Nothing) => deletes.publish(id, key),
                Some(Observed::Value(seen)) => {
                    refreshed.before = seen.held();
                    match values.next().flatten() {
                        Some(value) => {
                            refreshed.stored = Some(Digest::of(&value));
                            deletes.overwrite(id, key, &seen, &value);
                        }
                        None => deletes.add(id, Invalidation::Delete { key }),
                    }
                }
                _ => deletes.add(id, Invalidation::Delete { key }),
            }
            report.refreshed.push(refreshed);
        }
        deletes.send(&mut report.refused).await?;
    }
    Ok(())
}

/// The guards go first, so that `unstale warm` cannot store an old value in a key that was found empty.
async fn observe(
    context: &Context,
    id: RuleId,
    keys: &[&(Vec<u8>, Vec<u8>)],
    report: &mut JobReport,
) -> Result<Vec<Observed>> {
    let mut deletes = Deletes::new(context);
    for (key, _) in keys {
        deletes.revoke_guard(id, key);
    }
    deletes.send(&mut report.refused).await?;
    values::observe(&context.cache, keys.iter().map(|(key, _)| &key[..])).await
}

/// Adds each row's value in turn, or `None` if it has none or its query fails.
async fn add_values(queries: &QueryPool, query: &Query, rows: &[Vec<Value>], values: &mut Vec<Option<Vec<u8>>>) {
    if rows.len() > 1
        && let Ok(Some(all)) = queries.run("value", async |mysql| side_by_side(mysql, query, rows).await).await
    {
        return values.extend(all.into_iter().take(rows.len()).map(|value| value.is_spelled().then_some(value.bytes)));
    }
    for parameters in rows {
        values.push(value(queries, query, parameters).await.ok().flatten());
    }
}

/// `None` if the values would not be spelled as the query alone spells them.
async fn side_by_side(mysql: &mut Connection, query: &Query, rows: &[Vec<Value>]) -> Result<Option<Vec<Value>>> {
    if !results::describe(mysql, &query.sql).await?.iter().all(|column| column.survives_subquery) {
        return Ok(None);
    }
    let rows: Vec<_> = rows.iter().map(Vec::as_slice).collect();
    let (count, parameters) = results::padded(rows.iter().copied());
    Ok(results::select(mysql, &query.side_by_side(count, &rows), &parameters).await?.all().await?.pop())
}

/// What a rule's `value` query gives: `None` for no row or NULL. More than one row is an error.
pub async fn value(queries: &QueryPool, query: &Query, parameters: &[Value]) -> Result<Option<Vec<u8>>> {
    let first = queries.run("value", async |mysql| {
        let mut selection = results::select(mysql, &query.sql, parameters).await?;
        match (selection.next().await?, selection.next().await?) {
            (row, None) => Ok(row.into_iter().flatten().next()),
            _ => Err(Error::mysql("the value query returns more than one row")),
        }
    });
    Ok(first.await?.filter(Value::is_spelled).map(|value| value.bytes))
}
