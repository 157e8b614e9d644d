//! What a stretch of the log asks of Redis: exact keys where the values are known, sweeps where they are not.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Binding, Keys, Reason, Scope, Spare, Speed, Sweeps};
use crate::rules::{
    Action, DATABASE, Form, Query, Rule, RuleId, Rules, TABLE, TableName, Value, colon_hash, pack, same_column, unpack,
};

/// A stretch ends at about this many bytes of keys, so that a large transaction streams.
const FULL: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Work {
    pub keys: Keys,
    pub sweeps: Sweeps,
    /// See [`crate::rules::Colons`].
    pub colons: Vec<(RuleId, u64)>,
    item: Vec<u8>,
}

/// What is known beyond the values, mostly by a cascade.
#[derive(Default)]
pub struct Hints<'a> {
    /// For each placeholder of the key, the collation by which its value is to be compared.
    pub collations: &'a [Option<Arc<str>>],
    pub spare: Option<Arc<Spare>>,
    pub moved_to: Option<Value>,
    pub speed: Speed,
}

/// Whether these are values that a row has lost in the change, or values that it has now.
#[derive(Clone, Copy, PartialEq)]
pub enum Age {
    Old,
    New,
}

impl Work {
    /// `values` are the rule's [`Rule::inputs`], and `reason` is why some may be unknown.
    #[inline]
    pub fn add_row(&mut self, id: RuleId, rule: &Rule, values: &[Value], age: Age, reason: Reason) {
        if rule.lookup.is_none() {
            self.add(id, rule, values, reason, Hints::default());
        } else if values.iter().any(|value| value.form == Form::Unknown) {
            self.sweep(id, rule, None, reason);
        } else {
            self.item.clear();
            self.item.push(age as u8);
            values.iter().for_each(|value| value.pack(&mut self.item));
            self.keys.push(id, &self.item);
        }
    }

    /// `values` are the rule's [`Rule::names`].
    #[inline]
    pub fn add(&mut self, id: RuleId, rule: &Rule, values: &[Value], reason: Reason, hints: Hints) {
        let (of_key, others) = values.split_at(rule.key.placeholders.len());
        if values.iter().any(|value| value.form == Form::Null) {
            return;
        }
        for (placeholder, value) in rule.key.placeholders.iter().zip(of_key) {
            if value.form == Form::Text && value.bytes.contains(&b':') && placeholder.stops_at_colon() {
                self.item.clear();
                placeholder.render(&value.bytes, &mut self.item);
                self.colons.push((id, colon_hash(&rule.fingerprint, &self.item)));
            }
        }
        let is_known = of_key.iter().all(Value::is_spelled);
        let is_exact = is_known && !rule.key.has_star();
        if is_exact {
            self.item.clear();
            if rule.action.takes_bare_keys() {
                rule.key.render(of_key, &mut self.item);
            } else {
                pack(&mut self.item, |out| rule.key.render(of_key, out));
                match (&rule.action, rule.detail()) {
                    _ if !others.iter().all(Value::is_spelled) => self.sweeps.reasons.add(reason),
                    (_, Some(detail)) => pack(&mut self.item, |out| detail.render(others, out)),
                    // The empty part tells a refresh without parameters from a delete.
                    _ => others.iter().chain([&Value::NULL]).for_each(|value| value.pack(&mut self.item)),
                }
            }
            self.keys.push(id, &self.item);
        }
        if !is_exact || hints.collations.iter().any(Option::is_some) {
            self.narrow(
                id,
                rule,
                of_key,
                if is_known && reason != Reason::Cascade { Reason::Match } else { reason },
                hints,
            );
        }
    }

    fn narrow(&mut self, id: RuleId, rule: &Rule, values: &[Value], reason: Reason, hints: Hints) {
        let mut parts = Vec::new();
        let mut bind = |(index, value): (usize, &Value)| {
            if !value.is_spelled() {
                return Binding::Free;
            }
            pack(&mut parts, |out| rule.key.placeholders[index].render(&value.bytes, out));
            hints.collations.get(index).cloned().flatten().map_or(Binding::Exact, Binding::Collated)
        };
        let bindings = values.iter().enumerate().map(&mut bind).collect();
        self.sweeps.reasons.add(reason);
        let is_narrow =
            rule.key.placeholders.iter().zip(values).any(|(it, value)| it.is_column() && value.is_spelled());
        self.sweeps.add(
            Scope { rule: id, speed: hints.speed, bindings, is_narrow, spare: hints.spare },
            [parts],
            hints.moved_to,
        );
    }

    /// All of the rule's keys, or all that come from `table`. An empty table name stands for any in the database.
    pub fn sweep(&mut self, id: RuleId, rule: &Rule, table: Option<&TableName>, reason: Reason) {
        self.sweep_at(Speed::Full, id, rule, table, reason);
    }

