//! Rules that share a form of key are judged together: the row behind a key may be in any of their tables, and a
//! cached value may join several.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::Look;
use super::verdict::{Cause, Source, Verdict, by_rows, by_value};
use crate::cache::{Content, inspect};
use crate::commands::compare::{self, is_absence};
use crate::commands::proof::{self, KeysOf};
use crate::commands::row::{self, RowKey};
use crate::commands::sample::listed_keys;
use crate::error::Result;
use crate::jobs::{Context, refresh};
use crate::model::{Shapes, TableName, Value, same_column};
use crate::mysql::schema::{Column, Schema, Table};
use crate::plan::{is_reversible, is_text, is_unique, names_one_row};
use crate::rules::{Colons, KeyShapes, Pattern, Placeholder, Query, Rule, RuleId};

/// Each costs a query for each key.
const MOST_TABLES: usize = 64;
/// Keys that are compared of those that one set lists.
const MOST_LISTED: usize = 20;
const IRREVERSIBLE: &str = "the row cannot be found from the key, because of a filter such as md5";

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
    /// For keys that do not lead back to their rows, the values that give them in each table.
    hidden: BTreeMap<(&'a TableName, Vec<u8>), Vec<Value>>,
}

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
                tables[id].iter().filter_map(|name| schema.table(name)?.shape_of(&it.name)).collect()
            };
            Member {
                rule,
                tables: &tables[id],
                hidden: BTreeMap::new(),
                placeholders: rule.placeholders().cloned().collect(),
                key: Pattern::of_rule(rule, &key_shapes[id], colons.clone()),
                field: rule.kind.detail().map(|field| pattern(field, &field.placeholders.iter().map(shapes).collect())),
            }
        };
        Self { context, schema, members: ids.iter().map(member).collect() }
    }

    /// Reads the tables whose keys hide their rows, as a digest does.
    pub async fn find_hidden_rows(&mut self, keys: &[Vec<u8>]) -> Result<()> {
        for member in self.members.iter_mut().filter(|it| it.rule.lookup.is_none() && it.field.is_none()) {
            let rule = member.rule;
            for (name, table) in
                member.tables.iter().take(MOST_TABLES).filter_map(|it| Some((it, self.schema.table(it)?)))
            {
                if is_unique(&member.placeholders, table) && !names_one_row(&member.usable(table), table) {
                    let keys_of = KeysOf { template: &rule.key, name: (&rule.table, name), table };
                    let proof = keys_of.prove(&self.context.queries, keys, proof::MOST_ROWS).await?;
                    member.hidden.extend(proof.rows.into_iter().map(|(key, values)| ((name, key), values)));
                }
            }
        }
        Ok(())
    }

    fn lists_keys(&self) -> bool {
        self.members[0].rule.lists_keys()
    }

    /// The key itself, those of its fields that fit, or the keys that it lists.
    pub async fn targets(&self, key: Vec<u8>) -> Result<Vec<RowKey>> {
        if self.lists_keys() {
            let (listed, _) = listed_keys(&self.context.cache, self.members[0].rule, &key, MOST_LISTED).await?;
            return Ok(listed
                .into_iter()
                .take(MOST_LISTED)
                .map(|it| RowKey { key: key.clone(), detail: Some(it) })
                .collect());
        }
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
        let content = match target.detail.as_deref() {
            Some(listed) if self.lists_keys() => inspect::content(&self.context.cache, listed, None).await?,
            field => inspect::content(&self.context.cache, &target.key, field).await?,
        };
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
        let data = match compare::read(content) {
            // A field may itself be named like a column.
            Ok(decoded) => match target.detail.as_deref().filter(|_| !self.lists_keys() && !decoded.data.is_object()) {
                Some(field) if !decoded.data.is_array() => {
                    [(String::from_utf8_lossy(field), decoded.data)].into_iter().collect()
                }
                _ => decoded.data,
            },
            Err(_) if is_absence(content) => serde_json::Value::Null,
            Err(cause) => return Err(cause),
        };
        let mut sources = Vec::new();
        for (member, (name, table), parts) in places {
            match member.conditions(name, table, &target.key, &parts) {
                Some(key) => sources.push(member.read(self.context, name, table, key).await?),
                None => cause = IRREVERSIBLE.into(),
            }
        }
        if sources.is_empty() {
            return Err(cause);
        }
        sources.iter().for_each(|source| source.row.hash(seen));
        by_rows(content, &data, &sources, self.lists_keys())
    }
}

