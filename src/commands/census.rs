//! Every key that a scan meets, by what covers it: a rule, `UNSTALE_PROTECT`, or nothing.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::families::{Families, Family, KEPT};
use super::sample::{Fitting, Limits, Sample, Sampler, listed_keys};
use crate::error::Result;
use crate::rules::RuleId;

pub struct Census {
    pub sample: Sample,
    /// Each key is under the first rule that it fits.
    pub covered: BTreeMap<RuleId, Fitting>,
    /// Families that fit no template, but that a `members` rule's sets list.
    pub listed: Vec<(Family, RuleId)>,
    pub protected: Vec<Family>,
    pub uncovered: Vec<Family>,
}

impl Census {
    /// `tables` are words that name tables, in lower case.
    pub async fn take(sampler: &Sampler<'_>, limits: Limits, tables: HashSet<String>) -> Result<Self> {
        let Sampler { settings, cache, .. } = sampler;
        let (mut protected, mut uncovered) = (Families::new(tables.clone()), Families::new(tables));
        let mut covered = BTreeMap::<_, Fitting>::new();
        let meet = |key: &[u8], rule| match rule {
            _ if settings.protect.matches(key) => protected.add(key),
            Some(rule) => covered.entry(rule).or_default().add(key.to_vec(), KEPT),
            None => uncovered.add(key),
        };
        let sample = sampler.take(limits, meet).await?;
        let (mut uncovered, mut listed) = (uncovered.finish(), Vec::new());
        for (id, sets) in covered.iter().filter(|(id, _)| settings.rules[**id].lists_keys()) {
            for set in &sets.keys {
                let (keys, _) = listed_keys(cache, &settings.rules[*id], set, KEPT).await?;
                let is_listed =
                    |family: &mut Family| keys.iter().take(KEPT).any(|key| family.cut(key, false).is_some());
                listed.extend(uncovered.extract_if(.., is_listed).map(|family| (family, *id)));
            }
        }
        Ok(Self { sample, covered, listed, protected: protected.finish(), uncovered })
    }
}
