//! Catching up: with the log written and a tenth of its keys cached, the time from the daemon's start until the last
//! key is gone.

use std::time::{Duration, Instant};

use crate::figures::{grouped, quantile};
use crate::logs::{Log, Written};
use crate::rig::{Authority, Cache, Cluster, Daemon, Forwarder, Port, Redis, command};
use crate::stage::{Server, Stage, watch};

pub const TITLES: [&str; 7] =
    ["Scenario", "Log and rules", "Rows", "Rows/s", "CPU s", "CPU s with second deletes", "Peak MB"];

#[derive(Clone, Copy)]
enum Links {
    /// TLS to MySQL if it offers that, and none to Redis.
    Default,
    Clear,
    Tls,
    Cluster,
    Delayed,
}

pub struct Case {
    pub name: &'static str,
    about: &'static str,
    server: Server,
    log: Log,
    table: &'static str,
    /// Each template, with the arguments of a CONCAT that spells the same key. No key begins with `u`.
    keys: &'static [(&'static str, &'static str)],
    links: Links,
}

const ID: (&str, &str) = ("row:{id}", "'row:', id");
const TEXT: (&str, &str) = ("mail:{email|lower}", "'mail:', LOWER(email)");
const COMPOSITE: (&str, &str) = ("shop:{shop}:row:{id}", "'shop:', shop, ':row:', id");
const HASHED: (&str, &str) = ("hash:{email|sha256}", "'hash:', SHA2(email, 256)");
const GBK: (&str, &str) = ("title:{title}", "'title:', CONVERT(title USING utf8mb4)");

const fn case(name: &'static str, about: &'static str, log: Log) -> Case {
    Case { name, about, server: Server::Plain, log, table: "t", keys: &[ID], links: Links::Default }
}

pub const CASES: [Case; 22] = [
    case("bulk", "updates of 1,000 rows each", Log::Bulk),
    Case { keys: &[TEXT], ..case("text", "bulk, with a lower-cased text key", Log::Bulk) },
    Case { keys: &[COMPOSITE], ..case("composite", "bulk, with a key of two columns", Log::Bulk) },
    Case { keys: &[HASHED], ..case("hashed", "bulk, with a SHA-256 key", Log::Bulk) },
    Case { keys: &[GBK], ..case("gbk", "bulk, with a key in GBK", Log::Bulk) },
    Case { keys: &[ID, TEXT, COMPOSITE, HASHED, GBK], ..case("five-rules", "bulk, with all five keys", Log::Bulk) },
    Case { links: Links::Clear, ..case("tls-off", "bulk, with TLS on neither link", Log::Bulk) },
    Case { links: Links::Tls, ..case("tls-on", "bulk, with TLS on both links", Log::Bulk) },
    Case { links: Links::Cluster, ..case("cluster", "bulk, to a Cluster of three shards", Log::Bulk) },
    Case { links: Links::Delayed, ..case("delay", "bulk, with 2 ms each way on both links", Log::Bulk) },
    case("single", "updates of one row each", Log::Single),
    case("wide", "40 columns with 2 KB of JSON, 100 rows an update", Log::Wide),
    Case { keys: &[("row:{code}", "'row:', code")], ..case("last-column", "wide, with the key last", Log::Wide) },
    case("unruled", "99% of the rows in a table without rules", Log::Unruled),
    Case {
        table: "t_*",
        keys: &[("{@table}:{id}", "'t_', shard, ':', id")],
        ..case("sharded", "single, over one table for each 100 rows, under one wildcard", Log::Sharded)
    },
    case("hot-row", "single, always the same row", Log::HotRow),
    Case { server: Server::Gtid, ..case("bulk-gtid", "bulk, with GTIDs", Log::Bulk) },
    Case { server: Server::Gtid, ..case("single-gtid", "single, with GTIDs", Log::Single) },
    Case { server: Server::Mariadb, ..case("bulk-mariadb", "bulk, on MariaDB", Log::Bulk) },
    Case { server: Server::Mariadb, ..case("single-mariadb", "single, on MariaDB", Log::Single) },
    case("compressed", "one compressed insert", Log::Compressed),
    case("huge", "one insert, of two integers a row", Log::Huge),
];

