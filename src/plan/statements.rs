//! What DDL means for the schema and for the cache. A statement waits until its tables have been read again, and is then
//! judged by what it did to them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::read_ahead::ColumnChanges;
use super::{Planner, Reason, Speed, Work};
use crate::model::{Point, TableName, reads_column, same_column};
use crate::mysql::schema::{Column, ColumnType, StorageEngine, Table};
use crate::mysql::statement::{Alteration, Statement, Write};
use crate::rules::{Rule, RuleId};

/// What has to be read of the schema, and the statements that wait for it. They share one reading.
#[derive(Default)]
pub struct Outdated {
    pub tables: BTreeSet<TableName>,
    /// Every table is.
    pub is_total: bool,
    /// No further event can be planned until then. Otherwise only the rows of `tables` may have to wait.
    pub is_urgent: bool,
    /// A row does not fit its table, and no statement says why.
    pub may_be_unlogged: bool,
    changes: Vec<SchemaChange>,
}

struct SchemaChange {
    /// Where the statement begins.
    at: Point,
    /// When it ran, in seconds by the server's clock.
    ran: RangeInclusive<u64>,
    named: BTreeSet<TableName>,
    /// Their foreign keys may have followed a new name.
    children: BTreeSet<TableName>,
    sweep: BTreeSet<TableName>,
    dropped_database: Option<String>,
    alteration: Option<Alteration>,
}

impl Outdated {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.changes.is_empty() && !self.is_total
    }

    pub(super) fn changes_columns_of(&self, name: &TableName) -> bool {
        let alters = |change: &SchemaChange| change.alteration.as_ref().is_some_and(Alteration::changes_columns);
        self.changes.iter().any(|change| alters(change) && change.named.contains(name))
    }

    /// Whether the table is read again for a statement, and not because it may have changed outside the log.
    pub(super) fn is_explained(&self, name: &TableName) -> bool {
        self.changes.iter().any(|change| change.named.contains(name) || change.children.contains(name))
    }

    /// The statement that begins here was cut off, and the server will send it again.
    pub(super) fn drop_from(&mut self, boundary: &Point) {
        self.changes.retain(|change| change.at != *boundary);
    }
}

impl Planner {
    /// Takes a statement that begins `at` this point. It may leave tables [`Self::outdated`]. A write is given back, for
    /// [`Self::write`].
    pub fn statement(&mut self, statement: Statement, ran: RangeInclusive<u64>, at: &Point) -> Option<Write> {
        self.pass(at);
        let case = self.schema.case;
        let fold = |tables: Vec<TableName>| tables.into_iter().map(|table| case.fold(table)).collect::<BTreeSet<_>>();
        let mut change = SchemaChange {
            at: at.clone(),
            ran,
            named: BTreeSet::new(),
            children: BTreeSet::new(),
            sweep: BTreeSet::new(),
            dropped_database: None,
            alteration: None,
        };
        match statement {
            Statement::Harmless => return None,
            Statement::ChangesCode => {
                self.outdate_stored_code(at, None);
                return None;
            }
            Statement::Writes(None) => {
                self.sweep_all(Reason::Statement);
                return None;
            }
            Statement::Writes(write) => return write,
            Statement::Unknown => self.outdate_everything(),
            Statement::Creates(table) => change.named = fold(vec![table]),
            Statement::Redefines(tables, alteration) => {
                change.named = fold(tables);
                change.sweep = change.named.iter().flat_map(|name| self.misjudged(name, &alteration, at)).collect();
                change.alteration = Some(alteration);
            }
            Statement::Rewrites(tables) => {
                change.named = fold(tables);
                self.outdate_stored_code(at, Some(&change.named));
                change.sweep = self.rewritten(&change.named, at);
            }
            Statement::DropsDatabase(database) => {
                self.outdate_stored_code(at, None);
                let database = case.fold(TableName::new(database, "")).database;
                let known = self.schema.tables().map(|(name, _)| name).chain(self.schema.parents());
                let known = known.chain(self.known.signatures.keys());
                change.named = known.filter(|name| name.database == database).cloned().collect();
                change.sweep = self.rewritten(&change.named, at);
                change.dropped_database = Some(database);
            }
        }
        self.await_schema(change);
        None
    }

    fn outdate_everything(&mut self) {
        self.stored_code = None;
        self.past.lose_all();
        (self.outdated.is_total, self.outdated.is_urgent) = (true, true);
    }

