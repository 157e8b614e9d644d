//! Asks a server which logged transactions its readers can see. A transaction is sent before its engine commits it,
//! and `SHOW MASTER STATUS` runs ahead likewise, so only the answers used here are proof.

use std::time::Duration;

use mysql_async::Row;
use tokio::time::Instant;

use super::server::text;
use super::{Connection, GtidSet, Point, Server};
use crate::error::{Error, Result};

/// MariaDB's snapshot offset is below this while a new file holds only its header.
const FILE_HEADER: u64 = 4096;

/// A commit that has been logged shows within this time, unless it waits for a semi-synchronous replica. It is above
/// the largest `binlog_group_commit_sync_delay`.
const LONGEST_COMMIT: Duration = Duration::from_millis(1500);
/// Stands in for that while an idle session is known to keep the count of commits above zero.
const USUAL_COMMIT: Duration = Duration::from_millis(20);
/// How long such a session is taken to stay, unless the count falls to zero.
const IDLE_SESSION_STAYS: Duration = Duration::from_secs(60);

/// All that had been read from the log at some moment, in each of the terms that a server may answer in.
#[derive(Debug, Clone)]
pub struct Mark {
    pub point: Point,
    pub gtids: GtidSet,
    /// How many transactions without a GTID.
    pub anonymous: u64,
}

/// What one server has shown to be visible.
#[derive(Debug, Clone, Default)]
pub struct Sight {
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

/// One source that a MySQL replicates from.
pub(super) struct Channel {
    /// How far the source's log has been applied.
    pub applied: Point,
    pub is_applying: bool,
}

impl Sight {
    pub fn covers(&self, mark: &Mark) -> bool {
        self.point.as_ref().is_some_and(|point| point.reaches(&mark.point))
            || self.anonymous >= Some(mark.anonymous) && self.gtids.includes(&mark.gtids)
    }

    /// Files do not compare across a change of `log_bin`. That takes a restart, so a server that has reached the log's
    /// present name, which `head` has, is past every file with an earlier one.
    pub fn pass_renamed_log(&mut self, oldest: &Point, head: &Point) {
        let is_in_present_log = |point: &Point| point.partial_cmp(head).is_some();
        if oldest.server == head.server && !is_in_present_log(oldest) && self.point.iter().any(is_in_present_log) {
            self.point = Some(Point { offset: u64::MAX, ..oldest.clone() });
        }
    }
}

impl Connection {
    /// Extends `sight` on the primary, asking only what is still open. `oldest` and `newest` are the marks that await
    /// proof, and `head` is a past end of the log.
    pub async fn look(&mut self, sight: &mut Sight, oldest: &Mark, newest: &Mark, head: &Point) -> Result<()> {
        if self.server.mariadb {
            sight.point = self.snapshot(&oldest.point).await?;
            return Ok(());
        }
        if !sight.gtids.includes(&newest.gtids) {
            sight.gtids = self.gtids("gtid_executed").await?;
        }
        if self.server.has_gtids && sight.under_way.as_ref().is_none_or(|gtids| !gtids.is_empty()) {
            let owned = self.rows::<String>("SELECT @@global.gtid_owned").await?.concat();
            // They are listed as uuid:number#thread:number#thread, and a thread's next commit has another number.
            let owned: Vec<_> =
                owned.split([':', ',']).filter(|it| it.contains('#')).map(|it| it.trim().to_owned()).collect();
            let under_way = sight.under_way.get_or_insert_with(|| owned.clone());
            under_way.retain(|gtid| owned.contains(gtid));
            if !under_way.is_empty() {
                return Ok(());
            }
        }
        if *sight.anonymous.get_or_insert(0) < newest.anonymous {
            self.look_at_anonymous(sight, newest.anonymous, head).await?;
        }
        Ok(())
    }