impl Case {
    pub fn measure(&self, stage: &mut Stage) -> Vec<String> {
        let log = stage.with_log(self.server, self.log);
        let (mysql, keys) = (log.mysql, self.cached_keys(&log));
        let time = |nodes: &[&Cache], mysql_url: String, redis_url: String| {
            let daemon = || self.daemon(&log, nodes[0]).set("MYSQL_URL", &mysql_url).set("REDIS_URL", &redis_url);
            self.time(&log, &keys, nodes, stage.runs, daemon)
        };
        match self.links {
            Links::Default => {
                let redis = Redis::default();
                time(&[&redis], mysql.url(), redis.url())
            }
            Links::Clear => {
                let redis = Redis::default();
                time(&[&redis], mysql.url() + "?ssl-mode=disabled", redis.url())
            }
            Links::Tls => {
                let (authority, claim) = (Authority::default(), Port::claim());
                let ((certificate, key), port) = (authority.issue("IP:127.0.0.1"), claim.number.to_string());
                let files = ["--tls-cert-file", &certificate, "--tls-key-file", &key];
                let redis = Redis::with(&[files, ["--tls-port", &port, "--tls-auth-clients", "no"]].concat());
                let redis_url = format!("rediss://127.0.0.1:{port}?ssl-ca={}", authority.certificate());
                time(&[&redis], mysql.url() + "?ssl-mode=required", redis_url)
            }
            Links::Cluster => {
                let cluster = Cluster::default();
                time(&cluster.nodes.iter().map(|node| &**node).collect::<Vec<_>>(), mysql.url(), cluster.url())
            }
            Links::Delayed => {
                let redis = Redis::default();
                let links = [mysql.port, redis.port()].map(Forwarder::to);
                links.iter().for_each(|link| link.delay(Duration::from_millis(2)));
                time(&[&redis], mysql.via(links[0].port).url(), Cache::Single(links[1].port).url())
            }
        }
    }

    /// In the order of their rows.
    fn cached_keys(&self, log: &Written) -> Vec<Vec<u8>> {
        let columns: Vec<_> = self.keys.iter().map(|(_, parts)| format!("CONCAT({parts})")).collect();
        let query = format!("SELECT {} FROM {} WHERE id % 10 = 0 ORDER BY id", columns.join(", "), log.source);
        log.mysql.sql(&query).into_iter().flatten().flatten().collect()
    }

    fn daemon(&self, log: &Written, cache: &Cache) -> Daemon {
        let templates: Vec<_> = self.keys.iter().map(|(template, _)| template).collect();
        let rules = serde_json::json!({self.table: templates}).to_string();
        Daemon::with_defaults(&log.mysql, cache, &rules).set("START_FROM", &log.start)
    }

    fn time(
        &self,
        log: &Written,
        keys: &[Vec<u8>],
        nodes: &[&Cache],
        runs: u32,
        new: impl Fn() -> Daemon,
    ) -> Vec<String> {
        let shares = share_out(keys, nodes.len());
        let (mut rates, mut cpu, mut total_cpu, mut peak, mut sweeps) = (Vec::new(), Vec::new(), 0.0, 0, 0.0_f64);
        for run in 1..=runs {
            nodes.iter().zip(&shares).for_each(|(node, keys)| stock(node, keys, nodes.len() > 1));
            let mut daemon = new();
            rates.push(log.rows as f64 / until_gone(&mut daemon, nodes, &shares).as_secs_f64());
            cpu.push(daemon.cpu_seconds());
            // Waiting out the delay on every run would add a minute to the whole.
            if run == runs {
                daemon.settle();
                total_cpu = daemon.cpu_seconds();
            }
            peak = peak.max(daemon.peak_megabytes());
            sweeps = sweeps.max(daemon.metric("unstale_sweeps_total"));
        }
        vec![
            format!("`{}`", self.name),
            // A sweep empties the cache without reading the rows, so the rate would mean something else.
            if sweeps > 0.0 { format!("{} (**swept** {sweeps} times)", self.about) } else { self.about.into() },
            grouped(log.rows as f64),
            grouped(quantile(rates, 0.5)),
            format!("{:.2}", quantile(cpu, 0.5)),
            format!("{total_cpu:.2}"),
            peak.to_string(),
        ]
    }
}

/// The keys of each node.
fn share_out(keys: &[Vec<u8>], nodes: usize) -> Vec<Vec<&[u8]>> {
    let mut shares = vec![Vec::new(); nodes];
    for key in keys {
        let slot = || crc16::State::<crc16::XMODEM>::calculate(key) % 16384;
        shares[if nodes == 1 { 0 } else { Cluster::home(slot()) }].push(&key[..]);
    }
    shares
}

/// Leaves the node with these keys and no checkpoint.
fn stock(node: &Cache, keys: &[&[u8]], is_shard: bool) {
    node.run("FLUSHALL");
    if is_shard {
        node.seed(keys);
    } else {
        crate::keys::stock(node, keys);
    }
    assert_eq!(node.ask::<usize>("DBSIZE"), keys.len());
}

fn until_gone(daemon: &mut Daemon, nodes: &[&Cache], shares: &[Vec<&[u8]>]) -> Duration {
    let mut connections: Vec<_> = nodes.iter().map(|node| node.connect().unwrap()).collect();
    let began = Instant::now();
    daemon.spawn();
    for (connection, keys) in connections.iter_mut().zip(shares) {
        let Some(last) = keys.last() else { continue };
        watch("the last key is gone", || {
            assert!(daemon.is_running(), "unstale ended");
            !command(("EXISTS", last)).query::<bool>(&mut **connection).unwrap()
        });
    }
    // The clock runs on if any other key has outlived the last one. The daemon's own begin with `unstale:`.
    let mut time = Duration::ZERO;
    crate::rig::wait("every key is gone", || {
        time = began.elapsed();
        nodes.iter().all(|node| node.keys("[^u]*").is_empty())
    });
    time
}
