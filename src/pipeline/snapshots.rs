//! Keeps a snapshot open that is a little older than the log being read, and replaces it as the reader moves on.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::error::{Error, Result};
use crate::jobs::Context;
use crate::model::{Commits, Point, VisibleCommits};
use crate::mysql::snapshot::{LONGEST_LIFE, Snapshot};
use crate::mysql::{Connection, server, visibility};
use crate::plan::past::{History, Moment};
use crate::retry::Backoff;

/// A reader that is behind needs one snapshot for each `SPACING` of its lag.
const MOST_OPEN: usize = 3;
const SPACING: Duration = Duration::from_secs(5);
/// A reader that is caught up gets a new one this often, so that the history stays short.
const RENEW_WHEN_CHANGED: Duration = Duration::from_millis(250);
const RENEW_WHEN_URGENT: Duration = Duration::from_millis(20);
const RENEW_WHEN_IDLE: Duration = Duration::from_secs(2);
/// The longest that a snapshot may keep DDL waiting.
const LONGEST_LOCK: Duration = Duration::from_millis(500);
const QUERY_LIMIT: Duration = Duration::from_secs(2);
const LONGEST_BATCH: Duration = Duration::from_secs(5);
/// How long a new snapshot waits for the commits before it to become visible.
const LONGEST_OPENING: Duration = Duration::from_secs(10);
pub const CHECK_EVERY: Duration = Duration::from_millis(50);

/// Where the reader last handed over its work.
#[derive(Clone)]
pub struct Progress {
    pub boundary: Point,
    pub commits: Commits,
}

/// What the reader and the task that looks in the past know of each other.
#[derive(Default)]
pub struct Shared {
    /// `None` while the reader records no changes.
    pub progress: RefCell<Option<Progress>>,
    pub has_snapshot: Cell<bool>,
    pub queued_rows: Cell<usize>,
}

pub struct OpenSnapshot {
    pub snapshot: Snapshot,
    /// It shows all that the history was told before this.
    pub since: Moment,
    opened_at: Instant,
    locked_at: Option<Instant>,
}

impl OpenSnapshot {
    /// When the queries of a batch that starts now are given up.
    pub fn deadline(&self) -> Instant {
        (Instant::now() + LONGEST_BATCH).min(self.opened_at + LONGEST_LIFE)
    }
}

pub struct Snapshots {
    context: Rc<Context>,
    shared: Rc<Shared>,
    /// The oldest first.
    open: VecDeque<OpenSnapshot>,
    /// At most one.
    opening: JoinSet<Result<OpenSnapshot>>,
    ending: JoinSet<Result<Connection>>,
    spare: Option<Connection>,
    not_before: Instant,
    backoff: Backoff,
}

impl Snapshots {
    pub fn new(context: Rc<Context>, shared: Rc<Shared>) -> Self {
        Self {
            context,
            shared,
            open: VecDeque::new(),
            opening: JoinSet::new(),
            ending: JoinSet::new(),
            spare: None,
            not_before: Instant::now(),
            backoff: Backoff::default(),
        }
    }

    pub fn may_open(&self) -> bool {
        self.open.len() < MOST_OPEN && self.not_before <= Instant::now() && self.shared.progress.borrow().is_some()
    }

    fn is_opening(&self) -> bool {
        !self.opening.is_empty()
    }

