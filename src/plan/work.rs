//! What a stretch of the log asks of Redis: exact keys where the values are known, sweeps where they are not.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Binding, CascadeCheck, Invalidations, Origin, Reason, Scope, Speed, Stretch, Sweeps};
use crate::model::{Case, Form, PackedValues, TableName, Value, pack, same_column};
use crate::rules::{Age, Invalidation, Placeholder, Query, Rule, RuleId, Rules, colon_hash};

/// A stretch ends at about this many bytes of keys, so that a large transaction streams.
const FULL: usize = 64 << 10;

#[derive(Debug, Default)]
pub struct Work {
    /// What needs only Redis.
    pub keys: Invalidations,
    /// What needs a query first: lookups, refreshes, and sets that list keys.
    pub queries: Invalidations,
    pub sweeps: Sweeps,
    /// See [`crate::rules::Colons`].
    pub colons: Vec<(RuleId, u64)>,
    /// Parts of the log whose work is to be planned again, and done as part of this.
    pub rereads: Vec<Stretch>,
    pub origin: Option<Box<Origin>>,
    /// Some of it would not come again from the same rows, by the tables' columns alone.
    pub(super) is_indirect: bool,
    /// The counters in `keys`. All of it is sent at once, so to raise one twice would add nothing.
    bumped: HashMap<RuleId, HashSet<Vec<u8>>>,
    /// Room to render a key and what goes with it, kept between rows.
    key: Vec<u8>,
    buffer: Vec<u8>,
}