impl<'a> Member<'a> {
    /// A part for each placeholder, or `None` if the target is not this rule's.
    fn cut(&self, target: &RowKey) -> Result<Option<Vec<Vec<u8>>>, Cause> {
        if !self.rule.kind.caches_rows() && !self.rule.lists_keys() {
            return Err("a counter has no row to compare with".into());
        } else if self.rule.key.has_star() {
            return Err("a \"match\" key has a part that comes from no column".into());
        } else if self.field.is_some() != target.detail.is_some() && !self.rule.lists_keys() {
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
                return Err("the key can be split into column values in more than one way".into());
            }
            let Some(parts) = cuts.pop() else { return Ok(None) };
            all.extend(parts.into_iter().map(Vec::from));
        }
        Ok(Some(all))
    }

    fn value(&self, index: usize, parts: &[Vec<u8>], table: &Table) -> Option<Value> {
        let (pattern, place) = match (index.checked_sub(self.rule.key.placeholders.len()), &self.field) {
            (Some(place), Some(field)) => (field, place),
            _ => (&self.key, index),
        };
        let placeholder = &self.placeholders[index];
        placeholder.recover(&parts[index], is_text(placeholder, table)).map(|bytes| pattern.typed(place, bytes))
    }

    fn parameters(&self, query: &Query, parts: &[Vec<u8>], schema: &Schema) -> Result<Vec<Value>, Cause> {
        // A lookup's columns are not those of the rule's table.
        let (table, unknown) = (self.tables.first().filter(|_| self.rule.lookup.is_none()), Table::default());
        let table = table.and_then(|name| schema.table(name)).unwrap_or(&unknown);
        let parameter = |name: &String| {
            let gives = |it: &Placeholder| same_column(&it.name, name) && is_reversible(it, table);
            self.value(self.placeholders.iter().position(gives)?, parts, table)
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
                let values = placeholder.names().into_iter().map(|it| self.rule.table.value_of(it, name));
                values.collect::<Option<Vec<_>>>().is_none_or(|values| placeholder.rendered(&values) == *part)
            })
        };
        let named = self.tables.iter().filter(is_named).filter_map(|name| Some((name, schema.table(name)?)));
        let tables: Vec<_> = named.take(MOST_TABLES + 1).collect();
        if !tables.iter().all(|(_, table)| is_unique(&self.placeholders, table)) {
            return Err("the key does not identify a single row, and the rule has no \"value\"".into());
        }
        if tables.is_empty() { Err("its table is gone".into()) } else { Ok(tables) }
    }

    /// The placeholders whose parts give back a column's value.
    fn usable(&self, table: &Table) -> Vec<Placeholder> {
        self.placeholders.iter().filter(|it| it.is_column() && is_reversible(it, table)).cloned().collect()
    }

    /// The columns and values that pick the key's row.
    fn conditions(
        &self,
        name: &'a TableName,
        table: &Table,
        key: &[u8],
        parts: &[Vec<u8>],
    ) -> Option<Vec<(String, Value)>> {
        let usable = self.usable(table);
        if names_one_row(&usable, table) {
            let keyed = self.placeholders.iter().enumerate().filter(|(_, it)| usable.contains(it));
            return keyed.map(|(index, it)| Some((it.name.clone(), self.value(index, parts, table)?))).collect();
        }
        let values = self.rule.key.names().into_iter().zip(self.hidden.get(&(name, key.to_vec()))?);
        Some(
            values
                .filter(|(name, _)| table.column(name).is_some())
                .map(|(name, value)| (name.into(), value.clone()))
                .collect(),
        )
    }

    async fn read(
        &self,
        context: &Context,
        name: &'a TableName,
        table: &'a Table,
        key: Vec<(String, Value)>,
    ) -> Result<Source<'a>, Cause> {
        let rule = self.rule;
        // A rule with `columns` lets the others go stale by design.
        let matters = |column: &&Column| {
            rule.columns.is_none()
                || rule.inputs().into_iter().chain(rule.watched()).any(|it| same_column(it, &column.name))
        };
        let all_columns: Vec<_> = table.columns.iter().flatten().collect();
        let columns: Vec<_> = all_columns.iter().copied().filter(matters).collect();
        let mut names: Vec<_> = columns.iter().map(|column| &*column.name).collect();
        names.extend(rule.when.iter().map(|when| when.column.as_str()));
        let parameters: Vec<_> = key.iter().map(|(_, value)| value.clone()).collect();
        let tail = row::where_equal(key.iter().map(|(column, _)| column.as_str())) + " LIMIT 1";
        let select = async |mysql: &mut _| row::select(mysql, (&rule.table, name), &names, &tail, &parameters).await;
        let row = context.queries.run("audit", select).await.map_err(|error| error.to_string())?.pop();
        if row.as_ref().is_some_and(|row| !rule.when.iter().zip(&row[columns.len()..]).all(|(when, it)| when.holds(it)))
        {
            return Err("its row does not meet the rule's \"when\"".into());
        }
        Ok(Source { table: name, all_columns, columns, key, row })
    }
}
