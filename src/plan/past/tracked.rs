//! The tables whose past may be asked for, each cut down to the columns that keys and foreign keys need.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{Form, Pick, Projection, TableName, Value, pack, reads_column, same_column};
use crate::mysql::schema::{Column, ColumnType, ForeignKey, Reaction, Schema, StorageEngine, Table};
use crate::plan::cascade::spell_alike;
use crate::rules::{Rule, RuleId, Rules};

/// The number of a table's search by its primary key. Those by its foreign keys follow.
pub const PRIMARY_KEY: usize = 0;
/// Collations under which two ASCII texts are equal only if they differ in no more than case and trailing spaces.
const PLAIN_COLLATIONS: [&str; 8] = [
    "general_ci",
    "unicode_ci",
    "unicode_520_ci",
    "swedish_ci",
    "0900_ai_ci",
    "0900_as_ci",
    "0900_as_cs",
    "uca1400_ai_ci",
];

const LOSSLESS: [&str; 3] = ["utf", "ucs2", "latin1_"];

#[derive(Default)]
pub struct TrackedTables {
    /// Only those that a snapshot shows as they were.
    pub tables: HashMap<TableName, Arc<TrackedTable>>,
    /// For every parent, tracked or not, all tables that it cascades into.
    pub descendants: HashMap<TableName, BTreeSet<TableName>>,
    pub has_lookups: bool,
}

#[derive(PartialEq)]
pub struct TrackedTable {
    pub name: TableName,
    pub columns: Vec<TrackedColumn>,
    /// The columns by which rows are looked for. A table may lack a primary key.
    pub searches: Vec<Vec<usize>>,
    pub children: Vec<Child>,
    pub rules: Vec<TrackedRule>,
    /// Deleting a row may set a column to NULL somewhere.
    pub sets_null: bool,
}

#[derive(PartialEq)]
pub struct TrackedColumn {
    pub name: String,
    pub default: Value,
    pub is_padded: bool,
    /// It is generated, and may change when a foreign key does.
    pub follows_cascades: bool,
    comparison: Comparison,
    /// Its character set has several codes for some characters, so a value does not tell its bytes.
    is_lossy: bool,
}

#[derive(PartialEq, Clone, Copy)]
enum Comparison {
    Bytes,
    /// Trailing spaces may not count.
    Binary,
    Caseless,
    /// Any two values may be equal.
    Unknown,
}

/// A foreign key to the table.
#[derive(PartialEq)]
pub struct Child {
    pub table: TableName,
    /// Its number among the child's searches.
    pub search: usize,
    /// The parent's columns. `None` if the child's values do not follow from them.
    pub referenced: Option<Vec<usize>>,
    pub on_delete: Option<Reaction>,
    pub on_update: Option<Reaction>,
}

#[derive(PartialEq)]
pub struct TrackedRule {
    pub id: RuleId,
    pub inputs: Projection,
    pub when: Projection,
    /// For each search, whether the rule sees a cascade that sets its columns.
    pub sees_search: Vec<bool>,
}

impl TrackedTables {
    pub fn new(rules: &Rules, schema: &Schema) -> Self {
        let has_lookups = rules.iter().any(|rule| rule.lookup.is_some());
        let recallable = || schema.tables().filter(|(_, table)| is_recallable(table));
        // A primary key is in every row image, so rules on it alone need no past.
        let needs_past = |(name, table): (&TableName, &Table)| {
            let is_secondary =
                |input: &str| table.source(input).is_some_and(|(column, _)| !column.definition.is_primary);
            let needs = |id: RuleId| !table.foreign_keys.is_empty() || rules[id].inputs().into_iter().any(is_secondary);
            rules.on(name, schema.case).into_iter().any(needs)
        };
        if !recallable().any(needs_past) {
            return Self { has_lookups, ..Self::default() };
        }
        let track =
            |(name, table): (&TableName, &Table)| (name.clone(), TrackedTable::new(name, table, rules, schema).into());
        let descendants = schema.parents().map(|name| (name.clone(), schema.with_descendants([name.clone()])));
        Self { tables: recallable().map(track).collect(), descendants: descendants.collect(), has_lookups }
    }

