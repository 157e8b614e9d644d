//! Compares watched keys' values by digest inside Redis, and deletes those that may be old. No value leaves Redis.

use std::fmt::Write;

use super::{Cache, Reply, Request, scripts, values};
use crate::engine::Inspection;
use crate::error::Result;
use crate::model::{Digest, Finding, Held, Verdict};
use crate::rules::Rules;

/// A call of this many keys holds Redis for about 0.1 ms, if their values are small.
const MOST_KEYS: usize = 20;

/// What the script runs beside the daemon's other commands, each with arguments. `K` stands for a key.
pub const READS: [&str; 6] = ["TYPE K", "STRLEN K", "GET K", "HLEN K", "HKEYS K", "HSTRLEN K f"];

/// The largest value that is compared, in bytes. A hash may have a field for every 512 of them.
pub const LARGEST_VALUE: usize = 128 << 10;

/// `largest` is at most [`LARGEST_VALUE`].
pub async fn inspect(
    cache: &Cache,
    rules: &Rules,
    inspections: &[&Inspection],
    largest: usize,
) -> Result<Vec<Finding>> {
    // One key that the ACL bars fails its whole call, so rules do not share one.
    let go_together = |one: &&Inspection, other: &&Inspection| {
        one.rule == other.rule
            && rules[one.rule].warm.is_none()
            && cache.slot(&one.key.key) == cache.slot(&other.key.key)
    };
    let calls: Vec<_> = inspections.chunk_by(go_together).flat_map(|run| run.chunks(MOST_KEYS)).collect();
    let with_guard = |call: &&[&Inspection]| request(cache, rules, call, largest, rules[call[0].rule].warm.is_some());
    let mut findings = Vec::new();
    for (call, (_, reply)) in calls.iter().zip(cache.send(calls.iter().map(with_guard).collect()).await?) {
        if matches!(&reply, Reply::Refused(code) if code == "TRYAGAIN") {
            // While a slot moves, a script can have only one key.
            let alone = call.chunks(1).map(|one| request(cache, rules, one, largest, false)).collect();
            findings.extend(cache.send(alone).await?.into_iter().flat_map(|(_, reply)| read(reply, 1)));
        } else {
            findings.extend(read(reply, call.len()));
        }
    }
    Ok(findings)
}

fn read(reply: Reply, count: usize) -> Vec<Finding> {
    let failure = if matches!(reply, Reply::Refused(_)) { Held::Unreadable } else { Held::Unknown };
    match reply.read::<Vec<String>>().filter(|answers| answers.len() == count) {
        Some(answers) => answers.iter().map(|answer| finding(answer)).collect(),
        None => vec![Finding::kept(failure); count],
    }
}

fn request(cache: &Cache, rules: &Rules, inspections: &[&Inspection], largest: usize, has_guard: bool) -> Request {
    let first = inspections[0];
    let guard = has_guard.then(|| cache.key_beside(&first.key.key, values::GUARD));
    let keys: Vec<_> = inspections.iter().map(|it| &it.key.key).chain(&guard).map(Vec::as_slice).collect();
    let mut call = scripts::call(scripts::INSPECT, &keys);
    // The digests of what `refresh` and `warm` store are of all its bytes.
    call.arg(largest).arg(first.masks_times && rules[first.rule].value.is_none());
    for Inspection { key, verdict, .. } in inspections {
        let (letter, digests) = match verdict {
            Verdict::DeleteThese(digests) => ("T", &digests[..]),
            Verdict::DeleteOthers(digests) => ("O", &digests[..]),
            Verdict::KeepOnly(digest) => ("K", digest.as_slice()),
        };
        let mut verdict = String::from(letter);
        for Digest(digest) in digests {
            let _ = write!(verdict, " {digest:012x}");
        }
        call.arg(key.field.as_ref().map_or(Vec::new(), |field| [b"=", &field[..]].concat())).arg(verdict);
    }
    cache.request(&first.key.key, call)
}

fn finding(answer: &str) -> Finding {
    let held = answer.trim_start_matches('-');
    let value = match held {
        "N" => Some(Held::Nothing),
        "I" => Some(Held::Incomparable),
        "L" => Some(Held::Exempt),
        _ => match held.strip_prefix('W') {
            Some(digest) => Digest::from_hex(digest).map(Held::Warmed),
            None => Digest::from_hex(held).map(Held::Value),
        },
    };
    Finding { held: value.unwrap_or(Held::Unknown), is_deleted: held != answer }
}
