//! Compares the end of the log with how far first deletes have got. That gives the lag and `/sync`, on one clock, and
//! goes on whatever happens to the stream or to Redis.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Error, Result};
use crate::mysql::{Connection, Endpoint, Head, Point, SILENT_REPLICA, UnloggedReplication};
use crate::observe::Pulse;
use crate::patience::Backoff;

const PROBE_EVERY: Duration = Duration::from_millis(500);
/// A primary that has been replaced keeps old connections alive, so only a new one tells who is at the address.
const RECONNECT_EVERY: Duration = Duration::from_secs(3);
const MOST_UNMET: usize = 1024;

pub struct Freshness {
    pub heads: watch::Sender<Option<Head>>,
    /// Everything before it has had its first delete, sweeps included.
    pub progress: watch::Sender<Option<Point>>,
    /// Counts the calls of `/sync`. Each one that waits is subscribed.
    syncing: watch::Sender<u64>,
    wanted: Notify,
    /// Heads that the progress had not reached, oldest first.
    unmet: Mutex<VecDeque<(Instant, Point)>>,
    pub failure: Mutex<Option<String>>,
    /// The server's id and its replication, if it does not log what it applies.
    replication: Mutex<Option<(Arc<str>, UnloggedReplication)>>,
    has_gap: AtomicBool,
    began: Instant,
}

impl Default for Freshness {
    fn default() -> Self {
        Self {
            heads: watch::Sender::new(None),
            progress: watch::Sender::new(None),
            syncing: watch::Sender::new(0),
            wanted: Notify::new(),
            unmet: Mutex::default(),
            failure: Mutex::new(Some("MySQL has not answered yet".into())),
            replication: Mutex::default(),
            has_gap: AtomicBool::new(false),
            began: Instant::now(),
        }
    }
}

impl Freshness {
    pub async fn follow(&self, endpoint: &Endpoint) {
        let (fresh, mut handed) = tokio::sync::mpsc::channel(1);
        let connect = async {
            let mut failures = 0u64;
            loop {
                sleep(RECONNECT_EVERY).await;
                let connection = self.connect(endpoint).await.ok();
                failures = if connection.is_some() { 0 } else { failures + 1 };
                // Whoever refuses twice may be a new primary, so the old connection is dropped even without a new one.
                if failures != 1 || self.is_replicating() {
                    let _ = fresh.try_send(connection);
                }
            }
        };
        let probe = async {
            let (pulse, mut backoff, mut connection) =
                (Pulse::new("log probe"), Backoff::default(), None::<Connection>);
            loop {
                pulse.beat(Instant::now());
                if let Some(outdated) =
                    handed.try_recv().ok().and_then(|fresh| std::mem::replace(&mut connection, fresh))
                {
                    tokio::spawn(outdated.close());
                }
                let probed = self.probe(endpoint, &mut connection).await;
                *self.failure.lock() = probed.as_ref().err().map(ToString::to_string);
                match probed {
                    Ok(()) => {
                        backoff.reset();
                        let _ = timeout(PROBE_EVERY, self.wanted.notified()).await;
                    }
                    Err(error) => backoff.after(&error).await,
                }
            }
        };
        tokio::join!(connect, probe);
    }

    async fn connect(&self, endpoint: &Endpoint) -> Result<Connection> {
        let mut connection = Connection::open(endpoint).await?;
        connection.demand_binlog_files().await?;
        // A primary that is demoted in place keeps a stream alive, and empty.
        let now =
            connection.unlogged_replication().await.map_err(|error| endpoint.explain(error, "REPLICATION CLIENT"))?;
        let server = connection.server.id.clone();
        let before = std::mem::replace(&mut *self.replication.lock(), now.clone().map(|now| (server.clone(), now)));
        if self.is_replicating() {
            connection.close().await;
            return Err(Error::mysql(SILENT_REPLICA));
        }
        if before
            .is_some_and(|(id, before)| id == server && UnloggedReplication::has_applied(&before.mark(), now.as_ref()))
        {
            self.has_gap.store(true, Ordering::Relaxed);
        }
        Ok(connection)
    }

    fn is_replicating(&self) -> bool {
        self.replication.lock().as_ref().is_some_and(|(_, replication)| replication.is_running)
    }

