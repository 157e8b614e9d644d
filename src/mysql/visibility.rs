//! Asks a server which logged transactions its readers can see. A transaction is sent before its engine commits it,
//! and `SHOW MASTER STATUS` runs ahead likewise, so only the answers used here are proof.

use std::time::{Duration, Instant};

use mysql_async::Row;

use super::server::text;
use super::{Connection, Server};
use crate::error::{Error, Result};
use crate::model::{Commits, GtidSet, Point, VisibleCommits};

/// MariaDB's snapshot offset is below this while a new file holds only its header.
const FILE_HEADER: u64 = 4096;

/// A commit that has been logged shows within this time, unless it waits for a semi-synchronous replica. It is above
/// the largest `binlog_group_commit_sync_delay`.
const LONGEST_COMMIT: Duration = Duration::from_millis(1500);
/// Stands in for that while an idle session is known to keep the count of commits above zero.
const USUAL_COMMIT: Duration = Duration::from_millis(20);
/// How long such a session is taken to stay, unless the count falls to zero.
const IDLE_SESSION_STAYS: Duration = Duration::from_secs(60);

/// One source that a MySQL replicates from.
pub(super) struct Channel {
    /// How far the source's log has been applied.
    pub applied: Point,
    pub is_applying: bool,
}

/// Extends `visible` on the primary, asking only what is still open. `oldest` and `newest` are the commits that await
/// proof, and `log_end` is a past end of the log.
pub async fn on_primary(
    mysql: &mut Connection,
    visible: &mut VisibleCommits,
    oldest: &Commits,
    newest: &Commits,
    log_end: &Point,
) -> Result<()> {
    if mysql.server.mariadb {
        visible.point = snapshot(mysql, &oldest.point).await?;
        return Ok(());
    }
    if !visible.gtids.includes(&newest.gtids) {
        visible.gtids = gtids(mysql, "gtid_executed").await?;
    }
    if mysql.server.has_gtids && visible.under_way.as_ref().is_none_or(|gtids| !gtids.is_empty()) {
        let owned = mysql.rows::<String>("SELECT @@global.gtid_owned").await?.concat();
        // They are listed as uuid:number#thread:number#thread, and a thread's next commit has another number.
        let owned: Vec<_> =
            owned.split([':', ',']).filter(|it| it.contains('#')).map(|it| it.trim().to_owned()).collect();
        let under_way = visible.under_way.get_or_insert_with(|| owned.clone());
        under_way.retain(|gtid| owned.contains(gtid));
        if !under_way.is_empty() {
            return Ok(());
        }
    }
    if *visible.anonymous.get_or_insert(0) < newest.anonymous {
        look_at_anonymous(mysql, visible, newest.anonymous, log_end).await?;
    }
    Ok(())
}

/// Proves transactions without a GTID, of which `read` have been read.
async fn look_at_anonymous(
    mysql: &mut Connection,
    visible: &mut VisibleCommits,
    read: u64,
    log_end: &Point,
) -> Result<()> {
    let committing = committing(mysql).await?;
    let committing = committing.ok_or(Error::mysql(
        "the server does not report which transactions are still committing. Set gtid_mode = ON",
    ))?;
    // Commits finish in log order, so those still under way are the last ones.
    visible.anonymous = visible.anonymous.max(Some(read.saturating_sub(committing)));
    if committing == 0 {
        (visible.counted_as_committing, visible.idle_session_at) = (None, None);
        if !mysql.server.has_gtids {
            visible.point = Some(log_end.clone());
        }
        return Ok(());
    }
    // A session with gtid_next=ANONYMOUS is counted for as long as it lasts, so time has to tell.
    visible.counted_as_committing.take_if(|(waiting, _)| Some(*waiting) <= visible.anonymous);
    visible.idle_session_at.take_if(|at| at.elapsed() > IDLE_SESSION_STAYS);
    let (waiting, since) = *visible.counted_as_committing.get_or_insert((read, Instant::now()));
    let limit = if visible.idle_session_at.is_some() { USUAL_COMMIT } else { LONGEST_COMMIT };
    if since.elapsed() > limit && !waits_for_a_replica(mysql).await? {
        visible.anonymous = Some(waiting);
        visible.idle_session_at.get_or_insert_with(Instant::now);
    }
    Ok(())
}

