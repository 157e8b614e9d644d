//! The daemon's own SELECTs, capped so that it never becomes the load that it is there to prevent.

use std::cell::RefCell;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use crate::counters::Counters;
use crate::error::{Error, Result};
use crate::mysql::{Connection, Endpoint, Server};
use crate::rate::RateLimiter;
use crate::retry::Backoff;

const CONNECTIONS: usize = 4;
/// Each takes a connection, and scans a table or a part of the binlog.
const LONG_READS: usize = 2;
/// A query that fails so often though MySQL answers is not failing for an outage.
const MOST_TRIES: u32 = 3;
const PER_SECOND: u32 = 2000;
pub const TIME_LIMIT: Duration = Duration::from_secs(1);
/// An older connection may lead to a primary that has been replaced, or have been closed.
const LIFETIME: Duration = Duration::from_secs(30);

pub struct QueryPool {
    endpoint: Endpoint,
    idle: RefCell<Vec<(Connection, Instant)>>,
    /// The server whose log is being read, if any. No other one is sure to have the commits.
    pub server: RefCell<Option<Server>>,
    permits: Semaphore,
    /// For those who [`Self::open`] a connection of their own.
    pub long_reads: Semaphore,
    rate: RateLimiter,
    counters: Counters,
}

impl QueryPool {
    pub fn new(endpoint: Endpoint, counters: Counters) -> Self {
        Self {
            counters,
            endpoint,
            idle: RefCell::default(),
            server: RefCell::default(),
            permits: Semaphore::new(CONNECTIONS),
            long_reads: Semaphore::new(LONG_READS),
            rate: RateLimiter::new(PER_SECOND),
        }
    }

    /// Runs `query` on a read-only connection with a time limit. `kind` labels it in the metrics.
    pub async fn run<T>(&self, kind: &str, query: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let _permit = self.permits.acquire().await;
        self.rate.take(1).await;
        let result = async {
            let (mut connection, opened) = self.connection().await?;
            let answer = query(&mut connection).await;
            // The server's refusal leaves a connection sound; anything else may leave it in the middle of a result.
            if answer.as_ref().err().is_none_or(|error| error.mysql_code().is_some()) {
                self.idle.borrow_mut().push((connection, opened));
            }
            answer
        };
        let result = result.await;
        self.counters.count_query(kind, &result);
        result
    }

    /// Like [`Self::run`], on a connection that has the account's present privileges.
    pub async fn run_on_new<T>(&self, kind: &str, query: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let _permit = self.permits.acquire().await;
        // It takes the place of an idle one, so that the cap holds.
        if let Some((idle, _)) = self.idle.borrow_mut().pop() {
            tokio::task::spawn_local(idle.close());
        }
        let result = async {
            let mut connection = self.open(TIME_LIMIT).await?;
            let answer = query(&mut connection).await;
            tokio::task::spawn_local(connection.close());
            answer
        };
        let result = result.await;
        self.counters.count_query(kind, &result);
        result
    }

    /// If the error may be an outage, waits until MySQL is back. Returns whether to try again.
    pub async fn outlast(&self, error: &Error, tries: &mut u32) -> bool {
        *tries += 1;
        if !error.is_outage() || *tries >= MOST_TRIES {
            return false;
        }
        self.idle.take();
        let mut backoff = Backoff::default();
        loop {
            match self.open(TIME_LIMIT).await {
                Ok(connection) => break connection.close().await,
                Err(error) if error.is_outage() => {
                    sleep_until(backoff.after(&error, Instant::now().into_std()).into()).await
                }
                Err(_) => return false,
            }
        }
        true
    }

    async fn connection(&self) -> Result<(Connection, Instant)> {
        let idle = self.idle.borrow_mut().pop();
        match idle {
            Some((connection, opened)) if opened.elapsed() < LIFETIME && self.is_right(&connection) => {
                return Ok((connection, opened));
            }
            Some((outdated, _)) => drop(tokio::spawn(outdated.close())),
            None => {}
        }
        Ok((self.open(TIME_LIMIT).await?, Instant::now()))
    }

    /// A connection outside the cap, for one long scan.
    pub async fn open(&self, limit: Duration) -> Result<Connection> {
        let connection = Connection::read_only(&self.endpoint, limit).await?;
        if self.is_right(&connection) { Ok(connection) } else { Err(Error::another_server()) }
    }

    fn is_right(&self, connection: &Connection) -> bool {
        self.server.borrow().as_ref().is_none_or(|server| server.id == connection.server.id)
    }
}
