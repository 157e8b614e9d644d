//! Rules that share a form of key are judged together: the row behind a key may be in any of their tables, and a
//! cached value may join several.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::Value as Json;

use super::spelling::{self, Likeness};
use super::{Look, Verdict};
use crate::cache::{Content, inspect};
use crate::commands::row::{self, RowKey};
use crate::error::Result;
use crate::jobs::{Context, refresh};
use crate::model::{Shapes, TableName, Value, same_column};
use crate::mysql::schema::{Column, Schema, Table};
use crate::plan::{is_reversible, names_one_row};
use crate::rules::{Colons, KeyShapes, Pattern, Placeholder, Query, Rule, RuleId};

/// Each costs a query for each key.
const MOST_TABLES: usize = 64;
/// Applications blank these before they cache a row.
const SECRETS: [&str; 4] = ["passw", "secret", "token", "salt"];

pub struct Family<'a> {
    context: &'a Context,
    schema: &'a Schema,
    members: Vec<Member<'a>>,
}

struct Member<'a> {
    rule: &'a Rule,
    tables: &'a [TableName],
    /// The key's, then the field's.
    placeholders: Vec<Placeholder>,
    key: Pattern,
    field: Option<Pattern>,
}

/// A row that a key names, or that it would name if there were one.
struct Source<'a> {
    rule: &'a Rule,
    columns: Vec<&'a Column>,
    row: Option<Vec<Value>>,
}

/// Why a key was not compared.
type Cause = String;

impl<'a> Family<'a> {
    pub fn new(
        context: &'a Context,
        schema: &'a Schema,
        key_shapes: &KeyShapes,
        tables: &'a [Vec<TableName>],
        ids: &[RuleId],
        colons: &Arc<Colons>,
    ) -> Self {
        let member = |&id: &RuleId| {
            let rule = &context.settings.rules[id];
            let pattern = |template, shapes: &Shapes| Pattern::new(template, shapes, &rule.fingerprint, colons.clone());
            let shapes = |it: &Placeholder| {
                tables[id].iter().filter_map(|name| schema.table(name)?.column(&it.name)?.kind.shape()).collect()
            };
            Member {
                rule,
                tables: &tables[id],
                placeholders: rule.placeholders().cloned().collect(),
                key: Pattern::of_rule(rule, &key_shapes[id], colons.clone()),
                field: rule.kind.detail().map(|field| pattern(field, &field.placeholders.iter().map(shapes).collect())),
            }
        };
        Self { context, schema, members: ids.iter().map(member).collect() }
    }

    /// The key itself, or those of its fields that fit.
    pub async fn targets(&self, key: Vec<u8>) -> Result<Vec<RowKey>> {
        let patterns: Vec<_> = self.members.iter().filter_map(|member| member.field.as_ref()).collect();
        if !patterns.is_empty()
            && let Content::Fields(fields) = inspect::content(&self.context.cache, &key, None).await?
        {
            let fitting = fields.into_keys().filter(|field| patterns.iter().any(|pattern| pattern.matches(field)));
            return Ok(fitting.map(|field| RowKey { key: key.clone(), detail: Some(field) }).collect());
        }
        Ok(vec![RowKey { key, detail: None }])
    }

    pub async fn look(&self, target: &RowKey) -> Result<Look> {
        let content = inspect::content(&self.context.cache, &target.key, target.detail.as_deref()).await?;
        let mut seen = DefaultHasher::new();
        content.hash(&mut seen);
        let verdict = self.judge(target, &content, &mut seen).await.unwrap_or_else(Verdict::NotCompared);
        Ok(Look { verdict, seen: seen.finish() })
    }

