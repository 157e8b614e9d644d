//! Filling one Redis with millions of keys, and counting those that are left.

use std::ops::RangeInclusive;

use crate::rig::{Cache, Daemon, command};

/// The value that `stock` caches.
pub const OLD: &str = "old";
const PER_COMMAND: usize = 1000;

/// The keys from `prefix:1` to `prefix:count`.
pub fn numbered(prefix: &str, count: u64) -> Vec<String> {
    (1..=count).map(|id| format!("{prefix}:{id}")).collect()
}

pub fn stock(cache: &Cache, keys: &[impl AsRef<[u8]>]) {
    let pairs = |some: &[_]| command(("MSET", some.iter().map(|key| (AsRef::as_ref(key), OLD)).collect::<Vec<_>>()));
    cache.ask_each::<()>(keys.chunks(PER_COMMAND).map(pairs));
}

/// Caches the `numbered` keys, and returns them.
pub fn stocked(cache: &Cache, prefix: &str, count: u64) -> Vec<String> {
    let keys = numbered(prefix, count);
    stock(cache, &keys);
    keys
}

pub fn count_cached(cache: &Cache, keys: &[String]) -> usize {
    cache.ask_each::<usize>(keys.chunks(PER_COMMAND).map(|some| command(("EXISTS", some)))).iter().sum()
}

pub fn values(cache: &Cache, keys: &[String]) -> Vec<Option<String>> {
    cache.ask_each::<Vec<_>>(keys.chunks(PER_COMMAND).map(|some| command(("MGET", some)))).concat()
}

/// Returns a function that counts the ids which a Bloom filter lets through.
pub fn bloom_reader(daemon: &Daemon, filter: &'static str) -> impl Fn(RangeInclusive<u64>) -> u64 + use<> {
    let cache = daemon.cache.clone();
    let maybe: String = cache.ask(("SCRIPT", "LOAD", daemon.lua("maybe")));
    move |ids| cache.ask_each::<u64>(ids.map(|id| command(("EVALSHA", &maybe, 1, filter, id)))).iter().sum()
}
