//! The set-ups in which a server changes rows and leaves that out of its binlog.

use std::fmt;

use super::server::text;
use super::{Connection, Endpoint};
use crate::error::{Error, Result};
use crate::rules::Case;

pub const SILENT_REPLICA: &str = "this server applies another server's changes without logging them. Turn \
    log_slave_updates on (log_replica_updates from MySQL 8.0.26), or point UNSTALE_MYSQL_URL at the only primary";

/// Replication into a server that has `log_slave_updates` off. Galera is none: it logs what it applies regardless.
#[derive(Debug, Clone, PartialEq)]
pub struct UnloggedReplication {
    pub is_running: bool,
    /// Changes whenever something is applied. Empty if replication is not set up.
    position: String,
}

impl UnloggedReplication {
    /// The mark of a server that may have applied anything.
    pub const RUNNING: &str = "running";

    /// To be held against a later state. Stored in the checkpoint.
    pub fn mark(&self) -> String {
        if self.is_running { Self::RUNNING.into() } else { self.position.clone() }
    }

    /// Whether the server may have applied a change without logging it, between `mark` and `now`.
    pub fn has_applied(mark: &str, now: Option<&Self>) -> bool {
        mark == Self::RUNNING || now.is_some_and(|now| !now.position.is_empty() && now.position != mark)
    }
}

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
                "the binlog is filtered by {self}. The filter judges DDL by the session's default database, so a \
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

impl Connection {
    /// `None` if the server logs what it applies.
    pub async fn unlogged_replication(&mut self) -> Result<Option<UnloggedReplication>> {
        if self.rows::<bool>("SELECT @@global.log_slave_updates").await? == [true] {
            return Ok(None);
        }
        if self.server.mariadb {
            // SHOW SLAVE STATUS needs a privilege of its own there. This position moves even without MASTER_USE_GTID.
            let is_running = self.status("Slaves_running").await? > Some(0);
            let position = self.rows::<String>("SELECT @@global.gtid_slave_pos").await?.concat();
            return Ok(Some(UnloggedReplication { is_running, position }));
        }
        let channels = self.channels().await?;
        let is_running = channels.iter().any(|channel| channel.is_applying);
        // RESET REPLICA ALL forgets the channels, but not other servers' GTIDs.
        let position = if self.server.has_gtids {
            let executed = self.rows::<String>("SELECT @@global.gtid_executed").await?.concat();
            executed.split(',').map(str::trim).filter(|set| !set.starts_with(&*self.server.id)).collect()
        } else {
            channels.iter().map(|channel| format!("{};", channel.applied)).collect()
        };
        Ok(Some(UnloggedReplication { is_running, position }))
    }

    /// An account that may not ask sees none. That is reported where the end of the log is asked for.
    pub async fn binlog_filter(&mut self) -> Result<BinlogFilter> {
        let status = match self.log_status().await {
            Ok((status, _)) => status,
            Err(error) if error.is_lasting_refusal() || matches!(error, Error::Settings(_)) => {
                return Ok(BinlogFilter::default());
            }
            Err(error) => return Err(error),
        };
        let names = |column| text(&status, column).split(',').filter(|it| !it.is_empty()).map(String::from).collect();
        Ok(BinlogFilter { only: names(2), ignored: names(3), case: self.server.case })
    }

    /// Fails if the binlog is not kept in files, as MariaDB 12.3 allows.
    pub async fn demand_binlog_files(&mut self) -> Result<()> {
        if !self.server.mariadb {
            return Ok(());
        }
        match self.variables("'binlog_storage_engine'").await?.into_values().find(|engine| !engine.is_empty()) {
            None => Ok(()),
            Some(engine) => Err(Error::Settings(format!(
                "binlog_storage_engine is {engine}, so the binlog has no file offsets to resume from. Remove that \
                 option from the server's configuration, and restart it"
            ))),
        }
    }

    /// What would keep changes to any table out of the log as rows, each with its remedy.
    pub async fn logging_problems(&mut self, endpoint: &Endpoint) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for format in self.rows::<String>("SELECT @@global.binlog_format").await?.iter().filter(|it| *it != "ROW") {
            problems.push(format!(
                "binlog_format is {format}. Run: SET GLOBAL binlog_format = 'ROW'; set it in the server's \
                 configuration too, and reconnect the application"
            ));
        }
        let replication = async {
            self.demand_binlog_files().await?;
            self.log_status().await?;
            self.unlogged_replication().await
        };
        match replication.await.map_err(|error| endpoint.explain(error, "REPLICATION CLIENT")) {
            Ok(Some(UnloggedReplication { is_running: true, .. })) => problems.push(SILENT_REPLICA.into()),
            Ok(_) => {}
            Err(Error::Settings(problem)) => problems.push(problem),
            Err(error) => return Err(error),
        }
        Ok(problems)
    }
}
