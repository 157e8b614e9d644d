//! From a row to what a rule makes of it, by the daemon's own planning.

use std::fmt;

use crate::error::Result;
use crate::jobs::lookup;
use crate::model::{TableName, Value, printable, unpack};
use crate::mysql::{Connection, results};
use crate::plan::{Reason, Work};
use crate::rules::{Age, Invalidation, Part, Rule, RuleId, TablePattern};
use crate::sql::quote_name;

/// A key, or a `match` rule's pattern.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub key: Vec<u8>,
    /// A hash's field, a Bloom filter's item, or a key that a set lists.
    pub detail: Option<Vec<u8>>,
}

impl fmt::Display for RowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.key))?;
        self.detail.iter().try_for_each(|detail| write!(f, " [{}]", printable(detail)))
    }
}

impl RowKey {
    /// What makes it fresh. A filter that lacks one row may lack more, so it goes whole and the daemon builds it anew.
    pub fn invalidation(&self, rule: &Rule) -> Invalidation<'_> {
        match &self.detail {
            Some(key) if rule.lists_keys() => Invalidation::Delete { key },
            Some(field) if !rule.is_bloom() => Invalidation::DeleteField { key: &self.key, field },
            _ => rule.kind.for_key(&self.key),
        }
    }

    /// All that `work` is after, each once.
    pub fn all(rule: &Rule, work: &Work) -> Vec<Self> {
        let mut targets = Vec::new();
        for list in [&work.keys, &work.queries] {
            list.each(|_, it| targets.push(Self { key: it.key().to_vec(), detail: it.detail().map(Vec::from) }));
        }
        for packed in work.sweeps.iter().flat_map(|(_, bounds)| &bounds.parts) {
            let mut values = unpack(packed);
            let pieces = rule.key.parts.iter().flat_map(|part| match part {
                Part::Literal(text) => text.as_bytes(),
                Part::Placeholder(_) => values.next().unwrap_or(b"*"),
                Part::Star => b"*",
            });
            targets.push(Self { key: pieces.copied().collect(), detail: None });
        }
        targets.sort();
        targets.dedup();
        targets
    }
}

/// What a change to a row with these [`Rule::inputs`] asks of Redis, after any lookup.
pub async fn work_for(mysql: &mut Connection, id: RuleId, rule: &Rule, inputs: &[Value]) -> Result<Work> {
    let mut work = Work::default();
    if rule.lookup.is_some() {
        let mut found = lookup::Found::default();
        lookup::find(mysql, id, rule, &[inputs.to_vec()], &mut found).await?;
        work = found.work;
    } else {
        work.add_row(id, rule, inputs, Age::New, Reason::Command);
    }
    Ok(work)
}

/// All rows of [`results::select_from`].
pub async fn select(
    mysql: &mut Connection,
    table: (&TablePattern, &TableName),
    names: &[&str],
    tail: &str,
    parameters: &[Value],
) -> Result<Vec<Vec<Value>>> {
    results::select_from(mysql, table, names, tail, parameters).await?.all().await
}

/// A `WHERE` clause that takes a parameter for each column.
pub fn where_equal<'a>(columns: impl Iterator<Item = &'a str>) -> String {
    columns.fold("WHERE TRUE".into(), |sql, name| format!("{sql} AND {} = ?", quote_name(name)))
}
