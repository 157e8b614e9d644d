//! How the rules fit the schema: the shapes of their keys, and which of them cannot be kept as written.

use std::collections::BTreeSet;

use crate::model::{Shape, TableName};
use crate::mysql::schema::Schema;
use crate::rules::{KeyShapes, RuleId, Rules};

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
        let shape = |column: &str| match name.value_of(column) {
            Some(value) => Some(Shape::OneOf([String::from_utf8_lossy(&value.bytes).into_owned()].into())),
            None => table?.column(column)?.kind.shape(),
        };
        for id in rules.on(name, schema.case) {
            let rule = &rules[id];
            for (index, placeholder) in rule.key.placeholders.iter().enumerate() {
                let comes_from_lookup = rule.lookup.is_some() && placeholder.is_column();
                if !comes_from_lookup && let Some(shape) = shape(&placeholder.name) {
                    self.shapes.add(id, index, &shape);
                }
            }
            let is_complete = match table {
                Some(table) => {
                    rule.inputs().into_iter().all(|input| shape(input).is_some())
                        && rule.watched().all(|column| table.column(column).is_some())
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
