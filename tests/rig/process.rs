//! Child processes, with the ports and directories that they use.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex};

/// Outlives this process: when its input closes, it kills the children still listed and removes their files.
const UNDERTAKER: &str = r#"
    declare -A alive
    while read -r what pid; do
        if [ "$what" = started ]; then alive[$pid]=1; else unset "alive[$pid]"; fi
    done
    for pid in "${!alive[@]}"; do kill -9 "$pid"; done
    sleep 0.3
    rm -rf "$1"
"#;

struct Estate {
    root: PathBuf,
    undertaker: Mutex<Child>,
}

static ESTATE: LazyLock<Estate> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("unstale-").tempdir().expect("a temporary directory").keep();
    let undertaker = Command::new("bash")
        .args(["-c", UNDERTAKER, "undertaker"])
        .arg(&root)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Out of reach of a Ctrl-C.
        .process_group(0)
        .spawn()
        .expect("bash");
    Estate { root, undertaker: Mutex::new(undertaker) }
});

fn record(what: &str, pid: u32) {
    let mut undertaker = ESTATE.undertaker.lock().unwrap();
    undertaker.stdin.as_mut().unwrap().write_all(format!("{what} {pid}\n").as_bytes()).unwrap();
}

/// A directory that is removed on drop.
pub struct Scratch(tempfile::TempDir);

impl Default for Scratch {
    fn default() -> Self {
        Self(tempfile::tempdir_in(&ESTATE.root).unwrap())
    }
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Replaces a file in one step, as a mounted secret is replaced, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let (draft, path) = (self.path().join("draft"), self.path().join(name));
        fs::write(&draft, content).unwrap();
        fs::rename(draft, &path).unwrap();
        path.display().to_string()
    }
}

/// A TCP port that stays ours while its server is down. It lies below the range that outgoing connections use,
/// and other test runs keep off it because we hold the UDP port of the same number.
pub struct Port {
    pub number: u16,
    _claim: UdpSocket,
}

impl Port {
    pub fn claim() -> Self {
        let free = |number| {
            let claim = UdpSocket::bind(("127.0.0.1", number)).ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        (0..1000).find_map(|_| free(fastrand::u16(20000..32000))).expect("a free port")
    }
}

/// A program with a port, a directory and a log. It can be stopped and started again.
pub struct Process {
    pub dir: Scratch,
    name: String,
    port: Port,
    child: Option<Child>,
    status: Option<ExitStatus>,
}

impl Process {
    pub fn new(name: &str) -> Self {
        Self { dir: Scratch::default(), name: name.to_owned(), port: Port::claim(), child: None, status: None }
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn launch(&mut self, command: &mut Command) {
        assert!(!self.is_running(), "{} is running already", self.name);
        let append = |name| File::options().create(true).append(true).open(self.dir.path().join(name)).unwrap();
        let child = command.stdin(Stdio::null()).stdout(append("stdout")).stderr(append("stderr")).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {}: {error}", self.name));
        record("started", child.id());
        (self.child, self.status) = (Some(child), None);
    }

    /// Starts one of the servers of `scripts/servers`.
    pub fn launch_server(&mut self, options: &[String]) {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers"));
        command.args(["run", &self.name]).arg(self.dir.path()).arg(self.port().to_string()).args(options);
        self.launch(&mut command);
    }

    /// Waits until `ready`, but not for a process that has ended.
    #[track_caller]
    pub fn wait_until(&mut self, mut ready: impl FnMut() -> Result<(), String>) {
        // A first use installs the server.
        super::wait_for(super::PATIENCE * 4, || {
            assert!(self.is_running(), "{} ended with {:?}", self.name, self.status);
            ready()
        });
    }

    pub fn is_running(&mut self) -> bool {
        if let Some(child) = &mut self.child
            && let Some(status) = child.try_wait().unwrap()
        {
            record("ended", child.id());
            (self.child, self.status) = (None, Some(status));
        }
        self.child.is_some()
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap_or_else(|| panic!("{} is not running", self.name)).id()
    }

    /// Sends a signal, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").arg("-c").arg(format!("kill -s {name} {}", self.pid())).status().unwrap();
        assert!(sent.success(), "cannot signal {}", self.name);
    }

    pub fn pause(&self) {
        self.signal("STOP");
        // On a busy machine, other threads go on answering until the one that takes the signal has run.
        super::wait("every thread has stopped", || {
            let threads = std::fs::read_dir(format!("/proc/{}/task", self.pid())).expect("a running process");
            let mut states =
                threads.flatten().filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
            states.all(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('T')))
        });
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    /// Waits for the end, and returns the exit code unless a signal was the cause.
    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        super::wait(&format!("{} ends", self.name), || !self.is_running());
        self.status.and_then(|status| status.code())
    }

    /// Sends SIGTERM, and demands a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal("TERM");
        assert_eq!(self.exit_code(), Some(0), "{} did not end cleanly", self.name);
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            self.status = child.wait().ok();
            record("ended", child.id());
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join(name)).unwrap_or_default()).into_owned()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// All that it has printed, in all its runs.
    pub fn log(&self) -> String {
        self.stdout() + &self.stderr()
    }

    fn kilobytes(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(label)).expect(label);
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    pub fn peak_megabytes(&self) -> u64 {
        self.kilobytes("VmHWM:") / 1024
    }

    pub fn resident_megabytes(&self) -> f64 {
        self.kilobytes("VmRSS:") as f64 / 1024.0
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let fields = stat.rsplit(')').next().unwrap().split_whitespace();
        // User and system time, which Linux reports in hundredths of a second.
        fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let shown = if self.name == "unstale" { 40 } else { 5 };
            eprintln!("--- {} on port {}", self.name, self.port());
            lines[lines.len().saturating_sub(shown)..].iter().for_each(|line| eprintln!("{line:.400}"));
        }
        self.kill();
    }
}
