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
use crate::mysql::results;
use crate::rules::{Invalidation, Query, RuleId};

/// Keys observed with one round trip.
const AT_ONCE: usize = 50;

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
        let mut observed =
            if query.is_some() { observe(context, id, some, report).await? } else { Vec::new() }.into_iter();
        let mut deletes = Deletes::new(context);
        for (key, parameters) in some {
            let mut refreshed = Refreshed { key: key.clone(), before: Held::Unknown, stored: None };
            match (observed.next(), query) {
                (Some(Observed::Nothing), _) => deletes.publish(id, key),
                (Some(Observed::Value(seen)), Some(query)) => {
                    refreshed.before = seen.held();
                    match value_by(deadline, &context.queries, query, parameters).await {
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

async fn value_by(deadline: Instant, queries: &QueryPool, query: &Query, parameters: &[u8]) -> Option<Vec<u8>> {
    if Instant::now() >= deadline {
        return None;
    }
    timeout_at(deadline.into(), value(queries, query, &PackedValues(parameters).unpack())).await.ok()?.ok()?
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
