//! Works out the exact keys of a batch of changes, from the [`History`] and from a snapshot's answers.
//!
//! A snapshot never changes, so it can be asked in any order. The rows are first walked to gather questions, level by
//! level of their cascades, and then once more in earnest.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use super::answers::{Answers, MOST_ROWS, Question, Unanswerable};
use super::effect::{Effect, Reached, moved};
use super::recorder::RowChange;
use super::tracked::{Child, PRIMARY_KEY, TrackedRule, TrackedTable, TrackedTables};
use super::{Changes, History, Moment};
use crate::model::{Form, Value};
use crate::plan::{Reason, Work};
use crate::rules::{Age, Rules};

/// The most rows that one [`Replay::advance`] walks. The same ones may be reached again and again.
const MOST_WALKED: usize = 4 * MOST_ROWS;
/// Questions are gathered for no more changes than this, so that one large cascade does not fail its neighbours' too.
const CHANGES_AT_ONCE: usize = 2000;

pub struct Replay {
    rules: Arc<Rules>,
    tracked: Arc<TrackedTables>,
    changes: VecDeque<RowChange>,
    /// When the snapshot was begun.
    since: Moment,
    pub answers: Answers,
    walked: usize,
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
            answers: Answers::default(),
            walked: 0,
            works: Vec::new(),
        }
    }

    /// About the most rows that the next [`Self::advance`] may have to walk.
    pub fn size(&self, history: &History) -> usize {
        let searches =
            |change: &&RowChange| change.cascades() || change.old.iter().flatten().any(|it| it.form == Form::Unknown);
        self.changes.len()
            + self.changes.iter().take(CHANGES_AT_ONCE).filter(searches).count() * (self.answers.rows + history.size())
    }

    /// Goes on as far as it can. Returns what the snapshot must be asked first, or nothing when it is done.
    pub fn advance(&mut self, history: &mut History) -> Result<Vec<Question>, Unanswerable> {
        self.walked = 0;
        while !self.changes.is_empty() {
            let changes = std::mem::take(&mut self.changes);
            let count = changes.len().min(CHANGES_AT_ONCE);
            let gathered = changes.range(..count).try_for_each(|change| self.walk(change, history, false));
            self.changes = changes;
            gathered?;
            for _ in 0..count {
                let Some(change) = self.changes.pop_front_if(|_| !self.answers.has_questions()) else { break };
                let walked = self.walk(&change, history, true);
                if walked.is_err() || self.answers.has_questions() {
                    self.changes.push_front(change);
                }
                walked?;
            }
            if self.answers.has_questions() {
                return Ok(self.answers.take_questions());
            }
            self.answers = Answers::default();
        }
        Ok(Vec::new())
    }

    /// Tells the history what it can of the changes that are left, without the snapshot.
    pub fn give_up(self, history: &mut History) {
        for change in &self.changes {
            let RowChange { table, old, new, .. } = change;
            let unknown = vec![Value::default(); table.columns.len()];
            let before = old.as_ref().filter(|_| !change.may_be_replace).unwrap_or(&unknown);
            let after = new.as_ref().map(|new| overlaid(before, new));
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
            None => vec![self.defaults(table, history)],
        };
        let mut afters = Vec::new();
        let mut steps = Vec::new();
        for before in befores {
            let after = new.as_ref().map(|new| overlaid(&before, new));
            let replacement =
                new.as_ref().filter(|_| change.may_be_replace).map(|new| overlaid(&self.defaults(table, history), new));
            for after in [after.clone()].into_iter().chain(replacement.map(Some)) {
                for rule in table.rules.iter().filter(|rule| in_earnest && doubts.rules.contains(&rule.id)) {
                    self.react(rule, old.as_ref().map(|_| &before[..]), after.as_deref(), Reason::PartialImage);
                }
                afters.extend(after.filter(|after| !afters.contains(after)));
            }
            if cascades {
                steps.push((table.clone(), before, after));
            }
        }
        if in_earnest && change.cascades() && steps.len() != 1 {
            history.note_unsure();
        }
        self.cascade(steps, history, in_earnest, doubts.cascades)?;
        if in_earnest && !self.answers.has_questions() {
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
                    let changed =
                        effect.new.as_ref().map(|values| moved(&table, child.search, &row, &effect.old, values));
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
        reached.finish(history, self.since, !self.answers.has_questions());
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
        if !history.is_whole(&table.name, self.since)
            || !table.can_ask_for(search, &values)
            || self.walked > MOST_WALKED
        {
            return Err(Unanswerable);
        }
        let hash = table.hash(search, &values);
        let Some(in_snapshot) = self.answers.find(table, search, values) else { return Ok(None) };
        let rows = history.find(table, (search, hash), in_snapshot.into_iter(), self.since);
        self.walked += rows.len();
        Ok(Some(rows))
    }

    /// A schema that was read after the snapshot was begun may show a later default.
    fn defaults(&self, table: &TrackedTable, history: &History) -> Vec<Value> {
        let is_known = history.is_whole(&table.name, self.since);
        table.columns.iter().map(|column| if is_known { column.default.clone() } else { Value::default() }).collect()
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
fn remember(
    RowChange { table, old, new, may_be_replace, .. }: &RowChange,
    afters: &[Vec<Value>],
    history: &mut History,
) {
    let is_unchanged =
        old.is_some() && !may_be_replace && new.as_ref().is_some_and(|new| new.iter().all(Option::is_none));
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
