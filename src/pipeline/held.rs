//! The reader goes on while the work for an earlier part of the log is still being worked out. Until that is known, it
//! reports the position before that part, so that neither the checkpoint nor `/sync` passes it.

use std::collections::VecDeque;

use crate::model::{Point, Position};
use crate::mysql::binlog::Cursor;

/// Where the reader handed over its work.
#[derive(Clone)]
pub struct Place {
    /// Counts the hand-overs.
    pub number: u64,
    /// The ends of the last event, and of the last whole transaction.
    pub point: Point,
    pub boundary: Point,
    pub resume_at: Position,
}

impl Place {
    fn of(cursor: &Cursor, number: u64) -> Self {
        Self { number, point: cursor.point().clone(), boundary: cursor.boundary(), resume_at: cursor.position() }
    }
}

pub struct Holds {
    last: Place,
    /// The start of each stretch that waits for the past, and whether a snapshot is asked for it or only renewed.
    for_past: VecDeque<(Place, bool)>,
    /// The start of the first stretch that the planner has not finished with.
    for_planner: Option<Place>,
}

impl Holds {
    pub fn new(cursor: &Cursor) -> Self {
        Self { last: Place::of(cursor, 0), for_past: VecDeque::new(), for_planner: None }
    }

    /// Ends a stretch of the log at the cursor, and returns where it began.
    pub fn end_stretch(&mut self, cursor: &Cursor, planner_waits: bool) -> Place {
        let end = Place::of(cursor, self.last.number + 1);
        let start = std::mem::replace(&mut self.last, end);
        self.for_planner = if planner_waits { self.for_planner.take().or(Some(start.clone())) } else { None };
        start
    }

    pub fn await_past(&mut self, start: Place, asks_snapshot: bool) {
        self.for_past.push_back((start, asks_snapshot));
    }

    pub fn awaits_past(&self) -> bool {
        !self.for_past.is_empty()
    }

    pub fn asks_snapshot(&self) -> bool {
        self.for_past.iter().any(|(_, asks)| *asks)
    }

    /// The past has answered for the stretches up to this one.
    pub fn release(&mut self, number: u64) {
        self.for_past.retain(|(start, _)| start.number > number);
    }

    /// The work of all the log before it has been handed over.
    pub fn oldest(&self) -> &Place {
        let held = self.for_past.front().map(|(start, _)| start).into_iter().chain(&self.for_planner);
        held.min_by_key(|place| place.number).unwrap_or(&self.last)
    }
}
