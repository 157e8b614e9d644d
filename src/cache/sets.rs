//! Reads sets and sorted sets a page at a time, and takes members off them.

use std::collections::BTreeSet;

use redis::cmd;

use super::{Cache, Lifetime, Reply, Request, inspect};
use crate::error::Result;

/// A place in a set. It is taken for a plain set until Redis says otherwise.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    at: u64,
    is_sorted: bool,
}

impl Cursor {
    pub(super) fn remove_command(self) -> &'static str {
        if self.is_sorted { "ZREM" } else { "SREM" }
    }
}

pub enum Page {
    Members {
        members: Vec<Vec<u8>>,
        next: Option<Cursor>,
    },
    /// With the error's code.
    Refused(String, Request),
}

/// About `count` members of each. A key of another type has none, and so has one whose shard is down.
pub async fn read(cache: &Cache, sets: &[(&[u8], Cursor)], count: usize) -> Result<Vec<Page>> {
    let request = |&(key, Cursor { at, is_sorted }): &(&[u8], Cursor)| {
        cache.request(
            key,
            cmd(if is_sorted { "ZSCAN" } else { "SSCAN" }).arg(key).arg(at).arg("COUNT").arg(count).take(),
        )
    };
    let page = |((request, reply), (_, cursor)): ((Request, Reply), &(&[u8], Cursor))| match reply {
        Reply::Refused(code) if code == "WRONGTYPE" => Page::Members {
            members: Vec::new(),
            next: (!cursor.is_sorted).then_some(Cursor { at: 0, is_sorted: true }),
        },
        Reply::Refused(code) => Page::Refused(code, request),
        reply => {
            let (at, items): (u64, Vec<Vec<u8>>) = reply.read().unwrap_or_default();
            // A sorted set gives each member's score after it.
            let members = items.into_iter().step_by(1 + usize::from(cursor.is_sorted)).collect();
            Page::Members { members, next: (at != 0).then_some(Cursor { at, ..*cursor }) }
        }
    };
    Ok(cache.send(sets.iter().map(request).collect()).await?.into_iter().zip(sets).map(page).collect())
}

/// The first members of one set, about `count` of them, and whether those are all.
pub async fn first_members(cache: &Cache, key: &[u8], count: usize) -> Result<(Vec<Vec<u8>>, bool)> {
    let (mut all, mut cursor) = (Vec::new(), Some(Cursor::default()));
    while let Some(at) = cursor.filter(|_| all.len() < count) {
        let Some(Page::Members { members, next }) = read(cache, &[(key, at)], count).await?.pop() else { break };
        all.extend(members);
        cursor = next;
    }
    Ok((all, cursor.is_none()))
}

/// Those of a set's members that may be the names of cached keys. A bare number is a row's id, even where some key has
/// that name.
pub async fn cached_keys(cache: &Cache, members: impl Iterator<Item = &[u8]>) -> Result<BTreeSet<Vec<u8>>> {
    let names: Vec<_> = members.filter(|name| !name.iter().all(u8::is_ascii_digit)).collect();
    let lifetimes = inspect::lifetimes(cache, names.iter().copied()).await?;
    Ok(names
        .iter()
        .zip(lifetimes)
        .filter(|(_, it)| *it != Lifetime::NotCached)
        .map(|(name, _)| name.to_vec())
        .collect())
}
