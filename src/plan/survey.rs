//! What the schema says about the rules: the shapes of their keys, and which have lost a column.

use std::collections::{BTreeMap, BTreeSet};

use super::name_value;
use crate::mysql::ResultColumn;
use crate::mysql::schema::Schema;
use crate::rules::{Rule, RuleId, Rules, Shape, Shapes, TableName};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    /// For each rule. Past shapes stay, since keys from before a change of type are still cached.
    pub shapes: Vec<Shapes>,
    broken: BTreeSet<(TableName, RuleId)>,
    /// Rules whose rows can change without the log telling.
    blind: BTreeSet<(TableName, RuleId)>,
    /// Rules whose sweep has spared a key that may be no cache.
    pub spared: BTreeSet<RuleId>,
    /// Bloom filters that a daemon of another name keeps too.
    contested: BTreeSet<RuleId>,
    /// Rises whenever the shapes may have changed.
    pub version: u64,
}

impl Survey {
    pub fn of(rules: &Rules, schema: &Schema) -> Self {
        let shapes = rules.iter().map(|rule| vec![BTreeSet::new(); rule.key.placeholders.len()]).collect();
        let mut survey = Self { shapes, ..Self::default() };
        let named = rules.iter().filter_map(|rule| rule.table.exact()).map(|name| schema.case.fold(name.clone()));
        let tables: BTreeSet<_> = named.chain(schema.tables().map(|(name, _)| name.clone())).collect();
        tables.iter().for_each(|table| survey.take_up(table, rules, schema));
        survey
    }

    /// Adds what the schema now says of one table.
    pub fn take_up(&mut self, name: &TableName, rules: &Rules, schema: &Schema) {
        self.version += 1;
        let table = schema.table(name);
        let shape = |column: &str| match name_value(column, name) {
            Some(value) => Some(Shape::OneOf([String::from_utf8_lossy(&value.bytes).into_owned()].into())),
            None => table?.column(column)?.kind.shape(),
        };
        for id in rules.on(name, schema.case) {
            let rule = &rules[id];
            for (placeholder, shapes) in rule.key.placeholders.iter().zip(&mut self.shapes[id]) {
                if rule.lookup.is_none() || !placeholder.is_column() {
                    shape(&placeholder.name).into_iter().for_each(|shape| add_shape(shapes, shape));
                }
            }
            let is_whole = table.map_or(rule.table.exact().is_none(), |table| {
                rule.inputs().into_iter().all(|input| shape(input).is_some())
                    && rule.watched().all(|it| table.column(it).is_some())
            });
            if is_whole {
                self.broken.remove(&(name.clone(), id))
            } else {
                self.broken.insert((name.clone(), id))
            };
            if schema.blind_spot(name).is_some() {
                self.blind.insert((name.clone(), id))
            } else {
                self.blind.remove(&(name.clone(), id))
            };
        }
    }

    /// Adds the shapes of a lookup's result, which gives the key's columns.
    pub fn take_up_result(&mut self, id: RuleId, rule: &Rule, columns: &[ResultColumn]) {
        for (placeholder, shapes) in rule.key.placeholders.iter().zip(&mut self.shapes[id]) {
            let column = ResultColumn::position(columns, &placeholder.name);
            self.version += u64::from(column.is_some_and(|index| shapes.insert(columns[index].shape.clone())));
        }
    }

    pub fn remember(&mut self, rule: RuleId, past: &Shapes) {
        for (shapes, past) in self.shapes[rule].iter_mut().zip(past) {
            past.iter().for_each(|shape| add_shape(shapes, shape.clone()));
        }
    }

    /// As the checkpoint stores them.
    pub fn shapes_by_fingerprint(&self, rules: &Rules) -> BTreeMap<String, Shapes> {
        rules.iter().map(|rule| rule.fingerprint.clone()).zip(self.shapes.iter().cloned()).collect()
    }

    /// Forgets past shapes, wherever `current` has one.
    pub fn narrow_to(&mut self, current: Self) {
        self.version += 1;
        for (shapes, current) in self.shapes.iter_mut().flatten().zip(current.shapes.into_iter().flatten()) {
            if !current.is_empty() {
                *shapes = current;
            }
        }
    }

    /// Whether that is news.
    pub fn set_contested(&mut self, rule: RuleId, is_contested: bool) -> bool {
        if is_contested { self.contested.insert(rule) } else { self.contested.remove(&rule) }
    }

    pub fn broken(&self) -> impl Iterator<Item = RuleId> {
        self.incomplete().chain(self.blind()).chain(self.contested.iter().chain(&self.spared).copied())
    }

    /// Rules that have lost their table or a column.
    pub fn incomplete(&self) -> impl Iterator<Item = RuleId> {
        self.broken.iter().map(|(_, rule)| *rule)
    }

    pub fn blind(&self) -> impl Iterator<Item = RuleId> {
        self.blind.iter().map(|(_, rule)| *rule)
    }
}

/// Lists of labels are joined, so that a thousand tables make one shape.
fn add_shape(shapes: &mut BTreeSet<Shape>, mut shape: Shape) {
    if let Shape::OneOf(labels) = &mut shape {
        for known in shapes.extract_if(.., |known| matches!(known, Shape::OneOf(_))) {
            let Shape::OneOf(mut known) = known else { continue };
            known.extend(std::mem::take(labels));
            *labels = known;
        }
    }
    shapes.insert(shape);
}
