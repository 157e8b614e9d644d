//! What a cascade does to the rows that it reaches.

use std::sync::Arc;

use foldhash::HashMap;

use super::tracked::{Child, TrackedTable};
use super::{History, Moment, Unanswerable};
use crate::model::{Form, Value};
use crate::mysql::schema::Reaction;

/// What a parent's change does through one foreign key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Effect {
    /// The children have these values.
    pub old: Vec<Value>,
    /// They get these, or are deleted.
    pub new: Option<Vec<Value>>,
}

impl Effect {
    pub fn on(child: &Child, before: &[Value], after: Option<&[Value]>) -> Result<Option<Self>, Unanswerable> {
        let Some(reaction) = (if after.is_some() { child.on_update } else { child.on_delete }) else { return Ok(None) };
        let referenced = child.referenced.as_ref().ok_or(Unanswerable)?;
        let pick = |row: &[Value]| referenced.iter().map(|index| row[*index].clone()).collect::<Vec<_>>();
        let (old, new) = (pick(before), after.map(pick));
        let is_unchanged = |new: &Vec<Value>| old.iter().zip(new).all(|(old, new)| is_same(old, new));
        // No child points to a NULL.
        if old.iter().any(|value| value.form == Form::Null) || new.as_ref().is_some_and(is_unchanged) {
            return Ok(None);
        }
        let new = if reaction == Reaction::SetNull { Some(vec![Value::NULL; old.len()]) } else { new };
        Ok(Some(Self { old, new }))
    }
}

fn is_same(one: &Value, other: &Value) -> bool {
    one.is_spelled() && other.is_spelled() && one.bytes == other.bytes
}

/// The row once a cascade has set the columns of this search, where the parent's have changed from `old` to `new`.
pub fn moved(table: &TrackedTable, search: usize, row: &[Value], old: &[Value], new: &[Value]) -> Vec<Value> {
    let kept = table
        .columns
        .iter()
        .zip(row)
        .map(|(column, value)| if column.follows_cascades { Value::default() } else { value.clone() });
    let mut row: Vec<_> = kept.collect();
    // In the others the child keeps its own spelling.
    let changed = table.searches[search].iter().zip(old.iter().zip(new)).filter(|(_, (old, new))| !is_same(old, new));
    for (index, (_, value)) in changed {
        row[*index] = value.clone();
        while row[*index].bytes.pop_if(|last| table.columns[*index].is_padded && *last == b' ').is_some() {}
    }
    row
}

/// The rows that one cascade has reached, whose earlier versions are void if there is no doubt that it did.
pub struct Reached {
    pub count: usize,
    /// When the cascade began. `None` while it is only being tried.
    began: Option<Moment>,
    /// By its table's address and its primary key, each row's table and whether it is deleted.
    rows: HashMap<(usize, Vec<u8>), (Arc<TrackedTable>, bool)>,
    is_sure: bool,
}

impl Reached {
    pub fn new(history: &mut History, in_earnest: bool) -> Self {
        Self { count: 0, began: in_earnest.then(|| history.tick()), rows: HashMap::default(), is_sure: true }
    }

    pub fn add(&mut self, table: &Arc<TrackedTable>, row: &[Value], effect: &Effect, search: usize) {
        self.count += 1;
        if self.began.is_none() {
            return;
        }
        // Only MySQL knows whether another spelling is equal.
        let is_equal = |(index, wanted): (&usize, &Value)| is_same(&row[*index], wanted);
        self.is_sure &= table.searches[search].iter().zip(&effect.old).all(is_equal);
        let is_deleted = effect.new.is_none();
        self.is_sure &= match table.primary_key(row) {
            // Two ways to one row may have been taken in either order.
            Some(key) => {
                let earlier = self.rows.insert((Arc::as_ptr(table).addr(), key), (table.clone(), is_deleted));
                earlier.is_none_or(|(_, was_deleted)| was_deleted && is_deleted)
            }
            // Its versions are never voided, so this may be a false one.
            None => table.children.is_empty(),
        };
    }

    /// Unless it `is_whole`, the cascade will be followed again.
    pub fn finish(self, history: &mut History, since: Moment, is_whole: bool) {
        let Some(began) = self.began else { return };
        if self.count == 0 {
            return;
        }
        if !self.is_sure || !is_whole || !history.is_sure(since) {
            return history.note_unsure();
        }
        for ((_, key), (table, _)) in self.rows {
            history.replace(&table, key, began);
        }
    }
}
