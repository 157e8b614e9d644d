//! Decides, for keys that a SCAN has found, which ones a pass of sweeps is after.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::cascade_check::CascadeChecker;
use crate::cache::KeyType;
use crate::jobs::QueryPool;
use crate::model::{Shapes, unpack};
use crate::plan::{Binding, Bounds, Scope, Sweeps};
use crate::rules::{Colons, KeyShapes, Pattern, Rule, RuleId, Rules, Shortlist};

pub struct SweepFilter<'a> {
    rules: &'a Rules,
    colons: Arc<Colons>,
    groups: Vec<Group<'a>>,
    /// Of the groups, so that thousands of rules cost no more than one.
    shortlist: Shortlist,
    /// Keys that are to be deleted, with their rules.
    pub caught: Vec<(RuleId, Vec<u8>)>,
    /// Keys that fit these rules only through a text placeholder, and may be no cache.
    pub spared: Vec<(RuleId, Vec<u8>)>,
}

struct Group<'a> {
    scope: &'a Scope,
    bounds: &'a Bounds,
    shapes: &'a Shapes,
    /// Shared by the groups of one rule, of which a wildcard may have thousands.
    pattern: Rc<OnceCell<Pattern>>,
    checker: CascadeChecker<'a>,
}

impl<'a> SweepFilter<'a> {
    pub fn new(sweeps: &'a Sweeps, rules: &'a Rules, shapes: &'a KeyShapes, colons: Arc<Colons>) -> Self {
        let mut patterns = HashMap::<_, Rc<OnceCell<_>>>::default();
        let group = |(scope, bounds): (&'a Scope, _)| {
            let checker = CascadeChecker::new(scope, bounds, &rules[scope.rule]);
            Group {
                scope,
                bounds,
                shapes: &shapes[scope.rule],
                pattern: patterns.entry(scope.rule).or_default().clone(),
                checker,
            }
        };
        let mut groups: Vec<_> = sweeps.iter().map(group).collect();
        // A key that several groups of one rule catch then comes in a row, and is listed once.
        groups.sort_by_key(|group| group.scope.rule);
        let literals = |group: &Group| rules[group.scope.rule].key.literals(|index| group.only_part(index));
        let shortlist = Shortlist::new(&groups.iter().map(literals).collect::<Vec<_>>());
        Self { rules, colons, groups, shortlist, caught: Vec::new(), spared: Vec::new() }
    }

    /// Whether the key's type matters, since it may fit a rule through a placeholder that takes any text.
    pub fn may_fit_through_text(&self, key: &[u8]) -> bool {
        let mut groups = self.shortlist.for_key(key).into_iter().map(|place| &self.groups[place]);
        groups.any(|group| {
            let rule = &self.rules[group.scope.rule];
            key.starts_with(rule.key.prefix().as_bytes()) && group.has_free_text(rule, &self.colons)
        })
    }

    pub fn offer(&mut self, key: &[u8], key_type: KeyType) {
        let (caught_before, spared_before) = (self.caught.len(), self.spared.len());
        for place in self.shortlist.for_key(key) {
            let group = &mut self.groups[place];
            let (scope, bounds) = (group.scope, group.bounds);
            let rule = &self.rules[scope.rule];
            let is_spared = !key_type.is_cache_of(rule) && group.has_free_text(rule, &self.colons);
            let pattern = group.pattern(rule, &self.colons);
            let is_collated = scope.is_collated();
            let mut doubtful = Vec::new();
            let fits = pattern.any_cut(key, |parts| {
                let typed = |(index, binding): (usize, &Binding)| {
                    *binding == Binding::Exact || pattern.accepts(index, parts[index])
                };
                if !scope.bindings.iter().enumerate().all(typed)
                    || !is_collated && !bounds.parts.contains(&scope.bound_parts(parts))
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
        // A key that any rule deletes is cache, so no other rule reports it as spared.
        if self.caught.len() > caught_before {
            self.spared.truncate(spared_before);
        }
    }

    /// Asks MySQL about doubtful keys, where there are enough or this is the end. If it cannot say, they are caught.
    pub async fn resolve(&mut self, queries: &QueryPool, is_end: bool) {
        for group in &mut self.groups {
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
        self.pattern.get_or_init(|| Pattern::of_rule(rule, self.shapes, colons.clone()))
    }

    /// The part that the placeholder has in all its keys, if there is one.
    fn only_part(&self, placeholder: usize) -> Option<&[u8]> {
        let bindings = &self.scope.bindings;
        if bindings[placeholder] != Binding::Exact {
            return None;
        }
        let nth = bindings[..placeholder].iter().filter(|binding| **binding != Binding::Free).count();
        let mut parts = self.bounds.parts.iter().map(|packed| unpack(packed).nth(nth));
        let first = parts.next()?;
        first.filter(|_| parts.all(|part| part == first))
    }

    /// Whether it takes any text for some placeholder or `*`, and so may meet keys that no row stands behind.
    fn has_free_text(&self, rule: &Rule, colons: &Arc<Colons>) -> bool {
        let is_free_text = |(index, binding)| binding == &Binding::Free && self.pattern(rule, colons).is_text(index);
        rule.key.has_star() && !self.scope.is_narrow || self.scope.bindings.iter().enumerate().any(is_free_text)
    }
}
