//! A Bloom filter is stale if readers trust it and it denies a row that is there.

use std::collections::BTreeMap;

use super::{Look, Verdict};
use crate::cache::bloom::{self, Answer};
use crate::commands::row;
use crate::error::Result;
use crate::jobs::Context;
use crate::model::{TableName, Value};
use crate::mysql::schema::Schema;
use crate::rules::{Rule, TablePattern, Template};
use crate::sql::quote_name;

pub struct Item<'a> {
    template: &'a Template,
    table: (&'a TablePattern, &'a TableName),
    values: Vec<Value>,
}

/// Rows from both ends of each table, by item: those that the filter never saw tend to be the newest.
pub async fn sample<'a>(
    context: &Context,
    schema: &Schema,
    rule: &'a Rule,
    tables: &'a [TableName],
    most: usize,
) -> Result<BTreeMap<Vec<u8>, Item<'a>>> {
    let mut items = BTreeMap::new();
    let Some(template) = rule.kind.detail() else { return Ok(items) };
    for table in tables.iter().take(most) {
        let share = most / tables.len().min(most);
        let tails = match schema.table(table).and_then(|table| table.unique_keys.first()?.first()) {
            Some(column) => [("DESC", share - share / 2), ("ASC", share / 2)]
                .map(|(order, limit)| format!("ORDER BY {} {order} LIMIT {limit}", quote_name(column)))
                .into(),
            None => vec![format!("LIMIT {share}")],
        };
        for tail in tails {
            let rows = context
                .queries
                .run("audit", async |mysql| row::select(mysql, (&rule.table, table), &rule.names(), &tail, &[]).await);
            for values in rows.await?.into_iter().filter(|values| values.iter().all(Value::is_spelled)) {
                items.insert(template.rendered(&values), Item { template, table: (&rule.table, table), values });
            }
        }
    }
    Ok(items)
}

impl Item<'_> {
    pub async fn look(&self, context: &Context, filter: &[u8]) -> Result<Look> {
        let item = self.template.rendered(&self.values);
        let verdict = match bloom::admits(&context.cache, filter, &item).await? {
            Answer::FailsOpen => {
                Verdict::NotCompared("no daemon is updating the Bloom filter, so it admits every item".into())
            }
            Answer::Admitted => Verdict::Fresh,
            Answer::Denied => match self.rows(context).await {
                Ok(rows) if rows.iter().any(|row| self.template.rendered(row) == item) => {
                    Verdict::Stale("the filter denies a row that exists".into())
                }
                Ok(_) => Verdict::NotCached,
                Err(error) => Verdict::NotCompared(error.to_string()),
            },
        };
        Ok(Look { verdict, seen: 0 })
    }

    async fn rows(&self, context: &Context) -> Result<Vec<Vec<Value>>> {
        let names = self.template.names();
        let columns = || names.iter().zip(&self.values).filter(|(name, _)| !name.starts_with('@'));
        let tail = row::where_equal(columns().map(|(name, _)| *name)) + " LIMIT 100";
        let parameters: Vec<_> = columns().map(|(_, value)| value.clone()).collect();
        context
            .queries
            .run("audit", async |mysql| row::select(mysql, self.table, &names, &tail, &parameters).await)
            .await
    }
}
