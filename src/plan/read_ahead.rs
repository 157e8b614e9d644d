//! The schema is read at the present, so it can show DDL that the log has not reached. This remembers which tables may,
//! what their columns were before, and whether anything has been planned with them meanwhile.

use foldhash::{HashMap, HashSet};

use crate::model::{Point, TableName, same_column};
use crate::mysql::schema::{Column, StorageEngine, Table};
use crate::mysql::statement::Alteration;

#[derive(Default)]
pub struct ReadAhead {
    /// Before this point nothing is known of any table's past, nor of what an earlier run made of the log.
    start: Option<Point>,
    decoded_since_start: HashSet<TableName>,
    tables: HashMap<TableName, Reading>,
    /// Counts the updates and deletes of all tables. Any of them may have cascaded.
    pub removals: u64,
}

/// One table that has been read again.
struct Reading {
    until: Point,
    earlier: Option<Earlier>,
    is_decoded: bool,
    removals: u64,
}

/// A table as it is at the point of the log that is being read.
pub struct Earlier {
    columns: Vec<Column>,
    /// Columns that have been altered since. What they became was read at the present, so it may be a later state.
    unsure: Vec<String>,
    pub engine: StorageEngine,
}

/// What may have gone wrong because a table was read ahead of a statement.
#[derive(Default, Clone, Copy)]
pub struct Doubt {
    pub is_ahead: bool,
    /// Its definition before the statement is not known.
    pub is_unknown: bool,
    /// Its rows may have been decoded by the later columns.
    pub is_decoded: bool,
    /// Cascades may have been planned by the later foreign keys.
    pub has_cascaded: bool,
}

impl ReadAhead {
    /// Every table has been read, and may show DDL up to `until`.
    pub fn start(&mut self, until: Option<Point>) {
        *self = Self { start: until, ..Self::default() };
    }

    /// The stream has been opened again. Points from before a restart may not compare with those to come.
    pub fn extend_to(&mut self, log_end: &Point) {
        for until in self.start.iter_mut().chain(self.tables.values_mut().map(|reading| &mut reading.until)) {
            if (*until).partial_cmp(log_end).is_none() {
                *until = log_end.clone();
            }
        }
    }

    /// The table is read again. `held` is what the schema has for it, if the log has explained all of that.
    pub fn read(&mut self, name: &TableName, held: Option<&Table>, until: &Point) {
        let earlier = held.filter(|_| self.start.is_none()).map(|table| Earlier {
            columns: table.columns.iter().flatten().cloned().collect(),
            unsure: Vec::new(),
            engine: table.engine,
        });
        let new = Reading { until: until.clone(), earlier, is_decoded: false, removals: self.removals };
        self.tables.entry(name.clone()).or_insert(new).until = until.clone();
    }

    pub fn note_decoding(&mut self, name: &TableName) {
        if self.start.is_some() {
            self.decoded_since_start.insert(name.clone());
        }
        if let Some(reading) = self.tables.get_mut(name) {
            reading.is_decoded = true;
        }
    }

    pub fn is_starting(&self, at: &Point) -> bool {
        self.start.as_ref().is_some_and(|until| !at.reaches(until))
    }

    /// For a statement that begins `at` this point.
    pub fn doubt(&self, name: &TableName, at: &Point) -> Doubt {
        if self.is_starting(at) {
            let is_decoded = self.decoded_since_start.contains(name);
            return Doubt { is_ahead: true, is_unknown: true, is_decoded, has_cascaded: true };
        }
        let Some(reading) = self.tables.get(name).filter(|it| !at.reaches(&it.until)) else { return Doubt::default() };
        Doubt {
            is_ahead: true,
            is_unknown: reading.earlier.is_none(),
            is_decoded: reading.is_decoded,
            has_cascaded: reading.removals != self.removals,
        }
    }