    pub fn is_needed(&self) -> bool {
        self.has_lookups || !self.tables.is_empty()
    }
}

/// A system-versioned table has rows in the log that a SELECT does not show.
fn is_recallable(table: &Table) -> bool {
    table.engine == StorageEngine::InnoDb && !table.is_versioned()
}

impl TrackedTable {
    fn new(name: &TableName, table: &Table, rules: &Rules, schema: &Schema) -> Self {
        let ids = rules.on(name, schema.case);
        let own_columns = |key: &ForeignKey| key.columns.iter().map(|(own, _)| own.clone()).collect::<Vec<_>>();
        let mut searches = vec![table.primary_key().map(|column| column.name.to_string()).collect()];
        searches.extend(table.foreign_keys.iter().map(own_columns));

        let mut wanted: Vec<_> = searches.iter().flatten().map(String::as_str).collect();
        wanted.extend(schema.references(name).flat_map(|(_, key)| &key.columns).map(|(_, parent)| parent.as_str()));
        for rule in ids.iter().map(|id| &rules[*id]) {
            wanted.extend(rule.inputs().into_iter().chain(rule.when.iter().map(|when| when.column.as_str())));
        }
        let is_wanted =
            |column: &&Column| column.kind.shape().is_some() && wanted.iter().any(|it| same_column(it, &column.name));
        let following: Vec<_> = table.generated_from(&searches[1..].concat()).collect();
        let columns = table.columns.iter().flatten().filter(is_wanted).map(|it| TrackedColumn::new(it, &following));
        // A member is kept in place of its whole document.
        let members = BTreeSet::from_iter(&wanted).into_iter().filter_map(|name| {
            let (column, path) = table.source(name)?;
            let whole = TrackedColumn::new(column, &following);
            Some(TrackedColumn { name: name.to_string(), default: whole.default.member(path?), ..whole })
        });

        let mut tracked = Self {
            name: name.clone(),
            columns: columns.chain(members).collect(),
            searches: Vec::new(),
            children: Vec::new(),
            rules: Vec::new(),
            sets_null: sets_null(name, schema),
        };
        tracked.searches = searches.iter().map(|names| tracked.places(names).unwrap_or_default()).collect();
        tracked.children =
            schema.references(name).filter_map(|(child, key)| tracked.child(table, child, key, schema)).collect();
        tracked.rules = ids.iter().map(|id| tracked.rule(*id, &rules[*id], &searches, &following)).collect();
        tracked
    }