    /// Proves transactions without a GTID, of which `read` have been read.
    async fn look_at_anonymous(&mut self, sight: &mut Sight, read: u64, head: &Point) -> Result<()> {
        let committing = self.committing().await?;
        let committing = committing.ok_or(Error::mysql("it does not count its transactions. Set gtid_mode = ON"))?;
        // Commits finish in log order, so those still under way are the last ones.
        sight.anonymous = sight.anonymous.max(Some(read.saturating_sub(committing)));
        if committing == 0 {
            (sight.counted_as_committing, sight.idle_session_at) = (None, None);
            if !self.server.has_gtids {
                sight.point = Some(head.clone());
            }
            return Ok(());
        }
        // A session with gtid_next=ANONYMOUS is counted for as long as it lasts, so time has to tell.
        sight.counted_as_committing.take_if(|(waiting, _)| Some(*waiting) <= sight.anonymous);
        sight.idle_session_at.take_if(|at| at.elapsed() > IDLE_SESSION_STAYS);
        let (waiting, since) = *sight.counted_as_committing.get_or_insert((read, Instant::now()));
        let limit = if sight.idle_session_at.is_some() { USUAL_COMMIT } else { LONGEST_COMMIT };
        if since.elapsed() > limit && !self.waits_for_a_replica().await? {
            sight.anonymous = Some(waiting);
            sight.idle_session_at.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    /// What a read replica of `primary` has applied.
    pub async fn applied(&mut self, primary: &Server) -> Result<Sight> {
        let is_promoted = self.server.id == primary.id;
        if primary.has_gtids {
            // MariaDB's gtid_current_pos would count a replica's own writes as the primary's.
            let variable = match (self.server.mariadb, is_promoted) {
                (false, _) => "gtid_executed",
                (true, false) => "gtid_slave_pos",
                (true, true) => "gtid_current_pos",
            };
            return Ok(Sight { gtids: self.gtids(variable).await?, anonymous: Some(u64::MAX), ..Sight::default() });
        }
        let point = if is_promoted {
            Some(self.head().await?.point)
        } else {
            self.channels().await?.into_iter().map(|channel| channel.applied).find(|point| point.server == primary.id)
        };
        let remedy = "it does not replicate from the primary. Without GTIDs, list only direct binlog replicas";
        Ok(Sight { point: Some(point.ok_or(Error::mysql(remedy))?), ..Sight::default() })
    }

    pub(super) async fn channels(&mut self) -> Result<Vec<Channel>> {
        let (replica, source) =
            if self.server.version >= (8, 0, 22) { ("Replica", "Source") } else { ("Slave", "Master") };
        let channel = |row: Row| {
            let member = |name: String| row.get_opt::<String, _>(name.as_str())?.ok();
            let applied = Point {
                server: member(format!("{source}_UUID"))?.into(),
                file: member(format!("Relay_{source}_Log_File"))?.into(),
                offset: member(format!("Exec_{source}_Log_Pos"))?.parse().ok()?,
            };
            Some(Channel { applied, is_applying: member(format!("{replica}_SQL_Running"))? == "Yes" })
        };
        Ok(self.rows(&format!("SHOW {replica} STATUS")).await?.into_iter().filter_map(channel).collect())
    }

    async fn gtids(&mut self, variable: &str) -> Result<GtidSet> {
        self.rows::<String>(&format!("SELECT @@global.{variable}")).await?.concat().parse().map_err(Error::mysql)
    }

    /// Transactions without a GTID that are logged and not yet committed.
    async fn committing(&mut self) -> Result<Option<u64>> {
        const NAME: &str = "Ongoing_anonymous_transaction_count";
        // The table answers in half the time that SHOW takes, but some builds lack it.
        match self
            .rows(&format!(
                "SELECT VARIABLE_VALUE FROM performance_schema.session_status WHERE VARIABLE_NAME = '{NAME}'"
            ))
            .await
        {
            Ok(counts) if !counts.is_empty() => Ok(counts.into_iter().next()),
            Err(error) if !error.is_lasting_refusal() => Err(error),
            _ => self.status(NAME).await,
        }
    }

    async fn waits_for_a_replica(&mut self) -> Result<bool> {
        Ok(self.status("Rpl_semi_sync_%_wait_sessions").await? > Some(0))
    }

    /// A counter of the whole server. The session's list has those too, while the global one is summed over every
    /// connection each time that it is asked for.
    pub(super) async fn status(&mut self, name: &str) -> Result<Option<u64>> {
        let rows = self.rows::<(String, u64)>(&format!("SHOW SESSION STATUS LIKE '{name}'")).await?;
        Ok(rows.first().map(|(_, count)| *count))
    }

    /// How many connections are at work.
    pub async fn threads_running(&mut self) -> Result<u64> {
        // MariaDB's session has a count of its own.
        if !self.server.mariadb {
            return Ok(self.status("Threads_running").await?.unwrap_or(0));
        }
        let rows = self.rows::<(String, u64)>("SHOW GLOBAL STATUS LIKE 'Threads_running'").await?;
        Ok(rows.first().map_or(0, |(_, count)| *count))
    }

    /// MariaDB's last commit. It misleads in two ways around a rotation.
    async fn snapshot(&mut self, oldest: &Point) -> Result<Option<Point>> {
        let lists = self.results("SHOW STATUS LIKE 'binlog_snapshot%'; SHOW MASTER STATUS").await?;
        let [file, offset, end] = &lists.concat()[..] else {
            return Err(Error::mysql("it reports no binlog snapshot"));
        };
        let (file, mut offset) = (text(file, 1), text(offset, 1).parse().map_err(Error::mysql)?);
        if file != text(end, 0) {
            return Ok(None);
        }
        if offset > text(end, 1).parse().map_err(Error::mysql)? {
            // The commit that filled the old file has finished, and left its offset beside the new file's name.
            offset = 0;
        } else if offset < FILE_HEADER && *oldest.file != file {
            // That commit may not have finished. Only semi-synchronous replication can hold it for long.
            tokio::time::sleep(Duration::from_millis(50)).await;
            if self.waits_for_a_replica().await? {
                return Ok(None);
            }
        }
        Ok(Some(self.server.point(&file, offset)))
    }
}