    /// Whether no snapshot is there or on its way, so that nothing needs the history.
    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && !self.is_opening()
    }

    /// The newest that shows nothing from `point` on. Older ones are ended.
    pub fn before(&mut self, point: &Point, history: &mut History) -> Option<&mut OpenSnapshot> {
        let is_spent = |held: &mut OpenSnapshot| {
            held.opened_at.elapsed() > LONGEST_LIFE - 2 * CHECK_EVERY
                || held.locked_at.is_some_and(|at| at.elapsed() > LONGEST_LOCK)
        };
        let is_older = |held: &OpenSnapshot| point.reaches(&held.snapshot.before);
        let count = self.open.len();
        while self.open.get(1).is_some_and(is_older) || self.open.front_mut().is_some_and(is_spent) {
            self.end_oldest();
        }
        if let Some(oldest) = self.open.front().filter(|_| self.open.len() < count) {
            history.forget_before(oldest.since);
        }
        self.open.front_mut().filter(|held| is_older(held))
    }

    /// Whether the newest is of use for every table.
    pub fn is_sound(&self, history: &History) -> bool {
        self.open.back().is_some_and(|newest| history.has_lost_nothing(newest.since))
    }

    /// To be called after queries in the snapshot of [`Self::before`]. Returns the end of the log.
    pub async fn finish_asking(&mut self) -> Result<Point> {
        let held = self.open.front_mut().ok_or(Error::mysql("the snapshot has ended"))?;
        if held.locked_at.is_none() && !held.snapshot.unlock_tables().await? {
            held.locked_at = Some(Instant::now());
        }
        Ok(server::log_end(&mut held.snapshot.mysql).await?.point)
    }

    /// For a snapshot whose query has failed. The server may have ended its transaction, or be still answering.
    pub fn discard_oldest(&mut self) {
        self.open.pop_front();
    }

    fn end_oldest(&mut self) {
        if let Some(held) = self.open.pop_front() {
            self.ending.spawn_local(held.snapshot.end());
        }
    }

    /// Ends them all, and opens none for so long.
    pub fn end_all(&mut self, rest: Duration) {
        self.opening = JoinSet::new();
        while !self.open.is_empty() {
            self.end_oldest();
        }
        self.not_before = self.not_before.max(Instant::now() + rest);
    }

    /// Begins a new snapshot if one is due. It `is_urgent` if the newest is of no use for some table.
    pub fn renew(&mut self, next_change: &Point, history: &mut History, is_urgent: bool) {
        self.before(next_change, history);
        self.shared.has_snapshot.set(!self.open.is_empty());
        let Some(Progress { commits, .. }) = self.shared.progress.borrow().clone() else { return };
        let is_due = |newest: &OpenSnapshot| {
            let wait = match () {
                _ if is_urgent => RENEW_WHEN_URGENT,
                _ if !next_change.reaches(&newest.snapshot.before) => SPACING,
                _ if newest.locked_at.is_some() => CHECK_EVERY,
                _ if history.now() > newest.since => RENEW_WHEN_CHANGED,
                _ => RENEW_WHEN_IDLE,
            };
            newest.opened_at.elapsed() >= wait
        };
        if !self.is_opening() && self.may_open() && self.open.back().is_none_or(is_due) {
            if self.open.is_empty() {
                history.forget_before(history.now());
            }
            let opening = open(self.context.clone(), self.shared.clone(), self.spare.take(), commits, history.now());
            let timed_out = |_| Err(Error::mysql("commits do not become visible"));
            self.opening.spawn_local(async move {
                tokio::time::timeout(LONGEST_OPENING, opening).await.unwrap_or_else(timed_out)
            });
        }
    }

    /// Waits until a snapshot has opened or ended. It may be cancelled without loss.
    pub async fn changed(&mut self) {
        tokio::select! {
            Some(Ok(opened)) = self.opening.join_next() => match opened {
                Ok(held) => {
                    self.backoff.reset();
                    self.open.push_back(held);
                    self.shared.has_snapshot.set(true);
                }
                Err(error) => {
                    self.context.counters.count_query("past", &Err::<(), _>(error.clone()));
                    self.not_before = self.backoff.after(&error, Instant::now());
                }
            },
            Some(Ok(ended)) = self.ending.join_next() => {
                let is_wanted = self.shared.progress.borrow().is_some() && self.spare.is_none();
                match ended {
                    Ok(mysql) if is_wanted => self.spare = Some(mysql),
                    Ok(mysql) => drop(tokio::task::spawn_local(mysql.close())),
                    Err(_) => {}
                }
            }
            else => std::future::pending().await,
        }
    }
}

/// A snapshot that shows all of `commits`.
async fn open(
    context: Rc<Context>,
    shared: Rc<Shared>,
    mut spare: Option<Connection>,
    commits: Commits,
    since: Moment,
) -> Result<OpenSnapshot> {
    loop {
        let is_new = spare.is_none();
        let mysql = match spare.take() {
            Some(mysql) => mysql,
            None => Snapshot::connect(&context.settings.mysql, QUERY_LIMIT).await?,
        };
        match open_on(mysql, &shared, &commits).await {
            Ok(snapshot) => return Ok(OpenSnapshot { snapshot, since, opened_at: Instant::now(), locked_at: None }),
            Err(error) if is_new => return Err(error),
            // The spare connection may have been closed while it was idle.
            Err(_) => {}
        }
    }
}

async fn open_on(mut mysql: Connection, shared: &Shared, commits: &Commits) -> Result<Snapshot> {
    if mysql.server.id != commits.point.server {
        return Err(Error::another_server());
    }
    let mut visible = VisibleCommits::default();
    let mut pause = Duration::ZERO;
    loop {
        let newest = shared.progress.borrow().as_ref().map_or(commits, |progress| &progress.commits).clone();
        visibility::on_primary(&mut mysql, &mut visible, commits, &newest, &commits.point).await?;
        if visible.covers(commits) {
            return Snapshot::open(mysql).await;
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).clamp(Duration::from_millis(1), Duration::from_millis(100));
    }
}
