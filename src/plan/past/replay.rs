//! Works out the exact keys of a batch of changes, from the [`History`] and from a snapshot's answers.
//!
//! A snapshot never changes, so it can be asked in any order. The rows are first walked to gather questions, level by
//! level of their cascades, and then once more in earnest.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::effect::{Effect, Reached, moved};
use super::history::{Moment, RowIndex};
use super::recorder::RowChange;
use super::tracked::{Child, PRIMARY_KEY, TrackedRule, TrackedTable, TrackedTables};
use super::{Changes, History};
use crate::model::{Form, TableName, Value};
use crate::plan::{Reason, Work};
use crate::rules::{Age, Rules};

/// The most rows that are held from the snapshot, or that one change may reach.
const MOST_ROWS: usize = 250_000;
/// Questions are gathered for no more changes than this, so that one large cascade does not fail its neighbours' too.
const CHANGES_AT_ONCE: usize = 2000;

/// The past does not have the answer, or it is too large.
#[derive(Debug)]
pub struct Unanswerable;

/// Asks for the rows that have any of these `values` in the `search` columns.
pub struct Question {
    table: Arc<TrackedTable>,
    search: usize,
    pub values: Vec<Vec<Value>>,
    hashes: HashSet<Option<u64>>,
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

pub struct Replay {
    rules: Arc<Rules>,
    tracked: Arc<TrackedTables>,
    changes: VecDeque<RowChange>,
    /// When the snapshot was begun.
    since: Moment,
    /// What the snapshot has been asked, and has answered.
    asked: HashMap<TableName, HashSet<(usize, Vec<Value>)>>,
    answers: HashMap<TableName, RowIndex>,
    answered_rows: usize,
    questions: BTreeMap<(TableName, usize), Question>,
    /// Each is of a size to be sent at once.
    pub works: Vec<Work>,
}

/// A row before a change, and after it unless it is deleted.
type Step = (Arc<TrackedTable>, Vec<Value>, Option<Vec<Value>>);

impl Replay {
    /// Takes the batch's rows.
    pub fn new(rules: Arc<Rules>, changes: &mut Changes, since: Moment) -> Self {
        Self {
            rules,
            tracked: changes.tracked.clone(),
            changes: std::mem::take(&mut changes.rows).into(),
            since,
            asked: HashMap::default(),
            answers: HashMap::default(),
            answered_rows: 0,
            questions: BTreeMap::new(),
            works: Vec::new(),
        }
    }

    /// Roughly how many rows the next [`Self::advance`] has to walk.
    pub fn size(&self) -> usize {
        self.answered_rows + self.changes.len()
    }

    /// Goes on as far as it can. Returns what the snapshot must be asked first, or nothing when it is done.
    pub fn advance(&mut self, history: &mut History) -> Result<Vec<Question>, Unanswerable> {
        while !self.changes.is_empty() {
            let changes = std::mem::take(&mut self.changes);
            let count = changes.len().min(CHANGES_AT_ONCE);
            let gathered = changes.range(..count).try_for_each(|change| self.walk(change, history, false));
            self.changes = changes;
            gathered?;
            for _ in 0..count {
                let Some(change) = self.changes.pop_front_if(|_| self.questions.is_empty()) else { break };
                let walked = self.walk(&change, history, true);
                if walked.is_err() || !self.questions.is_empty() {
                    self.changes.push_front(change);
                }
                walked?;
            }
            if !self.questions.is_empty() {
                return Ok(std::mem::take(&mut self.questions).into_values().collect());
            }
            (self.asked, self.answers, self.answered_rows) = Default::default();
        }
        Ok(Vec::new())
    }

    /// Takes one row of the answer to a question.
    pub fn learn(&mut self, question: &Question, row: &[Value]) -> Result<(), Unanswerable> {
        let Question { table, search, hashes, .. } = question;
        let hash = table.hash(*search, &table.values_of(*search, row));
        // MySQL has found it by a comparison that is not ours, so it would never be found again.
        let is_foreign = hash.is_some() && !hashes.contains(&hash) && !hashes.contains(&None) && *search != PRIMARY_KEY;
        self.answered_rows += 1;
        if is_foreign || self.answered_rows > MOST_ROWS {
            return Err(Unanswerable);
        }
        let answers = self.answers.entry(table.name.clone()).or_default();
        answers.add(table, [*search].into_iter(), row, self.answered_rows as Moment);
        Ok(())
    }