    fn place(&self, name: &str) -> Option<usize> {
        // Members whose names differ only in case are not the same.
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| same_column(&column.name, name)))
    }

    fn places<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Option<Vec<usize>> {
        names.into_iter().map(|name| self.place(name)).collect()
    }

    fn child(&self, parent: &Table, name: &TableName, key: &ForeignKey, schema: &Schema) -> Option<Child> {
        let child = schema.table(name)?;
        let is_alike = |(own, theirs): &(String, String)| {
            child.column(own).zip(parent.column(theirs)).is_some_and(|(own, theirs)| {
                own.kind.shape().is_some()
                    && (own.has_type_of(theirs) || spell_alike(&own.kind, &theirs.kind) && pads_alike(own, theirs))
            })
        };
        Some(Child {
            table: name.clone(),
            search: 1 + child.foreign_keys.iter().position(|other| other == key)?,
            referenced: self
                .places(key.columns.iter().map(|(_, parent)| parent))
                .filter(|_| key.columns.iter().all(is_alike)),
            on_delete: key.on_delete,
            on_update: key.on_update,
        })
    }

    fn rule(&self, id: RuleId, rule: &Rule, searches: &[Vec<String>], following: &[&str]) -> TrackedRule {
        let pick = |name: &str| match self.place(name) {
            Some(index) => Pick::Column(index),
            None => Pick::Constant(rule.table.value_of(name, &self.name).unwrap_or_default()),
        };
        let sees = |set: &Vec<String>| {
            let is_set =
                |name| set.iter().map(String::as_str).chain(following.iter().copied()).any(|it| reads_column(name, it));
            rule.columns.is_none() && !rule.is_bloom() || rule.inputs().into_iter().chain(rule.watched()).any(is_set)
        };
        TrackedRule {
            id,
            inputs: Projection(rule.inputs().into_iter().map(pick).collect()),
            when: Projection(rule.when.iter().map(|when| pick(&when.column)).collect()),
            sees_search: searches.iter().map(sees).collect(),
        }
    }

    /// Whether its rows hold anything that their primary keys do not tell, or can be reached by a cascade.
    pub fn keeps_rows(&self) -> bool {
        self.searches.len() > 1 || self.columns.len() > self.searches[PRIMARY_KEY].len()
    }

    /// Packed. `None` if the table has none, or the row does not tell it.
    pub fn primary_key(&self, row: &[Value]) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        for value in self.searches[PRIMARY_KEY].iter().map(|index| &row[*index]) {
            value.is_spelled().then(|| pack(&mut key, |out| out.extend_from_slice(&value.bytes)))?;
        }
        (!key.is_empty()).then_some(key)
    }

    pub fn values_of(&self, search: usize, row: &[Value]) -> Vec<Value> {
        self.searches[search].iter().map(|index| row[*index].clone()).collect()
    }

    /// Whether a query with these values finds the rows that have them.
    pub fn can_ask_for(&self, search: usize, values: &[Value]) -> bool {
        let is_exact = |(index, value): (&usize, &Value)| {
            value.is_spelled() && (value.bytes.is_ascii() || !self.columns[*index].is_lossy)
        };
        self.searches[search].iter().zip(values).all(is_exact)
    }

    /// The same for any values that the search would find by each other. `None` if they may equal any others.
    pub fn hash(&self, search: usize, values: &[Value]) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        for (index, value) in self.searches[search].iter().zip(values) {
            let unpadded =
                &value.bytes[..value.bytes.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)];
            // A primary key is only ever looked for as its own row spells it.
            match if search == PRIMARY_KEY { Comparison::Bytes } else { self.columns[*index].comparison } {
                _ if value.form == Form::Unknown => return None,
                Comparison::Bytes => value.bytes.hash(&mut hasher),
                Comparison::Binary => unpadded.hash(&mut hasher),
                Comparison::Caseless if unpadded.iter().all(|byte| (b' '..=b'~').contains(byte)) => {
                    unpadded.to_ascii_lowercase().hash(&mut hasher);
                }
                Comparison::Caseless | Comparison::Unknown => return None,
            }
        }
        Some(hasher.finish())
    }
}

impl TrackedColumn {
    fn new(column: &Column, following: &[&str]) -> Self {
        let comparison = match &column.kind {
            ColumnType::Text { collation, .. } => match collation.split_once('_') {
                _ if collation.ends_with("_bin") => Comparison::Binary,
                Some((_, rest)) if PLAIN_COLLATIONS.contains(&rest) => Comparison::Caseless,
                _ => Comparison::Unknown,
            },
            _ => Comparison::Bytes,
        };
        Self {
            name: column.name.to_string(),
            default: column.definition.default.clone(),
            is_padded: matches!(column.kind, ColumnType::Text { padded: true, .. }),
            follows_cascades: following.contains(&&*column.name),
            comparison,
            is_lossy: column
                .definition
                .collation
                .as_ref()
                .is_some_and(|name| !LOSSLESS.iter().any(|it| name.starts_with(it))),
        }
    }
}

/// InnoDB compares a CHAR with its padding, and under a NO PAD collation a SELECT does not.
fn pads_alike(one: &Column, other: &Column) -> bool {
    let is_padded = |column: &Column| matches!(column.kind, ColumnType::Text { padded: true, .. });
    let counts_spaces =
        one.definition.collation.as_ref().is_some_and(|name| name.contains("_0900_") || name.contains("nopad"));
    !counts_spaces || !is_padded(one) && !is_padded(other)
}

fn sets_null(name: &TableName, schema: &Schema) -> bool {
    let nulls = |table: &TableName| schema.references(table).any(|(_, key)| key.on_delete == Some(Reaction::SetNull));
    schema.is_parent(name) && schema.with_descendants([name.clone()]).iter().any(nulls)
}
