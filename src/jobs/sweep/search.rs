//! A SCAN together with the filter that its keys go through. Sweeps use it, and so do the commands that sample keys.

use std::sync::Arc;

use super::filter::SweepFilter;
use crate::cache::{Cache, ColonSet, KeyType, Scan};
use crate::config::Settings;
use crate::error::Result;
use crate::plan::Sweeps;
use crate::rules::{Colons, KeyShapes};

pub struct Search<'a> {
    settings: &'a Settings,
    scan: Scan<'a>,
    pub filter: SweepFilter<'a>,
}

impl<'a> Search<'a> {
    pub async fn begin(
        settings: &'a Settings,
        cache: &'a Cache,
        colons: &ColonSet,
        sweeps: &'a Sweeps,
        shapes: &'a KeyShapes,
    ) -> Result<Self> {
        Ok(Self::new(settings, cache, colons.load(cache).await?, sweeps, shapes))
    }

    pub(super) fn new(
        settings: &'a Settings,
        cache: &'a Cache,
        colons: Arc<Colons>,
        sweeps: &'a Sweeps,
        shapes: &'a KeyShapes,
    ) -> Self {
        // Redis rules out what it can by the templates alone. No row's value is part of the glob.
        let scan = Scan::of_prefixes(cache, sweeps.rules().map(|id| settings.rules[id].key.prefix()));
        Self { settings, scan, filter: SweepFilter::new(sweeps, &settings.rules, shapes, colons) }
    }

    /// Has Redis return every key, and not only those that may fit.
    pub fn include_all_keys(&mut self) {
        self.scan.glob = "*".into();
    }

    /// The keys of one step on each node, or `None` at the end.
    pub async fn next_keys(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        self.scan.next().await
    }

    /// About how many keys Redis has looked at.
    pub fn looked_at(&self) -> u64 {
        self.scan.looked_at
    }

    /// Passes the last step's keys through the filter, after asking Redis what they are where that matters.
    pub async fn offer(&mut self, keys: &[Vec<u8>]) -> Result<()> {
        let mut typed = Vec::new();
        for key in keys.iter().filter(|key| self.settings.may_sweep(key)) {
            if self.filter.may_fit_through_text(key) {
                typed.push(key.clone());
            } else {
                self.filter.offer(key, KeyType::Ordinary);
            }
        }
        self.offer_by_type(&typed, |_| true).await
    }

    /// Asks Redis what these keys of the last step are, and passes the `wanted` ones through the filter.
    pub async fn offer_by_type(&mut self, keys: &[Vec<u8>], wanted: impl Fn(KeyType) -> bool) -> Result<()> {
        let keys: Vec<_> = keys.iter().map(Vec::as_slice).filter(|key| self.settings.may_sweep(key)).collect();
        for (key, key_type) in keys.iter().zip(self.scan.types(&keys).await?) {
            // A queue that is empty for a moment would be back by the time of its delete.
            if key_type != KeyType::Missing && wanted(key_type) {
                self.filter.offer(key, key_type);
            }
        }
        Ok(())
    }
}
