//! How the rules fit the schema: the shapes of their keys, and which of them cannot be kept as written.

use std::collections::BTreeSet;

use crate::model::{Shape, TableName};
use crate::mysql::schema::{Schema, Table};
use crate::rules::{KeyShapes, Placeholder, RuleId, Rules, TablePattern};

#[derive(Debug, Clone)]
pub struct RuleFit {
    pub shapes: KeyShapes,
    incomplete: BTreeSet<(TableName, RuleId)>,
    blind: BTreeSet<(TableName, RuleId)>,
}

impl RuleFit {
    pub fn of(rules: &Rules, schema: &Schema) -> Self {
        let mut fit = Self { shapes: KeyShapes::unknown(rules), incomplete: BTreeSet::new(), blind: BTreeSet::new() };
        let named = rules.iter().filter_map(|rule| rule.table.exact()).map(|name| schema.case.fold(name.clone()));
        let tables: BTreeSet<_> = named.chain(schema.tables().map(|(name, _)| name.clone())).collect();
        for table in &tables {
            fit.update(table, rules, schema);
        }
        fit
    }

    /// Adds what the schema now says of one table. Its earlier shapes stay.
    pub fn update(&mut self, name: &TableName, rules: &Rules, schema: &Schema) {
        let table = schema.table(name);
        for id in rules.on(name, schema.case) {
            let rule = &rules[id];
            let constant = |input: &str| rule.table.value_of(input, name);
            for (index, placeholder) in rule.key.placeholders.iter().enumerate() {
                let own_table = table.filter(|_| rule.lookup.is_none());
                if let Some(shape) = shape_in(placeholder, (&rule.table, name), own_table) {
                    self.shapes.add(id, index, &shape);
                }
            }
            let is_complete = match table {
                Some(table) => {
                    rule.inputs().into_iter().all(|input| constant(input).is_some() || table.shape_of(input).is_some())
                        && rule.watched().all(|column| table.source(column).is_some())
                }
                None => rule.table.exact().is_none(),
            };
            let pair = (name.clone(), id);
            self.incomplete.remove(&pair);
            self.blind.remove(&pair);
            if !is_complete {
                self.incomplete.insert(pair.clone());
            }
            if schema.blind_spot(name).is_some() {
                self.blind.insert(pair);
            }
        }
    }

    /// Rules that have lost their table or a column.
    pub fn incomplete(&self) -> BTreeSet<RuleId> {
        self.incomplete.iter().map(|(_, rule)| *rule).collect()
    }

    /// Rules whose rows can change without the log telling.
    pub fn blind(&self) -> BTreeSet<RuleId> {
        self.blind.iter().map(|(_, rule)| *rule).collect()
    }
}

/// The shape of a placeholder's values in one table, before its filters.
pub fn shape_in(
    placeholder: &Placeholder,
    (pattern, name): (&TablePattern, &TableName),
    table: Option<&Table>,
) -> Option<Shape> {
    match placeholder.names().into_iter().map(|it| pattern.value_of(it, name)).collect::<Option<Vec<_>>>() {
        Some(values) => Some(Shape::OneOf([String::from_utf8_lossy(&placeholder.unfiltered(&values)).into()].into())),
        None => table?.shape_of(&placeholder.name),
    }
}
