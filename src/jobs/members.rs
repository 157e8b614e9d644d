//! `members` rules: deletes the keys that sets list, and takes them off.
//!
//! A key is deleted before it leaves its set, so that a crash loses none. It is deleted again after, since a reader may
//! have cached it in between, and no later change would find it.

use std::collections::{BTreeMap, VecDeque};

use super::Context;
use super::delete::Deletes;
use crate::cache::sets::{self, Cursor, Page};
use crate::engine::{JobReport, Refusal, Refusals};
use crate::error::Result;
use crate::model::WatchedKey;
use crate::rules::{Invalidation, RuleId};

/// Sets that are read in one round trip, and about the most members that it brings.
const MOST_SETS: usize = 200;
const MOST_MEMBERS: usize = 2000;

/// As a job of the daemon, which then watches the sets and their keys.
pub(super) async fn run(
    context: &Context,
    id: RuleId,
    sets: &BTreeMap<Vec<u8>, bool>,
    report: &mut JobReport,
) -> Result<()> {
    for is_first_pass in [true, false] {
        let alike: Vec<_> =
            sets.iter().filter(|(_, it)| **it == is_first_pass).map(|(set, _)| (id, set.clone())).collect();
        let mut refused = Refusals::new();
        for (_, set) in &alike {
            report.note_found(WatchedKey::of_set(set), is_first_pass);
        }
        let note = |key: &[u8]| report.note_found(WatchedKey::whole(key), is_first_pass);
        delete(context, alike, Sets::OfRows, &mut refused, note).await?;
        report.refused.extend(refused);
    }
    Ok(())
}

#[derive(PartialEq)]
pub(super) enum Sets {
    OfRows,
    /// They may only look like a rule's, as `tag:popular` does. One that lists no cached key is left as it is.
    Doubtful,
}

/// `note` is told each key that was listed.
pub(super) async fn delete(
    context: &Context,
    sets: Vec<(RuleId, Vec<u8>)>,
    kind: Sets,
    refused: &mut Refusals,
    mut note: impl FnMut(&[u8]),
) -> Result<()> {
    let Context { settings, cache, .. } = context;
    let unprotected = sets.into_iter().filter(|(_, set)| !settings.protect.matches(set));
    let mut open: VecDeque<_> = unprotected.map(|(id, set)| (id, set, Cursor::default())).collect();
    let mut prefixes = BTreeMap::new();
    while !open.is_empty() {
        let some: Vec<_> = open.drain(..open.len().min(MOST_SETS)).collect();
        let places: Vec<_> = some.iter().map(|(_, set, cursor)| (&set[..], *cursor)).collect();
        let pages = sets::read(cache, &places, (MOST_MEMBERS / some.len()).min(500)).await?;
        let mut listed = Vec::new();
        for ((id, set, cursor), page) in some.into_iter().zip(pages) {
            match page {
                Page::Refused(code, request) => {
                    refused.entry(id).or_insert(Refusal { code, command: request.to_command() });
                }
                Page::Members { mut members, next } => {
                    open.extend(next.map(|next| (id, set.clone(), next)));
                    let prefixes = &*prefixes.entry(id).or_insert_with(|| settings.rules.member_prefixes(id));
                    let mut keys = Vec::new();
                    members.retain(|member| {
                        let before = keys.len();
                        let own = prefixes.iter().map(|prefix| [prefix.as_bytes(), member].concat());
                        keys.extend(own.filter(|key| settings.may_sweep(key)));
                        keys.len() > before
                    });
                    listed.push(Listed { id, set, cursor, members, keys });
                }
            }
        }
        if kind == Sets::Doubtful {
            let keys = || listed.iter().flat_map(|it| &it.keys).map(Vec::as_slice);
            let cached = sets::cached_keys(cache, keys()).await?;
            listed.retain(|it| it.keys.iter().any(|key| cached.contains(key)));
        }
        listed.iter().flat_map(|it| &it.keys).for_each(|key| note(key));
        delete_listed(context, listed, refused).await?;
    }
    Ok(())
}

/// One page of a set.
struct Listed {
    id: RuleId,
    set: Vec<u8>,
    cursor: Cursor,
    members: Vec<Vec<u8>>,
    keys: Vec<Vec<u8>>,
}

async fn delete_listed(context: &Context, mut listed: Vec<Listed>, refused: &mut Refusals) -> Result<()> {
    let add_keys = |deletes: &mut Deletes, listed: &[Listed]| {
        for Listed { id, keys, .. } in listed {
            keys.iter().for_each(|key| deletes.add(*id, Invalidation::Delete { key }));
        }
    };
    let mut deletes = Deletes::new(context);
    add_keys(&mut deletes, &listed);
    deletes.send_commands(refused).await?;
    // A key that may still be there stays listed, for the sweep or the replay that makes up for it.
    listed.retain(|it| !refused.contains_key(&it.id) && context.cache.is_whole() && !context.settings.dry_run);
    let mut deletes = Deletes::new(context);
    for Listed { id, set, cursor, members, .. } in &listed {
        deletes.take_off(*id, set, *cursor, members);
    }
    // Only commands to one node keep their order.
    if context.cache.is_cluster() {
        std::mem::replace(&mut deletes, Deletes::new(context)).send_commands(refused).await?;
    }
    add_keys(&mut deletes, &listed);
    deletes.send_commands(refused).await.map(drop)
}