    /// Adds to `seen` all that it reads from MySQL.
    async fn judge(&self, target: &RowKey, content: &Content, seen: &mut DefaultHasher) -> Result<Verdict, Cause> {
        match content {
            Content::Nothing | Content::Lease => return Ok(Verdict::NotCached),
            Content::Other => return Err("neither a string nor a hash".into()),
            Content::Unreadable(command) => return Err(format!("Redis does not answer {command}")),
            _ => {}
        }
        let (mut cause, mut places) = (Cause::from("the key is not of the rule's type"), Vec::new());
        for member in &self.members {
            let parts = match member.cut(target) {
                Ok(Some(parts)) => parts,
                Ok(None) => continue,
                Err(why) => {
                    cause = why;
                    continue;
                }
            };
            if let Some(query) = &member.rule.value {
                let parameters = member.parameters(query, &parts, self.schema)?;
                let truth = refresh::value(&self.context.queries, query, &parameters)
                    .await
                    .map_err(|error| error.to_string())?;
                truth.hash(seen);
                return by_value(content, truth.as_deref());
            }
            match member.tables_of(&parts, self.schema) {
                Ok(tables) => places.extend(tables.into_iter().map(|table| (member, table, parts.clone()))),
                Err(why) => cause = why,
            }
        }
        if places.is_empty() {
            return Err(cause);
        } else if places.len() > MOST_TABLES {
            return Err(format!("its row may be in any of over {MOST_TABLES} tables"));
        }
        let members = members(target, content);
        if members.is_none() && !is_absence(content) {
            return Err("not a JSON object or a hash, and the rule has no \"value\"".into());
        }
        let mut sources = Vec::new();
        for (member, (name, table), parts) in places {
            let source = member.read(self.context, name, table, &parts).await?;
            source.row.hash(seen);
            sources.push(source);
        }
        by_columns(content, &members.unwrap_or_default(), &sources)
    }
}

impl<'a> Member<'a> {
    /// A part for each placeholder, or `None` if the target is not this rule's.
    fn cut(&self, target: &RowKey) -> Result<Option<Vec<Vec<u8>>>, Cause> {
        if !self.rule.kind.caches_rows() {
            return Err("a counter holds no row".into());
        } else if self.rule.key.has_star() {
            return Err("a \"match\" key has a part that no column gives".into());
        } else if self.field.is_some() != target.detail.is_some() {
            return Ok(None);
        }
        let mut all = Vec::new();
        for (pattern, text) in [(&self.key, &target.key)].into_iter().chain(self.field.iter().zip(&target.detail)) {
            let mut cuts = Vec::new();
            let is_ambiguous = pattern.any_cut(text, |parts| {
                cuts.extend(pattern.accepts_all(parts).then(|| parts.to_vec()));
                cuts.len() > 1
            });
            if is_ambiguous {
                return Err("the key can be cut into values in more than one way".into());
            }
            let Some(parts) = cuts.pop() else { return Ok(None) };
            all.extend(parts.into_iter().map(Vec::from));
        }
        Ok(Some(all))
    }

    fn value(&self, index: usize, parts: &[Vec<u8>]) -> Option<Value> {
        let is_integer = match (index.checked_sub(self.rule.key.placeholders.len()), &self.field) {
            (Some(index), Some(field)) => field.is_integer(index),
            _ => self.key.is_integer(index),
        };
        self.placeholders[index].recover(&parts[index]).map(if is_integer { Value::integer } else { Value::text })
    }

    fn parameters(&self, query: &Query, parts: &[Vec<u8>], schema: &Schema) -> Result<Vec<Value>, Cause> {
        // A lookup's columns are not those of the rule's table.
        let (table, unknown) = (self.tables.first().filter(|_| self.rule.lookup.is_none()), Table::default());
        let table = table.and_then(|name| schema.table(name)).unwrap_or(&unknown);
        let parameter = |name: &String| {
            let gives = |it: &Placeholder| same_column(&it.name, name) && is_reversible(it, table);
            self.value(self.placeholders.iter().position(gives)?, parts)
        };
        query.parameters.iter().map(parameter).collect::<Option<_>>().ok_or(IRREVERSIBLE.into())
    }

    /// The tables that may hold the key's row.
    fn tables_of(&self, parts: &[Vec<u8>], schema: &'a Schema) -> Result<Vec<(&'a TableName, &'a Table)>, Cause> {
        if self.rule.lookup.is_some() {
            return Err("a \"lookup\" rule without \"value\"".into());
        }
        let is_named = |name: &&TableName| {
            self.placeholders.iter().zip(parts).all(|(placeholder, part)| {
                name.value_of(&placeholder.name).is_none_or(|value| placeholder.rendered(&value) == *part)
            })
        };
        let named = self.tables.iter().filter(is_named).filter_map(|name| Some((name, schema.table(name)?)));
        let tables: Vec<_> = named.take(MOST_TABLES + 1).collect();
        for (_, table) in &tables {
            if !self.placeholders.iter().all(|it| !it.is_column() || is_reversible(it, table)) {
                return Err(IRREVERSIBLE.into());
            } else if !names_one_row(&self.placeholders, table) {
                return Err("the key names no single row, and the rule has no \"value\"".into());
            }
        }
        if tables.is_empty() { Err("its table is gone".into()) } else { Ok(tables) }
    }

