//! Writes that were logged as statements, and so do not tell their rows.

use std::collections::BTreeSet;

use super::{Planner, Reason};
use crate::model::{Point, TableName};
use crate::mysql::statement::Write;
use crate::rules::TablePattern;

/// Writes that name these tables were judged by a look at the server as it was at this point of the log.
pub(super) struct Trust {
    pub until: Point,
    tables: BTreeSet<TableName>,
}

impl Planner {
    /// Whether `UNSTALE_IGNORE_STATEMENTS_ON` covers it.
    pub fn is_ignored(&self, write: &Write, ignored: &[TablePattern]) -> bool {
        write.targets.iter().all(|target| ignored.iter().any(|pattern| pattern.matches(target, self.schema.case)))
    }

    /// Sweeps the tables that it names if [`Self::stored_code`] shows that it reaches no others, and else every rule.
    pub fn write(&mut self, write: &Write) {
        let Some(code) = self.stored_code.as_ref().filter(|code| code.is_confined(write) == Some(true)) else {
            return self.sweep_all(Reason::Statement);
        };
        let until = code.read_until.clone();
        let mut tables = self.stored_code_trust.take().map_or(BTreeSet::new(), |trust| trust.tables);
        tables.extend(write.tables.iter().map(|table| self.schema.case.fold(table.clone())));
        self.stored_code_trust = Some(Trust { until, tables });
        self.read_ahead.removals += u64::from(!write.only_inserts);
        self.past.note_statement();
        let targets = Vec::from_iter(write.targets.iter().map(|target| self.schema.case.fold(target.clone())));
        let reached = if write.only_inserts {
            targets.iter().flat_map(|name| self.schema.aliases(name)).chain(&targets).cloned().collect()
        } else {
            self.schema.with_descendants(targets)
        };
        for table in &reached {
            self.known.lose_rows(table);
            self.read_ahead.note_decoding(table);
            self.past.lose(table, self.xa.open.is_some());
            let work = self.xa.open.as_mut().unwrap_or(&mut self.work);
            work.sweep_table(&self.rules, table, self.schema.case, Reason::Statement);
        }
    }

    /// Whether a write was judged by a look at the server that is still ahead of this point. A trigger that the write ran
    /// may have been dropped by then, which only the log can show.
    pub(super) fn trusts_stored_code(&self, at: &Point) -> bool {
        self.stored_code_trust.as_ref().is_some_and(|trust| !at.reaches(&trust.until))
    }

    /// For a statement that may make or remove a trigger, a view or a function: those of these `tables`, or any.
    pub(super) fn outdate_stored_code(&mut self, at: &Point, tables: Option<&BTreeSet<TableName>>) {
        let is_met =
            |trust: &mut Trust| !at.reaches(&trust.until) && tables.is_none_or(|it| !it.is_disjoint(&trust.tables));
        if self.stored_code_trust.take_if(is_met).is_some() {
            self.sweep_all(Reason::Statement);
        }
        self.stored_code = None;
        self.past.note_statement();
    }
}
