//! Collects, as the planner reads the log, the changes that a [`super::History`] needs and those that need the past.

use std::sync::Arc;

use foldhash::HashSet;

use super::tracked::{TrackedTable, TrackedTables};
use crate::model::{Form, TableName, Value};
use crate::mysql::binlog::{Change, Image, Layout, Op};
use crate::mysql::schema::Schema;
use crate::plan::target::ValueSource;
use crate::plan::{Invalidations, Work};
use crate::rules::{Age, Invalidation, RuleId, Rules};

/// A batch ends at this many rows, so that a large transaction streams.
const FULL: usize = 2000;

/// A stretch of the log.
#[derive(Default)]
pub struct Changes {
    pub(super) tracked: Arc<TrackedTables>,
    pub(super) rows: Vec<RowChange>,
    has_doubts: bool,
    /// Covers every row that has doubts, in case the past cannot be had.
    pub fallback: Work,
    /// Lookups for values that rows have lost.
    pub old_lookups: Invalidations,
    /// Tables that have changed in ways that `rows` does not show. Their past must begin anew.
    pub(super) lost: HashSet<TableName>,
    pub(super) loses_all: bool,
    /// Tables that have gained or changed rows, if any rule has a lookup.
    pub(super) written: HashSet<TableName>,
    /// A statement may have written any table, or changed what a lookup reads.
    pub has_statement: bool,
    /// A new snapshot is wanted at once, for tables that have been read again.
    pub has_ddl: bool,
}

/// One changed row, in its table's tracked columns.
pub(super) struct RowChange {
    pub table: Arc<TrackedTable>,
    pub old: Option<Vec<Value>>,
    /// `None` for a column that keeps its value, or in an insert takes its default.
    pub new: Option<Vec<Option<Value>>>,
    /// See [`Change::may_be_replace`]. Columns that seem to keep their values may have taken their defaults.
    pub may_be_replace: bool,
    pub may_cascade: bool,
    pub doubts: Doubts,
}

/// What the planner could not tell of one row.
#[derive(Default)]
pub struct Doubts {
    pub(super) rules: Vec<RuleId>,
    pub(super) cascades: bool,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.rows.len() + self.old_lookups.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0 && self.written.is_empty() && !self.loses_any() && !self.has_statement && !self.has_ddl
    }

    pub fn loses_any(&self) -> bool {
        self.loses_all || !self.lost.is_empty()
    }

    /// Whether some of its work is not known yet.
    pub fn needs_past(&self) -> bool {
        self.has_doubts || !self.old_lookups.is_empty()
    }

    /// Whether the reader's position waits for it.
    pub fn is_answered(&self) -> bool {
        self.needs_past() || self.has_ddl
    }

    /// Adds the stretch that follows. That one must not have lost any table.
    pub fn append(&mut self, next: Self) {
        self.rows.extend(next.rows);
        self.fallback.absorb(&next.fallback);
        next.old_lookups.each(|rule, lookup| self.old_lookups.push(rule, lookup));
        self.written.extend(next.written);
        self.has_doubts |= next.has_doubts;
        self.has_statement |= next.has_statement;
        self.has_ddl |= next.has_ddl;
    }

    /// Takes over the work's lookups for old values.
    pub fn take_old_lookups(&mut self, work: &mut Work) {
        std::mem::take(&mut work.queries).each(|rule, query| match query {
            Invalidation::LookUp { age: Age::Old, .. } => self.old_lookups.push(rule, query),
            _ => work.queries.push(rule, query),
        });
    }
}

pub struct Recorder {
    tracked: Arc<TrackedTables>,
    changes: Changes,
    is_on: bool,
    /// A snapshot has been asked, or will be, after the point of the log being read. So it may have met later DDL.
    pub is_asked_ahead: bool,
    written_in_xa: HashSet<TableName>,
}

impl Recorder {
    pub(in crate::plan) fn new(rules: &Rules, schema: &Schema) -> Self {
        Self {
            tracked: Arc::new(TrackedTables::new(rules, schema)),
            changes: Changes::default(),
            is_on: false,
            is_asked_ahead: false,
            written_in_xa: HashSet::default(),
        }
    }

    /// Whether any rule can need the past.
    pub fn is_needed(&self) -> bool {
        self.tracked.is_needed()
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.changes.rows.len() >= FULL
    }

    /// Ends the batch that goes with `work`, and says whether to record the next. While it is off, the planner sweeps.
    pub fn take(&mut self, work: &mut Work, is_wanted: bool) -> Option<Changes> {
        let is_on = is_wanted && self.is_needed();
        let was_on = std::mem::replace(&mut self.is_on, is_on);
        if !was_on && !is_on {
            return None;
        }
        let mut changes = Changes { tracked: self.tracked.clone(), ..std::mem::take(&mut self.changes) };
        changes.loses_all |= was_on != is_on;
        if was_on && self.tracked.has_lookups {
            changes.take_old_lookups(work);
        }
        // A remembered colon does no harm, and the checkpoint needs it in time.
        work.colons.append(&mut changes.fallback.colons);
        Some(changes).filter(|changes| !changes.is_empty())
    }

    pub fn want_snapshot(&mut self) {
        self.changes.has_ddl = true;
    }