    pub fn earlier(&mut self, name: &TableName) -> Option<&mut Earlier> {
        self.tables.get_mut(name)?.earlier.as_mut()
    }

    /// For a table that may have become anything.
    pub fn forget(&mut self, name: &TableName) {
        if let Some(reading) = self.tables.get_mut(name) {
            reading.earlier = None;
        }
    }

    /// The log has been planned up to here. Returns the tables whose schema it has now caught up with.
    pub fn pass(&mut self, at: &Point) -> Vec<(TableName, Earlier)> {
        if self.start.take_if(|until| at.reaches(until)).is_some() {
            self.decoded_since_start = HashSet::default();
        }
        let passed = self.tables.extract_if(|_, reading| at.reaches(&reading.until));
        passed.filter_map(|(name, reading)| Some((name, reading.earlier?))).collect()
    }
}

/// What an ALTER has done to a table's columns.
#[derive(Default)]
pub struct ColumnChanges {
    /// Those that may hold other values, or are gone.
    pub changed: Vec<String>,
    /// `SELECT *` gives other columns, or gives them in another order.
    pub reshapes_rows: bool,
}

impl Earlier {
    /// Holds the columns that the statement names against the table as it is `now`, and moves on past the statement.
    pub fn alter(&mut self, alteration: &Alteration, now: &Table) -> ColumnChanges {
        // Other engines go on after an error in a later row.
        let is_inno_db = [self.engine, now.engine] == [StorageEngine::InnoDb; 2] && !alteration.sets_engine;
        let is_named = |names: &[String], name: &str| names.iter().any(|it| same_column(it, name));
        let mut changes = ColumnChanges { changed: alteration.removed.clone(), reshapes_rows: false };
        changes.reshapes_rows = alteration.moves_column && !(self.unsure.is_empty() && self.has_order_of(now));
        // Such a name is no column's, unless the table has changed outside the log.
        let is_known = |name: &&String| self.columns.iter().any(|column| same_column(&column.name, name));
        changes.changed.extend(alteration.modified.iter().filter(|name| !is_known(name)).cloned());
        let mut retyped = alteration.removed.clone();
        for old in &mut self.columns {
            let is_modified =
                is_named(&alteration.modified, &old.name) || alteration.converts_text && old.kind.has_charset();
            if !is_modified {
                continue;
            }
            let new = now.column(&old.name).filter(|_| !is_named(&self.unsure, &old.name));
            if new
                .is_none_or(|new| new.name != old.name || !old.keeps_values_as(new, alteration.is_strict && is_inno_db))
            {
                changes.changed.push(old.name.to_string());
            }
            if new.is_none_or(|new| !old.has_type_of(new)) {
                retyped.push(old.name.to_string());
            }
            changes.reshapes_rows |= new.is_some_and(|new| new.definition.is_invisible != old.definition.is_invisible);
            self.unsure.push(old.name.to_string());
        }
        self.unsure.extend(alteration.removed.iter().chain(&alteration.added).cloned());
        // An expression can see a column's type as well as its value.
        retyped.extend(changes.changed.iter().cloned());
        changes.changed.extend(now.generated_from(&retyped).map(String::from));
        changes
    }

    fn has_order_of(&self, now: &Table) -> bool {
        let kept = self.columns.iter().map(|column| &*column.name).filter(|name| now.column(name).is_some());
        kept.eq(now.column_names().filter(|name| self.columns.iter().any(|column| same_column(&column.name, name))))
    }

    /// The columns that no statement has named, and that may hold other values all the same.
    pub fn unexplained(&self, now: &Table) -> Vec<String> {
        let unnamed = self.columns.iter().filter(|old| !self.unsure.iter().any(|name| same_column(name, &old.name)));
        let differs =
            |old: &&Column| now.column(&old.name).is_none_or(|new| !old.is_generated && !old.has_type_of(new));
        unnamed.filter(differs).map(|column| column.name.to_string()).collect()
    }
}
