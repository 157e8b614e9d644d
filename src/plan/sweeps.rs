//! Sweeps: a rule's template with some of its placeholders bound. They merge as they are added, and widen rather
//! than outgrow their memory.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Reason, Reasons};
use crate::model::{TableName, Value, pack_all};
use crate::rules::{RuleId, Rules};

const MOST_BYTES: usize = 4 << 20;
/// For the rows of `match` rules, which must outlast the seeding of their index.
const MOST_INDEXED_BYTES: usize = 16 << 20;
/// What a hash set spends on a value besides its bytes.
const OVERHEAD: usize = 64;
/// Beyond this many, a sweep spares no key.
const MOST_MOVES: usize = 100_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Binding {
    Free,
    Exact,
    /// Equal under this collation: a child's copy of its parent's key may differ in case or accents.
    Collated(Arc<str>),
}

/// What a cascade does to the child rows that it reaches. The column is one that it sets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Fate {
    Deleted,
    Nulled(String),
    Moved(String),
}

/// The rule's keys each name one row of `table`, so a key whose row is there and shows no trace of `fate` is sound.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CascadeCheck {
    pub table: TableName,
    pub fate: Fate,
    /// For each placeholder, whether its column is text.
    pub is_text: Vec<bool>,
}

/// How fast a sweep deletes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Speed {
    #[default]
    Full,
    /// Slowly at first, since the keys of a first start are most likely right.
    Rising,
    /// Slowly throughout, and nothing waits for it. The keys lack a column, but hold nothing wrong.
    Gentle,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub rule: RuleId,
    pub speed: Speed,
    /// One for each placeholder of the key.
    pub bindings: Vec<Binding>,
    /// Whether a column is bound, and not only a table's name.
    pub is_narrow: bool,
    pub cascade_check: Option<Arc<CascadeCheck>>,
}

impl Scope {
    pub fn is_collated(&self) -> bool {
        self.bindings.iter().any(|binding| matches!(binding, Binding::Collated(_)))
    }

    /// The bound ones of a key's parts, packed as in [`Bounds`].
    pub fn bound_parts(&self, parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
        pack_all(
            self.bindings.iter().zip(parts).filter(|(binding, _)| **binding != Binding::Free).map(|(_, part)| part),
        )
    }

    pub fn asks_mysql(&self) -> bool {
        self.cascade_check.is_some() || self.is_collated()
    }

    /// Whether only a `match` rule's `*` is unknown, so that the index of cached keys can stand in for a SCAN.
    pub fn is_indexed(&self) -> bool {
        self.speed == Speed::Full
            && self.cascade_check.is_none()
            && self.bindings.iter().all(|binding| *binding == Binding::Exact)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Bounds {
    /// Each is the packed parts of the bound placeholders, as a key has them.
    pub parts: HashSet<Vec<u8>>,
    /// The values that [`Fate::Moved`] set.
    pub moves: HashSet<Value>,
}

#[derive(Debug, Clone, Default)]
pub struct Sweeps {
    groups: HashMap<Scope, Bounds>,
    size: usize,
    pub reasons: Reasons,
}

impl Sweeps {
    /// Sweeps of every key of these rules. Unlike [`super::Work::sweeping`], it scans even for a constant key.
    pub fn of_all_keys(rules: &Rules, ids: impl IntoIterator<Item = RuleId>) -> Self {
        let mut sweeps = Self::default();
        for rule in ids {
            let bindings = vec![Binding::Free; rules[rule].key.placeholders.len()];
            sweeps.add(
                Scope { rule, speed: Speed::Full, bindings, is_narrow: false, cascade_check: None },
                [Vec::new()],
                [],
            );
        }
        sweeps
    }

    pub fn add(
        &mut self,
        mut scope: Scope,
        parts: impl IntoIterator<Item = Vec<u8>>,
        moves: impl IntoIterator<Item = Value>,
    ) {
        if scope.cascade_check.is_some()
            && self.groups.get(&scope).is_some_and(|bounds| bounds.moves.len() >= MOST_MOVES)
        {
            scope.cascade_check = None;
        }
        let moves = moves.into_iter().filter(|_| scope.cascade_check.is_some()).collect::<Vec<_>>();
        let most_bytes = if scope.is_indexed() { MOST_INDEXED_BYTES } else { MOST_BYTES };
        let bounds = self.groups.entry(scope).or_default();
        for parts in parts {
            let size = parts.len() + OVERHEAD;
            self.size += if bounds.parts.insert(parts) { size } else { 0 };
        }
        bounds.moves.extend(moves);
        if self.size > most_bytes {
            self.widen();
        }
    }

    /// Frees the placeholders of the group that holds the most.
    fn widen(&mut self) {
        let size = |bounds: &Bounds| bounds.parts.iter().map(|parts| parts.len() + OVERHEAD).sum::<usize>();
        let largest = self.groups.iter().max_by_key(|(_, bounds)| size(bounds)).map(|(scope, _)| scope.clone());
        let Some((mut scope, bounds)) = largest.and_then(|scope| self.groups.remove_entry(&scope)) else { return };
        self.size -= size(&bounds);
        self.reasons.add(scope.rule, Reason::Overflow);
        scope.bindings.fill(Binding::Free);
        scope.is_narrow = false;
        let widened = self.groups.entry(scope).or_default();
        self.size += if widened.parts.insert(Vec::new()) { OVERHEAD } else { 0 };
        widened.moves.extend(bounds.moves);
    }

    pub fn merge(&mut self, other: &Self, wanted: impl Fn(&Scope) -> bool) {
        self.reasons.merge(&other.reasons);
        for (scope, bounds) in other.iter().filter(|(scope, _)| wanted(scope)) {
            self.add(scope.clone(), bounds.parts.iter().cloned(), bounds.moves.iter().cloned());
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Scope, &Bounds)> {
        self.groups.iter()
    }

    /// The rules that it is after, perhaps repeated.
    pub fn rules(&self) -> impl Iterator<Item = RuleId> {
        self.groups.keys().map(|scope| scope.rule)
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn size(&self) -> usize {
        self.size + self.groups.len() * 4 * OVERHEAD + self.reasons.by_rule.len() * OVERHEAD / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_values_widen_their_own_rule_and_no_other() {
        let scope = |rule| Scope {
            rule,
            speed: Speed::Full,
            bindings: vec![Binding::Exact],
            is_narrow: true,
            cascade_check: None,
        };
        let mut sweeps = Sweeps::default();
        sweeps.add(scope(0), [b"7".to_vec()], []);
        (0..500_000u32).for_each(|value| sweeps.add(scope(1), [value.to_le_bytes().to_vec()], []));
        assert!(sweeps.size() < MOST_INDEXED_BYTES + MOST_BYTES);
        let free: Vec<_> = sweeps.iter().filter(|(scope, _)| scope.bindings == [Binding::Free]).collect();
        assert_eq!(free.iter().map(|(scope, _)| scope.rule).collect::<Vec<_>>(), [1]);
    }
}
