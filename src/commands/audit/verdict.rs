//! Judges a cached value by the rows that its key names, or by what the rule's `value` query gives. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use crate::cache::Content;
use crate::commands::compare::is_absence;
use crate::commands::compare::record::{self, Record, plain_name};
use crate::commands::compare::spelling::{self, Likeness};
use crate::decode;
use crate::model::{TableName, Value, same_column};
use crate::mysql::schema::Column;

/// Applications blank these before they cache a row.
const SECRETS: [&str; 4] = ["passw", "secret", "token", "salt"];

#[derive(PartialEq)]
pub enum Verdict {
    Fresh,
    Stale(String),
    NotCompared(Cause),
    NotCached,
}

/// Why a key was not compared.
pub type Cause = String;

/// A row that a key names, or that it would name if there were one.
pub struct Source<'a> {
    pub table: &'a TableName,
    /// All of the table's, and those that are compared.
    pub all_columns: Vec<&'a Column>,
    pub columns: Vec<&'a Column>,
    /// The columns and values by which it was looked for.
    pub key: Vec<(String, Value)>,
    pub row: Option<Vec<Value>>,
}

fn names_column(member: &str, column: &str) -> bool {
    plain_name(member) == plain_name(column)
}

impl Source<'_> {
    fn position(&self, member: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| same_column(member, &column.name));
        // `_id` is seldom `id`.
        exact.or_else(|| self.columns.iter().position(|it| !member.starts_with('_') && names_column(member, &it.name)))
    }

    fn cell(&self, member: &str) -> Option<(&Column, &Value)> {
        let index = self.position(member)?;
        Some((self.columns[index], self.row.as_ref()?.get(index)?))
    }

    /// The key already tells such a member, so its agreeing proves nothing.
    fn is_in_key(&self, member: &str) -> bool {
        self.key.iter().any(|(column, _)| names_column(member, column))
    }

    /// Whether the record has the key's values, or `None` if it does not say.
    fn is_named_by(&self, record: &Record) -> Option<bool> {
        let likeness = |(name, value): &(String, Value)| {
            let (_, member) = record.members.iter().find(|(member, _)| names_column(member, name))?;
            Some(spelling::member_and_column(member, value, &self.columns[self.position(name)?].kind))
        };
        self.key.iter().filter_map(likeness).max().map(|worst| worst != Likeness::Differs)
    }

    fn has_column(&self, member: &str) -> bool {
        self.all_columns.iter().any(|it| names_column(member, &it.name))
    }

    fn is_like(&self, record: &Record) -> bool {
        !record.is_other_model_than(&self.table.table) && record.is_mostly(|member| self.has_column(member))
    }

    /// Whether it has something that the row lacks, and nothing of the row but the key: ids recur in every table.
    fn is_stranger(&self, record: &Record) -> bool {
        let agrees = |(name, member): (&String, &Json)| {
            let cell = self.cell(name).filter(|_| !self.is_in_key(name));
            cell.is_some_and(|(column, value)| {
                spelling::member_and_column(member, value, &column.kind) != Likeness::Differs
            })
        };
        self.row.is_some()
            && record.has_more_than(|member| self.has_column(member))
            && !record.members.iter().any(agrees)
    }

    fn is_soft_deleted(&self) -> bool {
        let is_set =
            |value: &Value| value.is_spelled() && !spelling::is_blank(&String::from_utf8_lossy(&value.bytes).into());
        self.columns
            .iter()
            .zip(self.row.iter().flatten())
            .any(|(it, value)| it.name.to_lowercase().contains("delete") && is_set(value))
    }
}

/// A value is stale only if each object in it that may be the key's row is.
pub fn by_rows(content: &Content, data: &Json, sources: &[Source], is_listed: bool) -> Result<Verdict, Cause> {
    let records = record::all(data);
    let rows = possible_rows(&records, sources, is_listed);
    let rank = |verdict: &Result<Verdict, Cause>| match verdict {
        Ok(Verdict::Fresh) => 0,
        Ok(Verdict::Stale(_)) => 2,
        _ => 1,
    };
    match rows.iter().map(|row| by_columns(content, &row.members, sources)).min_by_key(rank) {
        Some(verdict) => verdict,
        None if is_listed => Err("a key that the set lists, whose value is not the set's own row".into()),
        None if is_absence(content) => by_columns(content, &BTreeMap::new(), sources),
        None => Err("not an object or a hash, and the rule has no \"value\"".into()),
    }
}

