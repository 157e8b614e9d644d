//! Who answers at an address, and where its log ends.

use std::sync::Arc;
use std::time::Instant;

use mysql_async::{Conn, Row};
use sha1::Digest;

use super::Connection;
use super::connection::{all_results, read_row};
use crate::error::{Error, Result};
use crate::model::{Case, LogEnd, Point};

#[derive(Debug, Clone)]
pub struct Server {
    /// MySQL's `server_uuid`, or MariaDB's `server_id`.
    pub id: Arc<str>,
    /// Tells apart servers with the same id, as most MariaDBs and clones of a MySQL have. It may change at a restart.
    pub instance: Arc<str>,
    pub mariadb: bool,
    pub version: (u16, u16, u16),
    pub case: Case,
    pub has_gtids: bool,
    /// The server's time in seconds, and ours at that moment.
    clock: (u64, Instant),
}

impl Server {
    pub(super) async fn identify(client: &mut Conn) -> Result<Self> {
        // MariaDB runs /*M! comments and passes over MySQL's versions from 5.7 on; MySQL does the opposite.
        const SQL: &str =
            "SET NAMES utf8mb4, time_zone = '+00:00', autocommit = 1, sql_select_limit = 18446744073709551615;
            SELECT @@lower_case_table_names, UNIX_TIMESTAMP(), @@version, @@hostname, @@port
            /*M! , TRUE, @@server_id, TRUE */ /*!50700 , FALSE, @@server_uuid, @@gtid_mode = 'ON' */";
        let row = all_results(client, SQL).await?.into_iter().flatten().next();
        type Identity = (u8, u64, String, String, u16, bool, String, bool);
        let (folding, seconds, version, host, port, mariadb, id, has_gtids): Identity =
            read_row(row.ok_or(Error::mysql("the server did not return its version and server id"))?)?;
        let case = if folding == 0 { Case::Matters } else { Case::Ignored };
        // A proxy greets with a version of its own.
        let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        let mut number = || numbers.next().unwrap_or(0);
        let version = (number(), number(), number());
        let instance = hex::encode(&sha1::Sha1::digest(format!("{id} {host} {port}"))[..4]).into();
        Ok(Self { id: id.into(), instance, mariadb, version, case, has_gtids, clock: (seconds, Instant::now()) })
    }

    /// When, by our clock, the server's clock showed `seconds`. It is never placed earlier than it was.
    pub fn moment(&self, seconds: u32) -> Option<Instant> {
        let age = self.clock.0.checked_sub(u64::from(seconds) + 1)?;
        self.clock.1.checked_sub(std::time::Duration::from_secs(age))
    }

    /// By the server's clock, in seconds.
    pub fn now(&self) -> u64 {
        self.clock.0 + self.clock.1.elapsed().as_secs()
    }

    fn log_status_statement(&self) -> &'static str {
        if !self.mariadb && self.version >= (8, 2, 0) { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }
    }

    /// From a row of [`log_status`].
    pub(super) fn end_in(&self, status: &Row) -> Result<Point> {
        Ok(self.point(&text(status, 0), text(status, 1).parse().map_err(Error::mysql)?))
    }

    pub(super) fn point(&self, file: &str, offset: u64) -> Point {
        Point { server: self.id.clone(), file: file.into(), offset }
    }
}

pub(super) fn text(row: &Row, index: usize) -> String {
    row.get_opt(index).and_then(Result::ok).unwrap_or_default()
}

pub async fn log_end(mysql: &mut Connection) -> Result<LogEnd> {
    let asked = Instant::now();
    let (status, gtids) = log_status(mysql).await?;
    let gtids = mysql.server.has_gtids.then(|| gtids.parse()).transpose().map_err(Error::mysql)?;
    Ok(LogEnd { asked, point: mysql.server.end_in(&status)?, instance: mysql.server.instance.clone(), gtids })
}

/// The start of each binlog file that the server still has, oldest first.
pub async fn log_files(mysql: &mut Connection) -> Result<Vec<Point>> {
    let rows = mysql.rows::<Row>("SHOW BINARY LOGS").await?;
    Ok(rows.iter().map(|row| mysql.server.point(&text(row, 0), Point::FILE_START)).collect())
}

/// The `server_id`, host and port of each replica that follows it. None if the account may not ask.
pub async fn replicas(mysql: &mut Connection) -> Result<Vec<[String; 3]>> {
    let is_new = !mysql.server.mariadb && mysql.server.version >= (8, 0, 22);
    match mysql.rows::<Row>(if is_new { "SHOW REPLICAS" } else { "SHOW SLAVE HOSTS" }).await {
        Err(error) if error.mysql_code().is_some() => Ok(Vec::new()),
        rows => Ok(rows?.iter().map(|row| [0, 1, 2].map(|index| text(row, index))).collect()),
    }
}

/// How many connections are at work.
pub async fn threads_running(mysql: &mut Connection) -> Result<u64> {
    // MariaDB's session has a count of its own.
    if !mysql.server.mariadb {
        return Ok(mysql.status("Threads_running").await?.unwrap_or(0));
    }
    let rows = mysql.rows::<(String, u64)>("SHOW GLOBAL STATUS LIKE 'Threads_running'").await?;
    Ok(rows.first().map_or(0, |(_, count)| *count))
}

pub(super) async fn log_status(mysql: &mut Connection) -> Result<(Row, String)> {
    let gtids = if mysql.server.mariadb { "SELECT @@gtid_binlog_pos;" } else { "" };
    let mut lists = mysql.results(&format!("{gtids}{}", mysql.server.log_status_statement())).await?;
    let status = lists.pop().and_then(|mut rows| rows.pop()).ok_or_else(|| {
        let remedy = "Add log_bin, server_id = 1 and binlog_format = ROW to [mysqld], and restart it";
        Error::Settings(format!("MySQL keeps no binlog (log_bin is OFF). {remedy}"))
    })?;
    let gtids = lists.iter().flatten().next().map_or_else(|| text(&status, 4), |row| text(row, 0));
    Ok((status, gtids))
}
