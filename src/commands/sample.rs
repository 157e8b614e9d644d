//! A bounded look through Redis for keys that fit rules, by the same test that a sweep uses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::output::{Progress, count};
use crate::cache::{Cache, ColonSet, KeyType, inspect, sets};
use crate::config::Settings;
use crate::error::Result;
use crate::jobs::sweep::Search;
use crate::plan::Sweeps;
use crate::rules::{KeyShapes, Rule, RuleId};

pub struct Limits {
    /// Keys kept for each rule, picked at random from those that are found.
    pub kept: usize,
    pub looked_at: u64,
    pub time: Duration,
    pub aim: Aim,
}

#[derive(PartialEq)]
pub enum Aim {
    /// It ends once every rule has its keys.
    Examples,
    Sample,
    /// It meets the keys that fit no rule too.
    Census,
    /// It also asks which keys a sweep would spare.
    Check,
}

#[derive(Default)]
pub struct Sample {
    pub by_rule: BTreeMap<RuleId, Fitting>,
    /// Keys that Redis gave, the daemon's own aside.
    pub seen: u64,
    /// Whether the scan reached its end.
    pub is_whole: bool,
}

#[derive(Default)]
pub struct Fitting {
    pub count: u64,
    pub keys: Vec<Vec<u8>>,
    /// The first that a sweep would spare.
    pub spared: Option<Vec<u8>>,
}

impl Fitting {
    /// Each key has the same chance to be among those kept.
    pub fn add(&mut self, key: Vec<u8>, kept: usize) {
        self.count += 1;
        if self.keys.len() < kept {
            self.keys.push(key);
        } else if let Some(place) = self.keys.get_mut(fastrand::u64(..self.count) as usize) {
            *place = key;
        }
    }
}

/// A search of one Redis for the keys of some rules.
pub struct Sampler<'a> {
    pub settings: &'a Settings,
    pub cache: &'a Cache,
    pub shapes: &'a KeyShapes,
    pub wanted: &'a Sweeps,
}

impl Sampler<'_> {
    /// `meet` is given each key, with the first rule that it fits.
    pub async fn take(&self, limits: Limits, mut meet: impl FnMut(&[u8], Option<RuleId>)) -> Result<Sample> {
        let mut search = self.search().await?;
        if matches!(limits.aim, Aim::Census | Aim::Check) {
            search.include_all_keys();
        }
        let progress =
            Progress::new("sampling", inspect::size(self.cache).await?.map(|size| size.min(limits.looked_at)));
        let mut open: BTreeSet<_> = self.wanted.rules().collect();
        let (mut sample, began) = (Sample { is_whole: true, ..Sample::default() }, Instant::now());
        while let Some(keys) = search.next_keys().await? {
            if limits.aim == Aim::Check {
                search.offer(&keys).await?;
                search.filter.caught.clear();
                for (id, key) in search.filter.spared.drain(..) {
                    sample.by_rule.entry(id).or_default().spared.get_or_insert(key);
                }
            }
            for key in keys.into_iter().filter(|key| !key.starts_with(b"unstale:")) {
                sample.seen += 1;
                search.filter.offer(&key, KeyType::Ordinary);
                meet(&key, search.filter.caught.first().map(|(id, _)| *id));
                for (id, key) in search.filter.caught.drain(..) {
                    let fitting = sample.by_rule.entry(id).or_default();
                    fitting.add(key, limits.kept);
                    if fitting.count == limits.kept as u64 + 1 {
                        open.remove(&id);
                    }
                }
            }
            progress.show(search.looked_at(), || count(sample.seen, "key"));
            let has_enough = open.is_empty() && limits.aim == Aim::Examples;
            if has_enough || search.looked_at() > limits.looked_at || began.elapsed() > limits.time {
                sample.is_whole = false;
                break;
            }
        }
        // A SCAN may give a key twice.
        for fitting in sample.by_rule.values_mut() {
            fitting.keys.sort_unstable();
            fitting.keys.dedup();
        }
        Ok(sample)
    }

    /// As if Redis held just these keys.
    pub async fn of_keys(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Sample> {
        let (mut search, mut sample) = (self.search().await?, Sample { is_whole: true, ..Sample::default() });
        for key in keys {
            search.filter.offer(key.as_ref(), KeyType::Ordinary);
        }
        for (id, key) in search.filter.caught {
            sample.by_rule.entry(id).or_default().add(key, usize::MAX);
        }
        Ok(sample)
    }

    async fn search(&self) -> Result<Search<'_>> {
        Search::begin(self.settings, self.cache, &ColonSet::new(&self.settings.name), self.wanted, self.shapes).await
    }
}

/// The first keys that one of the rule's sets lists, about `most` of them, and whether those are all.
pub async fn listed_keys(cache: &Cache, rule: &Rule, set: &[u8], most: usize) -> Result<(Vec<Vec<u8>>, bool)> {
    let prefix = rule.kind.member_prefix().unwrap_or_default().as_bytes();
    let (members, is_whole) = sets::first_members(cache, set, most).await?;
    Ok((members.iter().map(|member| [prefix, member].concat()).collect(), is_whole))
}