/// The likeliest first. A set lists all sorts of values, so a listed one must show that it is the row.
fn possible_rows<'a>(records: &'a [Record], sources: &[Source], is_listed: bool) -> Vec<&'a Record> {
    let any = |test: &dyn Fn(&Source) -> bool| sources.iter().any(test);
    let telling = |record: &Record| {
        record.members.keys().filter(|name| any(&|it| it.position(name).is_some() && !it.is_in_key(name))).count()
    };
    let is_named = |record: &Record| any(&|it| it.is_named_by(record) == Some(true));
    // What a row embeds is another table's.
    let is_embedded = |record: &Record| {
        std::iter::successors(record.parent, |at| records[*at].parent).any(|at| is_named(&records[at]))
    };
    let is_whole_value = |record: &Record| record.is_top && !is_listed;
    let may_be = |record: &&Record| {
        let is_inner_row = |it: &Source| {
            let is_wrapped = || !is_listed && !is_embedded(record);
            it.is_like(record) && !it.is_stranger(record) && it.is_named_by(record).unwrap_or_else(is_wrapped)
        };
        !record.is_among_others && telling(record) > 0 && (is_whole_value(record) || any(&is_inner_row))
    };
    let mut rows: Vec<_> = records.iter().filter(may_be).collect();
    match rows.first() {
        None => rows.extend(records.iter().find(|it| is_whole_value(it))),
        Some(outermost) if is_named(outermost) => rows.truncate(1),
        Some(_) => rows.sort_by_key(|it| std::cmp::Reverse(telling(it))),
    }
    rows
}

pub fn by_value(content: &Content, truth: Option<&[u8]>) -> Result<Verdict, Cause> {
    match (content, truth) {
        (_, None) if is_absence(content) => Ok(Verdict::Fresh),
        (Content::Absence, Some(_)) => Ok(Verdict::Stale("cached as absent, but there is a row".into())),
        (Content::Bytes(bytes), None) if [&b"0"[..], b"-1"].contains(&&bytes[..]) => Err(MAY_BE_MARKER.into()),
        (Content::Bytes(_), None) => Ok(Verdict::Stale(GONE.into())),
        (Content::Bytes(cached), Some(truth)) => match spelling::bytes(cached, truth) {
            Likeness::Same => Ok(Verdict::Fresh),
            Likeness::Unsure => Err("it may be the result of \"value\" in another format".into()),
            Likeness::Differs => Ok(Verdict::Stale("differs from the result of \"value\"".into())),
        },
        _ => Err("a hash, but \"value\" returns a string".into()),
    }
}

pub const GONE: &str = "its row is gone";
const MAY_BE_MARKER: &str = "it may be a not-found marker";

fn by_columns(content: &Content, members: &BTreeMap<String, Json>, sources: &[Source]) -> Result<Verdict, Cause> {
    let is_telling = |name: &str| sources.iter().any(|it| it.position(name).is_some() && !it.is_in_key(name));
    if sources.iter().all(|source| source.row.is_none()) {
        let filled = members.iter().filter(|(name, member)| {
            !spelling::is_blank(member) && sources.iter().any(|source| source.position(name).is_some())
        });
        let filled: Vec<_> = filled.map(|(name, _)| name).collect();
        return match filled.len() > 1 && filled.iter().any(|name| is_telling(name)) {
            _ if is_absence(content) => Ok(Verdict::Fresh),
            true => Ok(Verdict::Stale(GONE.into())),
            false => Err(MAY_BE_MARKER.into()),
        };
    }
    if *content == Content::Absence {
        // A row in only one of several tables, or one that is marked as deleted, may be absent to the application.
        return match sources {
            [source] if !source.is_soft_deleted() => Ok(Verdict::Stale("cached as absent, but there is a row".into())),
            _ => Err("cached as absent, and the application may treat its row as deleted".into()),
        };
    }

    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, member) in members.iter().filter(|(name, member)| is_telling(name) && !decode::is_opaque(member)) {
        let is_hidden = spelling::is_blank(member) && SECRETS.iter().any(|it| name.to_lowercase().contains(it));
        let cells = sources.iter().filter_map(|source| source.cell(name)).filter(|_| !is_hidden);
        let closest = cells.map(|(it, value)| (spelling::member_and_column(member, value, &it.kind), &*it.name)).min();
        if let Some((likeness, column)) = closest {
            found.entry(likeness).or_default().insert(column);
        }
    }
    let Some((worst, columns)) = found.pop_last() else {
        return Err(if is_absence(content) { MAY_BE_MARKER } else { "no member is named like a column" }.into());
    };
    match worst {
        Likeness::Same => Ok(Verdict::Fresh),
        Likeness::Unsure => {
            Err(format!("nothing differs, but {} may be in another format", columns.first().unwrap_or(&"")))
        }
        Likeness::Differs => Ok(Verdict::Stale(format!("differs in {}", Vec::from_iter(columns).join(", ")))),
    }
}
