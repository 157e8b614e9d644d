//! Rules: which keys a table's rows stand behind, and what to do to them. Pure: no socket and no clock.

mod date;
mod filter;
mod glob;
pub mod kinds;
mod parse;
mod pattern;
mod placeholder;
mod query;
mod shapes;
mod shortlist;
mod template;
mod written;

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use foldhash::HashMap;
use sha1::Digest;

pub use filter::Filter;
pub use glob::{KeyGlobs, TablePattern};
pub use kinds::{Age, Invalidation, Kind};
pub use parse::without_comments;
pub use pattern::{ANY_VALUE, Colons, Pattern, colon_hash};
pub use placeholder::Placeholder;
pub use query::Query;
pub use shapes::KeyShapes;
pub use shortlist::Shortlist;
pub use template::{Part, Template, TemplateReader, escape_glob};
pub use written::Written;

use crate::model::{Case, DATABASE, Form, TABLE, TableName, Value};

/// A rule's index in [`Rules`].
pub type RuleId = usize;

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
        // A member of JSON has the words, where a column has the numbers.
        let truth = ["false", "true"].iter().position(|word| *word == text).map(|number| number as f64);
        let equal = |wanted: &str| match (wanted.parse::<f64>(), truth.map_or_else(|| text.parse(), Ok)) {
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
    /// The fingerprints of rules that it may have been, and that invalidated at least as much.
    pub predecessors: Vec<String>,
    pub written: Written,
    pub table: TablePattern,
    pub key: Template,
    pub kind: Box<dyn Kind>,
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
    /// Its own fingerprint, and then its predecessors'.
    pub fn known_as(&self) -> impl Iterator<Item = &String> {
        [&self.fingerprint].into_iter().chain(&self.predecessors)
    }

    pub fn is_bloom(&self) -> bool {
        self.kind.as_bloom().is_some()
    }

    /// Whether its keys are sets that list the keys to delete.
    pub fn lists_keys(&self) -> bool {
        self.kind.member_prefix().is_some()
    }

    /// The key's, then those of the field or the item.
    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.key.placeholders.iter().chain(self.kind.detail().into_iter().flat_map(|detail| &detail.placeholders))
    }

    /// The columns and `@` names that it takes to invalidate one key: the key's own, then those of the rule's kind.
    pub fn names(&self) -> Vec<&str> {
        [self.key.names(), self.kind.names()].concat()
    }

    /// What it needs from the changed row: [`Self::names`], unless a lookup supplies those.
    pub fn inputs(&self) -> Vec<&str> {
        match &self.lookup {
            Some(lookup) => lookup.parameters.iter().map(String::as_str).chain([DATABASE, TABLE]).collect(),
            None => self.names(),
        }
    }

    /// The changed row's table, whose names end the [`Self::inputs`] of a rule with a lookup.
    pub fn table_of(inputs: &[Value]) -> TableName {
        let mut names = inputs.iter().rev().map(|name| String::from_utf8_lossy(&name.bytes));
        let table = names.next().unwrap_or_default();
        TableName::new(names.next().unwrap_or_default(), table)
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

#[derive(Debug, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    by_lowercase_name: HashMap<TableName, Vec<RuleId>>,
    wildcards: Vec<RuleId>,
}

impl Rules {
    /// Tables without a database are in `default_database`.
    pub fn parse(json: &str, default_database: Option<&str>) -> Result<Self, String> {
        parse::rules(json, default_database).map(Self::new)
    }

    /// The rules for which `is_wanted` holds, numbered anew.
    pub fn only(mut self, is_wanted: impl Fn(&Rule) -> bool) -> Self {
        self.rules.retain(is_wanted);
        Self::new(self.rules)
    }

    fn new(rules: Vec<Rule>) -> Self {
        let (mut by_lowercase_name, mut wildcards) = (HashMap::<_, Vec<_>>::default(), Vec::new());
        for (id, rule) in rules.iter().enumerate() {
            match rule.table.exact() {
                Some(name) => by_lowercase_name.entry(name.to_lowercase()).or_default().push(id),
                None => wildcards.push(id),
            }
        }
        Self { rules, by_lowercase_name, wildcards }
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

    /// The rules on the table that `text` names, as a rule or MySQL would. Without a database, it may be in any.
    pub fn named(&self, text: &str) -> Vec<RuleId> {
        let is_on = |rule: &Rule| {
            let name = TablePattern::parse(text, Some(rule.table.database())).ok();
            name.is_some_and(|name| rule.table.covers(&name))
        };
        self.ids().filter(|id| is_on(&self[*id])).collect()
    }

    /// What goes before the members of this rule's sets. Rules that share the sets share the work, since the first to
    /// come takes the members off.
    pub fn member_prefixes(&self, id: RuleId) -> BTreeSet<&str> {
        let glob = self[id].key.glob();
        let alike = self.iter().filter(|rule| rule.lists_keys() && rule.key.glob() == glob);
        alike.filter_map(|rule| rule.kind.member_prefix()).collect()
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