    /// Tells the history what it can of the changes that are left, without the snapshot.
    pub fn give_up(self, history: &mut History) {
        for change in &self.changes {
            let RowChange { table, old, new, .. } = change;
            let unknown = vec![Value::default(); table.columns.len()];
            let after = new.as_ref().map(|new| overlaid(old.as_ref().unwrap_or(&unknown), new));
            remember(change, after.as_slice(), history);
            if change.cascades() {
                history.note_unsure();
            }
            // Rows that a cascade has only deleted may as well stay.
            if change.cascades() && (new.is_some() || table.sets_null) {
                history.lose_descendants(&table.name, &self.tracked);
            }
        }
    }

    /// Follows one change to all the rows that it reaches. Unless it is `in_earnest`, that only gathers questions.
    fn walk(&mut self, change: &RowChange, history: &mut History, in_earnest: bool) -> Result<(), Unanswerable> {
        let RowChange { table, old, new, doubts, .. } = change;
        let cascades = change.cascades() && (doubts.cascades || new.is_some() || table.sets_null);
        let befores = match old {
            Some(old) if new.is_none() && !cascades && doubts.rules.is_empty() => vec![old.clone()],
            Some(old) => self.complete(table, old, history)?,
            None => vec![table.columns.iter().map(|column| column.default.clone()).collect()],
        };
        let mut afters = Vec::new();
        let mut steps = Vec::new();
        for before in befores {
            let after = new.as_ref().map(|new| overlaid(&before, new));
            for rule in table.rules.iter().filter(|rule| in_earnest && doubts.rules.contains(&rule.id)) {
                self.react(rule, old.as_ref().map(|_| &before[..]), after.as_deref(), Reason::PartialImage);
            }
            afters.extend(after.clone());
            if cascades {
                steps.push((table.clone(), before, after));
            }
        }
        if in_earnest && change.cascades() && steps.len() != 1 {
            history.note_unsure();
        }
        self.cascade(steps, history, in_earnest, doubts.cascades)?;
        if in_earnest && self.questions.is_empty() {
            remember(change, &afters, history);
        }
        Ok(())
    }

    /// The versions of a row whose old image may lack columns.
    fn complete(
        &mut self,
        table: &Arc<TrackedTable>,
        image: &[Value],
        history: &History,
    ) -> Result<Vec<Vec<Value>>, Unanswerable> {
        let key = table.values_of(PRIMARY_KEY, image);
        if key.is_empty() || image.iter().all(|value| value.form != Form::Unknown) {
            return Ok(vec![image.to_vec()]);
        }
        let Some(mut versions) = self.find(table, PRIMARY_KEY, key, history)? else { return Ok(Vec::new()) };
        if versions.is_empty() {
            versions.push(image.to_vec());
        }
        let logged: Vec<_> = image.iter().map(|value| (value.form != Form::Unknown).then(|| value.clone())).collect();
        Ok(versions.iter().map(|version| overlaid(version, &logged)).collect())
    }

    fn cascade(
        &mut self,
        mut steps: Vec<Step>,
        history: &mut History,
        in_earnest: bool,
        reacts: bool,
    ) -> Result<(), Unanswerable> {
        if steps.is_empty() {
            return Ok(());
        }
        let mut seen = HashSet::default();
        let mut reached = Reached::new(history, in_earnest);
        while let Some((parent, before, after)) = steps.pop() {
            for child in &parent.children {
                let Some(effect) = Effect::on(child, &before, after.as_deref())? else { continue };
                // Foreign keys can form a cycle.
                if !seen.insert((std::ptr::from_ref(child), effect.clone())) {
                    continue;
                }
                let table = self.tracked.tables.get(&child.table).ok_or(Unanswerable)?.clone();
                for row in self.find(&table, child.search, effect.old.clone(), history)?.unwrap_or_default() {
                    let changed = effect.new.as_ref().map(|values| moved(&table, child.search, &row, values));
                    let sees = |rule: &&TrackedRule| changed.is_none() || rule.sees_search[child.search];
                    for rule in table.rules.iter().filter(|_| in_earnest && reacts).filter(sees) {
                        self.react(rule, Some(&row), changed.as_deref(), Reason::Cascade);
                    }
                    if let Some(changed) = changed.as_ref().filter(|_| in_earnest) {
                        history.add(&table, changed);
                    }
                    reached.add(&table, &row, &effect, child.search);
                    if !table.children.is_empty() {
                        steps.push((table.clone(), row, changed));
                    }
                }
                if reached.count > MOST_ROWS {
                    return Err(Unanswerable);
                }
            }
        }
        reached.finish(history, self.since, self.questions.is_empty());
        Ok(())
    }

