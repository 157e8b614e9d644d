//! Runs a rule's `lookup` for many changed rows in one query.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::error::{Error, Result};
use crate::model::{Projection, TableName, Value};
use crate::mysql::{Connection, ResultColumn, results};
use crate::plan::{Hints, Reason, Work};
use crate::rules::{Query, Rule, RuleId};

/// The most rows that a query may return for one changed row, and for several.
const MOST_FOR_ONE: usize = 10_000;
const MOST_FOR_SEVERAL: usize = 50_000;
/// Changed rows in one query, as a list of values or else each with a SELECT of its own.
const MOST_IN_LIST: usize = 512;
const MOST_IN_UNION: usize = 128;

#[derive(Default)]
pub struct Found {
    pub work: Work,
    /// The places of the changed rows for which the query returned something.
    pub rows: BTreeSet<usize>,
    pub columns: Vec<ResultColumn>,
    /// It has returned too much, and was cut off. The connection is of no more use.
    pub is_cut_off: bool,
}

/// How many of the first `rows` go in one query. Each has the rule's [`Rule::inputs`].
pub fn count_for_one_query(rule: &Rule, rows: &[Vec<Value>]) -> usize {
    let most = if rule.lookup.as_ref().is_some_and(Query::takes_list) { MOST_IN_LIST } else { MOST_IN_UNION };
    rows.iter().take(most).take_while(|row| table_names(row) == table_names(&rows[0])).count()
}

/// The values of the `@` names, which end the inputs.
pub(super) fn table_names(inputs: &[Value]) -> &[Value] {
    &inputs[inputs.len().saturating_sub(2)..]
}

/// Adds to `found` the keys of these rows. Even a query that then fails may have found some.
pub async fn find(
    mysql: &mut Connection,
    id: RuleId,
    rule: &Rule,
    rows: &[Vec<Value>],
    found: &mut Found,
) -> Result<()> {
    let (Some(lookup), Some(table)) = (&rule.lookup, rows.first().map(|row| Rule::table_of(row))) else {
        return Ok(());
    };
    let mut search = Search { mysql, id, rule, table, found };
    let parameters: Vec<_> = rows.iter().map(|row| &row[..lookup.parameters.len()]).collect();
    if let [one] = parameters[..] {
        return search.run(&lookup.sql, one, MOST_FOR_ONE, |_, rows| rows.extend([0])).await;
    }
    let (count, padded) = results::padded(parameters.iter().copied());
    if let Some(sql) = lookup.for_list(count) {
        let mut places = HashMap::<_, Vec<_>>::default();
        for (place, row) in parameters.iter().enumerate() {
            places.entry(&row[0].bytes[..]).or_default().push(place);
        }
        // A collation may find a row by another spelling, which leaves open whose it is.
        let mut is_clear = true;
        let note = |value: &Value, rows: &mut BTreeSet<_>| match places.get(&value.bytes[..]) {
            Some(places) => rows.extend(places),
            None => is_clear = false,
        };
        search.run(&sql, &padded, MOST_FOR_SEVERAL, note).await?;
        if is_clear {
            return Ok(());
        }
    }
    for (start, some) in (0..).step_by(MOST_IN_UNION).zip(parameters.chunks(MOST_IN_UNION)) {
        let (count, _) = results::padded(some.iter().copied());
        let mut all = Vec::new();
        for number in 0..count {
            all.extend_from_slice(some[number.min(some.len() - 1)]);
            all.push(Value::integer(if number < some.len() { "1" } else { "0" }));
        }
        let number = |value: &Value| str::from_utf8(&value.bytes).ok()?.parse::<usize>().ok();
        let note = |value: &Value, rows: &mut BTreeSet<_>| rows.extend(number(value).map(|number| start + number));
        search.run(&lookup.for_each_of(count, some), &all, MOST_FOR_SEVERAL, note).await?;
    }
    Ok(())
}

struct Search<'a> {
    mysql: &'a mut Connection,
    id: RuleId,
    rule: &'a Rule,
    table: TableName,
    found: &'a mut Found,
}

impl Search<'_> {
    /// `note` is given the last value of each row, and marks the changed rows that led to it.
    async fn run(
        &mut self,
        sql: &str,
        parameters: &[Value],
        most: usize,
        mut note: impl FnMut(&Value, &mut BTreeSet<usize>),
    ) -> Result<()> {
        let mut selection = results::select(self.mysql, sql, parameters).await?;
        // The `@` names are those of the changed row, whatever the query calls its columns.
        let columns: Vec<_> =
            selection.column_names().iter().map(|&it| if it.starts_with('@') { "" } else { it }).collect();
        let projection =
            Projection::new(&self.rule.names(), &columns, |name| self.rule.table.value_of(name, &self.table))
                .map_err(|name| Error::mysql(format!("the lookup returns no column {name}")))?;
        for _ in 0..=most {
            let Some(row) = selection.next().await? else {
                self.found.columns = selection.columns;
                return Ok(());
            };
            note(&row[row.len() - 1], &mut self.found.rows);
            self.found.work.add(self.id, self.rule, &projection.apply(&row), Reason::Lookup, Hints::default());
        }
        self.found.is_cut_off = true;
        Err(Error::mysql(format!("the lookup returns more than {most} rows")))
    }
}
