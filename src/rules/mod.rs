//! Rules: which keys a table's rows stand behind, and what to do to them. Pure: no socket and no clock.

mod glob;
mod parse;
mod pattern;
mod query;
mod shape;
mod template;
mod value;

use std::fmt;
use std::time::Duration;

use foldhash::HashMap;
use sha1::Digest;

pub use glob::{Case, KeyGlobs, TableName, TablePattern};
pub use pattern::{ANY_VALUE, Colons, Pattern, colon_hash};
pub use query::Query;
pub use shape::{Shape, Shapes};
pub use template::{DATABASE, Filter, Part, Placeholder, TABLE, Template, escape_glob, uuid};
pub use value::{Form, Value, pack, unpack};

/// A rule's index in [`Rules`].
pub type RuleId = usize;

#[derive(Debug)]
pub enum Action {
    Delete,
    /// Delete this field of the hash.
    Field(Template),
    Bump,
    /// Overwrite the key with the rule's `value`.
    Refresh,
    Bloom(Bloom),
}

#[derive(Debug)]
pub struct Bloom {
    pub item: Template,
    pub capacity: u64,
    pub error_rate: f64,
}

/// One column of a `when`. `None` stands for NULL.
#[derive(Debug)]
pub struct Condition {
    pub column: String,
    pub values: Vec<Option<String>>,
}

impl Condition {
    /// Errs towards holding: a value that the log does not tell does, and so does one that most collations call equal.
    pub fn holds(&self, value: &Value) -> bool {
        let text = String::from_utf8_lossy(&value.bytes);
        let equal = |wanted: &str| match (wanted.parse::<f64>(), text.parse::<f64>()) {
            (Ok(wanted), Ok(number)) if wanted == number => true,
            _ => wanted.trim_end().to_lowercase() == text.trim_end().to_lowercase(),
        };
        match value.form {
            Form::Unknown => true,
            Form::Null => self.values.contains(&None),
            _ => self.values.iter().flatten().any(|wanted| equal(wanted)),
        }
    }
}

#[derive(Debug)]
pub struct Rule {
    /// Names the rule in the checkpoint. It does not depend on layout, order or the other rules.
    pub fingerprint: String,
    pub table: TablePattern,
    pub key: Template,
    pub action: Action,
    /// What TYPE says of the rule's keys. Sweeps need it to delete a list or the like that has no TTL.
    pub redis_type: Option<String>,
    pub columns: Option<Vec<String>>,
    pub when: Vec<Condition>,
    pub lookup: Option<Query>,
    pub publish: Option<String>,
    pub value: Option<Query>,
    pub warm: Option<Query>,
    pub ttl: Option<Duration>,
}

impl Rule {
    /// The template beside the key's: a hash field or a Bloom filter's item.
    pub fn detail(&self) -> Option<&Template> {
        match &self.action {
            Action::Field(template) | Action::Bloom(Bloom { item: template, .. }) => Some(template),
            _ => None,
        }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.key.placeholders.iter().chain(self.detail().into_iter().flat_map(|detail| &detail.placeholders))
    }

    /// What the action needs, in order: the key's placeholders, then the field's, the item's or the refresh's.
    pub fn names(&self) -> Vec<&str> {
        let refresh = self.value.iter().filter(|_| matches!(self.action, Action::Refresh));
        let parameters = refresh.flat_map(|value| &value.parameters);
        self.placeholders().map(|placeholder| &placeholder.name).chain(parameters).map(String::as_str).collect()
    }

    /// What it needs from the changed row: [`Self::names`], unless a lookup supplies those.
    pub fn inputs(&self) -> Vec<&str> {
        match &self.lookup {
            Some(lookup) => lookup.parameters.iter().map(String::as_str).chain([DATABASE, TABLE]).collect(),
            None => self.names(),
        }
    }

    /// The columns that it only looks at, to decide whether to react.
    pub fn watched(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().flatten().chain(self.when.iter().map(|when| &when.column)).map(String::as_str)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" on {}", self.key, self.table)
    }
}

/// Column names compare without regard to letter case, on every server.
pub fn same_column(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

#[derive(Debug, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    by_lowercase_name: HashMap<TableName, Vec<RuleId>>,
    wildcards: Vec<RuleId>,
}

impl Rules {
    /// Tables without a database are in `default_database`.
    pub fn parse(json: &str, default_database: Option<&str>) -> Result<Self, String> {
        let rules = parse::rules(json, default_database)?;
        let (mut by_lowercase_name, mut wildcards) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        for (id, rule) in rules.iter().enumerate() {
            match rule.table.exact() {
                Some(name) => by_lowercase_name.entry(name.to_lowercase()).or_default().push(id),
                None => wildcards.push(id),
            }
        }
        Ok(Self { rules, by_lowercase_name, wildcards })
    }

    pub fn ids(&self) -> std::ops::Range<RuleId> {
        0..self.rules.len()
    }

    /// The rules of a table, in the order written.
    pub fn on(&self, table: &TableName, case: Case) -> Vec<RuleId> {
        let named = self.by_lowercase_name.get(&table.to_lowercase()).into_iter().flatten();
        let mut ids: Vec<_> = named.chain(&self.wildcards).copied().collect();
        ids.retain(|id| self.rules[*id].table.matches(table, case));
        ids.sort_unstable();
        ids
    }

    /// The same for the same rules in any order.
    pub fn fingerprint(&self) -> String {
        fingerprint(&self.fingerprints(self.ids()).concat())
    }

    /// Those of these rules, sorted and each once.
    pub fn fingerprints(&self, ids: impl IntoIterator<Item = RuleId>) -> Vec<String> {
        let mut all: Vec<_> = ids.into_iter().map(|id| self.rules[id].fingerprint.clone()).collect();
        all.sort_unstable();
        all.dedup();
        all
    }
}

impl std::ops::Deref for Rules {
    type Target = [Rule];

    fn deref(&self) -> &[Rule] {
        &self.rules
    }
}

fn fingerprint(text: &str) -> String {
    hex::encode(&sha1::Sha1::digest(text)[..8])
}
