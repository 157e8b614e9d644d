//! Fills in the names of a template from a row: a column's value, or a constant such as the table's name.

use super::{Value, readings, same_column};

#[derive(Debug, Clone, PartialEq)]
pub enum Pick {
    /// The row's value at this index.
    Column(usize),
    /// What is at this path in that value's JSON.
    Member(usize, String),
    Constant(Value),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Projection(pub Vec<Pick>);

impl Projection {
    /// For rows that have these `columns`. Fails with the first name that neither they nor `constant` give.
    pub fn new<'a>(
        names: &[&'a str],
        columns: &[impl AsRef<str>],
        constant: impl Fn(&str) -> Option<Value>,
    ) -> Result<Self, &'a str> {
        let from_row = |(column, path): (&str, Option<&str>)| {
            let index = columns.iter().position(|it| same_column(it.as_ref(), column))?;
            Some(path.map_or(Pick::Column(index), |path| Pick::Member(index, path.into())))
        };
        let pick = |name: &&'a str| {
            readings(name).find_map(from_row).or_else(|| constant(name).map(Pick::Constant)).ok_or(*name)
        };
        names.iter().map(pick).collect::<Result<_, _>>().map(Self)
    }

    pub fn apply(&self, row: &[Value]) -> Vec<Value> {
        let value = |pick: &Pick| match pick {
            Pick::Column(index) => row[*index].clone(),
            Pick::Member(index, path) => row[*index].member(path),
            Pick::Constant(value) => value.clone(),
        };
        self.0.iter().map(value).collect()
    }
}