    fn await_schema(&mut self, mut change: SchemaChange) {
        self.past.note_statement();
        // Any table may have become a MERGE table over a MyISAM one.
        let may_merge = self.schema.tables().any(|(_, table)| table.engine == StorageEngine::MyIsam);
        let is_of_interest =
            |table: &TableName| may_merge || self.cares_for(table) || self.known.signatures.contains_key(table);
        let misspelled = change.named.iter().find(|name| name.is_misspelled());
        let is_database_misspelled =
            change.dropped_database.as_ref().is_some_and(|it| TableName::new(it, "").is_misspelled());
        if misspelled.is_some() && change.named.iter().any(is_of_interest)
            || (misspelled.is_some() || is_database_misspelled) && self.has_names_outside_ascii()
        {
            return self.outdate_everything();
        }
        change.named.retain(is_of_interest);
        if change.named.is_empty() && change.dropped_database.is_none() {
            return;
        }
        let may_rename = change.alteration.as_ref().is_none_or(|it| !it.removed.is_empty());
        if may_rename {
            let references = change.named.iter().flat_map(|table| self.schema.references(table));
            change.children = references.map(|(child, _)| child.clone()).collect();
        }
        let relates_tables = |it: &Alteration| it.adds_foreign_key || it.drops_foreign_key || it.sets_engine;
        self.outdated.is_urgent |= may_rename || change.alteration.as_ref().is_some_and(relates_tables);
        self.outdated.tables.extend(change.named.iter().chain(&change.children).cloned());
        self.outdated.changes.push(change);
        // The next table map must see whether it has to wait.
        self.generation += 1;
    }

    fn has_names_outside_ascii(&self) -> bool {
        let known = self.schema.tables().map(|(name, _)| name).chain(self.schema.parents());
        known.chain(self.rules.iter().map(|rule| &rule.table.0)).any(|name| !name.is_ascii())
    }

    /// What to sweep since earlier rows were planned, or the past was asked, with the table as this ALTER leaves it.
    fn misjudged(&mut self, name: &TableName, alteration: &Alteration, at: &Point) -> BTreeSet<TableName> {
        let doubt = self.read_ahead.doubt(name, at);
        let is_child = self.schema.table(name).is_some_and(|table| !table.foreign_keys.is_empty());
        let was_inno_db = self.read_ahead.earlier(name).is_some_and(|it| it.engine == StorageEngine::InnoDb);
        let is_misjudged = alteration.changes_existing_columns() && (doubt.is_unknown || doubt.is_decoded)
            || !alteration.added.is_empty() && doubt.is_decoded
            || !alteration.removed.is_empty() && (is_child && doubt.has_cascaded || self.past.is_in_doubt())
            || alteration.drops_foreign_key && doubt.has_cascaded
            // A cascade may have spared a key for a duplicate of its row.
            || alteration.adds_unique_key && is_child && doubt.has_cascaded
            // It may have been a MEMORY table at a restart, or a MERGE table.
            || alteration.sets_engine && doubt.is_ahead && !was_inno_db;
        if is_misjudged { self.schema.with_descendants([name.clone()]) } else { BTreeSet::new() }
    }

    /// What to sweep for tables whose rows may all have changed. DDL never cascades, so their children are swept only if
    /// earlier cascades may have been missed.
    fn rewritten(&mut self, named: &BTreeSet<TableName>, at: &Point) -> BTreeSet<TableName> {
        if self.past.is_in_doubt() || self.read_ahead.is_starting(at) {
            // A snapshot shows a table that has been truncated since as empty.
            let mentions =
                |rule: &Rule| rule.lookup.iter().any(|query| named.iter().any(|it| query.mentions(&it.table)));
            let rules = self.rules.ids().filter(|id| mentions(&self.rules[*id]));
            self.work.sweep_rules(&self.rules, rules, Reason::Ddl);
        }
        let all = self.schema.with_descendants(named.iter().cloned());
        let is_between = |name| self.schema.table(name).is_some_and(|table| !table.foreign_keys.is_empty());
        if all.iter().any(|name| self.read_ahead.doubt(name, at).has_cascaded)
            || self.past.is_in_doubt() && named.iter().any(is_between)
        {
            return all;
        }
        named.iter().flat_map(|name| self.schema.aliases(name)).chain(named).cloned().collect()
    }

    /// Plans the statements that have waited, once the [`Self::outdated`] tables have had their [`Self::update`].
    pub fn finish_statements(&mut self) {
        let Outdated { is_total, changes, .. } = std::mem::take(&mut self.outdated);
        if is_total {
            self.doubted.clear();
            self.trust_schema();
            self.read_ahead.start(self.schema.read_until.clone());
            return self.sweep_all(Reason::Ddl);
        }
        for change in changes {
            self.doubted.clear();
            let at = change.at.clone();
            self.finish(change);
            self.work.sweeps.reasons.place(|| at);
        }
    }