/// What is known beyond the values, mostly by a cascade.
#[derive(Default)]
pub struct Hints<'a> {
    /// For each placeholder of the key, the collation by which its value is to be compared.
    pub collations: &'a [Option<Arc<str>>],
    pub cascade_check: Option<Arc<CascadeCheck>>,
    pub moved_to: Option<Value>,
    pub speed: Speed,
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
            let inputs = PackedValues::new(values, &mut self.buffer);
            self.queries.push(id, Invalidation::LookUp { inputs, age });
            self.is_indirect |= age == Age::Old;
        }
    }

    /// `values` are the rule's [`Rule::names`].
    #[inline]
    pub fn add(&mut self, id: RuleId, rule: &Rule, values: &[Value], reason: Reason, hints: Hints) {
        let (of_key, others) = values.split_at(rule.key.width());
        if values.iter().any(|value| value.form == Form::Null) {
            return;
        }
        for (placeholder, value) in rule.key.share_out(of_key) {
            if placeholder.hides_from_sweeps(value) {
                self.buffer.clear();
                placeholder.render(value, &mut self.buffer);
                self.colons.push((id, colon_hash(&rule.fingerprint, &self.buffer)));
            }
        }
        let is_known = of_key.iter().all(Value::is_spelled);
        let is_exact = is_known && !rule.key.has_star();
        if is_exact {
            self.key.clear();
            rule.key.render(of_key, &mut self.key);
            let invalidation = if others.iter().all(Value::is_spelled) {
                rule.kind.for_row(&self.key, others, &mut self.buffer)
            } else {
                self.sweeps.reasons.add(id, reason);
                rule.kind.for_key(&self.key)
            };
            let is_repeat = matches!(invalidation, Invalidation::Bump { .. }) && {
                let bumped = self.bumped.entry(id).or_default();
                bumped.contains(&self.key) || !bumped.insert(self.key.clone())
            };
            if !is_repeat {
                let list = if invalidation.needs_query() { &mut self.queries } else { &mut self.keys };
                list.push(id, invalidation);
            }
        }
        if !is_exact || hints.collations.iter().any(Option::is_some) {
            // The index of cached keys serves a `match` rule. If it cannot, the job counts the sweep.
            if !is_known || hints.cascade_check.is_some() || hints.collations.iter().any(Option::is_some) {
                self.sweeps.reasons.add(id, reason);
            }
            self.add_sweep(id, rule, of_key, hints);
        }
    }

    /// Adds a sweep of the keys that have those of `values` that are known.
    fn add_sweep(&mut self, id: RuleId, rule: &Rule, values: &[Value], hints: Hints) {
        let mut parts = Vec::new();
        let mut is_narrow = false;
        let mut bind = |(index, (placeholder, values)): (usize, (&Placeholder, &[Value]))| {
            if !values.iter().all(Value::is_spelled) {
                return Binding::Free;
            }
            is_narrow |= placeholder.is_column();
            pack(&mut parts, |out| placeholder.render(values, out));
            hints.collations.get(index).cloned().flatten().map_or(Binding::Exact, Binding::Collated)
        };
        let bindings = rule.key.share_out(values).enumerate().map(&mut bind).collect();
        self.sweeps.add(
            Scope { rule: id, speed: hints.speed, bindings, is_narrow, cascade_check: hints.cascade_check },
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
        if let Some(table) = table.filter(|it| rule.table.exact().is_none() && !it.table.is_empty()) {
            self.sweeps.reasons.add_table(id, table);
        }
        let table = table.or(rule.table.exact());
        let value = |name| table.and_then(|table| rule.table.value_of(name, table)).unwrap_or_default();
        let values: Vec<_> = rule.key.names().into_iter().map(value).collect();
        self.sweeps.reasons.add(id, reason);
        if rule.key.has_star() || !values.iter().all(Value::is_spelled) {
            return self.add_sweep(id, rule, &values, hints);
        }
        let key = rule.key.rendered(&values);
        let invalidation = rule.kind.for_key(&key);
        if invalidation.needs_query() { &mut self.queries } else { &mut self.keys }.push(id, invalidation);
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
        let table = Rule::table_of(inputs);
        let value = |name: &str| match lookup.echoes.iter().find(|(column, _)| same_column(column, name)) {
            Some((_, parameter)) => input(parameter).cloned(),
            None => rule.table.value_of(name, &table),
        };
        let values: Vec<_> = rule.names().into_iter().map(|name| value(name).unwrap_or_default()).collect();
        self.add(id, rule, &values, Reason::Lookup, Hints::default());
    }

    /// The keys that come from `table`, of every rule on it.
    pub fn sweep_table(&mut self, rules: &Rules, table: &TableName, case: Case, reason: Reason) {
        for id in rules.on(table, case) {
            self.sweep(id, &rules[id], Some(table), reason);
        }
    }

    pub fn sweep_rules(&mut self, rules: &Rules, ids: impl IntoIterator<Item = RuleId>, reason: Reason) {
        ids.into_iter().for_each(|id| self.sweep(id, &rules[id], None, reason));
    }

    /// Sweeps of all keys of these rules.
    pub fn sweeping(rules: &Rules, ids: impl IntoIterator<Item = RuleId>, speed: Speed, reason: Reason) -> Self {
        let mut work = Self::default();
        for id in ids {
            work.sweep_at(speed, id, &rules[id], None, reason);
        }
        work
    }

    pub fn absorb(&mut self, other: &Self) {
        other.keys.each(|rule, invalidation| self.keys.push(rule, invalidation));
        other.queries.each(|rule, invalidation| self.queries.push(rule, invalidation));
        self.sweeps.merge(&other.sweeps, |_| true);
        self.colons.extend(&other.colons);
        self.rereads.extend(other.rereads.iter().cloned());
        self.is_indirect = true;
    }

    /// Notes the stretch of the log that it was planned from, if reading that again would give all of it.
    pub fn set_origin(&mut self, stretch: impl FnOnce(Vec<RuleId>) -> Stretch) {
        if !self.is_indirect && self.sweeps.reasons.is_empty() && !self.is_empty() {
            let rules: BTreeSet<_> = self.rules().collect();
            self.origin =
                Some(Box::new(Origin { stretch: stretch(rules.into_iter().collect()), rest: Self::default() }));
        }
    }

    /// Sweeps that cover all of `works`, in next to no memory.
    pub fn covering<'a>(works: impl IntoIterator<Item = &'a Self>, rules: &Rules) -> Self {
        let ids: BTreeSet<_> = works.into_iter().flat_map(Self::rules).collect();
        Self::sweeping(rules, ids, Speed::Full, Reason::Overflow)
    }

    /// The rules that it has anything for, perhaps repeated.
    pub fn rules(&self) -> impl Iterator<Item = RuleId> {
        let reread = self.rereads.iter().flat_map(|stretch| &stretch.rules);
        self.keys.rules().iter().chain(self.queries.rules()).chain(reread).copied().chain(self.sweeps.rules())
    }

    /// How many invalidations it has, sweeps aside.
    pub fn count(&self) -> usize {
        self.keys.len() + self.queries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.count() == 0 && self.sweeps.is_empty() && self.rereads.is_empty()
    }

    /// Whether it has more than exact keys.
    pub fn needs_job(&self) -> bool {
        !self.sweeps.is_empty() || !self.queries.is_empty() || !self.rereads.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.full_size() + 16 * self.colons.len() >= FULL
    }

    /// The bytes that it takes with its keys written out, which is a measure of the time that sending it takes.
    #[inline]
    pub fn full_size(&self) -> usize {
        self.keys.full_size() + self.queries.full_size() + self.sweeps.size()
    }

    /// The bytes that it takes in memory.
    pub fn size(&self) -> usize {
        let rest = self.origin.as_ref().map_or(0, |origin| origin.rest.size());
        self.keys.size() + self.queries.size() + self.sweeps.size() + rest + self.rereads.len() * size_of::<Stretch>()
    }

    /// Gives back the memory that only adding needs.
    pub fn sealed(mut self) -> Self {
        self.keys.seal();
        self.queries.seal();
        Self { bumped: HashMap::default(), key: Vec::new(), buffer: Vec::new(), ..self }
    }
}
