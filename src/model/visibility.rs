//! A commit is logged before readers can see it. These types say which commits were read, and which are visible.

use std::time::Instant;

use super::{GtidSet, Point};

/// The commits that had been read from the log at some moment, in each of the terms that a server may answer in.
#[derive(Debug, Clone)]
pub struct Commits {
    pub point: Point,
    pub gtids: GtidSet,
    /// How many transactions without a GTID.
    pub anonymous: u64,
}

/// The commits that one server has shown its readers to see.
#[derive(Debug, Clone, Default)]
pub struct VisibleCommits {
    pub point: Option<Point>,
    pub gtids: GtidSet,
    /// `None` if GTIDs and counts say nothing on this server.
    pub anonymous: Option<u64>,
    /// GTIDs that were being committed at the first look. A log read from its end has them neither before nor after.
    pub under_way: Option<Vec<String>>,
    /// How many transactions without a GTID had been read when the count first left some unproven, and when that was.
    pub counted_as_committing: Option<(u64, Instant)>,
    /// When the count turned out to include a session that commits nothing.
    pub idle_session_at: Option<Instant>,
}

impl VisibleCommits {
    pub fn covers(&self, commits: &Commits) -> bool {
        self.point.as_ref().is_some_and(|point| point.reaches(&commits.point))
            || self.anonymous >= Some(commits.anonymous) && self.gtids.includes(&commits.gtids)
    }

    /// Files do not compare across a change of `log_bin`. That takes a restart, so a server that has reached the log's
    /// present name, which `log_end` has, is past every file with an earlier one.
    pub fn pass_renamed_log(&mut self, oldest: &Point, log_end: &Point) {
        let is_in_present_log = |point: &Point| point.partial_cmp(log_end).is_some();
        if oldest.server == log_end.server && !is_in_present_log(oldest) && self.point.iter().any(is_in_present_log) {
            self.point = Some(Point { offset: u64::MAX, ..oldest.clone() });
        }
    }
}
