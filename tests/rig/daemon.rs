//! The real `unstale` binary, seen from outside: settings, commands, signals and HTTP.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::{Cache, Database, PATIENCE, Process, knob, sleep_ms, wait_for};

/// The program under test. Cargo names it to tests and benchmarks, but not to examples.
pub fn binary() -> PathBuf {
    knob("TEST_BINARY").or(option_env!("CARGO_BIN_EXE_unstale").map(Into::into)).expect("TEST_BINARY names the binary")
}

/// Returns the status and the body, or status 0 if nothing answers.
pub fn http_get(port: u16, path: &str) -> (u16, String) {
    let exchange = || {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n").as_bytes()).ok()?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    };
    exchange().unwrap_or_default()
}

/// What a finished command left behind.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub struct Daemon {
    /// Where `fence` writes and looks. A failover test points them at the new servers.
    pub mysql: Database,
    pub cache: Cache,
    process: Process,
    settings: BTreeMap<String, String>,
}

impl Daemon {
    /// For tests, which put old values back by hand to see each delete. They turn the watch on where they want it.
    pub fn new(mysql: &Database, cache: &Cache, rules: &str) -> Self {
        Self::with_defaults(mysql, cache, rules).set("WATCH_FOR", "off")
    }

    /// A daemon, not yet started, that begins at the present. The rule for `fence` is added to `rules`.
    pub fn with_defaults(mysql: &Database, cache: &Cache, rules: &str) -> Self {
        let process = Process::new("unstale");
        let listen = format!("127.0.0.1:{}", process.port());
        Self { mysql: *mysql, cache: cache.clone(), process, settings: BTreeMap::new() }
            .set("MYSQL_URL", mysql.url())
            .set("REDIS_URL", cache.url())
            .set("RULES", Self::fenced(rules))
            .set("START_FROM", "now")
            .set("LISTEN", listen)
    }

    /// Adds the rule for `fence`, as text, because rules may name a table twice.
    pub fn fenced(rules: &str) -> String {
        let open = rules.trim_end().strip_suffix('}').expect("a JSON object");
        format!(r#"{open}, "rig.fence": "fence:{{id}}"}}"#)
    }

    /// Sets `UNSTALE_<name>`.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(format!("UNSTALE_{name}"), value.to_string());
        self
    }

    pub fn unset(mut self, name: &str) -> Self {
        self.settings.remove(&format!("UNSTALE_{name}"));
        self
    }

    /// Sets the delay of the second delete.
    pub fn delay(self, delay: &str) -> Self {
        self.set("SECOND_DELETE_AFTER", delay)
    }

    /// The binary with this daemon's settings and no others.
    pub fn program(&self) -> Command {
        let mut program = Command::new(binary());
        program.env_clear().env("RUST_BACKTRACE", "1").envs(knob::<String>("TEST_LOG").map(|log| ("UNSTALE_LOG", log)));
        program.envs(&self.settings);
        program
    }

    /// Starts without waiting for readiness.
    pub fn spawn(&mut self) {
        self.process.launch(&mut self.program());
    }

    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.ready();
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    #[track_caller]
    pub fn ready(&mut self) -> Duration {
        wait_for(PATIENCE, || {
            assert!(self.is_running(), "unstale ended: {:.2000}", self.stderr());
            self.answers("/readyz")
        })
    }

    /// Runs a command, such as `["check", "--json"]`, to its end.
    #[track_caller]
    pub fn command(&self, arguments: &[&str]) -> Outcome {
        let mut process = Process::new("unstale");
        process.launch(self.program().args(arguments));
        Outcome { code: process.exit_code(), stdout: process.stdout(), stderr: process.stderr() }
    }

    /// Demands that the daemon refuses these settings, with each of `words` in its explanation.
    #[track_caller]
    pub fn refuses(&self, words: &[&str]) {
        let outcome = self.command(&["run"]);
        assert_eq!(outcome.code, Some(2), "expected a refusal that names {words:?}: {outcome:?}");
        assert!(words.iter().all(|word| outcome.stderr.contains(word)), "expected {words:?} in {outcome:?}");
        assert!(!format!("{outcome:?}").contains("s3cr3t"), "the password shows in {outcome:?}");
    }

    /// The source of a reader script.
    #[track_caller]
    pub fn lua(&self, name: &str) -> String {
        let outcome = self.command(&["lua", name]);
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
        outcome.stdout
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        http_get(self.port(), path)
    }

    fn answers(&self, path: &str) -> Result<(), String> {
        match self.get(path) {
            (200, _) => Ok(()),
            (status, body) => Err(format!("{path} answers {status}: {body}")),
        }
    }

    #[track_caller]
    pub fn role(&self) -> String {
        let status: serde_json::Value = serde_json::from_str(&self.get("/status").1).expect("/status gives JSON");
        status["role"].as_str().expect("a role").to_owned()
    }

    /// The sum of a metric's series, of which there must be one. `name{label="value"}` picks those that carry the label.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        let (name, label) = selector.trim_end_matches('}').split_once('{').unwrap_or((selector, ""));
        let mut page = String::new();
        wait_for(PATIENCE, || match self.get("/metrics") {
            (200, body) => {
                page = body;
                Ok(())
            }
            (status, _) => Err(format!("/metrics answers {status}")),
        });
        let series = page.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let picked =
            series.filter(|(labels, _)| (labels.is_empty() || labels.starts_with('{')) && labels.contains(label));
        let values: Vec<f64> = picked.map(|(_, value)| value.parse().unwrap()).collect();
        assert!(!values.is_empty(), "/metrics has no {selector}");
        values.iter().sum()
    }

    /// Waits until a metric satisfies `condition`.
    #[track_caller]
    pub fn shows(&self, selector: &str, condition: impl Fn(f64) -> bool) -> Duration {
        wait_for(PATIENCE, || {
            let value = self.metric(selector);
            if condition(value) { Ok(()) } else { Err(format!("{selector} is {value}")) }
        })
    }

    /// Returns once a change committed now has had its key deleted. It relies on nothing that the daemon says.
    #[track_caller]
    pub fn fence(&self) -> Duration {
        self.fence_within(PATIENCE)
    }

    #[track_caller]
    pub fn fence_within(&self, limit: Duration) -> Duration {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let key = [format!("fence:{id}")];
        self.cache.seed(&key);
        self.mysql.sql(&format!("INSERT INTO rig.fence VALUES ({id})"));
        self.cache.gone_within(limit, &key)
    }

    /// Returns once the daemon says that all committed so far has had its first delete.
    #[track_caller]
    pub fn sync(&self) {
        wait_for(PATIENCE, || self.answers("/sync?timeout=5s"));
    }

    /// Returns once second deletes and second passes are over too, so that a key cached now has no cause to go.
    #[track_caller]
    pub fn settle(&self) {
        let delays = self.settings.get("UNSTALE_SECOND_DELETE_AFTER").map_or("1s", String::as_str);
        let longest = delays.split(',').filter_map(|delay| humantime::parse_duration(delay).ok()).max();
        self.sync();
        std::thread::sleep(longest.unwrap_or_default());
        sleep_ms(30);
        self.shows("unstale_sweeps_pending", |pending| pending == 0.0);
        self.shows("unstale_pending_bytes", |pending| pending == 0.0);
        self.sync();
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
