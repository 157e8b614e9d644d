//! Adds a long run of items to a Bloom filter. Redis spends far longer on one than on a delete, so they go in short
//! round trips, and other rules' deletes pass in between.

use std::time::{Duration, Instant};

use super::Context;
use super::delete::Deletes;
use crate::engine::JobReport;
use crate::error::Result;
use crate::plan::Invalidations;

/// About what Redis spends on one list.
const TIME_PER_LIST: Duration = Duration::from_micros(500);
const MOST_LISTS_AT_ONCE: usize = 50;

pub async fn send(context: &Context, mut lists: &[Invalidations], report: &mut JobReport) -> Result<()> {
    let mut shortest_trip = None;
    while !lists.is_empty() {
        // Where Redis is far away, a delete that waits behind them loses no more than a round trip.
        let at_once = shortest_trip.map_or(1, |trip: Duration| trip.div_duration_f64(TIME_PER_LIST) as usize);
        let (some, rest) = lists.split_at(at_once.clamp(1, MOST_LISTS_AT_ONCE).min(lists.len()));
        let mut deletes = Deletes::new(context);
        for list in some {
            list.each(|id, invalidation| deletes.add(id, invalidation));
        }
        let began = Instant::now();
        deletes.send(&mut report.refused).await?;
        shortest_trip = Some(began.elapsed().min(shortest_trip.unwrap_or(Duration::MAX)));
        lists = rest;
    }
    Ok(())
}
