//! Decides where in the log to begin or go on, and which sweeps must make up for what that passes over.

use std::cmp::Ordering::{self, Greater, Less};
use std::collections::BTreeSet;

use super::Resume;
use crate::model::{GtidSet, LogEnd, Point, Position, StartFrom, UnloggedReplication};
use crate::plan::{Reason, Speed};
use crate::rules::{RuleId, Rules};

/// How the stream joins on to what was read before.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Join {
    SameLog,
    /// Another server has the same transactions.
    ByGtids,
    /// Changes may have been missed.
    Gap(Reason),
}

/// What to ask MySQL for. With [`Join::ByGtids`], only the position's GTIDs count.
#[derive(Debug, Clone)]
pub struct StreamRequest {
    pub position: Position,
    pub join: Join,
}

impl StreamRequest {
    pub fn at_end(log_end: &LogEnd, join: Join) -> Self {
        Self { position: Position { point: log_end.point.clone(), created: None, gtids: log_end.gtids.clone() }, join }
    }

    fn after(gtids: &GtidSet, log_end: &LogEnd) -> Self {
        let point = Point { server: log_end.point.server.clone(), file: "".into(), offset: Point::FILE_START };
        Self { position: Position { point, created: None, gtids: Some(gtids.clone()) }, join: Join::ByGtids }
    }

    /// Goes on from `position` at the server whose log ends at `log_end`. `seen` are all transactions that were read,
    /// even in part.
    pub fn going_on(position: &Position, seen: &GtidSet, log_end: &LogEnd, lossless_failover: bool) -> Self {
        if position.point.server == log_end.point.server {
            return Self { position: position.clone(), join: Join::SameLog };
        }
        // Readers may have cached commits that the new server lacks, and that the daemon never saw.
        let is_lossless = lossless_failover && log_end.gtids.as_ref().is_some_and(|theirs| theirs.includes(seen));
        tracing::warn!(server = &*log_end.point.server, is_lossless, "another MySQL server answers at the address");
        match &position.gtids {
            Some(gtids) if is_lossless => Self::after(gtids, log_end),
            _ => Self::at_end(log_end, Join::Gap(Reason::Failover)),
        }
    }
}

/// The sweeps that a session begins with.
#[derive(Debug)]
pub struct StartSweeps {
    pub owed: Vec<RuleId>,
    pub reason: Reason,
    /// Rules that have never had a whole sweep.
    pub first: Vec<RuleId>,
    pub first_speed: Speed,
    pub gentle: BTreeSet<RuleId>,
    /// Rules whose spared keys are looked at again.
    pub spared: BTreeSet<RuleId>,
}

/// All that a start is decided on.
pub struct Circumstances<'a> {
    pub rules: &'a Rules,
    pub resume: &'a Resume,
    pub start_from: &'a StartFrom,
    pub lossless_failover: bool,
    /// `UNSTALE_START_FROM=now` may be meeting a lost checkpoint, and not a first start.
    pub may_be_evicted: bool,
    pub log_end: &'a LogEnd,
    pub replication: Option<&'a UnloggedReplication>,
}

impl Circumstances<'_> {
    /// The checkpoint, or an earlier place that `UNSTALE_START_FROM` names for new rules.
    pub fn stream_request(&self) -> StreamRequest {
        match (self.asked_start(), &self.resume.from) {
            (Some((asked, Less)), _) => asked,
            (_, Some(from)) => {
                let seen = from.gtids.clone().unwrap_or_default();
                StreamRequest::going_on(from, &seen, self.log_end, self.lossless_failover)
            }
            (_, None) => StreamRequest::at_end(self.log_end, Join::SameLog),
        }
    }

    /// Whether the checkpoint was written for the server that answers now.
    pub fn is_same_server(&self) -> bool {
        self.resume.from.as_ref().is_some_and(|from| from.point.server == self.log_end.point.server)
    }

    /// `join` is how the stream did join on, which may be worse than was asked for.
    pub fn sweeps(&self, join: Join) -> StartSweeps {
        let resume = self.resume;
        let everything = |reason| StartSweeps {
            owed: self.rules.ids().collect(),
            reason,
            first: Vec::new(),
            first_speed: Speed::Full,
            gentle: BTreeSet::new(),
            spared: resume.spared.clone(),
        };
        if let Join::Gap(reason) = join {
            return everything(reason);
        }
        let has_applied = |mark: &String| UnloggedReplication::has_applied(mark, self.replication);
        if self.is_same_server() && resume.replicated.iter().any(has_applied) {
            tracing::warn!("MySQL has applied replicated changes without writing them to its binlog");
            return everything(Reason::LostLog);
        }
        let is_spared_a_sweep = match self.start_from {
            StartFrom::Now => !self.may_be_evicted,
            _ => self.asked_start().is_some(),
        };
        // A filter left by an earlier run of the same rule lacks the rows since.
        let new = resume.new.iter().filter(|id| !is_spared_a_sweep || self.rules[**id].is_bloom());
        StartSweeps {
            owed: resume.owed.clone(),
            reason: Reason::Start,
            first: new.chain(&resume.rising).copied().collect(),
            // After an eviction the keys are not just possibly stale, so they cannot wait.
            first_speed: if self.may_be_evicted { Speed::Full } else { Speed::Rising },
            gentle: resume.gentle.clone(),
            spared: resume.spared.clone(),
        }
    }

    /// The place that `UNSTALE_START_FROM` names for new rules, and its order against the checkpoint, if they compare.
    fn asked_start(&self) -> Option<(StreamRequest, Ordering)> {
        if self.resume.new.is_empty() {
            return None;
        }
        let from = self.resume.from.as_ref();
        match self.start_from {
            StartFrom::File(file, offset) => {
                let point =
                    Point { file: file.as_str().into(), offset: (*offset).into(), ..self.log_end.point.clone() };
                let order = from.map_or(Some(Less), |from| point.partial_cmp(&from.point))?;
                let position = Position { point, created: None, gtids: None };
                Some((StreamRequest { position, join: Join::SameLog }, order))
            }
            StartFrom::Gtids(gtids) => {
                let order = match from.map(|from| from.gtids.as_ref()) {
                    None => Less,
                    Some(Some(done)) if done.includes(gtids) => Less,
                    Some(Some(done)) if gtids.includes(done) => Greater,
                    Some(_) => return None,
                };
                Some((StreamRequest::after(gtids, self.log_end), order))
            }
            StartFrom::Now | StartFrom::Sweep => None,
        }
    }
}