/// What a read replica of `primary` has applied.
pub async fn on_replica(mysql: &mut Connection, primary: &Server) -> Result<VisibleCommits> {
    let is_promoted = mysql.server.id == primary.id;
    if primary.has_gtids {
        // MariaDB's gtid_current_pos would count a replica's own writes as the primary's.
        let variable = match (mysql.server.mariadb, is_promoted) {
            (false, _) => "gtid_executed",
            (true, false) => "gtid_slave_pos",
            (true, true) => "gtid_current_pos",
        };
        return Ok(VisibleCommits {
            gtids: gtids(mysql, variable).await?,
            anonymous: Some(u64::MAX),
            ..VisibleCommits::default()
        });
    }
    let point = if is_promoted {
        Some(super::server::log_end(mysql).await?.point)
    } else {
        channels(mysql).await?.into_iter().map(|channel| channel.applied).find(|point| point.server == primary.id)
    };
    let remedy = "it does not replicate from the primary. Without GTIDs, list only direct binlog replicas";
    Ok(VisibleCommits { point: Some(point.ok_or(Error::mysql(remedy))?), ..VisibleCommits::default() })
}

pub(super) async fn channels(mysql: &mut Connection) -> Result<Vec<Channel>> {
    let (replica, source) =
        if mysql.server.version >= (8, 0, 22) { ("Replica", "Source") } else { ("Slave", "Master") };
    let channel = |row: Row| {
        let member = |name: String| row.get_opt::<String, _>(name.as_str())?.ok();
        let applied = Point {
            server: member(format!("{source}_UUID"))?.into(),
            file: member(format!("Relay_{source}_Log_File"))?.into(),
            offset: member(format!("Exec_{source}_Log_Pos"))?.parse().ok()?,
        };
        Some(Channel { applied, is_applying: member(format!("{replica}_SQL_Running"))? == "Yes" })
    };
    Ok(mysql.rows(&format!("SHOW {replica} STATUS")).await?.into_iter().filter_map(channel).collect())
}

async fn gtids(mysql: &mut Connection, variable: &str) -> Result<GtidSet> {
    mysql.rows::<String>(&format!("SELECT @@global.{variable}")).await?.concat().parse().map_err(Error::mysql)
}

/// Transactions without a GTID that are logged and not yet committed.
async fn committing(mysql: &mut Connection) -> Result<Option<u64>> {
    const NAME: &str = "Ongoing_anonymous_transaction_count";
    // The table answers in half the time that SHOW takes, but some builds lack it.
    match mysql
        .rows(&format!("SELECT VARIABLE_VALUE FROM performance_schema.session_status WHERE VARIABLE_NAME = '{NAME}'"))
        .await
    {
        Ok(counts) if !counts.is_empty() => Ok(counts.into_iter().next()),
        Err(error) if !error.is_lasting_refusal() => Err(error),
        _ => mysql.status(NAME).await,
    }
}

async fn waits_for_a_replica(mysql: &mut Connection) -> Result<bool> {
    Ok(mysql.status("Rpl_semi_sync_%_wait_sessions").await? > Some(0))
}

/// MariaDB's last commit. It misleads in two ways around a rotation.
async fn snapshot(mysql: &mut Connection, oldest: &Point) -> Result<Option<Point>> {
    let lists = mysql.results("SHOW STATUS LIKE 'binlog_snapshot%'; SHOW MASTER STATUS").await?;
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
        if waits_for_a_replica(mysql).await? {
            return Ok(None);
        }
    }
    Ok(Some(mysql.server.point(&file, offset)))
}
