//! Reads keys and figures from Redis. Nothing here writes, and a refused command is an answer, not an error.

use std::collections::BTreeMap;

use redis::cmd;

use super::{Cache, Reply};
use crate::error::Result;

/// About this many fields of a hash are read, so that a huge one does not hold Redis up.
const MOST_FIELDS: usize = 1000;

/// What a key or a field holds. The reader scripts' hashes are shown as their readers see them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Content {
    Nothing,
    Bytes(Vec<u8>),
    Fields(BTreeMap<Vec<u8>, Vec<u8>>),
    /// The `fill` script has cached that there is no row.
    Absence,
    /// A reader has the `get` script's lease, and there is no value yet.
    Lease,
    /// A list, a set or the like.
    Other,
    /// Redis refuses this command, or the shard is down.
    Unreadable(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lifetime {
    NotCached,
    Endless,
    Limited,
    Unknown,
}

impl Content {
    fn of_string(reply: Reply, command: &'static str) -> Self {
        match reply {
            Reply::Refused(code) if code == "WRONGTYPE" => Self::Other,
            reply => match reply.read() {
                Some(Some(bytes)) => Self::Bytes(bytes),
                Some(None) => Self::Nothing,
                None => Self::Unreadable(command),
            },
        }
    }

    fn of_hash(reply: Reply) -> Self {
        if matches!(&reply, Reply::Refused(code) if code == "WRONGTYPE") {
            return Self::Other;
        }
        let Some((_, mut fields)) = reply.read::<(u64, BTreeMap<Vec<u8>, Vec<u8>>)>() else {
            return Self::Unreadable("HSCAN");
        };
        match fields.remove(&b"unstale:value"[..]) {
            Some(value) => Self::Bytes(value),
            None if fields.contains_key(&b"unstale:none"[..]) => Self::Absence,
            None if fields.contains_key(&b"unstale:token"[..]) => Self::Lease,
            None if fields.is_empty() => Self::Nothing,
            None => Self::Fields(fields),
        }
    }
}

pub async fn content(cache: &Cache, key: &[u8], field: Option<&[u8]>) -> Result<Content> {
    if let Some(field) = field {
        return Ok(Content::of_string(cache.call(key, cmd("HGET").arg(key).arg(field)).await?, "HGET"));
    }
    Ok(match Content::of_string(cache.call(key, cmd("GET").arg(key)).await?, "GET") {
        Content::Other => {
            Content::of_hash(cache.call(key, cmd("HSCAN").arg(key).arg(0).arg("COUNT").arg(MOST_FIELDS)).await?)
        }
        content => content,
    })
}

pub async fn lifetimes(cache: &Cache, keys: impl Iterator<Item = &[u8]>) -> Result<Vec<Lifetime>> {
    let requests = keys.map(|key| cache.request(key, cmd("PTTL").arg(key).take())).collect();
    let lifetime = |(_, reply): (_, Reply)| match reply.read::<i64>() {
        Some(-2) => Lifetime::NotCached,
        Some(-1) => Lifetime::Endless,
        Some(_) => Lifetime::Limited,
        None => Lifetime::Unknown,
    };
    Ok(cache.send(requests).await?.into_iter().map(lifetime).collect())
}

/// What TYPE says of each key. `None` if it is gone, or Redis will not say.
pub async fn types(cache: &Cache, keys: impl Iterator<Item = &[u8]>) -> Result<Vec<Option<String>>> {
    let requests = keys.map(|key| cache.request(key, cmd("TYPE").arg(key).take())).collect();
    Ok(cache.send(requests).await?.into_iter().map(|(_, reply)| reply.read().filter(|name| name != "none")).collect())
}

/// Like [`content`], but it leaves a string of over `largest` bytes in Redis.
pub async fn small_content(cache: &Cache, key: &[u8], largest: usize) -> Result<Option<Content>> {
    match cache.call(key, cmd("STRLEN").arg(key)).await?.read::<usize>() {
        Some(length) if length > largest => Ok(None),
        _ => content(cache, key, None).await.map(Some),
    }
}

/// The numbers of the databases that hold keys.
pub async fn databases(cache: &Cache) -> Result<Vec<i64>> {
    let first = info(cache).await?.into_iter().next().unwrap_or_default();
    Ok(first.keys().filter_map(|name| name.strip_prefix("db")?.parse().ok()).collect())
}

/// The keys on all nodes, if Redis will say.
pub async fn size(cache: &Cache) -> Result<Option<u64>> {
    Ok(cache.broadcast(&cmd("DBSIZE")).await?.into_iter().map(Reply::read::<u64>).sum())
}

/// The members of INFO, from each node that gives them. Managed services block CONFIG, but seldom this.
pub async fn info(cache: &Cache) -> Result<Vec<BTreeMap<String, String>>> {
    let members = |text: String| {
        text.lines().filter_map(|line| line.split_once(':')).map(|(name, value)| (name.into(), value.into())).collect()
    };
    Ok(cache.broadcast(&cmd("INFO")).await?.into_iter().filter_map(Reply::read).map(members).collect())
}

/// How many keys the nodes have evicted since they started, if Redis will say.
pub async fn evicted_keys(cache: &Cache) -> Result<Option<u64>> {
    let nodes = info(cache).await?;
    Ok(nodes.iter().filter_map(|info| info.get("evicted_keys")?.parse().ok()).reduce(u64::saturating_add))
}