    fn finish(&mut self, change: SchemaChange) {
        let mut swept = change.sweep;
        let mut changes_columns = false;
        if let Some(alteration) = &change.alteration {
            changes_columns = alteration.changes_columns();
            for name in &change.named {
                if !swept.contains(name) && self.alter(name, alteration).is_none() {
                    swept.insert(name.clone());
                }
            }
        }
        // The statement may have made a MERGE table.
        swept.extend(Vec::from_iter(swept.iter().flat_map(|name| self.schema.aliases(name)).cloned()));
        for table in &swept {
            self.known.lose_rows(table);
            self.work.sweep_table(&self.rules, table, self.schema.case, Reason::Ddl);
        }
        for name in &change.named {
            let signature = self.schema.table(name).map(|table| table.signature).filter(|_| self.cares_for(name));
            // CREATE TABLE IF NOT EXISTS is logged even if the table is there, so it explains no change of a known one.
            let is_created = change.alteration.is_none() && !self.known.signatures.contains_key(name);
            if swept.contains(name) {
                self.read_ahead.forget(name);
                self.known.redefine(name, signature);
            } else if let Some(signature) = signature
                && (is_created || change.alteration.is_some())
            {
                self.known.explain(name, signature, &change.ran, is_created || changes_columns);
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

    /// Plans for DDL that keeps the table's rows. `None` if it cannot tell what became of their values.
    fn alter(&mut self, name: &TableName, alteration: &Alteration) -> Option<()> {
        // MariaDB leaves the rows that belong in the new partition where they are, and no query finds them there.
        if alteration.adds_list_partition && self.schema.table(name).is_some_and(|table| table.has_default_partition) {
            return None;
        }
        let mut changes = match self.read_ahead.earlier(name).zip(self.schema.table(name)) {
            Some((earlier, now)) => earlier.alter(alteration, now),
            None if alteration.changes_existing_columns() => return None,
            None => ColumnChanges::default(),
        };
        changes.reshapes_rows |= alteration.sets_visibility || !alteration.added.is_empty();
        changes.changed.extend(self.schema.table(name).into_iter().flat_map(|table| recomputed(table, alteration)));
        self.sweep_for_columns(name, &changes, &alteration.added);
        Some(())
    }

    fn sweep_for_columns(&mut self, name: &TableName, changes: &ColumnChanges, added: &[String]) {
        for table in self.schema.aliases(name).into_iter().chain([name]) {
            for id in self.rules.on(table, self.schema.case) {
                let rule = &self.rules[id];
                let sees_all = rule.columns.is_none() && !rule.is_bloom();
                let mut named = rule.inputs().into_iter().chain(rule.watched());
                if sees_all && !changes.changed.is_empty()
                    || named.any(|used| changes.changed.iter().chain(added).any(|it| reads_column(used, it)))
                {
                    self.work.sweep(id, rule, Some(table), Reason::Ddl);
                } else if changes.reshapes_rows && sees_all && rule.value.is_none() {
                    self.work.sweep_at(Speed::Gentle, id, rule, Some(table), Reason::NewColumn);
                }
            }
        }
    }

    /// All events before `at` have been taken. Sweeps for what the tables show and no statement has explained.
    pub fn pass(&mut self, at: &Point) {
        self.stored_code_trust.take_if(|trust| at.reaches(&trust.until));
        if !self.outdated.is_empty() {
            return;
        }
        for (name, earlier) in self.read_ahead.pass(at) {
            let changed = self.schema.table(&name).map_or(Vec::new(), |now| earlier.unexplained(now));
            self.sweep_for_columns(&name, &ColumnChanges { changed, reshapes_rows: false }, &[]);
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
}

/// The columns that may have other values without being named, since the table was rebuilt.
fn recomputed<'a>(table: &'a Table, alteration: &'a Alteration) -> impl Iterator<Item = String> + 'a {
    let is_new = |column: &Column| alteration.added.iter().any(|added| same_column(added, &column.name));
    let is_date = |column: &Column| matches!(column.kind, ColumnType::Date | ColumnType::DateTime { .. });
    let may_differ = move |column: &&Column| {
        !is_new(column) && (column.may_be_recomputed || alteration.may_zero_dates && is_date(column))
    };
    table.columns.iter().flatten().filter(may_differ).map(|column| column.name.to_string())
}