    pub(in crate::plan) fn is_in_doubt(&self) -> bool {
        self.is_asked_ahead || self.changes.needs_past()
    }

    /// To be called between batches, once the tables with these names have been read again.
    pub(in crate::plan) fn follow_schema(&mut self, rules: &Rules, schema: &Schema, names: &[TableName]) {
        let before = std::mem::replace(&mut self.tracked, Arc::new(TrackedTables::new(rules, schema)));
        let differing = self.tracked.tables.iter().filter(|(name, table)| before.tables.get(*name) != Some(table));
        self.changes.lost.extend(differing.map(|(name, _)| name).chain(names).cloned());
        self.changes.has_ddl = true;
    }

    pub(in crate::plan) fn row_reader(&self, name: &TableName, layout: &Layout) -> Option<RowReader> {
        let table = self.tracked.tables.get(name)?.clone();
        let sources = table.columns.iter().map(|column| ValueSource::column(&column.name, Some(layout))).collect();
        Some(RowReader { table, sources })
    }

    #[inline]
    pub(in crate::plan) fn fallback(&mut self) -> &mut Work {
        &mut self.changes.fallback
    }

    pub(in crate::plan) fn record(&mut self, reader: &RowReader, change: Change, may_cascade: bool, doubts: Doubts) {
        let RowReader { table, sources } = reader;
        let is_doubtful = doubts.cascades || !doubts.rules.is_empty();
        // On a parent, a REPLACE is logged as a delete and an insert.
        let may_be_replace =
            change.may_be_replace && table.children.is_empty() && sources.iter().any(|it| it.is_left_out_of(change));
        let matters = reader.is_needed(may_cascade)
            && (may_be_replace || sources.iter().any(|source| source.is_altered_by(change)));
        if !is_doubtful && !matters {
            return;
        }
        self.changes.has_doubts |= is_doubtful;
        let read = |source: &ValueSource, image: Image| {
            let mut value = Value::default();
            source.read(image, &mut value);
            value
        };
        // A REPLACE needs the values that it has set to what they were, too.
        let is_set =
            |source: &ValueSource| !source.is_left_out_of(change) && (may_be_replace || source.is_altered_by(change));
        let set = |image| sources.iter().map(|source| is_set(source).then(|| read(source, image))).collect();
        self.changes.rows.push(RowChange {
            table: table.clone(),
            old: change.old.map(|image| sources.iter().map(|source| read(source, image)).collect()),
            new: change.new.map(set),
            may_be_replace,
            may_cascade,
            doubts,
        });
    }

    /// For rows of any table.
    #[inline]
    pub(in crate::plan) fn note_rows(&mut self, name: &TableName, op: Op) {
        if self.is_on && self.tracked.has_lookups && op != Op::Delete && !self.changes.written.contains(name) {
            self.changes.written.insert(name.clone());
        }
    }

    pub(in crate::plan) fn note_statement(&mut self) {
        self.changes.has_statement = self.tracked.has_lookups;
    }

    /// Rows of the table have changed unrecorded, and so may those that it cascades into.
    #[inline]
    pub(in crate::plan) fn lose(&mut self, name: &TableName, is_in_xa: bool) {
        let is_tracked = || self.tracked.tables.contains_key(name) || self.tracked.descendants.contains_key(name);
        if !self.is_on && !is_in_xa || !is_tracked() {
            return;
        }
        let lost = if is_in_xa { &mut self.written_in_xa } else { &mut self.changes.lost };
        if !lost.contains(name) {
            lost.insert(name.clone());
        }
    }

    pub(in crate::plan) fn lose_all(&mut self) {
        self.changes.loses_all = true;
    }

    pub(in crate::plan) fn note_xa_commit(&mut self) {
        self.changes.lost.extend(self.written_in_xa.iter().cloned());
        self.note_statement();
    }
}

/// A tracked table laid over one table map.
pub struct RowReader {
    table: Arc<TrackedTable>,
    sources: Vec<ValueSource>,
}

impl RowReader {
    pub fn is_needed(&self, may_cascade: bool) -> bool {
        self.table.keeps_rows() || may_cascade && !self.table.children.is_empty()
    }
}

/// Where the work for one row goes.
pub struct Outputs<'a> {
    pub work: &'a mut Work,
    /// For work that is not exact, if the past can be asked about this row.
    fallback: Option<&'a mut Work>,
    pub doubts: Doubts,
}

impl<'a> Outputs<'a> {
    #[inline]
    pub fn new(work: &'a mut Work, fallback: Option<&'a mut Work>) -> Self {
        Self { work, fallback, doubts: Doubts::default() }
    }

    /// For a rule with these inputs.
    #[inline]
    pub fn for_row(&mut self, rule: RuleId, inputs: &[Value]) -> &mut Work {
        match &mut self.fallback {
            Some(fallback) if inputs.iter().any(|value| value.form == Form::Unknown) => {
                if !self.doubts.rules.contains(&rule) {
                    self.doubts.rules.push(rule);
                }
                fallback
            }
            _ => self.work,
        }
    }

    pub fn for_cascade(&mut self, is_exact: bool) -> &mut Work {
        self.work.is_indirect = true;
        match &mut self.fallback {
            Some(fallback) if !is_exact => {
                self.doubts.cascades = true;
                fallback
            }
            _ => self.work,
        }
    }
}
