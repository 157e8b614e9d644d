//! The set-ups in which a server changes rows and leaves that out of its binlog.

use std::fmt;

use super::server::{log_status, text};
use super::visibility::channels;
use super::{Connection, Endpoint};
use crate::error::{Error, Result, SILENT_REPLICA};
use crate::model::{Case, Point, UnloggedReplication};

/// `binlog_do_db` and `binlog_ignore_db`.
#[derive(Debug, Default)]
pub struct BinlogFilter {
    only: Vec<String>,
    ignored: Vec<String>,
    case: Case,
}

impl BinlogFilter {
    pub fn is_set(&self) -> bool {
        !self.only.is_empty() || !self.ignored.is_empty()
    }

    pub fn hides(&self, database: &str) -> bool {
        let is_it = |name: &String| name == database || self.case == Case::Ignored && name.to_lowercase() == database;
        // With both options, the server looks at the first alone.
        if self.only.is_empty() { self.ignored.iter().any(is_it) } else { !self.only.iter().any(is_it) }
    }

    /// For a filter that hides no rule's table.
    pub fn warning(&self) -> Option<String> {
        self.is_set().then(|| {
            format!(
                "the binlog is filtered by {self}. MySQL filters DDL by the session's default database, so a \
                 TRUNCATE or ALTER from another one is not logged, and is noticed late or not at all. Remove the filter"
            )
        })
    }
}

impl fmt::Display for BinlogFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = [("binlog_do_db", &self.only), ("binlog_ignore_db", &self.ignored)];
        let set = options.into_iter().filter(|(_, names)| !names.is_empty());
        f.write_str(
            &set.map(|(option, names)| format!("{option}={}", names.join(","))).collect::<Vec<_>>().join(" and "),
        )
    }
}

/// Whether it applies another server's changes, logged or not.
pub async fn is_replica(mysql: &mut Connection) -> Result<bool> {
    if mysql.server.mariadb {
        return Ok(mysql.status("Slaves_running").await? > Some(0));
    }
    Ok(channels(mysql).await?.iter().any(|channel| channel.is_applying))
}

/// `None` if the server logs what it applies.
pub async fn replication(mysql: &mut Connection) -> Result<Option<UnloggedReplication>> {
    if mysql.rows::<bool>("SELECT @@global.log_slave_updates").await? == [true] {
        return Ok(None);
    }
    if mysql.server.mariadb {
        // SHOW SLAVE STATUS needs a privilege of its own there. This position moves even without MASTER_USE_GTID.
        let is_running = is_replica(mysql).await?;
        let position = mysql.rows::<String>("SELECT @@global.gtid_slave_pos").await?.concat();
        return Ok(Some(UnloggedReplication { is_running, position }));
    }
    let channels = channels(mysql).await?;
    let is_running = channels.iter().any(|channel| channel.is_applying);
    // RESET REPLICA ALL forgets the channels, but not other servers' GTIDs.
    let position = if mysql.server.has_gtids {
        let executed = mysql.rows::<String>("SELECT @@global.gtid_executed").await?.concat();
        executed.split(',').map(str::trim).filter(|set| !set.starts_with(&*mysql.server.id)).collect()
    } else {
        channels.iter().map(|channel| format!("{};", channel.applied)).collect()
    };
    Ok(Some(UnloggedReplication { is_running, position }))
}

/// An account that may not ask sees none. That is reported where the end of the log is asked for.
pub async fn binlog_filter(mysql: &mut Connection) -> Result<BinlogFilter> {
    Ok(filter_and_log_end(mysql).await?.0)
}

/// Both come in one answer.
pub(super) async fn filter_and_log_end(mysql: &mut Connection) -> Result<(BinlogFilter, Option<Point>)> {
    let status = match log_status(mysql).await {
        Ok((status, _)) => status,
        Err(error) if error.is_lasting_refusal() || matches!(error, Error::Settings(_)) => {
            return Ok(Default::default());
        }
        Err(error) => return Err(error),
    };
    let names = |column| text(&status, column).split(',').filter(|it| !it.is_empty()).map(String::from).collect();
    Ok((
        BinlogFilter { only: names(2), ignored: names(3), case: mysql.server.case },
        Some(mysql.server.end_in(&status)?),
    ))
}

/// Fails if the binlog is not kept in files, as MariaDB 12.3 allows.
pub async fn demand_binlog_files(mysql: &mut Connection) -> Result<()> {
    if !mysql.server.mariadb {
        return Ok(());
    }
    match mysql.variables("'binlog_storage_engine'").await?.into_values().find(|engine| !engine.is_empty()) {
        None => Ok(()),
        Some(engine) => Err(Error::Settings(format!(
            "binlog_storage_engine is {engine}, so the binlog has no file offsets to resume from. Remove that \
             option from the server's configuration, and restart it"
        ))),
    }
}

/// What would keep changes to any table out of the log as rows, each with its remedy.
pub async fn problems(mysql: &mut Connection, endpoint: &Endpoint) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for format in mysql.rows::<String>("SELECT @@global.binlog_format").await?.iter().filter(|it| *it != "ROW") {
        problems.push(format!(
            "binlog_format is {format}. Run: SET GLOBAL binlog_format = 'ROW'; set it in the server's \
             configuration too, and reconnect the application"
        ));
    }
    let replication = async {
        demand_binlog_files(mysql).await?;
        log_status(mysql).await?;
        replication(mysql).await
    };
    match replication.await.map_err(|error| endpoint.explain(error, "REPLICATION CLIENT")) {
        Ok(Some(UnloggedReplication { is_running: true, .. })) => problems.push(SILENT_REPLICA.into()),
        Ok(_) => {}
        Err(Error::Settings(problem)) => problems.push(problem),
        Err(error) => return Err(error),
    }
    Ok(problems)
}
