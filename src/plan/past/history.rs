//! What the log has done to the tracked tables since a snapshot was begun.
//!
//! The snapshot may or may not show each of those changes. So a row has *versions*, of which its true state is always one.
//! A logged change replaces a row's versions. So does a cascade, as long as every version is a true one. Once that is in
//! doubt it only adds versions, since it may have started from a false one.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::Changes;
use super::tracked::{TrackedTable, TrackedTables};
use crate::model::{Form, PackedValues, TableName, Value};

/// Counts what a [`History`] has been told. A snapshot shows all that came before the moment at which it was begun.
pub type Moment = u64;

#[derive(Default)]
pub struct History {
    now: Moment,
    tables: HashMap<TableName, TableHistory>,
    /// When each table last changed in a way that is not here, and when any may have.
    lost_at: HashMap<TableName, Moment>,
    all_lost_at: Moment,
    /// When a false version may last have been left.
    unsure_at: Moment,
    /// Likewise for inserts and updates, by the table's name in lower case.
    written_at: HashMap<String, Moment>,
    any_written_at: Moment,
    /// Versions and replacements.
    size: usize,
}

#[derive(Default)]
struct TableHistory {
    versions: RowIndex,
    /// By the packed primary key: the row's versions from before this moment are void, and so is the snapshot's.
    replaced_at: HashMap<Vec<u8>, Moment>,
}

/// Packed rows, by the search that finds them, the hash of their values for it, and when they were added.
#[derive(Default)]
pub(super) struct RowIndex(BTreeMap<(usize, Option<u64>, Moment), Arc<[u8]>>);

impl RowIndex {
    pub fn add(&mut self, table: &TrackedTable, searches: impl Iterator<Item = usize>, row: &[Value], at: Moment) {
        let packed: Arc<[u8]> = PackedValues::new(row, &mut Vec::new()).0.into();
        for search in searches {
            let values = table.values_of(search, row);
            if !values.is_empty() && values.iter().all(|value| value.form != Form::Null) {
                self.0.insert((search, table.hash(search, &values), at), packed.clone());
            }
        }
    }

    /// The rows that may have the values with this hash.
    pub fn find(&self, search: usize, hash: Option<u64>) -> impl Iterator<Item = (Moment, Vec<Value>)> {
        let between = |first, last| self.0.range((search, first, 0)..=(search, last, Moment::MAX));
        let equal = if hash.is_some() { between(hash, hash) } else { between(Some(0), Some(u64::MAX)) };
        between(None, None).chain(equal).map(|((.., at), row)| (*at, PackedValues(row).unpack()))
    }
}

impl History {
    /// For a snapshot that is begun now.
    pub fn now(&self) -> Moment {
        self.now + 1
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub(super) fn tick(&mut self) -> Moment {
        self.now += 1;
        self.now
    }

    /// Takes up all that a batch says beside its rows.
    pub fn begin(&mut self, changes: &Changes) {
        if changes.loses_all {
            self.lose_all();
        }
        for name in &changes.lost {
            self.lose_descendants(name, &changes.tracked);
            self.lose(name);
        }
        for name in &changes.written {
            let now = self.tick();
            self.written_at.insert(name.table.to_lowercase(), now);
        }
        if changes.has_statement {
            self.any_written_at = self.tick();
        }
    }

    pub fn lose_all(&mut self) {
        let now = self.tick();
        *self = Self { now, all_lost_at: now, any_written_at: now, ..Self::default() };
    }

    pub(super) fn lose(&mut self, name: &TableName) {
        let now = self.tick();
        self.lost_at.insert(name.clone(), now);
        // Its columns may be others from now on.
        self.tables.remove(name);
    }

    pub(super) fn lose_descendants(&mut self, name: &TableName, tracked: &TrackedTables) {
        let is_own_child = |table: &TrackedTable| table.searches.len() > 1;
        for descendant in tracked.descendants.get(name).into_iter().flatten() {
            // The list has the table itself, whether or not a cascade can come back to it.
            if descendant != name || tracked.tables.get(name).is_some_and(|table| is_own_child(table)) {
                self.lose(descendant);
            }
        }
    }

    /// Whether it has every change of the table since that moment.
    pub(super) fn is_whole(&self, name: &TableName, since: Moment) -> bool {
        self.all_lost_at < since && self.lost_at.get(name).is_none_or(|at| *at < since)
    }

    pub fn has_lost_nothing(&self, since: Moment) -> bool {
        self.lost_at.values().chain([&self.all_lost_at, &self.unsure_at]).all(|at| *at < since)
    }

    pub(super) fn note_unsure(&mut self) {
        self.unsure_at = self.tick();
    }

    /// Whether each row has had just its true version since that moment.
    pub(super) fn is_sure(&self, since: Moment) -> bool {
        self.unsure_at < since
    }

    /// Whether a table with one of these names, in lower case, may have gained or changed a row since that moment.
    pub fn is_written<'a>(&self, mut names: impl Iterator<Item = &'a String>, since: Moment) -> bool {
        self.any_written_at >= since || names.any(|name| self.written_at.get(name).is_some_and(|at| *at >= since))
    }

    /// Drops what a snapshot that was begun at this moment shows by itself.
    pub fn forget_before(&mut self, moment: Moment) {
        self.lost_at.retain(|_, at| *at >= moment);
        self.written_at.retain(|_, at| *at >= moment);
        self.size = 0;
        self.tables.retain(|_, TableHistory { versions, replaced_at }| {
            versions.0.retain(|(.., at), _| *at >= moment);
            replaced_at.retain(|_, at| *at >= moment);
            self.size += versions.0.len() + replaced_at.len();
            !versions.0.is_empty() || !replaced_at.is_empty()
        });
    }

    fn table_mut(&mut self, table: &TrackedTable) -> &mut TableHistory {
        if !self.tables.contains_key(&table.name) {
            self.tables.insert(table.name.clone(), TableHistory::default());
        }
        self.tables.get_mut(&table.name).expect("it was just added")
    }

    /// Voids the versions from before that moment of the row with this primary key.
    pub(super) fn replace(&mut self, table: &TrackedTable, key: Vec<u8>, at: Moment) {
        self.size += 1;
        self.table_mut(table).replaced_at.insert(key, at);
    }

    pub(super) fn add(&mut self, table: &TrackedTable, row: &[Value]) {
        let now = self.tick();
        self.size += table.searches.len();
        self.table_mut(table).versions.add(table, 0..table.searches.len(), row, now);
    }

    /// The versions that a search may find: those of the log since the snapshot was begun, and those `in_snapshot`.
    pub(super) fn find(
        &self,
        table: &TrackedTable,
        (search, hash): (usize, Option<u64>),
        in_snapshot: impl Iterator<Item = Vec<Value>>,
        since: Moment,
    ) -> Vec<Vec<Value>> {
        let Some(TableHistory { versions, replaced_at }) = self.tables.get(&table.name) else {
            return in_snapshot.collect();
        };
        let logged = versions.find(search, hash).filter(|(at, _)| *at >= since);
        let is_current = |(at, row): &(Moment, Vec<Value>)| {
            let replaced = table.primary_key(row).and_then(|key| replaced_at.get(&key));
            replaced.is_none_or(|replaced| *replaced < since || replaced < at)
        };
        in_snapshot.map(|row| (0, row)).chain(logged).filter(is_current).map(|(_, row)| row).collect()
    }
}
