//! A read-only transaction that is held open, so that it goes on showing rows as they were.

use std::time::Duration;

use super::{Connection, Endpoint, server};
use crate::error::Result;
use crate::model::Point;

/// While it is open, InnoDB cannot purge old rows. The server ends it after this long even if the daemon is frozen.
pub const LONGEST_LIFE: Duration = Duration::from_secs(15);

pub struct Snapshot {
    pub mysql: Connection,
    /// It shows no transaction that begins at or after this point.
    pub before: Point,
}

impl Snapshot {
    /// A connection for snapshots, whose queries the server ends after `limit`.
    pub async fn connect(endpoint: &Endpoint, limit: Duration) -> Result<Connection> {
        let mut mysql = Connection::read_only(endpoint, limit).await?;
        let settings = format!("wait_timeout = {}, lock_wait_timeout = 1", LONGEST_LIFE.as_secs());
        mysql.run(&format!("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET SESSION {settings}")).await?;
        Ok(mysql)
    }

    pub async fn open(mut mysql: Connection) -> Result<Self> {
        mysql.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; SAVEPOINT unused").await?;
        // A transaction is logged before it is visible, so all that the snapshot shows is within this.
        let before = server::log_end(&mut mysql).await?.point;
        Ok(Self { mysql, before })
    }

    /// A table that has been read stays locked against DDL, and DDL that waits holds up everyone behind it. This
    /// unlocks the tables, and returns whether it could. If not, the snapshot must end within a moment.
    pub async fn unlock_tables(&mut self) -> Result<bool> {
        // MariaDB keeps the locks past a savepoint. It is told to end the snapshot if a frozen daemon does not.
        if self.mysql.server.mariadb {
            self.mysql.run("SET SESSION wait_timeout = 1").await?;
            return Ok(false);
        }
        self.mysql.run("ROLLBACK TO SAVEPOINT unused").await?;
        Ok(true)
    }

    /// Gives back the connection, for the next snapshot.
    pub async fn end(mut self) -> Result<Connection> {
        self.mysql.run(&format!("ROLLBACK; SET SESSION wait_timeout = {}", LONGEST_LIFE.as_secs())).await?;
        Ok(self.mysql)
    }
}
