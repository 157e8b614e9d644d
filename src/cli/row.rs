//! From a row to what a rule makes of it, by the daemon's own planning.

use std::fmt;

use crate::error::Result;
use crate::invalidate::{find_keys, printable};
use crate::mysql::Connection;
use crate::mysql::schema::quote_table;
use crate::plan::{Age, Reason, Work, name_value};
use crate::rules::{Part, Rule, RuleId, TableName, Value, pack, unpack};
use crate::sql::quote_name;

/// A key, or a `match` rule's pattern.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub key: Vec<u8>,
    /// A hash's field or a Bloom filter's item.
    pub detail: Option<Vec<u8>>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.key))?;
        self.detail.iter().try_for_each(|detail| write!(f, " [{}]", printable(detail)))
    }
}

impl Target {
    /// As an item of [`Work::keys`].
    pub fn item(&self, rule: &Rule) -> Vec<u8> {
        let mut item = rule.whole_key(&self.key);
        self.detail.iter().for_each(|detail| pack(&mut item, |out| out.extend(detail)));
        item
    }

    /// All that `work` is after, each once.
    pub fn all(rule: &Rule, work: &Work) -> Vec<Self> {
        let mut targets = Vec::new();
        work.keys.each(|_, item| {
            let (key, details) = rule.split(item);
            targets.push(Self { key: key.to_vec(), detail: rule.detail().and(unpack(details).next()).map(Vec::from) });
        });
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
    work.add_row(id, rule, inputs, Age::New, Reason::Command);
    if let Some(lookup) = &rule.lookup {
        let mut items = Vec::new();
        std::mem::take(&mut work).keys.each(|_, item| items.push(item.to_vec()));
        for item in items {
            find_keys(mysql, id, rule, lookup, &item, &mut work).await?;
        }
    }
    Ok(work)
}

/// The values of `names`, `@` names included, in the rows that `tail` picks. It is SQL, and takes `parameters`.
pub async fn select(
    mysql: &mut Connection,
    table: &TableName,
    names: &[&str],
    tail: &str,
    parameters: &[Value],
) -> Result<Vec<Vec<Value>>> {
    let columns = names.iter().filter(|name| name_value(name, table).is_none()).map(|name| quote_name(name));
    let columns = columns.chain(["0".into()]).collect::<Vec<_>>().join(", ");
    let sql = format!("SELECT {columns} FROM {} {tail}", quote_table(table));
    let fill = |row: Vec<Value>| {
        let mut row = row.into_iter();
        names.iter().map(|name| name_value(name, table).or_else(|| row.next()).unwrap_or_default()).collect()
    };
    Ok(mysql.select(&sql, parameters).await?.all().await?.into_iter().map(fill).collect())
}

/// A `WHERE` clause that takes a parameter for each column.
pub fn where_equal<'a>(columns: impl Iterator<Item = &'a str>) -> String {
    columns.fold("WHERE TRUE".into(), |sql, name| format!("{sql} AND {} = ?", quote_name(name)))
}
