//! Tells keys that a sweep may take for cache from those that may be somebody's data.

use redis::cmd;

use super::{Cache, Lifetime, Reply};
use crate::error::Result;

const COLLECTIONS: [&str; 4] = ["list", "set", "zset", "stream"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyKind {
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

impl Cache {
    pub(super) async fn kinds(&self, keys: &[&[u8]]) -> Result<Vec<KeyKind>> {
        let orders = keys.iter().map(|key| self.order(key, cmd("TYPE").arg(key).take())).collect();
        let by_type = |(_, reply): (_, Reply)| match reply.read::<String>().as_deref() {
            None => KeyKind::Unknown,
            Some("none") => KeyKind::Missing,
            Some(name) => COLLECTIONS.into_iter().find(|it| *it == name).map_or(KeyKind::Ordinary, KeyKind::Collection),
        };
        let mut kinds: Vec<_> = self.send(orders).await?.into_iter().map(by_type).collect();

        let collections: Vec<_> = (0..keys.len()).filter(|at| matches!(kinds[*at], KeyKind::Collection(_))).collect();
        for (at, lifetime) in collections.iter().zip(self.lifetimes(collections.iter().map(|at| keys[*at])).await?) {
            match lifetime {
                Lifetime::NotCached => kinds[*at] = KeyKind::Missing,
                Lifetime::Limited => kinds[*at] = KeyKind::Expiring,
                Lifetime::Endless | Lifetime::Unknown => {}
            }
        }

        // HGET fails with WRONGTYPE on all but a hash. A key that is barred or out of reach is for its delete to report.
        let unknown: Vec<_> = (0..keys.len()).filter(|at| kinds[*at] == KeyKind::Unknown).collect();
        let orders =
            unknown.iter().map(|at| self.order(keys[*at], cmd("HGET").arg(keys[*at]).arg("").take())).collect();
        for (at, (_, reply)) in unknown.iter().zip(self.send(orders).await?) {
            if !matches!(reply, Reply::Refused(code) if code == "WRONGTYPE") {
                kinds[*at] = KeyKind::Ordinary;
            }
        }
        Ok(kinds)
    }
}
