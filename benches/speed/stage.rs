//! The size of a run, and its MySQL. Only one is alive at a time, so that none disturbs another's figures.

use std::time::{Duration, Instant};

use crate::logs::{Log, Written};
use crate::rig::{Database, Flavour, MySql};

/// How long the largest scale may take over one step.
pub const LONG: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq)]
pub enum Server {
    Plain,
    Gtid,
    Mariadb,
}

pub struct Stage {
    pub runs: u32,
    pub scale: f64,
    mysql: Option<MySql>,
    written: Option<(Server, Log, Written)>,
}

impl Stage {
    pub fn new(scale: f64, runs: u32) -> Self {
        Self { runs, scale, mysql: None, written: None }
    }

    /// Scales a count, to a multiple of ten so that the last row is among the cached tenth.
    pub fn size(&self, count: u64) -> u64 {
        ((count as f64 * self.scale / 10.0).round() as u64).max(1) * 10
    }

    pub fn time(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64((seconds * self.scale.min(1.0)).max(1.0))
    }

    /// Replaces the server with a new one, on which `setup` has run.
    pub fn fresh(&mut self, server: Server, setup: &str) -> Database {
        (self.mysql, self.written) = (None, None);
        let flavour = if server == Server::Mariadb { Flavour::Mariadb } else { Flavour::main() };
        // These only make the tables and the log quicker to write.
        let mut options = vec![
            "--innodb-buffer-pool-size=2G",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-file-per-table=0",
            match flavour {
                Flavour::Mysql57 | Flavour::Mariadb => "--innodb-log-file-size=512M",
                _ => "--innodb-redo-log-capacity=1G",
            },
        ];
        if server == Server::Gtid {
            options.extend(flavour.gtid());
        }
        **self.mysql.insert(MySql::private(flavour, &options, setup))
    }

    /// Like `fresh`, but empties the last server if there is one, which is quicker.
    pub fn emptied(&mut self, setup: &str) -> Database {
        self.written = None;
        let mysql = match &self.mysql {
            Some(mysql) => **mysql,
            None => self.fresh(Server::Plain, ""),
        };
        mysql.reset(&format!("SET sql_log_bin = 0, foreign_key_checks = 0; {setup}"));
        mysql
    }

    pub fn restart_mysql(&mut self, outage: Duration) {
        let mysql = self.mysql.as_mut().expect("a server");
        mysql.process.stop();
        std::thread::sleep(outage);
        mysql.start();
    }

    /// A server that holds this log. Neighbouring scenarios share it, since writing takes far longer than reading.
    pub fn with_log(&mut self, server: Server, log: Log) -> Written {
        if let Some((_, _, written)) = self.written.as_ref().filter(|held| (held.0, held.1) == (server, log)) {
            return written.clone();
        }
        let written = log.write(self.fresh(server, ""), self);
        self.written = Some((server, log, written.clone()));
        written
    }
}

/// Polls every millisecond. The rig's own waiting backs off, which would blur a time.
pub fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > limit {
            return false;
        }
        crate::rig::sleep_ms(1);
    }
    true
}

#[track_caller]
pub fn watch(what: &str, condition: impl FnMut() -> bool) {
    assert!(holds_within(LONG, condition), "still waiting until {what}");
}
