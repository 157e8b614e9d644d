//! What DDL and writes logged as statements mean for the schema and for the cache.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::{Planner, Reason, Speed, Work};
use crate::model::{TableName, same_column};
use crate::mysql::schema::{StorageEngine, Table};
use crate::mysql::statement::{Added, Statement};
use crate::rules::{Rule, RuleId, TablePattern};

/// What a statement calls for: reading part of the schema again, and then sweeping.
#[derive(Default)]
pub struct SchemaChange {
    pub reload: BTreeSet<TableName>,
    /// Nothing is known of what it did.
    pub is_total: bool,
    sweep: BTreeSet<TableName>,
    dropped_database: Option<String>,
    /// Tables whose written values stay, each with how many unique keys cascades into it have relied on.
    redefined: Vec<(TableName, usize)>,
    added: Added,
}

impl Planner {
    /// The caller reads again what this names, and passes it to [`Self::finish_statement`].
    pub fn begin_statement(&mut self, statement: Statement, ignored: &[TablePattern]) -> Option<SchemaChange> {
        let case = self.schema.case;
        let fold = |tables: Vec<TableName>| tables.into_iter().map(|table| case.fold(table)).collect::<BTreeSet<_>>();
        let mut change = SchemaChange::default();
        let (named, sweep) = match statement {
            Statement::Harmless => return None,
            Statement::Unknown => return Some(SchemaChange { is_total: true, ..change }),
            Statement::Writes(target) => {
                // Triggers and functions may have written anywhere.
                if !target.is_some_and(|target| ignored.iter().any(|pattern| pattern.matches(&target, case))) {
                    self.sweep_all(Reason::Statement);
                }
                return None;
            }
            Statement::Creates(table) => (fold(vec![table]), BTreeSet::new()),
            Statement::Redefines(tables, added) => {
                let named = fold(tables);
                let child = |name| self.schema.table(name).filter(|table| !table.foreign_keys.is_empty());
                let unique_keys = |name| child(name).map_or(0, |table| table.unique_keys.len());
                change.redefined = named.iter().map(|name| (name.clone(), unique_keys(name))).collect();
                let misread = named.iter().filter(|name| self.was_read_ahead(name, &added.columns)).cloned().collect();
                change.added = added;
                (named, misread)
            }
            Statement::Rewrites(tables) => (fold(tables.clone()), fold(tables)),
            Statement::DropsDatabase(database) => {
                let database = case.fold(TableName::new(database, "")).database;
                let known = self.schema.tables().map(|(name, _)| name).chain(self.schema.parents());
                let known = known.chain(self.known.signatures.keys());
                let tables: BTreeSet<_> = known.filter(|name| name.database == database).cloned().collect();
                change.dropped_database = Some(database);
                (tables.clone(), tables)
            }
        };
        // Renaming a parent or its columns rewrites its children's foreign keys.
        let children = sweep.iter().flat_map(|table| self.schema.references(table).map(|(child, _)| child.clone()));
        // Any table may have become a MERGE table over a MyISAM one.
        let may_merge = self.schema.tables().any(|(_, table)| table.engine == StorageEngine::MyIsam);
        let is_of_interest =
            |table: &TableName| may_merge || self.cares_for(table) || self.known.signatures.contains_key(table);
        change.reload = named.into_iter().filter(is_of_interest).chain(children).collect();
        change.sweep = self.schema.with_descendants(sweep);
        (!change.reload.is_empty() || change.dropped_database.is_some()).then_some(change)
    }