    pub fn sweep_at(&mut self, speed: Speed, id: RuleId, rule: &Rule, table: Option<&TableName>, reason: Reason) {
        let hints = Hints { speed, ..Hints::default() };
        let table = table.or(rule.table.exact());
        let value = |name: &str| table.and_then(|table| name_value(name, table)).filter(|it| !it.bytes.is_empty());
        let values: Vec<_> = rule.key.placeholders.iter().map(|it| value(&it.name).unwrap_or_default()).collect();
        if rule.key.has_star() || !values.iter().all(Value::is_spelled) {
            return self.narrow(id, rule, &values, reason, hints);
        }
        self.sweeps.reasons.add(reason);
        match &rule.lookup {
            // The items of such a rule are parameters, so even its one key is left to the sweeper.
            Some(_) => self.narrow(id, rule, &values, reason, hints),
            None => self.keys.push(id, &rule.whole_key(&rule.key.rendered(&values))),
        }
    }

    /// For an old row whose lookup finds nothing: the rows that it led to may have gone with it. `inputs` are the rule's.
    pub fn sweep_for_empty_lookup(&mut self, id: RuleId, rule: &Rule, lookup: &Query, inputs: &[Value]) {
        let input = |name: &str| Some(&inputs[rule.inputs().iter().position(|input| same_column(input, name))?]);
        let is_echoed = |name: &String| lookup.echoes.iter().any(|(_, parameter)| same_column(parameter, name));
        let mut links = lookup.parameters.iter().zip(inputs).filter(|(name, _)| !is_echoed(name)).peekable();
        // A NULL never led to another row.
        if links.peek().is_some() && links.all(|(_, value)| value.form == Form::Null) {
            return;
        }
        let value = |name: &str| match lookup.echoes.iter().find(|(column, _)| same_column(column, name)) {
            Some((_, parameter)) => input(parameter),
            None => input(name).filter(|_| name.starts_with('@')),
        };
        let values: Vec<_> = rule.names().into_iter().map(|name| value(name).cloned().unwrap_or_default()).collect();
        self.add(id, rule, &values, Reason::Lookup, Hints::default());
    }

    pub fn sweep_rules(&mut self, rules: &Rules, ids: impl IntoIterator<Item = RuleId>, reason: Reason) {
        ids.into_iter().for_each(|id| self.sweep(id, &rules[id], None, reason));
    }

    pub fn absorb(&mut self, other: &Self) {
        other.keys.each(|rule, item| self.keys.push(rule, item));
        self.sweeps.merge(&other.sweeps, |_| true);
        self.colons.extend(&other.colons);
    }

    /// Sweeps that cover all of `works`, in next to no memory.
    pub fn covering<'a>(works: impl IntoIterator<Item = &'a Self>, rules: &Rules) -> Self {
        let mut cover = Self::default();
        cover.sweep_rules(rules, works.into_iter().flat_map(Self::rules).collect::<BTreeSet<_>>(), Reason::Overflow);
        cover
    }

    /// The rules that it has anything for, perhaps repeated.
    pub fn rules(&self) -> impl Iterator<Item = RuleId> {
        self.keys.rules().iter().copied().chain(self.sweeps.iter().map(|(scope, _)| scope.rule))
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.sweeps.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.keys.full_size() + self.sweeps.size() + 16 * self.colons.len() >= FULL
    }

    pub fn size(&self) -> usize {
        self.keys.size() + self.sweeps.size()
    }

    pub fn sealed(mut self) -> Self {
        self.keys.seal();
        Self { item: Vec::new(), ..self }
    }
}

/// What the item of a rule with a lookup holds: the row's age, and its [`Rule::inputs`].
pub fn lookup_inputs(item: &[u8]) -> (Age, Vec<Value>) {
    let age = if item.first() == Some(&(Age::Old as u8)) { Age::Old } else { Age::New };
    (age, unpack(item.get(1..).unwrap_or_default()).map(Value::from_part).collect())
}

/// The value of `@database` or `@table`.
pub fn name_value(name: &str, table: &TableName) -> Option<Value> {
    let text = [(DATABASE, &table.database), (TABLE, &table.table)].into_iter().find(|(known, _)| *known == name)?.1;
    Some(Value { form: Form::Typed, bytes: text.clone().into_bytes() })
}

impl Action {
    #[inline]
    pub fn takes_bare_keys(&self) -> bool {
        matches!(self, Self::Delete | Self::Bump)
    }
}

impl Rule {
    /// The item that does away with all that is cached under `key`.
    pub fn whole_key(&self, key: &[u8]) -> Vec<u8> {
        let mut item = Vec::new();
        if self.action.takes_bare_keys() {
            item.extend(key)
        } else {
            pack(&mut item, |out| out.extend(key))
        }
        item
    }

    /// An item's key, and its other parts packed.
    #[inline]
    pub fn split<'a>(&self, item: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        if self.action.takes_bare_keys() {
            return (item, &[]);
        }
        let key = unpack(item).next().unwrap_or_default();
        (key, &item[4 + key.len()..])
    }
}
