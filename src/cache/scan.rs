//! Walks the keys of every node, in steps too short for other clients to notice.

use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashSet;
use redis::{Cmd, cmd};
use tokio::time::Instant;

use super::{Cache, KeyType, Reply, Request, key_types};
use crate::error::Result;
use crate::rules::escape_glob;

/// Keys that Redis looks at in one step.
const STEP: RangeInclusive<u64> = 25..=1000;
/// One step in so many is of a single key, which times the bare round trip.
const TIMED_EVERY: u64 = 16;

pub struct Scan<'a> {
    cache: &'a Cache,
    pub glob: String,
    /// The nodes that are not finished, with their cursors.
    cursors: Vec<(usize, u64)>,
    /// Where the last step began, and its length.
    last_step: (Vec<(usize, u64)>, u64),
    stride: Stride,
    /// About how many keys have been looked at.
    pub looked_at: u64,
}

impl<'a> Scan<'a> {
    /// A command that works once SCAN does.
    pub fn smallest_step() -> Request {
        Request { slot: 0, command: cmd("SCAN").arg(0).arg("COUNT").arg(1).take() }
    }

    /// Of at least the keys that begin with any of these.
    pub fn of_prefixes<'p>(cache: &'a Cache, mut prefixes: impl Iterator<Item = &'p str>) -> Self {
        let first = prefixes.next().unwrap_or_default();
        let shared = prefixes.map(|other| first.chars().zip(other.chars()).take_while(|(a, b)| a == b).count()).min();
        Self::new(cache, escape_glob(&first.chars().take(shared.unwrap_or(usize::MAX)).collect::<String>()) + "*")
    }

    pub fn new(cache: &'a Cache, glob: String) -> Self {
        Self {
            cache,
            glob,
            cursors: (0..cache.nodes.len()).map(|node| (node, 0)).collect(),
            last_step: Default::default(),
            stride: Stride::default(),
            looked_at: 0,
        }
    }

    /// The keys of one step on each node, or `None` at the end. A shard that is down is passed over. If Redis refuses
    /// SCAN, the error is [`crate::error::Error::Settings`].
    pub async fn next(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        if self.cursors.is_empty() {
            return Ok(None);
        }
        let count = self.stride.next();
        let began = Instant::now();
        let step = |&(node, cursor): &(usize, u64)| {
            self.cache.send_to(node, vec![Request { slot: 0, command: self.command(cursor, count) }])
        };
        let answers = futures_util::future::try_join_all(self.cursors.iter().map(step)).await?;
        self.stride.took(count, began.elapsed());
        self.looked_at += count * answers.len() as u64;
        self.last_step = (self.cursors.clone(), count);
        let mut found = Vec::new();
        for ((_, cursor), (_, reply)) in self.cursors.iter_mut().zip(answers.into_iter().flatten()) {
            let keys: Vec<Vec<u8>>;
            (*cursor, keys) = if matches!(reply, Reply::Lost) { Default::default() } else { reply.expect("SCAN")? };
            found.extend(keys);
        }
        self.cursors.retain(|(_, cursor)| *cursor != 0);
        Ok(Some(found))
    }

    /// What each of these keys from the last step is.
    pub async fn types(&self, keys: &[&[u8]]) -> Result<Vec<KeyType>> {
        let mut types = key_types::of(self.cache, keys).await?;
        if types.contains(&KeyType::Unknown) {
            let strings = self.strings_of_last_step().await?;
            for (key, key_type) in keys.iter().zip(&mut types) {
                if *key_type == KeyType::Unknown && strings.contains(*key) {
                    *key_type = KeyType::Ordinary;
                }
            }
        }
        Ok(types)
    }

    /// For an account that may not use TYPE. The step is made longer, since keys may have been added within it.
    async fn strings_of_last_step(&self) -> Result<HashSet<Vec<u8>>> {
        let (cursors, count) = &self.last_step;
        let mut strings = HashSet::default();
        for (node, cursor) in cursors {
            let command = self.command(*cursor, 2 * count).arg("TYPE").arg("string").take();
            for (_, reply) in self.cache.send_to(*node, vec![Request { slot: 0, command }]).await? {
                strings.extend(reply.read::<(u64, Vec<Vec<u8>>)>().into_iter().flat_map(|(_, keys)| keys));
            }
        }
        Ok(strings)
    }

    fn command(&self, cursor: u64, count: u64) -> Cmd {
        cmd("SCAN").arg(cursor).arg("MATCH").arg(&self.glob).arg("COUNT").arg(count).take()
    }
}

/// Sizes the steps so that Redis works on each for about twice as long as a bare round trip takes. Another client that
/// meets one then waits about one more round trip, and the scan runs at two thirds of Redis's own speed.
#[derive(Default)]
struct Stride {
    steps: u64,
    count: u64,
    bare_trip: Option<Duration>,
}

impl Stride {
    fn next(&mut self) -> u64 {
        self.steps += 1;
        if self.steps % TIMED_EVERY == 1 { 1 } else { self.count.max(*STEP.start()) }
    }

    fn took(&mut self, count: u64, time: Duration) {
        let bare_trip = self.bare_trip.get_or_insert(time);
        if count == 1 {
            // It falls at once and rises slowly, so a hiccup is not followed by long steps.
            *bare_trip = time.min(*bare_trip * 9 / 8);
        } else {
            let change = match time.div_duration_f64(*bare_trip) {
                ..1.5 => 1.5,
                ..3.0 => 1.1,
                _ => 0.9,
            };
            self.count = ((count as f64 * change) as u64).clamp(*STEP.start(), *STEP.end());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_costs_redis_about_two_round_trips_up_to_a_thousand_keys() {
        for (trip, expected) in [(60, 200..280), (20_000, 1000..1001)] {
            let mut stride = Stride::default();
            for _ in 0..100 {
                let count = stride.next();
                stride.took(count, Duration::from_micros(trip + count / 2));
            }
            assert!(expected.contains(&stride.count), "{}", stride.count);
        }
    }
}
