//! Places in a binlog.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::GtidSet;

/// A place in one server's log. Places on different servers do not compare.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub server: Arc<str>,
    pub file: Arc<str>,
    pub offset: u64,
}

impl PartialOrd for Point {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        // The number that ends a file's name grows a digit after 999999.
        fn order(point: &Point) -> (usize, &str, u64) {
            (point.file.len(), &point.file, point.offset)
        }
        fn stem(point: &Point) -> &str {
            point.file.trim_end_matches(|character: char| character.is_ascii_digit())
        }
        (self.server == other.server && stem(self) == stem(other)).then(|| order(self).cmp(&order(other)))
    }
}

impl Point {
    /// Where a binlog file's first event is.
    pub const FILE_START: u64 = 4;

    /// Whether it is at or after `other`, on the same server.
    pub fn reaches(&self, other: &Self) -> bool {
        self >= other
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}

/// A point between transactions, with what it takes to resume there. Stored in the checkpoint.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Position {
    #[serde(flatten)]
    pub point: Point,
    /// When the file was begun. A reset log repeats names, offsets and GTIDs, but not this.
    pub created: Option<u32>,
    /// All transactions up to the point, if they are known. With them another server can take over.
    pub gtids: Option<GtidSet>,
}

impl Position {
    /// A log that was reset repeats its files' names, but not the order in which they were begun.
    pub fn order_in_one_log(&self, other: &Self) -> Option<Ordering> {
        let order = self.point.partial_cmp(&other.point)?;
        let (Some(own_begun), Some(other_begun)) = (self.created, other.created) else { return Some(order) };
        let by_age = own_begun.cmp(&other_begun);
        let is_same_file = self.point.file == other.point.file;
        (by_age.is_eq() || by_age == order && !is_same_file).then_some(order)
    }
}

/// The end of the log. It may be ahead of what readers see, but everything committed before `asked` is within it.
#[derive(Debug, Clone)]
pub struct LogEnd {
    pub asked: Instant,
    pub point: Point,
    /// Tells the server that answered from others with the same id.
    pub instance: Arc<str>,
    /// Transactions that are all within `point`, if the server has GTIDs.
    pub gtids: Option<GtidSet>,
}

/// Where rules that have no checkpoint begin.
#[derive(Debug, Clone, PartialEq)]
pub enum StartFrom {
    Sweep,
    Now,
    File(String, u32),
    Gtids(GtidSet),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_compare_within_one_log_only() {
        let point = |server: &str, file: &str, offset| Point { server: server.into(), file: file.into(), offset };
        assert!(point("a", "log.1000000", 4) > point("a", "log.999999", 900));
        assert!(point("a", "log.000001", 10) > point("a", "log.000001", 9));
        assert_eq!(point("a", "log.000001", 4).partial_cmp(&point("b", "log.000001", 4)), None);
        assert_eq!(point("a", "log.000001", 4).partial_cmp(&point("a", "bin.000001", 4)), None);
    }
}