    /// For the checkpoint, so that the next start sees a gap that this daemon has not swept for.
    pub fn replication_mark(&self) -> Option<String> {
        if self.has_gap.load(Ordering::Relaxed) {
            return Some(UnloggedReplication::RUNNING.into());
        }
        self.replication.lock().as_ref().map(|(_, replication)| replication.mark())
    }

    /// The [`crate::mysql::Server::instance`] at the address, if it has answered lately.
    pub fn server(&self) -> Option<Arc<str>> {
        self.heads
            .borrow()
            .as_ref()
            .filter(|head| head.asked.elapsed() < 4 * PROBE_EVERY)
            .map(|head| head.instance.clone())
    }

    /// Whether the server has applied changes without logging them, since this was last asked.
    pub fn take_gap(&self) -> bool {
        self.has_gap.swap(false, Ordering::Relaxed)
    }

    async fn probe(&self, endpoint: &Endpoint, kept: &mut Option<Connection>) -> Result<()> {
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.connect(endpoint).await?,
        };
        let head = connection.head().await.map_err(|error| endpoint.explain(error, "REPLICATION CLIENT"))?;
        *kept = Some(connection);
        // After a reset, a place in the old log would seem to be past the new one's end.
        if self.heads.borrow().as_ref().is_some_and(|last| head.point < last.point) {
            self.set_progress(None);
        }
        let mut unmet = self.still_unmet();
        if unmet.back().is_none_or(|(_, point)| *point != head.point) {
            unmet.push_back((head.asked, head.point.clone()));
        }
        if unmet.len() > MOST_UNMET {
            // An earlier time with a later point can only overstate the lag.
            *unmet =
                unmet.make_contiguous().chunks(2).map(|pair| (pair[0].0, pair[pair.len() - 1].1.clone())).collect();
        }
        self.heads.send_replace(Some(head));
        Ok(())
    }

    fn still_unmet(&self) -> parking_lot::MutexGuard<'_, VecDeque<(Instant, Point)>> {
        let mut unmet = self.unmet.lock();
        let met = unmet.iter().rposition(|(_, point)| self.has_reached(point));
        unmet.drain(..met.map_or(0, |last| last + 1));
        unmet
    }

    fn has_reached(&self, point: &Point) -> bool {
        !self.has_gap.load(Ordering::Relaxed)
            && self.progress.borrow().as_ref().is_some_and(|progress| progress.reaches(point))
    }

    pub fn set_progress(&self, point: Option<&Point>) {
        if self.progress.borrow().as_ref() != point {
            // Heads that the old progress had met must not count again if it goes back.
            if point.is_none() {
                drop(self.still_unmet());
            }
            self.progress.send_replace(point.cloned());
        }
    }

    /// `backlog` is when the commit being read was made, if that was before any probe.
    pub fn lag(&self, backlog: Option<Instant>) -> Duration {
        let behind = self
            .still_unmet()
            .front()
            .map(|(asked, _)| backlog.map_or(*asked, |backlog| backlog.min(*asked)).elapsed());
        // While MySQL cannot be asked, anything may have been committed since it last was.
        let unasked = self.heads.borrow().as_ref().map_or(self.began, |head| head.asked).elapsed();
        behind.unwrap_or_default().max(if unasked > 3 * PROBE_EVERY { unasked } else { Duration::ZERO })
    }

    /// Returns once all that was committed before the call has had its first delete. Callers share probes.
    pub async fn sync(&self) {
        let (called, _syncing) = (Instant::now(), self.syncing.subscribe());
        self.syncing.send_modify(|calls| *calls += 1);
        self.wanted.notify_one();
        let (mut heads, mut progress) = (self.heads.subscribe(), self.progress.subscribe());
        let mut target = None::<Point>;
        loop {
            if let Some(head) = heads.borrow_and_update().as_ref().filter(|head| head.asked >= called) {
                // A later head takes its place only after a failover or a reset.
                target = target.filter(|target| head.point.reaches(target)).or_else(|| Some(head.point.clone()));
            }
            if target.as_ref().is_some_and(|target| self.has_reached(target)) {
                return;
            }
            tokio::select! {
                _ = heads.changed() => {}
                _ = progress.changed(), if target.is_some() => {}
            }
        }
    }

    pub fn calls(&self) -> u64 {
        *self.syncing.borrow()
    }

    /// Returns while some `/sync` is waiting.
    pub async fn awaited(&self) {
        if self.syncing.receiver_count() == 0 {
            let _ = self.syncing.subscribe().changed().await;
        }
    }
}
