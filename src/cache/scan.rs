//! Walks the keys of every node, in steps too short for other clients to notice.

use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashSet;
use redis::{Cmd, cmd};
use tokio::time::Instant;

use super::{Cache, KeyType, Reply, Request, key_types};
use crate::error::Result;

/// Keys that Redis looks at in one step.
const STEP: RangeInclusive<u64> = 25..=1000;
/// A step has one key for this much of a round trip, about five times what Redis spends on one. So another client that
/// meets a step waits well under one more round trip, however far away Redis is.
const TRIP_PER_KEY: Duration = Duration::from_micros(3);
/// Steps follow each other for this long, and then rest.
const BURST: Duration = Duration::from_millis(3);
const REST: Duration = Duration::from_millis(1);

pub struct Scan<'a> {
    cache: &'a Cache,
    pub glob: String,
    /// The nodes that are not finished, with their cursors.
    cursors: Vec<(usize, u64)>,
    /// Where the last step began, and its length.
    last_step: (Vec<(usize, u64)>, u64),
    /// A moving average.
    trip: Duration,
    rested_at: Instant,
    /// About how many keys have been looked at.
    pub looked_at: u64,
}

impl<'a> Scan<'a> {
    /// A command that works once SCAN does.
    pub fn smallest_step() -> Request {
        Request { slot: 0, command: cmd("SCAN").arg(0).arg("COUNT").arg(1).take() }
    }

    pub fn new(cache: &'a Cache, glob: String) -> Self {
        Self {
            cache,
            glob,
            cursors: (0..cache.nodes.len()).map(|node| (node, 0)).collect(),
            last_step: Default::default(),
            trip: Duration::ZERO,
            rested_at: Instant::now(),
            looked_at: 0,
        }
    }

    /// The keys of one step on each node, or `None` at the end. A shard that is down is passed over. If Redis refuses
    /// SCAN, the error is [`crate::error::Error::Settings`].
    pub async fn next(&mut self) -> Result<Option<Vec<Vec<u8>>>> {
        if self.cursors.is_empty() {
            return Ok(None);
        }
        if self.rested_at.elapsed() > BURST {
            tokio::time::sleep(REST).await;
            self.rested_at = Instant::now();
        }
        let count = (self.trip.div_duration_f64(TRIP_PER_KEY) as u64).clamp(*STEP.start(), *STEP.end());
        let began = Instant::now();
        let step = |&(node, cursor): &(usize, u64)| {
            self.cache.send_to(node, vec![Request { slot: 0, command: self.command(cursor, count) }])
        };
        let answers = futures_util::future::try_join_all(self.cursors.iter().map(step)).await?;
        // One slow trip moves it little, so a hiccup is not followed by long steps.
        self.trip = (7 * self.trip + began.elapsed().min(2 * self.trip + TRIP_PER_KEY * 100)) / 8;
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
