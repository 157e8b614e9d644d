//! Fills in the names of a template from a row: a column's value, or a constant such as the table's name.

use super::{TableName, Value, same_column};

#[derive(Debug, Clone, PartialEq)]
pub enum Pick {
    /// The row's value at this index.
    Column(usize),
    Constant(Value),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Projection(pub Vec<Pick>);

impl Projection {
    /// For rows of `table` that have these `columns`. Fails with the first name that is neither one of them nor an `@` name.
    pub fn new<'a>(names: &[&'a str], columns: &[impl AsRef<str>], table: &TableName) -> Result<Self, &'a str> {
        let mut picks = Vec::new();
        for name in names {
            let column = columns.iter().position(|column| same_column(column.as_ref(), name));
            picks.push(match (column, table.value_of(name)) {
                (Some(index), _) => Pick::Column(index),
                (None, Some(value)) => Pick::Constant(value),
                (None, None) => return Err(name),
            });
        }
        Ok(Self(picks))
    }

    pub fn apply(&self, row: &[Value]) -> Vec<Value> {
        let value = |pick: &Pick| match pick {
            Pick::Column(index) => row[*index].clone(),
            Pick::Constant(value) => value.clone(),
        };
        self.0.iter().map(value).collect()
    }
}
