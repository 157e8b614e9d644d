//! Remembers which text values hold a `:`, so that sweeps can tell their keys from neighbours. Only hashes are kept.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::HashMap;
use redis::cmd;

use super::{Cache, Reply};
use crate::error::Result;
use crate::rules::{Colons, RuleId, Rules, colon_hash};

/// A column with more such values than this is taken to hold anything.
const MOST_PER_RULE: usize = 100_000;

pub struct ColonSet {
    key: String,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    known: Arc<Colons>,
    unsaved: Vec<u64>,
    counts: HashMap<RuleId, usize>,
}

impl ColonSet {
    pub fn new(name: &str) -> Self {
        Self { key: format!("unstale:{name}:colons"), state: RefCell::default() }
    }

    pub fn remember(&self, rules: &Rules, found: Vec<(RuleId, u64)>) {
        let State { known, unsaved, counts } = &mut *self.state.borrow_mut();
        for (id, mut hash) in found {
            let count = counts.entry(id).or_default();
            if *count > MOST_PER_RULE || known.contains(&hash) {
                continue;
            }
            if *count == 0 {
                tracing::warn!(rule = %rules[id], "a column value in a key contains a colon, so each such key is recorded in Redis for sweeps to find. To avoid that, write {{column|any}}, if no other keys share the rule's prefix");
            } else if *count == MOST_PER_RULE {
                hash = colon_hash(&rules[id].fingerprint, crate::rules::ANY_VALUE);
            }
            *count += 1;
            Arc::make_mut(known).insert(hash);
            unsaved.push(hash);
        }
    }

    /// Those that this daemon has seen or loaded.
    pub fn known(&self) -> Arc<Colons> {
        self.state.borrow().known.clone()
    }

    /// All that this daemon or any other has remembered.
    pub async fn load(&self, cache: &Cache) -> Result<Arc<Colons>> {
        let mut cursor = 0;
        while let Some((next, found)) = cache
            .call(&self.key, cmd("SSCAN").arg(&self.key).arg(cursor).arg("COUNT").arg(500))
            .await?
            .read::<(u64, Vec<u64>)>()
        {
            let known = &mut self.state.borrow_mut().known;
            if !found.iter().all(|hash| known.contains(hash)) {
                Arc::make_mut(known).extend(found);
            }
            if next == 0 {
                break;
            }
            cursor = next;
        }
        Ok(self.known())
    }

    /// Whether Redis now has them all. It also keeps the set from being evicted, and puts it back if it was.
    pub async fn save(&self, cache: &Cache) -> Result<bool> {
        let (mut hashes, known) = {
            let state = self.state.borrow();
            (state.unsaved.clone(), state.known.clone())
        };
        if known.is_empty() {
            return Ok(true);
        }
        let taken = hashes.len();
        if cache.call(&self.key, cmd("SADD").arg(&self.key).arg(0)).await?.read() == Some(1) {
            hashes = known.iter().copied().collect();
        }
        drop(known);
        let requests = hashes
            .chunks(500)
            .map(|some| cache.request(self.key.as_bytes(), cmd("SADD").arg(&self.key).arg(some).take()));
        let is_saved = cache.send(requests.collect()).await?.iter().all(|(_, reply)| matches!(reply, Reply::Done(_)));
        drop(self.state.borrow_mut().unsaved.splice(..taken, if is_saved { Vec::new() } else { hashes }));
        Ok(is_saved)
    }
}
