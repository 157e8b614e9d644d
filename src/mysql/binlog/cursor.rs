//! How far the log has been read, and where its last whole transaction ended.

use crate::model::{Commits, Gtid, GtidSet, LogEnd, Point, Position};

#[derive(Debug, Clone)]
pub struct Cursor {
    /// The end of the last event.
    point: Point,
    /// The offset at which the last transaction ended.
    boundary: u64,
    /// The last boundary that a server can be asked for: the request has 32 bits for it.
    resumable: u32,
    pub(super) created: Option<u32>,
    gtids: GtidSet,
    /// Whether `gtids` has every transaction up to the boundary, not only those read.
    knows_all_gtids: bool,
    current: Option<Gtid>,
    anonymous: u64,
    pub(super) group: Group,
    /// The server's time at the last transaction.
    pub seconds: u32,
    /// The first word of the last statement.
    pub verb: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Group {
    /// Between transactions.
    None,
    /// After a GTID: a statement that is not BEGIN stands alone.
    Announced,
    Open,
    /// Its last event has been handed out. The boundary moves once that one is dealt with.
    Ending,
}

impl Cursor {
    pub fn at(position: Position) -> Self {
        Self {
            boundary: position.point.offset,
            resumable: position.point.offset.try_into().unwrap_or(4),
            point: position.point,
            created: position.created,
            knows_all_gtids: position.gtids.is_some(),
            gtids: position.gtids.unwrap_or_default(),
            current: None,
            // Counts for the commits that were under way when the position was taken.
            anonymous: 1,
            group: Group::None,
            seconds: 0,
            verb: "",
        }
    }

    /// Forgets the transaction that was cut off, which the server will send again.
    pub(super) fn back_to_boundary(&mut self) {
        (self.point.offset, self.boundary) = (self.resumable.into(), self.resumable.into());
        (self.current, self.group) = (None, Group::None);
    }

    pub fn position(&self) -> Position {
        let point = Point { offset: self.resumable.into(), ..self.point.clone() };
        Position { point, created: self.created, gtids: self.knows_all_gtids.then(|| self.gtids.clone()) }
    }

    /// The end of the last event.
    pub fn point(&self) -> &Point {
        &self.point
    }

    pub fn boundary(&self) -> Point {
        Point { offset: self.boundary, ..self.point.clone() }
    }

    pub fn is_at_boundary(&self) -> bool {
        self.group == Group::None
    }

    pub fn commits(&self) -> Commits {
        let mut gtids = self.gtids.clone();
        self.current.iter().for_each(|gtid| gtids.add(gtid.clone()));
        Commits { point: self.point.clone(), gtids, anonymous: self.anonymous }
    }

    /// Takes up the transactions before an end of the log that it has passed, including those from before it began to read.
    pub fn learn(&mut self, log_end: &LogEnd) {
        if let Some(gtids) = log_end.gtids.as_ref().filter(|_| self.boundary().reaches(&log_end.point)) {
            self.gtids.add_all(gtids);
            self.knows_all_gtids = true;
        }
    }

    pub(super) fn file(&self) -> &str {
        &self.point.file
    }

    /// `end` is where an event says that it ends: the low 32 bits of that, or 0 if it is in no file.
    #[inline]
    pub(super) fn pass(&mut self, end: u32, length: usize) {
        let low = self.point.offset as u32;
        let step = end.wrapping_sub(low);
        if end > low || step as usize == length && end != 0 {
            self.point.offset += u64::from(step);
        }
    }

    pub(super) fn rotate(&mut self, file: &str, offset: u64) {
        if *self.point.file != *file {
            (self.point.file, self.created) = (file.into(), None);
        }
        self.point.offset = offset;
        self.group = Group::Ending;
    }

    #[inline]
    pub(super) fn begin(&mut self, gtid: Option<Gtid>, group: Group, seconds: u32) {
        if gtid.is_none() {
            self.anonymous += 1;
            self.knows_all_gtids = false;
        }
        (self.current, self.group, self.seconds) = (gtid, group, seconds);
    }

    /// To be called between events.
    #[inline]
    pub(super) fn settle(&mut self) {
        if matches!(self.group, Group::None | Group::Ending) {
            if let Some(gtid) = self.current.take() {
                self.gtids.add(gtid);
            }
            self.group = Group::None;
            self.boundary = self.point.offset;
            self.resumable = self.boundary.try_into().unwrap_or(self.resumable);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_four_gibibytes_the_offset_keeps_growing_and_the_position_waits() {
        let point = Point { server: "a".into(), file: "log.1".into(), offset: u64::from(u32::MAX) - 9 };
        let mut cursor = Cursor::at(Position { point: point.clone(), created: None, gtids: None });
        cursor.pass(90, 100);
        cursor.settle();
        assert_eq!((cursor.boundary().offset, cursor.position().point), ((1 << 32) + 90, point));
    }
}
