//! Tells keys that a sweep may take for cache from those that may be somebody's data.

use redis::cmd;

use super::{Cache, Lifetime, Reply, inspect};
use crate::error::Result;
use crate::rules::Rule;

const COLLECTIONS: [&str; 4] = ["list", "set", "zset", "stream"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyType {
    Missing,
    /// A string or a hash.
    Ordinary,
    /// A list or the like with a TTL.
    Expiring,
    /// A list, set, sorted set or stream that is not known to expire, with its type. It may be a queue.
    Collection(&'static str),
    /// Redis refuses TYPE, and it is no hash.
    Unknown,
}

impl KeyType {
    /// Whether a key that fits the rule only through a text placeholder or a `*` is taken to be one of its own.
    pub fn is_cache_of(self, rule: &Rule) -> bool {
        match self {
            Self::Collection("set" | "zset") | Self::Unknown if rule.lists_keys() => true,
            Self::Collection(name) => rule.redis_type.as_deref() == Some(name),
            Self::Unknown => rule.redis_type.is_some(),
            Self::Ordinary | Self::Expiring | Self::Missing => true,
        }
    }
}

pub async fn of(cache: &Cache, keys: &[&[u8]]) -> Result<Vec<KeyType>> {
    let requests = keys.iter().map(|key| cache.request(key, cmd("TYPE").arg(key).take())).collect();
    let by_type = |(_, reply): (_, Reply)| match reply.read::<String>().as_deref() {
        None => KeyType::Unknown,
        Some("none") => KeyType::Missing,
        Some(name) => COLLECTIONS.into_iter().find(|it| *it == name).map_or(KeyType::Ordinary, KeyType::Collection),
    };
    let mut types: Vec<_> = cache.send(requests).await?.into_iter().map(by_type).collect();

    let collections: Vec<_> = (0..keys.len()).filter(|at| matches!(types[*at], KeyType::Collection(_))).collect();
    for (at, lifetime) in
        collections.iter().zip(inspect::lifetimes(cache, collections.iter().map(|at| keys[*at])).await?)
    {
        match lifetime {
            Lifetime::NotCached => types[*at] = KeyType::Missing,
            Lifetime::Limited => types[*at] = KeyType::Expiring,
            Lifetime::Endless | Lifetime::Unknown => {}
        }
    }

    // HGET fails with WRONGTYPE on all but a hash. A key that is barred or out of reach is for its delete to report.
    let unknown: Vec<_> = (0..keys.len()).filter(|at| types[*at] == KeyType::Unknown).collect();
    let requests =
        unknown.iter().map(|at| cache.request(keys[*at], cmd("HGET").arg(keys[*at]).arg("").take())).collect();
    for (at, (_, reply)) in unknown.iter().zip(cache.send(requests).await?) {
        if !matches!(reply, Reply::Refused(code) if code == "WRONGTYPE") {
            types[*at] = KeyType::Ordinary;
        }
    }
    Ok(types)
}
