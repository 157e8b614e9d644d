//! What a snapshot has been asked, has answered, and has yet to be asked.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Moment;
use super::history::RowIndex;
use super::tracked::{PRIMARY_KEY, TrackedTable};
use crate::model::{TableName, Value};

/// The most rows that are held from the snapshot, or that one change may reach.
pub(super) const MOST_ROWS: usize = 250_000;

/// The past does not have the answer, or it is too large.
#[derive(Debug)]
pub struct Unanswerable;

/// Asks for the rows that have any of these `values` in the `search` columns.
pub struct Question {
    table: Arc<TrackedTable>,
    search: usize,
    pub values: Vec<Vec<Value>>,
    /// Theirs, by which each row of the answer is found again.
    hashes: HashSet<u64>,
    /// A value that has none is asked for alone, and its rows are kept under this number instead.
    alone: Option<u64>,
}

impl Question {
    pub fn table(&self) -> &TableName {
        &self.table.name
    }

    /// What to select.
    pub fn columns(&self) -> Vec<&str> {
        self.table.columns.iter().map(|column| column.name.as_str()).collect()
    }

    pub fn search(&self) -> Vec<&str> {
        self.table.searches[self.search].iter().map(|index| self.table.columns[*index].name.as_str()).collect()
    }
}

#[derive(Default)]
pub struct Answers {
    tables: HashMap<TableName, TableAnswers>,
    /// By table, search, and number if it is asked alone.
    questions: BTreeMap<(TableName, usize, Option<u64>), Question>,
    pub rows: usize,
}

#[derive(Default)]
struct TableAnswers {
    /// Each search and its values, with its number if it was asked alone.
    asked: HashMap<(usize, Vec<Value>), Option<u64>>,
    by_hash: RowIndex,
    alone: HashMap<u64, Vec<Vec<Value>>>,
}

impl Answers {
    /// The snapshot's rows that may have these values. `None` if it has to be asked first.
    pub(super) fn find(
        &mut self,
        table: &Arc<TrackedTable>,
        search: usize,
        values: Vec<Value>,
    ) -> Option<Vec<Vec<Value>>> {
        let hash = table.hash(search, &values);
        let answers = self.tables.entry(table.name.clone()).or_default();
        let asked = (search, values);
        match answers.asked.get(&asked) {
            Some(Some(number)) => return Some(answers.alone.get(number).cloned().unwrap_or_default()),
            Some(None) => return Some(answers.by_hash.find(search, hash).map(|(_, row)| row).collect()),
            None => {}
        }
        let alone = hash.is_none().then_some(answers.asked.len() as u64);
        let new = || Question { table: table.clone(), search, values: Vec::new(), hashes: HashSet::default(), alone };
        let question = self.questions.entry((table.name.clone(), search, alone)).or_insert_with(new);
        question.values.push(asked.1.clone());
        question.hashes.extend(hash);
        answers.asked.insert(asked, alone);
        None
    }

    pub(super) fn has_questions(&self) -> bool {
        !self.questions.is_empty()
    }

    pub(super) fn take_questions(&mut self) -> Vec<Question> {
        std::mem::take(&mut self.questions).into_values().collect()
    }

    /// Takes one row of the answer to a question.
    pub fn learn(&mut self, question: &Question, row: Vec<Value>) -> Result<(), Unanswerable> {
        let Question { table, search, hashes, alone, .. } = question;
        let answers = self.tables.get_mut(&table.name).filter(|_| self.rows < MOST_ROWS).ok_or(Unanswerable)?;
        self.rows += 1;
        if let Some(number) = alone {
            answers.alone.entry(*number).or_default().push(row);
            return Ok(());
        }
        // If MySQL has found it by a comparison that is not ours, it would never be found again.
        let hash = table.hash(*search, &table.values_of(*search, &row));
        if *search != PRIMARY_KEY && hash.is_some_and(|hash| !hashes.contains(&hash)) {
            return Err(Unanswerable);
        }
        answers.by_hash.add(table, [*search].into_iter(), &row, self.rows as Moment);
        Ok(())
    }
}