    /// The versions of rows that may have these values. `None` if the snapshot has to be asked first.
    fn find(
        &mut self,
        table: &Arc<TrackedTable>,
        search: usize,
        values: Vec<Value>,
        history: &History,
    ) -> Result<Option<Vec<Vec<Value>>>, Unanswerable> {
        if !history.is_whole(&table.name, self.since) || !values.iter().all(Value::is_spelled) {
            return Err(Unanswerable);
        }
        let hash = table.hash(search, &values);
        let asked = (search, values);
        if !self.asked.get(&table.name).is_some_and(|all| all.contains(&asked)) {
            let new = || Question { table: table.clone(), search, values: Vec::new(), hashes: HashSet::default() };
            let question = self.questions.entry((table.name.clone(), search)).or_insert_with(new);
            question.values.push(asked.1.clone());
            question.hashes.insert(hash);
            self.asked.entry(table.name.clone()).or_default().insert(asked);
            return Ok(None);
        }
        let in_snapshot = self.answers.get(&table.name).into_iter().flat_map(|answers| answers.find(search, hash));
        Ok(Some(history.find(table, (search, hash), in_snapshot.map(|(_, row)| row), self.since)))
    }

    fn react(&mut self, tracked: &TrackedRule, before: Option<&[Value]>, after: Option<&[Value]>, reason: Reason) {
        let rule = &self.rules[tracked.id];
        let holds =
            |row: &[Value]| rule.when.iter().zip(tracked.when.apply(row)).all(|(when, value)| when.holds(&value));
        if !before.into_iter().chain(after).any(holds) {
            return;
        }
        if self.works.last().is_none_or(Work::is_full) {
            self.works.push(Work::default());
        }
        let Some(work) = self.works.last_mut() else { return };
        let [old, new] = [before, after].map(|row| row.map(|row| tracked.inputs.apply(row)));
        // A Bloom filter only ever gains items.
        if let Some(old) = old.filter(|old| Some(old) != new.as_ref() && !rule.is_bloom()) {
            work.add_row(tracked.id, rule, &old, Age::Old, reason);
        }
        if let Some(new) = new {
            work.add_row(tracked.id, rule, &new, Age::New, reason);
        }
    }
}

impl RowChange {
    /// Whether it may have changed rows of other tables.
    fn cascades(&self) -> bool {
        let follows = |child: &Child| match &self.new {
            None => child.on_delete.is_some(),
            Some(new) => {
                child.on_update.is_some()
                    && child.referenced.as_ref().is_none_or(|all| all.iter().any(|it| new[*it].is_some()))
            }
        };
        self.may_cascade && self.table.children.iter().any(follows)
    }
}

fn overlaid(row: &[Value], values: &[Option<Value>]) -> Vec<Value> {
    row.iter().zip(values).map(|(old, new)| new.as_ref().unwrap_or(old).clone()).collect()
}

/// Tells the history of a logged change, after which the row has these versions.
fn remember(RowChange { table, old, new, .. }: &RowChange, afters: &[Vec<Value>], history: &mut History) {
    let is_unchanged = old.is_some() && new.as_ref().is_some_and(|new| new.iter().all(Option::is_none));
    if is_unchanged || !table.keeps_rows() {
        return;
    }
    // An update whose row has several versions leaves as many, and one whose key is unknown leaves the old.
    if afters.len() > 1
        || old.iter().chain(afters).flat_map(|row| table.values_of(PRIMARY_KEY, row)).any(|it| !it.is_spelled())
    {
        history.note_unsure();
    }
    let now = history.tick();
    for key in old.iter().chain(afters).filter_map(|row| table.primary_key(row)) {
        history.replace(table, key, now);
    }
    for row in afters {
        history.add(table, row);
    }
}
