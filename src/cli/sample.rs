//! A bounded look through Redis for keys that fit rules, by the same test that a sweep uses.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::output::{Progress, count};
use crate::cache::{Cache, ColonSet, KeyKind};
use crate::config::Settings;
use crate::error::Result;
use crate::invalidate::Sieve;
use crate::plan::Sweeps;
use crate::rules::{RuleId, Shapes};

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
        shapes: &[Shapes],
        wanted: &Sweeps,
        limits: Limits,
    ) -> Result<Self> {
        let colons = ColonSet::new(&settings.name).load(cache).await?;
        let mut sieve = Sieve::new(wanted, &settings.rules, shapes, colons);
        let mut scan = cache.scan(if limits.is_census { "*".into() } else { sieve.glob() });
        let progress = Progress::new("sampling", cache.size().await?.map(|size| size.min(limits.looked_at)));
        let mut open: BTreeSet<_> = wanted.iter().map(|(scope, _)| scope.rule).collect();
        let (mut sample, began) = (Self::default(), Instant::now());
        while let Some(keys) = scan.next().await? {
            if limits.is_census {
                let unprotected = keys.iter().map(Vec::as_slice).filter(|key| settings.may_sweep(key));
                sieve.offer_step(&scan, unprotected).await?;
                sieve.caught.clear();
                for (id, key) in sieve.spared.drain(..) {
                    sample.by_rule.entry(id).or_default().spared.get_or_insert(key);
                }
            }
            for key in keys.into_iter().filter(|key| !key.starts_with(b"unstale:")) {
                sample.seen += 1;
                sieve.offer(&key, KeyKind::Ordinary);
                if sieve.caught.is_empty() && sample.strays.len() < MOST_STRAYS {
                    sample.strays.push(key);
                }
                for (id, key) in sieve.caught.drain(..) {
                    let fitting = sample.by_rule.entry(id).or_default();
                    fitting.count += 1;
                    if fitting.keys.len() < limits.kept {
                        fitting.keys.insert(key);
                    } else {
                        open.remove(&id);
                    }
                }
            }
            progress.show(scan.looked_at, || count(sample.seen, "key"));
            let has_enough = open.is_empty() && !limits.is_census;
            if has_enough || scan.looked_at > limits.looked_at || began.elapsed() > limits.time {
                return Ok(sample);
            }
        }
        Ok(Self { is_whole: true, ..sample })
    }
}
