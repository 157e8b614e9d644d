//! Whether a cached value holds the rows that give its key. Any table has a row 7, so only this shows which one
//! `bill:7` stands for.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::catalogue::{Catalogue, Entry};
use super::specimens::{Specimen, Specimens};
use crate::commands::compare::record::{Record, plain_name};
use crate::commands::compare::spelling::{self, Likeness};
use crate::commands::row;
use crate::error::Result;
use crate::jobs::QueryPool;
use crate::model::{Value, same_column};
use crate::mysql::schema::{Column, ColumnType};
use crate::rules::TablePattern;

/// Rows that are read for one key.
const MOST_ROWS: usize = 200;
/// Shorter text may be in a page by chance.
const SHORTEST_QUOTE: usize = 5;

/// What a value holds of the rows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holds {
    Rows,
    /// Only numbers of the row, which may be counters that are written to it later.
    Numbers,
    /// One column of the row beside something that the row lacks, as a token does that notes its owner.
    ColumnAndMore,
    /// This column's value, or a list of them.
    Column(String),
    Count,
    /// It is a page or the like, with this column's text in it.
    Quote(String),
}

/// `conditions` are the names and values by which rows give the specimen's key.
pub async fn compare(
    queries: &QueryPool,
    catalogue: &Catalogue,
    entry: &Entry,
    conditions: &[(&str, Value)],
    specimen: &Specimen,
    family: &Specimens,
) -> Result<BTreeSet<Holds>> {
    let record = specimen.records.iter().find(|record| entry.is_like(record));
    let is_free = |column: &&Column| !conditions.iter().any(|(name, _)| same_column(name, &column.name));
    let is_short = |column: &&Column| {
        column.kind.shape().is_some() && !["text", "blob"].iter().any(|it| column.definition.declared.ends_with(it))
    };
    let all = entry.table.columns.iter().flatten().filter(is_free);
    let columns: Vec<_> = match record {
        Some(record) => all.filter(|column| member(record, column).is_some()).collect(),
        None => all.filter(is_short).collect(),
    };
    // A member of JSON cannot be searched for.
    let mut search: Vec<_> =
        conditions.iter().filter(|(name, _)| entry.table.column(name).is_some()).cloned().collect();
    let identity = |column| {
        Some(Value::text(spelling::scalar(member(record?, column)?)?))
            .filter(|it| it.bytes.iter().all(u8::is_ascii_digit))
    };
    let primary: Option<Vec<_>> = entry
        .table
        .primary_key()
        .map(|column| Some((&*column.name, Value::integer(identity(column)?.bytes))))
        .collect();
    search.extend(primary.into_iter().flatten());
    let (tail, parameters) =
        (row::where_equal(search.iter().map(|(name, _)| *name)), Vec::from_iter(search.into_iter().map(|(_, it)| it)));
    let most = if record.is_some() { MOST_ROWS / 10 } else { MOST_ROWS };
    let (names, tail) = (Vec::from_iter(columns.iter().map(|it| &*it.name)), format!("{tail} LIMIT {most}"));
    let table = (&TablePattern::of(entry.name.clone()), &entry.name);
    let rows =
        match queries.run("keys", async |mysql| row::select(mysql, table, &names, &tail, &parameters).await).await {
            Err(error) if error.mysql_code().is_some() => Vec::new(),
            rows => rows?,
        };
    if record.is_some() {
        let records = specimen.records.iter().filter(|record| entry.is_like(record));
        let pairs = records.flat_map(|record| rows.iter().map(move |row| (record, row)));
        return Ok(pairs
            .filter_map(|(record, row)| held_of_row(entry, record, &columns, row))
            .min()
            .into_iter()
            .collect());
    }
    // Such as a menu on each page.
    let is_in_all = |quote: &str| {
        family.filled().count() > 1
            && family.filled().all(|it| it.data.as_str().is_some_and(|text| text.contains(quote)))
    };
    let mut found = BTreeSet::new();
    for (place, column) in columns.iter().enumerate().filter(|_| !rows.is_empty()) {
        let cells = || rows.iter().map(|row| &row[place]).filter(|cell| cell.is_spelled());
        let is_cell =
            |item: &Json| cells().any(|cell| spelling::member_and_column(item, cell, &column.kind) == Likeness::Same);
        let is_list = |items: Vec<&Json>| {
            !items.is_empty()
                && 4 * items.iter().filter(|it| is_cell(it)).count() >= 3 * items.len().min(rows.len() * 2)
        };
        let is_quoted = |text: &str| {
            cells().any(|cell| {
                cell.bytes.len() >= SHORTEST_QUOTE
                    && str::from_utf8(&cell.bytes).is_ok_and(|it| text.contains(it) && !is_in_all(it))
            })
        };
        match &specimen.data {
            Json::Array(_) if !specimen.records.is_empty() => {
                let linked = linked_ids(catalogue, entry, column, &specimen.records);
                found.extend(is_list(linked).then(|| Holds::Column(column.name.to_string())));
            }
            Json::Array(items) if is_list(items.iter().take(MOST_ROWS).map(|it| it.get(0).unwrap_or(it)).collect()) => {
                found.insert(Holds::Column(column.name.to_string()));
            }
            scalar if rows.len() == 1 && spelling::scalar(scalar).is_some() && is_cell(scalar) => {
                found.insert(Holds::Column(column.name.to_string()));
            }
            Json::String(text) if column.kind.is_free_text() && is_quoted(text) => {
                found.insert(Holds::Quote(column.name.to_string()));
            }
            _ => {}
        }
    }
    found.extend((spelling::scalar(&specimen.data) == Some(rows.len().to_string())).then_some(Holds::Count));
    Ok(found)
}

fn member<'a>(record: &'a Record, column: &Column) -> Option<&'a Json> {
    record.members.iter().find(|(name, _)| plain_name(name) == plain_name(&column.name)).map(|(_, member)| member)
}

/// A stale value differs in a column or two, and another table's in most.
fn held_of_row(entry: &Entry, record: &Record, columns: &[&Column], row: &[Value]) -> Option<Holds> {
    let score = |(column, cell): (&&Column, &Value)| {
        let member = member(record, column)?;
        match spelling::member_and_column(member, cell, &column.kind) {
            Likeness::Same if !spelling::is_blank(member) => Some(1),
            Likeness::Differs => Some(-1),
            _ => None,
        }
    };
    let is_count = |column: &&Column| {
        matches!(column.kind, ColumnType::Integer { .. })
            && !column.definition.is_primary
            && !column.name.to_lowercase().ends_with("id")
    };
    match columns.iter().zip(row).filter_map(score).sum::<i32>() {
        ..=0 => None,
        _ if columns.iter().all(is_count) => Some(Holds::Numbers),
        1 if record.has_more_than(|member| entry.has_column(member)) => Some(Holds::ColumnAndMore),
        _ => Some(Holds::Rows),
    }
}

/// For a table that links many to many: the ids of the cached objects that this column points to.
fn linked_ids<'a>(catalogue: &Catalogue, entry: &Entry, column: &Column, records: &'a [Record]) -> Vec<&'a Json> {
    let reference = entry.indexes.references.iter().find(|(own, ..)| same_column(own, &column.name));
    let Some((parent, there)) = reference.and_then(|(_, parent, there)| Some((catalogue.entry(parent)?, there))) else {
        return Vec::new();
    };
    records
        .iter()
        .filter(|record| parent.is_like(record))
        .filter_map(|record| member(record, parent.table.column(there)?))
        .collect()
}