    async fn read(
        &self,
        context: &Context,
        name: &TableName,
        table: &'a Table,
        parts: &[Vec<u8>],
    ) -> Result<Source<'a>, Cause> {
        let rule = self.rule;
        // A rule with `columns` lets the others go stale by design.
        let matters = |column: &&Column| {
            rule.columns.is_none()
                || rule.inputs().into_iter().chain(rule.watched()).any(|it| same_column(it, &column.name))
        };
        let columns: Vec<_> = table.columns.iter().flatten().filter(matters).collect();
        let names: Vec<_> = columns.iter().map(|column| &*column.name).collect();
        let keyed = || self.placeholders.iter().enumerate().filter(|(_, it)| it.is_column());
        let parameters = keyed().map(|(index, _)| self.value(index, parts)).collect::<Option<Vec<_>>>();
        let parameters = parameters.ok_or(IRREVERSIBLE)?;
        let tail = row::where_equal(keyed().map(|(_, it)| it.name.as_str())) + " LIMIT 1";
        let rows =
            context.queries.run("audit", async |mysql| row::select(mysql, name, &names, &tail, &parameters).await);
        let source = Source { rule, columns, row: rows.await.map_err(|error| error.to_string())?.pop() };
        let holds =
            |when: &crate::rules::Condition| source.cell(&when.column).is_none_or(|(_, value)| when.holds(value));
        if rule.when.iter().all(holds) { Ok(source) } else { Err("its row does not meet the rule's \"when\"".into()) }
    }
}

const IRREVERSIBLE: &str = "a filter hides which row the key names";

/// `createdAt` and `CreatedAt` name `created_at`.
fn names_column(member: &str, column: &str) -> bool {
    same_column(&member.replace('_', ""), &column.replace('_', ""))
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
        self.rule.placeholders().any(|it| names_column(member, &it.name))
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

fn is_absence(content: &Content) -> bool {
    *content == Content::Absence || matches!(content, Content::Bytes(bytes) if spelling::is_marker(bytes))
}

fn members(target: &RowKey, content: &Content) -> Option<BTreeMap<String, Json>> {
    let pair =
        |name: &[u8], value: &[u8]| Some((str::from_utf8(name).ok()?.into(), str::from_utf8(value).ok()?.into()));
    match content {
        Content::Fields(fields) => Some(fields.iter().filter_map(|(name, value)| pair(name, value)).collect()),
        Content::Bytes(bytes) => match spelling::container(bytes) {
            Some(Json::Object(members)) => Some(members.into_iter().collect()),
            // A field may itself be named like a column.
            _ => Some([pair(target.detail.as_ref()?, bytes)?].into()),
        },
        _ => None,
    }
}

fn by_value(content: &Content, truth: Option<&[u8]>) -> Result<Verdict, Cause> {
    match (content, truth) {
        (_, None) if is_absence(content) => Ok(Verdict::Fresh),
        (Content::Absence, Some(_)) => Ok(Verdict::Stale("cached as absent, but there is a row".into())),
        (Content::Bytes(bytes), None) if [&b"0"[..], b"-1"].contains(&&bytes[..]) => Err(MAY_BE_MARKER.into()),
        (Content::Bytes(_), None) => Ok(Verdict::Stale(GONE.into())),
        (Content::Bytes(cached), Some(truth)) => match spelling::bytes(cached, truth) {
            Likeness::Same => Ok(Verdict::Fresh),
            Likeness::Unsure => Err("it may be another spelling of what \"value\" gives".into()),
            Likeness::Differs => Ok(Verdict::Stale("differs from what \"value\" gives".into())),
        },
        _ => Err("a hash, where \"value\" gives a string".into()),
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
            _ => Err("cached as absent, and its row may not count".into()),
        };
    }

    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, member) in members.iter().filter(|(name, _)| is_telling(name)) {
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
            Err(format!("nothing differs, but {} may be spelled another way", columns.first().unwrap_or(&"")))
        }
        Likeness::Differs => Ok(Verdict::Stale(format!("differs in {}", Vec::from_iter(columns).join(", ")))),
    }
}
