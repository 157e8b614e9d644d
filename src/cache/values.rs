//! Writing values: a refresh by compare-and-set, and warming under a guard that any delete takes away.

use std::time::Duration;

use redis::{Cmd, cmd};

use super::{Cache, Reply, scripts};
use crate::error::Result;
use crate::model::{Digest, Held};

/// A refresh that reaches Redis this long after its key was observed deletes the key instead.
const REFRESH_DEADLINE_MS: u64 = 1500;
pub(super) const GUARD: &str = "warm";

/// What a key held before its row was read.
pub enum Observed {
    Nothing,
    Value(Seen),
    /// Redis would not say, so the key is to be deleted.
    Unknown,
}

pub struct Seen {
    digest: String,
    /// By Redis's clock.
    at_ms: u64,
}

impl Seen {
    pub fn held(&self) -> Held {
        Digest::from_hex(&self.digest).map_or(Held::Unknown, Held::Value)
    }
}

/// What became of a value that `unstale warm` offered.
pub enum Warmed {
    Stored,
    AlreadyCached,
    /// A delete took the guard, or it expired.
    GuardLost,
}

/// Up to a tenth shorter, so that keys written together do not expire together. 0 stands for none.
fn spread(ttl: Option<Duration>) -> u64 {
    ttl.map_or(0, |ttl| (ttl.mul_f64(1.0 - fastrand::f64() / 10.0).as_millis() as u64).max(1))
}

pub async fn observe(cache: &Cache, keys: impl Iterator<Item = &[u8]>) -> Result<Vec<Observed>> {
    let requests = keys.map(|key| cache.request(key, scripts::call(scripts::OBSERVE, &[key]))).collect();
    let observed = |(_, reply): (_, Reply)| match reply.read() {
        Some(Some((digest, at_ms))) => Observed::Value(Seen { digest, at_ms }),
        Some(None) => Observed::Nothing,
        None => Observed::Unknown,
    };
    Ok(cache.send(requests).await?.into_iter().map(observed).collect())
}

/// The call that overwrites `key`, unless it has changed since it was observed.
pub(super) fn refresh_call(key: &[u8], seen: &Seen, value: &[u8], ttl: Option<Duration>) -> Cmd {
    let mut call = scripts::call(scripts::REFRESH, &[key]);
    call.arg(&seen.digest).arg(seen.at_ms + REFRESH_DEADLINE_MS).arg(value).arg(spread(ttl)).take()
}

/// To be called before the keys' rows are read. The guards last for `lifetime`.
pub async fn guard(cache: &Cache, keys: impl Iterator<Item = &[u8]>, token: u64, lifetime: Duration) -> Result<()> {
    let set = |key| {
        let guard = cache.key_beside(key, GUARD);
        cache.request(key, cmd("SET").arg(guard).arg(token).arg("PX").arg(lifetime.as_millis() as u64).take())
    };
    cache.send(keys.map(set).collect()).await?.into_iter().try_for_each(|(_, reply)| reply.expect::<()>("SET"))
}

/// Stores each key's value if its guard still holds `token`.
pub async fn warm(
    cache: &Cache,
    values: &[(Vec<u8>, Vec<u8>)],
    token: u64,
    ttl: Option<Duration>,
) -> Result<Vec<Warmed>> {
    let store = |(key, value): &(Vec<u8>, Vec<u8>)| {
        let mut call = scripts::call(scripts::WARM, &[key, &cache.key_beside(key, GUARD)]);
        cache.request(key, call.arg(token).arg(value).arg(spread(ttl)).take())
    };
    let outcome = |(_, reply): (_, Reply)| match reply {
        // The key and its guard are on different nodes while their slot moves.
        Reply::Refused(code) if code == "TRYAGAIN" => Ok(Warmed::GuardLost),
        reply => Ok(match reply.expect::<u8>("EVAL")? {
            0 => Warmed::GuardLost,
            1 => Warmed::Stored,
            _ => Warmed::AlreadyCached,
        }),
    };
    cache.send(values.iter().map(store).collect()).await?.into_iter().map(outcome).collect()
}

/// What the guards of all keys fit.
pub fn guards_glob(cache: &Cache) -> String {
    format!("unstale:{}{GUARD}:*", if cache.is_cluster() { "{*}:" } else { "" })
}