    /// `ran` is when the statement did, in seconds by the server's clock.
    pub fn finish_statement(&mut self, change: SchemaChange, ran: &RangeInclusive<u64>) {
        self.doubted.clear();
        if change.is_total {
            self.trust_schema();
            return self.sweep_all(Reason::Ddl);
        }
        let mut swept = change.sweep;
        for (name, unique_keys) in &change.redefined {
            // If the key was known already, cascades from before it may have spared a key for a duplicate of the row.
            let was_known = self.schema.table(name).is_some_and(|table| table.unique_keys.len() <= *unique_keys);
            if change.added.unique_key && *unique_keys > 0 && was_known {
                swept.insert(name.clone());
            } else if !swept.contains(name) {
                self.redefine(name, &change.added);
            }
        }
        let swept = self.schema.with_descendants(swept);
        for table in &swept {
            self.unused_columns.remove(table);
            self.known.lose_rows(table);
            for id in self.rules.on(table, self.schema.case) {
                self.work.sweep(id, &self.rules[id], Some(table), Reason::Ddl);
            }
        }
        for name in &change.reload {
            let signature = self.schema.table(name).map(|table| table.signature);
            let is_redefined = change.redefined.iter().any(|(redefined, _)| redefined == name);
            // CREATE TABLE IF NOT EXISTS is logged even if the table is there, so it explains no change of a known one.
            let is_created = !is_redefined && !self.known.signatures.contains_key(name);
            let signature = signature.filter(|_| self.cares_for(name));
            if swept.contains(name) {
                self.known.redefine(name, signature);
            } else if let Some(signature) = signature.filter(|_| is_created || is_redefined) {
                self.known.explain(name, signature, ran, is_created || change.added.changes_select_star());
            }
        }
        // Tables that were gone before the schema was first read are known only by their rules.
        if let Some(database) = change.dropped_database {
            for id in self.rules.ids().filter(|id| self.rules[*id].table.matches_database(&database, self.schema.case))
            {
                self.work.sweep(id, &self.rules[id], Some(&TableName::new(&database, "")), Reason::Ddl);
            }
        }
    }

    /// Plans for DDL that leaves the table's written values as they are.
    fn redefine(&mut self, name: &TableName, added: &Added) {
        for id in self.rules.on(name, self.schema.case) {
            let rule = &self.rules[id];
            let caches_whole_rows = rule.columns.is_none() && rule.value.is_none() && !rule.is_bloom();
            if self.schema.table(name).is_some_and(|table| sees_recomputed_column(rule, table, added)) {
                self.work.sweep(id, rule, Some(name), Reason::Ddl);
            } else if added.changes_select_star() && caches_whole_rows {
                self.work.sweep_at(Speed::Gentle, id, rule, Some(name), Reason::NewColumn);
            }
        }
    }

    /// The sweeps for tables that have changed outside the log and have been read again, with their rules.
    pub fn sweeps_for_unlogged_ddl(&mut self, tables: &BTreeSet<TableName>) -> (Vec<RuleId>, Work) {
        self.doubted.clear();
        let (mut ids, mut work) = (Vec::new(), Work::default());
        for table in tables.iter().flat_map(|table| self.schema.aliases(table).into_iter().chain([table])) {
            for id in self.rules.on(table, self.schema.case) {
                work.sweep(id, &self.rules[id], Some(table), Reason::UnloggedDdl);
                ids.push(id);
            }
        }
        (ids, work)
    }

    /// Whether rows from before these columns were added have been decoded with a schema that has them.
    fn was_read_ahead(&self, name: &TableName, added_columns: &[String]) -> bool {
        let Some((table, unused)) = self.schema.table(name).zip(self.unused_columns.get(name)) else { return false };
        added_columns
            .iter()
            .any(|added| table.column(added).is_some() && !unused.iter().any(|it| same_column(it, added)))
    }
}

/// Whether the rule's keys depend on a stored column that a rebuild of the table may have given other values.
fn sees_recomputed_column(rule: &Rule, table: &Table, added: &Added) -> bool {
    let is_new = |name: &str| added.columns.iter().any(|added| same_column(added, name));
    let is_seen = |name: &str| {
        rule.columns.is_none() && !rule.is_bloom()
            || rule.inputs().into_iter().chain(rule.watched()).any(|used| same_column(used, name))
    };
    table
        .columns
        .iter()
        .flatten()
        .any(|column| column.may_be_recomputed && !is_new(&column.name) && is_seen(&column.name))
}
