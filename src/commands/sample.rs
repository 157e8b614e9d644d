//! A bounded look through Redis for keys that fit rules, by the same test that a sweep uses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::output::{Progress, count};
use crate::cache::{Cache, ColonSet, KeyType, inspect};
use crate::config::Settings;
use crate::error::Result;
use crate::jobs::sweep::Search;
use crate::plan::Sweeps;
use crate::rules::{KeyShapes, RuleId};

const MOST_STRAYS: usize = 1000;

pub struct Limits {
    /// Keys kept for each rule.
    pub kept: usize,
    pub looked_at: u64,
    pub time: Duration,
    /// Whether to go on counting once every rule has its keys, and to note those that fit none.
    pub is_census: bool,
}

#[derive(Default)]
pub struct Sample {
    pub by_rule: BTreeMap<RuleId, Fitting>,
    /// Keys that Redis gave, the daemon's own aside.
    pub seen: u64,
    /// Some that fit no rule.
    pub strays: Vec<Vec<u8>>,
    /// Whether the scan reached its end.
    pub is_whole: bool,
}

#[derive(Default)]
pub struct Fitting {
    pub count: u64,
    pub keys: BTreeSet<Vec<u8>>,
    /// In a census, the first that a sweep would spare.
    pub spared: Option<Vec<u8>>,
}

impl Sample {
    pub async fn take(
        settings: &Settings,
        cache: &Cache,
        shapes: &KeyShapes,
        wanted: &Sweeps,
        limits: Limits,
    ) -> Result<Self> {
        let mut search = Search::begin(settings, cache, &ColonSet::new(&settings.name), wanted, shapes).await?;
        if limits.is_census {
            search.include_all_keys();
        }
        let progress = Progress::new("sampling", inspect::size(cache).await?.map(|size| size.min(limits.looked_at)));
        let mut open: BTreeSet<_> = wanted.rules().collect();
        let (mut sample, began) = (Self::default(), Instant::now());
        while let Some(keys) = search.next_keys().await? {
            if limits.is_census {
                search.offer(&keys).await?;
                search.filter.caught.clear();
                for (id, key) in search.filter.spared.drain(..) {
                    sample.by_rule.entry(id).or_default().spared.get_or_insert(key);
                }
            }
            for key in keys.into_iter().filter(|key| !key.starts_with(b"unstale:")) {
                sample.seen += 1;
                search.filter.offer(&key, KeyType::Ordinary);
                if search.filter.caught.is_empty() && sample.strays.len() < MOST_STRAYS {
                    sample.strays.push(key);
                }
                for (id, key) in search.filter.caught.drain(..) {
                    let fitting = sample.by_rule.entry(id).or_default();
                    fitting.count += 1;
                    if fitting.keys.len() < limits.kept {
                        fitting.keys.insert(key);
                    } else {
                        open.remove(&id);
                    }
                }
            }
            progress.show(search.looked_at(), || count(sample.seen, "key"));
            let has_enough = open.is_empty() && !limits.is_census;
            if has_enough || search.looked_at() > limits.looked_at || began.elapsed() > limits.time {
                return Ok(sample);
            }
        }
        Ok(Self { is_whole: true, ..sample })
    }
}
