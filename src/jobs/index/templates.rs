//! The templates of `match` rules, and the buckets in which they put a key. Rules with the same template share buckets.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::entries::Bucket;
use crate::model::unpack;
use crate::rules::{Colons, KeyShapes, Pattern, RuleId, Rules, Shortlist};

pub struct Templates {
    /// Each rule's place in `all`.
    places: HashMap<RuleId, usize>,
    all: Vec<Indexed>,
    shortlist: Shortlist,
    hasher: RandomState,
}

struct Indexed {
    prefix: String,
    /// It takes the keys of every shape that its rules have had.
    pattern: Option<Pattern>,
}

impl Templates {
    pub fn new(rules: &Rules, ids: impl Iterator<Item = RuleId>) -> Self {
        let (mut places, mut by_template) = (HashMap::default(), HashMap::default());
        let (mut all, mut literals) = (Vec::new(), Vec::new());
        for id in ids {
            let key = &rules[id].key;
            let place = by_template.entry(key).or_insert_with(|| {
                literals.push(key.literals(|_| None));
                all.push(Indexed { prefix: key.prefix().into(), pattern: None });
                all.len() - 1
            });
            places.insert(id, *place);
        }
        Self { places, all, shortlist: Shortlist::new(&literals), hasher: RandomState::default() }
    }

    /// Returns whether some key fits now that did not before.
    pub fn widen(
        &mut self,
        rules: &Rules,
        ids: impl Iterator<Item = RuleId>,
        shapes: &KeyShapes,
        colons: &Arc<Colons>,
    ) -> bool {
        let mut is_wider = false;
        for (id, place) in ids.filter_map(|id| Some((id, *self.places.get(&id)?))) {
            let pattern = Pattern::of_rule(&rules[id], &shapes[id], colons.clone());
            is_wider |= match &mut self.all[place].pattern {
                Some(known) => known.allow_cuts_of(&pattern),
                unknown => unknown.replace(pattern).is_none(),
            };
        }
        is_wider
    }

    pub fn prefixes(&self) -> Vec<String> {
        self.all.iter().map(|it| it.prefix.clone()).collect()
    }

    /// A key that can be cut in several ways is in a bucket for each.
    pub fn each_bucket_of_key(&self, key: &[u8], mut take: impl FnMut(Bucket)) {
        for place in self.shortlist.for_key(key) {
            let Some(pattern) = &self.all[place].pattern else { continue };
            let has_too_many_cuts = pattern.any_cut(key, |parts| {
                take(self.bucket(place, parts.iter().copied()));
                false
            });
            if has_too_many_cuts {
                take(self.bucket_for_any_values(place));
            }
        }
    }

    /// Those that hold the rule's keys with these packed `parts`. `None` if the rule is not indexed.
    pub fn buckets_of_row(&self, rule: RuleId, parts: &[u8]) -> Option<[Bucket; 2]> {
        let place = *self.places.get(&rule)?;
        Some([self.bucket(place, unpack(parts)), self.bucket_for_any_values(place)])
    }

    fn bucket<'a>(&self, place: usize, parts: impl Iterator<Item = &'a [u8]>) -> Bucket {
        let mut hasher = self.hasher.build_hasher();
        Some(place).hash(&mut hasher);
        for part in parts {
            part.hash(&mut hasher);
        }
        hasher.finish()
    }

    fn bucket_for_any_values(&self, place: usize) -> Bucket {
        self.hasher.hash_one((None::<usize>, place))
    }
}
