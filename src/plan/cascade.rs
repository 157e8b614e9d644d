//! Foreign key cascades, which InnoDB carries out without logging the child rows.

use std::sync::Arc;

use foldhash::HashSet;

use super::past::Outputs;
use super::target::ValueSource;
use super::{CascadeCheck, Fate, Hints, Reason, Work, is_text, names_one_row};
use crate::model::{Form, Pick, Projection, TableName, Value, reads_column, same_column};
use crate::mysql::binlog::{Change, Layout};
use crate::mysql::schema::{ColumnType, ForeignKey, Reaction, Schema, Table};
use crate::rules::{Age, Rule, RuleId, Rules};

/// All that follows from one foreign key when its parent's row changes.
pub struct Cascade {
    /// The parent's columns that the key points to.
    referenced: Vec<ValueSource>,
    row_end: Option<usize>,
    on_delete: Vec<Reach>,
    on_update: Vec<Reach>,
}

impl Cascade {
    /// One for each foreign key to `parent` that reaches a rule.
    pub fn all(parent: &TableName, layout: Option<&Layout>, schema: &Schema, rules: &Rules) -> Vec<Self> {
        let cascade = |(child, key): (&TableName, &ForeignKey)| {
            let names: Vec<_> = key.columns.iter().map(|(_, name)| name.clone()).collect();
            let known: Vec<_> = names.iter().cloned().zip(0..).collect();
            let reaches = |set| {
                let root = Effect { table: parent.clone(), set, nulls: false, known: known.clone() };
                let effects = root.through(child, key, schema).map_or(Vec::new(), |first| first.spread(schema));
                effects.iter().flat_map(|effect| effect.reaches(schema, rules)).collect()
            };
            Self {
                referenced: names.iter().map(|name| ValueSource::column(name, layout)).collect(),
                row_end: layout.and_then(Layout::row_end),
                on_delete: reaches(None),
                on_update: reaches(Some(names.clone())),
            }
        };
        let all = schema.references(parent).map(cascade);
        all.filter(|cascade| !cascade.on_delete.is_empty() || !cascade.on_update.is_empty()).collect()
    }

    pub fn react(&self, rules: &Rules, change: Change, outputs: &mut Outputs) {
        let deleted = change.new.is_none() || self.row_end.is_some_and(|index| change.alters(index));
        if !deleted && !self.referenced.iter().any(|input| input.is_altered_by(change)) {
            return;
        }
        let [old, new] = [change.old, change.new].map(|image| {
            let mut values = vec![Value::default(); self.referenced.len()];
            if let Some(image) = image {
                self.referenced.iter().zip(&mut values).for_each(|(input, value)| input.read(image, value));
            }
            values
        });
        // No child points to a NULL.
        if old.iter().all(|value| value.form != Form::Null) {
            let reaches = if deleted { &self.on_delete } else { &self.on_update };
            reaches.iter().for_each(|reach| reach.add(&rules[reach.rule], &old, &new, outputs));
        }
    }

    /// For a parent's row that cannot be read.
    pub fn react_blindly(&self, rules: &Rules, work: &mut Work) {
        let unknown = vec![Value::default(); self.referenced.len()];
        for reach in self.on_delete.iter().chain(&self.on_update) {
            reach.add(&rules[reach.rule], &unknown, &unknown, &mut Outputs::new(work, None));
        }
    }
}

/// What happens to some rows of one table.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Effect {
    table: TableName,
    /// The columns that are set, or `None` if the rows are deleted.
    set: Option<Vec<String>>,
    nulls: bool,
    /// Columns that equalled one of the referenced columns of the changed row, with that one's index.
    known: Vec<(String, usize)>,
}

impl Effect {
    fn through(&self, child: &TableName, key: &ForeignKey, schema: &Schema) -> Option<Self> {
        let own = |wanted: &dyn Fn(&String) -> bool| {
            key.columns.iter().filter(|(_, parent)| wanted(parent)).map(|(own, _)| own.clone()).collect::<Vec<_>>()
        };
        let followed = self.set.as_ref().map(|set| own(&|parent| set.contains(parent)));
        let reaction = match &followed {
            None => key.on_delete?,
            Some(followed) => key.on_update.filter(|_| !followed.is_empty())?,
        };
        let kind = |table, column| Some(&schema.table(table)?.column(column)?.kind);
        let known = key.columns.iter().filter_map(|(own, parent)| {
            let (_, index) = self.known.iter().find(|(name, _)| name == parent)?;
            spell_alike(kind(child, own)?, kind(&self.table, parent)?).then(|| (own.clone(), *index))
        });
        let nulls = reaction == Reaction::SetNull;
        let set = if nulls { Some(own(&|_| true)) } else { followed };
        Some(Self { table: child.clone(), set, nulls: nulls || self.nulls, known: known.collect() })
    }

    /// This effect and all that it has in turn. There are only so many, so a cycle ends.
    fn spread(self, schema: &Schema) -> Vec<Self> {
        let (mut seen, mut open) = (HashSet::default(), vec![self]);
        while let Some(effect) = open.pop() {
            if seen.insert(effect.clone()) {
                open.extend(
                    schema.references(&effect.table).filter_map(|(child, key)| effect.through(child, key, schema)),
                );
            }
        }
        seen.into_iter().collect()
    }

