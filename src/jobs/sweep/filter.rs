//! Decides, for keys that a SCAN has found, which ones a pass of sweeps is after.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::cascade_check::{CascadeChecker, bound_parts};
use crate::cache::KeyType;
use crate::jobs::QueryPool;
use crate::model::Shapes;
use crate::plan::{Binding, Bounds, Scope, Sweeps};
use crate::rules::{Colons, KeyShapes, Pattern, Rule, RuleId, Rules, escape_glob};

pub struct SweepFilter<'a> {
    rules: &'a Rules,
    colons: Arc<Colons>,
    /// By the literal text that their keys begin with, so that thousands of rules cost no more than one.
    by_prefix: HashMap<&'a [u8], Vec<Group<'a>>>,
    prefix_lengths: BTreeSet<usize>,
    /// Keys that are to be deleted, with their rules.
    pub caught: Vec<(RuleId, Vec<u8>)>,
    /// Keys that fit these rules only through a text placeholder, and may be no cache.
    pub spared: Vec<(RuleId, Vec<u8>)>,
}

struct Group<'a> {
    scope: &'a Scope,
    bounds: &'a Bounds,
    shapes: &'a Shapes,
    pattern: OnceCell<Pattern>,
    checker: CascadeChecker<'a>,
}

impl<'a> SweepFilter<'a> {
    pub fn new(sweeps: &'a Sweeps, rules: &'a Rules, shapes: &'a KeyShapes, colons: Arc<Colons>) -> Self {
        let mut by_prefix = HashMap::<_, Vec<_>>::default();
        for (scope, bounds) in sweeps.iter() {
            let shapes = &shapes[scope.rule];
            let checker = CascadeChecker::new(scope, bounds, &rules[scope.rule]);
            let group = Group { scope, bounds, shapes, pattern: OnceCell::new(), checker };
            by_prefix.entry(rules[scope.rule].key.prefix().as_bytes()).or_default().push(group);
        }
        Self {
            rules,
            colons,
            prefix_lengths: by_prefix.keys().map(|prefix| prefix.len()).collect(),
            by_prefix,
            caught: Vec::new(),
            spared: Vec::new(),
        }
    }

    /// What Redis can rule out by itself. No row's value is part of it.
    pub fn glob(&self) -> String {
        let ids: BTreeSet<_> = self.by_prefix.values().flatten().map(|group| group.scope.rule).collect();
        let mut prefixes = ids.iter().map(|id| self.rules[*id].key.prefix());
        let first = prefixes.next().unwrap_or_default();
        let shared = prefixes.map(|other| first.chars().zip(other.chars()).take_while(|(a, b)| a == b).count()).min();
        escape_glob(&first.chars().take(shared.unwrap_or(usize::MAX)).collect::<String>()) + "*"
    }

    /// Whether the key's type matters, since it may fit a rule through a placeholder that takes any text.
    pub fn may_fit_through_text(&self, key: &[u8]) -> bool {
        let mut groups =
            self.prefix_lengths.range(..=key.len()).filter_map(|length| self.by_prefix.get(&key[..*length])).flatten();
        groups.any(|group| group.has_free_text(&self.rules[group.scope.rule], &self.colons))
    }

    pub fn offer(&mut self, key: &[u8], key_type: KeyType) {
        let (caught_before, spared_before) = (self.caught.len(), self.spared.len());
        for length in self.prefix_lengths.range(..=key.len()) {
            for group in self.by_prefix.get_mut(&key[..*length]).into_iter().flatten() {
                let (scope, bounds) = (group.scope, group.bounds);
                let rule = &self.rules[scope.rule];
                let is_declared = match key_type {
                    KeyType::Collection(name) => rule.redis_type.as_deref() == Some(name),
                    KeyType::Unknown => rule.redis_type.is_some(),
                    KeyType::Ordinary | KeyType::Expiring | KeyType::Missing => true,
                };
                let is_spared = !is_declared && group.has_free_text(rule, &self.colons);
                let pattern = group.pattern(rule, &self.colons);
                let is_collated = scope.is_collated();
                let mut doubtful = Vec::new();
                let fits = pattern.any_cut(key, |parts| {
                    let typed = |(index, binding): (usize, &Binding)| {
                        *binding == Binding::Exact || pattern.accepts(index, parts[index])
                    };
                    if !scope.bindings.iter().enumerate().all(typed)
                        || !is_collated && !bounds.parts.contains(&bound_parts(scope, parts))
                    {
                        return false;
                    }
                    let is_doubtful = scope.asks_mysql() && !is_spared;
                    if is_doubtful {
                        doubtful.push((key.to_vec(), parts.iter().map(|part| part.to_vec()).collect()));
                    }
                    !is_doubtful
                });
                group.checker.doubtful.append(&mut doubtful);
                let list = if is_spared { &mut self.spared } else { &mut self.caught };
                if fits && list.last().is_none_or(|(id, last)| (*id, &last[..]) != (scope.rule, key)) {
                    list.push((scope.rule, key.to_vec()));
                }
            }
        }
        // A key that any rule deletes is cache, so no other rule reports it as spared.
        if self.caught.len() > caught_before {
            self.spared.truncate(spared_before);
        }
    }

    /// Asks MySQL about doubtful keys, where there are enough or this is the end. If it cannot say, they are caught.
    pub async fn resolve(&mut self, queries: &QueryPool, is_end: bool) {
        for group in self.by_prefix.values_mut().flatten() {
            // Without a pattern, no key has come near it.
            if let Some(pattern) = group.pattern.get() {
                let keys = group.checker.resolve(pattern, queries, is_end).await;
                self.caught.extend(keys.into_iter().map(|key| (group.scope.rule, key)));
            }
        }
    }
}

impl Group<'_> {
    fn pattern(&self, rule: &Rule, colons: &Arc<Colons>) -> &Pattern {
        self.pattern.get_or_init(|| Pattern::new(&rule.key, self.shapes, &rule.fingerprint, colons.clone()))
    }

    /// Whether it takes any text for some placeholder or `*`, and so may meet keys that no row stands behind.
    fn has_free_text(&self, rule: &Rule, colons: &Arc<Colons>) -> bool {
        let is_free_text = |(index, binding)| binding == &Binding::Free && self.pattern(rule, colons).is_text(index);
        rule.key.has_star() && !self.scope.is_narrow || self.scope.bindings.iter().enumerate().any(is_free_text)
    }
}
