//! A primary and its read replicas. A commit is logged first, and becomes visible on each server later, in log order.

use std::time::Instant;

use unstale::engine::{Join, PRIMARY, Question, StreamRequest};
use unstale::error::{Error, Result};
use unstale::model::{Gtid, GtidSet, LogEnd, Point, Position, VisibleCommits};
use unstale::plan::Reason;

use crate::world::{Key, Setup, Time};

/// The bytes that each transaction takes in a log.
const LENGTH: u64 = 10;

/// A transaction's index among all that ever ran. It is also the value that it gives its rows.
pub type TransactionId = usize;

pub struct Transaction {
    pub keys: Vec<Key>,
    /// Its table's rows are not in the log.
    pub is_truncate: bool,
    /// For each server.
    pub visible_at: Vec<Time>,
    /// The next primary lacked it.
    pub is_lost: bool,
}

/// A failover or a reset begins another.
#[derive(Clone)]
pub struct Log {
    server: u32,
    file: u32,
    /// All that its server has run, with those that are no longer in the log.
    pub history: Vec<TransactionId>,
    /// For each length of the history, the GTIDs so far.
    gtids: Vec<GtidSet>,
    /// The first of the history that can still be read.
    pub first: usize,
}

impl Log {
    /// The point after so many transactions.
    pub fn point(&self, count: usize) -> Point {
        let offset = u64::from(self.server) * 1000 + count as u64 * LENGTH;
        Point { server: format!("server{}", self.server).into(), file: format!("log.{}", self.file).into(), offset }
    }

    /// How many transactions lie before the point, if it is in this log.
    pub fn count_before(&self, point: &Point) -> Option<usize> {
        let start = self.point(0);
        (start.server == point.server && start.file == point.file)
            .then(|| ((point.offset - start.offset) / LENGTH) as usize)
    }

    pub fn gtids(&self, count: usize) -> &GtidSet {
        &self.gtids[count]
    }
}

pub struct MySql {
    has_gtids: bool,
    pub transactions: Vec<Transaction>,
    /// The last is the primary's.
    pub logs: Vec<Log>,
    pub down_until: Time,
    /// For each server, the time before which no further commit becomes visible on it.
    pub held_until: Vec<Time>,
}

impl MySql {
    pub fn new(setup: &Setup) -> Self {
        let log = Log { server: 1, file: 9, history: Vec::new(), gtids: vec![GtidSet::default()], first: 0 };
        let held_until = vec![0; 1 + setup.replicas];
        Self { has_gtids: setup.has_gtids, transactions: Vec::new(), logs: vec![log], down_until: 0, held_until }
    }

    pub fn log(&self) -> &Log {
        self.logs.last().unwrap()
    }

    /// `lags` are how long it takes to become visible: on the primary, and then on each replica after that.
    pub fn commit(&mut self, keys: Vec<Key>, is_truncate: bool, lags: &[Time], now: Time) {
        for (server, lag) in lags.iter().enumerate() {
            let earliest = if server == PRIMARY { now } else { self.held_until[PRIMARY] };
            self.held_until[server] = self.held_until[server].max(earliest + lag);
        }
        let log = self.logs.last_mut().unwrap();
        let mut gtids = log.gtids.last().unwrap().clone();
        gtids.add(Gtid::MySql((log.server.into(), String::new()), log.history.len() as u64 + 1));
        log.gtids.push(gtids);
        log.history.push(self.transactions.len());
        self.transactions.push(Transaction { keys, is_truncate, visible_at: self.held_until.clone(), is_lost: false });
    }

    pub fn visible_count(&self, server: usize, now: Time) -> usize {
        self.log().history.partition_point(|id| self.transactions[*id].visible_at[server] <= now)
    }

    /// The last transaction to have changed the row, as the server's readers see it.
    pub fn read(&self, server: usize, key: Key, now: Time) -> Option<TransactionId> {
        let visible = &self.log().history[..self.visible_count(server, now)];
        visible.iter().copied().rfind(|id| self.transactions[*id].keys.contains(&key))
    }

    /// Another server takes over. It lacks the last `lost` transactions.
    pub fn fail_over(&mut self, lost: usize, now: Time) {
        let mut log = Log { server: self.log().server + 1, file: 9, ..self.log().clone() };
        for id in log.history.split_off(log.history.len().saturating_sub(lost)) {
            self.transactions[id].is_lost = true;
        }
        log.gtids.truncate(log.history.len() + 1);
        log.first = log.first.min(log.history.len());
        for id in &log.history {
            let visible_at = &mut self.transactions[*id].visible_at[PRIMARY];
            *visible_at = now.min(*visible_at);
        }
        self.logs.push(log);
    }

    /// RESET MASTER: the files' numbers begin again.
    pub fn reset(&mut self) {
        let log = self.log();
        if log.file > 1 {
            self.logs.push(Log { file: log.file - 1, first: log.history.len(), ..log.clone() });
        }
    }

    pub fn purge(&mut self) {
        let log = self.logs.last_mut().unwrap();
        log.first = log.history.len();
    }

    pub fn demand_up(&self, now: Time) -> Result<()> {
        if now < self.down_until { Err(Error::mysql("it is down")) } else { Ok(()) }
    }

    pub fn log_end(&self, asked: Instant) -> LogEnd {
        let Position { point, gtids, .. } = self.position(self.log(), self.log().history.len());
        LogEnd { asked, instance: point.server.clone(), point, gtids }
    }

    pub fn position(&self, log: &Log, count: usize) -> Position {
        let gtids = self.has_gtids.then(|| log.gtids(count).clone());
        Position { point: log.point(count), created: Some(log.server * 100 - log.file), gtids }
    }

    /// Returns how many transactions the stream begins after, and how it joins on.
    pub fn open(&self, request: &StreamRequest) -> (usize, Join) {
        let log = self.log();
        let count = match (request.join, &request.position.gtids) {
            (Join::ByGtids, Some(gtids)) => log.gtids.iter().position(|prefix| prefix == gtids),
            _ => log.count_before(&request.position.point),
        };
        match count {
            Some(count) if count >= log.first => (count, request.join),
            _ => (log.history.len(), Join::Gap(Reason::LostLog)),
        }
    }

    pub fn probe(&self, server: usize, question: &Question, now: Time) -> Result<VisibleCommits> {
        let count = self.visible_count(server, now);
        let point = self.log().point(count);
        if server == PRIMARY && point.server != question.newest.point.server {
            return Err(Error::mysql("another server answers at the address"));
        }
        Ok(if self.has_gtids {
            VisibleCommits { gtids: self.log().gtids(count).clone(), anonymous: Some(0), ..VisibleCommits::default() }
        } else {
            VisibleCommits { point: Some(point), ..VisibleCommits::default() }
        })
    }
}