    fn reaches(&self, schema: &Schema, rules: &Rules) -> Vec<Reach> {
        let Some(table) = schema.table(&self.table) else { return Vec::new() };
        let ids = rules.on(&self.table, schema.case).into_iter();
        ids.filter(|id| self.matters_to(&rules[*id], table)).map(|id| self.reach(id, &rules[id], table)).collect()
    }

    fn matters_to(&self, rule: &Rule, table: &Table) -> bool {
        let is_generated = |name: &str| table.source(name).is_some_and(|(column, _)| column.is_generated);
        let is_set = |name: &str| self.set.iter().flatten().any(|set| reads_column(name, set) || is_generated(name));
        if rule.is_bloom() {
            return rule.inputs().into_iter().any(|name| is_set(name) && (!self.nulls || is_generated(name)));
        }
        self.set.is_none() || rule.columns.is_none() || rule.inputs().into_iter().chain(rule.watched()).any(is_set)
    }

    fn reach(&self, id: RuleId, rule: &Rule, table: &Table) -> Reach {
        let root = |name: &str| self.known.iter().find(|(known, _)| same_column(known, name)).map(|(_, index)| *index);
        let collation = |name: &str| match &table.column(name)?.kind {
            ColumnType::Text { collation, .. } => root(name).map(|_| collation.clone()),
            _ => None,
        };
        let keyed = if rule.lookup.is_some() { &[][..] } else { &rule.key.placeholders };
        let keeps_text: Vec<_> = keyed.iter().flat_map(|it| vec![it.keeps_text(); it.names().len()]).collect();
        let has_field = rule.lookup.is_none() && rule.kind.detail().is_some() && !rule.is_bloom();
        let pick = |(index, name): (usize, &str)| {
            // Text that is hashed, or that is a hash field, cannot be compared as its collation would.
            let hidden = collation(name).is_some() && !keeps_text.get(index).copied().unwrap_or(!has_field);
            match root(name) {
                Some(referenced) if !hidden => Pick::Column(referenced),
                _ => Pick::Constant(rule.table.value_of(name, &self.table).unwrap_or_default()),
            }
        };
        // The trace that a move leaves is a parent's new value, so the column's counterpart must be known.
        let moved = self.set.iter().flatten().find_map(|name| Some((name, root(name)?))).filter(|_| !self.nulls);
        let fate = match &self.set {
            None => Some(Fate::Deleted),
            Some(set) if self.nulls => set.first().cloned().map(Fate::Nulled),
            Some(_) => moved.map(|(name, _)| Fate::Moved(name.clone())),
        };
        let is_text = || keyed.iter().map(|it| is_text(it, table)).collect();
        let cascade_check = fate
            .filter(|_| names_one_row(keyed, table))
            .map(|fate| Arc::new(CascadeCheck { table: self.table.clone(), fate, is_text: is_text() }));
        Reach {
            rule: id,
            inputs: Projection(rule.inputs().into_iter().enumerate().map(pick).collect()),
            collations: keyed.iter().map(|it| collation(&it.name).filter(|_| it.keeps_text())).collect(),
            moves: self.set.is_some() && !self.nulls,
            trace: moved.map(|(_, index)| index),
            cascade_check,
        }
    }
}

/// Whether equal values of the two kinds are spelled the same, a collation aside.
pub(super) fn spell_alike(one: &ColumnType, other: &ColumnType) -> bool {
    let varies = matches!(
        one,
        ColumnType::Enum(_)
            | ColumnType::Set(_)
            | ColumnType::DateTime { .. }
            | ColumnType::Timestamp { .. }
            | ColumnType::Time { .. }
    );
    !varies && one.shape() == other.shape()
}

/// One rule on one table that a cascade reaches.
struct Reach {
    rule: RuleId,
    /// Makes the rule's inputs from the parent's referenced columns.
    inputs: Projection,
    collations: Vec<Option<Arc<str>>>,
    /// The rows take the parent's new values.
    moves: bool,
    /// The referenced column whose new value shows that a row was moved.
    trace: Option<usize>,
    cascade_check: Option<Arc<CascadeCheck>>,
}

impl Reach {
    fn add(&self, rule: &Rule, old: &[Value], new: &[Value], outputs: &mut Outputs) {
        let moved_to = self.trace.map(|index| &new[index]);
        let cascade_check = self.cascade_check.as_ref().filter(|_| moved_to.is_none_or(Value::is_spelled));
        for (parent, age) in [(old, Age::Old)].into_iter().chain(self.moves.then_some((new, Age::New))) {
            let values = self.inputs.apply(parent);
            let is_known = values.iter().all(|value| value.form != Form::Unknown);
            let is_collated = self.collations.iter().any(Option::is_some);
            if is_known && is_collated {
                // The application may have spelled the key as the parent does, which no child need do.
                outputs.work.add_row(self.rule, rule, &values, age, Reason::Cascade);
            }
            let work = outputs.for_cascade(is_known && !is_collated);
            if rule.lookup.is_some() {
                work.add_row(self.rule, rule, &values, age, Reason::Cascade);
            } else {
                let (cascade_check, moved_to) = (cascade_check.cloned(), moved_to.cloned());
                let hints = Hints { collations: &self.collations, cascade_check, moved_to, ..Hints::default() };
                work.add(self.rule, rule, &values, Reason::Cascade, hints);
            }
        }
    }
}
