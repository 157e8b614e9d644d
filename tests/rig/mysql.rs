//! MySQL servers: private ones that a test may break, and a pool of those that tests leave as they found them.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use super::{Database, Flavour, PASSWORD, Process, knob};

pub struct MySql {
    pub process: Process,
    /// Added to the server's command line at each start.
    pub options: Vec<String>,
    database: Database,
}

impl MySql {
    fn stopped(flavour: Flavour, options: Vec<String>) -> Self {
        let process = Process::new(flavour.name());
        Self { database: Database { flavour, port: process.port() }, process, options }
    }

    /// A new server with the daemon's account and nothing in its binlog.
    pub fn blank(flavour: Flavour, options: &[&str]) -> Self {
        let mut server = Self::stopped(flavour, options.iter().map(ToString::to_string).collect());
        server.start();
        server.sql(&format!(
            "SET sql_log_bin = 0; CREATE USER unstale IDENTIFIED BY '{PASSWORD}';
             GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO unstale"
        ));
        server
    }

    /// A new server on which `setup` has run in the database `app`.
    pub fn private(flavour: Flavour, options: &[&str], setup: &str) -> Self {
        let server = Self::blank(flavour, options);
        server.reset(setup);
        server
    }

    /// Like `private`, but borrowed. No other test uses it meanwhile, since every daemon sees the whole binlog.
    pub fn shared(flavour: Flavour, setup: &str) -> Shared {
        let idle = {
            let mut pool = POOL.lock().unwrap();
            pool.iter().position(|server| server.flavour == flavour).map(|index| pool.swap_remove(index))
        };
        let server = idle.unwrap_or_else(|| Self::blank(flavour, &[]));
        server.reset(setup);
        Shared(Some(server))
    }

    /// A new replica that has applied this server's whole binlog. Its own files have other numbers.
    pub fn replica(&self) -> Self {
        let replica = Self::blank(self.flavour, &self.options.iter().map(String::as_str).collect::<Vec<_>>());
        replica.sql("FLUSH BINARY LOGS; FLUSH BINARY LOGS");
        replica.follow(self);
        replica.catch_up(self);
        replica
    }

    /// A new server restored from a disk snapshot of this one, taken now.
    pub fn snapshot(&self) -> Self {
        let mut copy = Self::stopped(self.flavour, self.options.clone());
        let (from, to) = (self.process.dir.path().join("data"), copy.process.dir.path().join("data"));
        self.process.pause();
        let copied = Command::new("cp").arg("-R").arg(from).arg(&to).status().unwrap();
        self.process.resume();
        assert!(copied.success(), "cannot copy the data directory");
        if self.flavour != Flavour::Mariadb {
            std::fs::remove_file(to.join("auto.cnf")).unwrap();
        }
        copy.start();
        copy
    }

    pub fn start(&mut self) {
        self.process.launch_server(&self.options);
        let database = self.database;
        self.process.wait_until(|| database.try_session().map(drop).map_err(|error| error.to_string()));
    }

    /// Copies the binlog to the folder that `TEST_KEEP_BINLOGS` names, if any. `scripts/fuzz` cuts its seeds from there.
    fn keep_binlog(&self) {
        let Some(folder) = knob::<PathBuf>("TEST_KEEP_BINLOGS") else { return };
        for entry in std::fs::read_dir(self.process.dir.path().join("data")).unwrap() {
            let entry = entry.unwrap();
            let name = entry.file_name().into_string().unwrap();
            if name.starts_with("binlog.") && name != "binlog.index" {
                std::fs::copy(entry.path(), folder.join(format!("{}-{}-{name}", self.flavour.name(), self.port)))
                    .unwrap();
            }
        }
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.keep_binlog();
        }
    }
}

impl Deref for MySql {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.database
    }
}

static POOL: Mutex<Vec<MySql>> = Mutex::new(Vec::new());

/// Goes back to the pool on drop, unless the test failed and may have left it in disorder.
pub struct Shared(Option<MySql>);

impl Deref for Shared {
    type Target = MySql;

    fn deref(&self) -> &MySql {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // The pool is never dropped.
            self.keep_binlog();
            POOL.lock().unwrap().extend(self.0.take());
        }
    }
}
