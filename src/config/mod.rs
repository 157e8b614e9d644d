//! Settings, read from the environment. Each refusal names its variable and the remedy, and never a password.

mod environment;
pub mod variables;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

pub use environment::{Environment, Setting};

use crate::error::{Error, Result};
use crate::model::StartFrom;
use crate::rules::{KeyGlobs, Rules, TablePattern};
use crate::{cache, mysql};

const LONGEST_DELAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Settings {
    pub mysql: mysql::Endpoint,
    pub replicas: Vec<mysql::Endpoint>,
    /// The cache to work on, which at first is the first of `caches`.
    pub redis: cache::Endpoint,
    pub caches: Vec<cache::Endpoint>,
    pub rules: Arc<Rules>,
    /// In rising order; empty for `off`.
    pub delays: Vec<Duration>,
    /// Zero for `off`.
    pub watch_for: Duration,
    pub start_from: StartFrom,
    pub lossless_failover: bool,
    pub ignore_statements_on: Vec<TablePattern>,
    pub name: String,
    pub listen: SocketAddr,
    pub sweep_rate: u32,
    pub max_threads_running: u64,
    /// In bytes; zero for `off`.
    pub index_memory: usize,
    pub protect: KeyGlobs,
    pub dry_run: bool,
}

impl Settings {
    /// A command may do without the `optional` ones of those that the daemon needs.
    pub fn read(environment: &Environment, optional: &[&variables::Variable]) -> Result<Self> {
        let (settings, mut problems) = Self::read_what_works(environment);
        for unset in optional.iter().filter(|variable| !environment.has(variable)) {
            problems.retain(|problem| !problem.starts_with(&format!("{}:", unset.name)));
        }
        if problems.is_empty() { Ok(settings) } else { Err(Error::Settings(problems.join("\n"))) }
    }

    /// Every problem, and settings in which the faulty ones do nothing, so that `unstale check` can try the rest.
    pub fn read_what_works(environment: &Environment) -> (Self, Vec<String>) {
        use variables::*;

        let mut problems = Problems(environment.misspellings());
        let mysql = environment
            .setting(&MYSQL_URL)
            .and_then(|setting| mysql::Endpoint::new(move || setting.parse(required(mysql::Address::parse))));
        let mysql = problems.or_else(mysql, mysql::Endpoint::unusable);
        let caches = environment.setting(&REDIS_URL).and_then(|urls| caches(&urls));
        let caches = problems.or_else(caches, |error| vec![cache::Endpoint::unusable(error)]);
        let database = mysql.database.as_deref();
        let own_name = format!("{}/{}", mysql.host_and_port, database.unwrap_or_default());
        let rate = |text: &str| {
            let rate = text.parse().ok().filter(|rate| *rate > 0);
            rate.ok_or(format!("\"{text}\" is not a valid rate. Give a whole number of keys per second, such as 20000"))
        };
        let threads = |text: &str| {
            let threads = text.parse().ok().filter(|threads| *threads > 0);
            threads.ok_or(format!("\"{text}\" is not a valid number of threads. Give a whole number, such as 25"))
        };
        let settings = Self {
            rules: problems.or_default(rules(environment, database)).into(),
            replicas: problems.or_default(environment.setting(&MYSQL_REPLICA_URLS).and_then(|urls| replicas(&urls))),
            delays: problems.or_default(environment.parse(&SECOND_DELETE_AFTER, delays)),
            watch_for: problems.or_default(environment.parse(&WATCH_FOR, watch_time)),
            start_from: problems.or_else(environment.parse(&START_FROM, start_from), |_| StartFrom::Sweep),
            lossless_failover: problems.or_default(environment.parse(&LOSSLESS_FAILOVER, switch)),
            ignore_statements_on: problems.or_default(
                environment.parse(&IGNORE_STATEMENTS_ON, |text| {
                    list(text).map(|it| TablePattern::parse(it, database)).collect()
                }),
            ),
            name: problems
                .or_default(environment.parse(&NAME, |name| Ok(if name.is_empty() { own_name } else { name.into() }))),
            listen: problems.or_else(listen(environment), |_| (Ipv4Addr::LOCALHOST, 0).into()),
            sweep_rate: problems.or_else(environment.parse(&SWEEP_RATE, rate), |_| 1),
            max_threads_running: problems.or_default(environment.parse(&MAX_THREADS_RUNNING, threads)),
            index_memory: problems.or_default(environment.parse(&INDEX_MEMORY, memory)),
            protect: problems.or_default(environment.parse(&PROTECT, |text| KeyGlobs::parse(list(text)))),
            dry_run: problems.or_default(environment.parse(&DRY_RUN, switch)),
            mysql,
            redis: caches[0].clone(),
            caches,
        };
        (settings, problems.0)
    }

    pub fn for_cache(&self, redis: cache::Endpoint) -> Self {
        Self { redis, ..self.clone() }
    }

    pub fn may_sweep(&self, key: &[u8]) -> bool {
        !key.starts_with(b"unstale:") && !self.protect.matches(key)
    }
}

struct Problems(Vec<String>);

impl Problems {
    fn or_else<T>(&mut self, read: Result<T>, instead: impl FnOnce(Error) -> T) -> T {
        read.inspect_err(|error| self.0.push(error.to_string())).unwrap_or_else(instead)
    }

    fn or_default<T: Default>(&mut self, read: Result<T>) -> T {
        self.or_else(read, |_| T::default())
    }
}

/// Apart from the rest, since `unstale status` needs nothing else.
pub fn listen(environment: &Environment) -> Result<SocketAddr> {
    environment.parse(&variables::LISTEN, |text| {
        let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.ok_or(format!(
            "\"{text}\" is not a valid address. Write it like 127.0.0.1:9917, or 0.0.0.0:9917 for all interfaces"
        ))
    })
}

/// Apart from the rest, since SIGHUP reads them again.
pub fn rules(environment: &Environment, database: Option<&str>) -> Result<Rules> {
    environment.parse(&variables::RULES, required(|json| Rules::parse(json, database)))
}

fn required<T>(parse: impl FnOnce(&str) -> Result<T, String>) -> impl FnOnce(&str) -> Result<T, String> {
    |text| if text.is_empty() { Err("it is required. `unstale --help` shows its form".into()) } else { parse(text) }
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty())
}

fn replicas(setting: &Setting) -> Result<Vec<mysql::Endpoint>> {
    let all = |text: &str| list(text).map(mysql::Address::parse).collect();
    readers(setting, all, mysql::Address::name)?.map(mysql::Endpoint::new).collect()
}

fn caches(setting: &Setting) -> Result<Vec<cache::Endpoint>> {
    let all = |text: &str| {
        let urls = Some(cache::Address::each_in(text)).filter(|urls| !urls.is_empty()).unwrap_or(vec![""]);
        urls.into_iter().map(|url| required(cache::Address::parse)(url)).collect()
    };
    let mut caches =
        readers(setting, all, cache::Address::name)?.map(cache::Endpoint::new).collect::<Result<Vec<_>>>()?;
    let mut names = BTreeSet::new();
    caches.retain(|cache| names.insert(cache.name.clone()));
    Ok(caches)
}

/// For each URL of a list, a function that reads it anew. The list may be reordered, and a server may be replaced.
fn readers<T>(
    setting: &Setting,
    all: fn(&str) -> Result<Vec<T>, String>,
    name: fn(&T) -> String,
) -> Result<impl Iterator<Item = impl Fn() -> Result<T> + use<T>>> {
    let names: Arc<[String]> = setting.parse(all)?.iter().map(name).collect();
    Ok((0..names.len()).map(move |index| {
        let (setting, names) = (setting.clone(), names.clone());
        let pick = move |text: &str| {
            let mut urls = all(text)?;
            let now: Vec<_> = urls.iter().map(name).collect();
            let gone_before = names[..index].iter().filter(|it| !now.contains(it)).count();
            let successor = || (0..now.len()).filter(|at| !names.contains(&now[*at])).nth(gone_before);
            let place = now.iter().position(|it| *it == names[index]).or_else(successor);
            Ok(urls.swap_remove(place.ok_or("a URL was removed. Restart to take that up")?))
        };
        move || setting.parse(&pick)
    }))
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(format!("\"{text}\" is neither true nor false. Write one of the two")),
    }
}

fn delays(text: &str) -> Result<Vec<Duration>, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Vec::new());
    }
    let delay = |item: &str| {
        duration(item).ok_or(format!(
            "\"{item}\" must be a delay above 0 and at most 24h. Write it like 250ms, 1s or 1s,10s; or off"
        ))
    };
    let mut delays = text.split([',', '\n']).map(|item| delay(item.trim())).collect::<Result<Vec<_>, _>>()?;
    delays.sort_unstable();
    delays.dedup();
    Ok(delays)
}

fn watch_time(text: &str) -> Result<Duration, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Duration::ZERO);
    }
    duration(text)
        .ok_or(format!("\"{text}\" must be a duration above 0 and at most 24h. Write it like 60s or 5m; or off"))
}

fn duration(text: &str) -> Option<Duration> {
    humantime::parse_duration(&text.to_lowercase()).ok().filter(|it| !it.is_zero() && *it <= LONGEST_DELAY)
}

fn memory(text: &str) -> Result<usize, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(0);
    }
    let bytes = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let unit: usize = match unit.to_lowercase().as_str() {
            "k" | "kb" | "ki" | "kib" => 1 << 10,
            "m" | "mb" | "mi" | "mib" => 1 << 20,
            "g" | "gb" | "gi" | "gib" => 1 << 30,
            _ => return None,
        };
        unit.checked_mul(number.trim().parse().ok()?).filter(|bytes| *bytes > 0)
    };
    bytes().ok_or(format!("\"{text}\" is not a valid amount of memory. Write it like 256MB or 1GB; or off"))
}

fn start_from(text: &str) -> Result<StartFrom, String> {
    let position = || {
        let (file, offset) = text.rsplit_once(':')?;
        file.rsplit_once('.')?.1.trim().parse::<u64>().ok()?;
        Some(StartFrom::File(file.trim().into(), offset.trim().parse().ok().filter(|offset| *offset >= 4)?))
    };
    match text.to_lowercase().as_str() {
        "sweep" => Ok(StartFrom::Sweep),
        "now" => Ok(StartFrom::Now),
        _ => position().or_else(|| text.parse().ok().map(StartFrom::Gtids)).ok_or(format!(
            "\"{text}\" is not a valid starting point. Write sweep, now, a position such as binlog.000042:157, or a GTID set"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(extra: &[(&str, &str)]) -> Result<Settings> {
        let base =
            [("MYSQL_URL", "mysql://u:p@db/app"), ("REDIS_URL", "redis://cache"), ("RULES", r#"{"t": "t:{id}"}"#)];
        let variables = base.iter().chain(extra).map(|(name, value)| (format!("UNSTALE_{name}"), value.to_string()));
        Settings::read(&Environment::new(variables), &[])
    }

    #[test]
    fn defaults_are_those_of_the_manual() {
        let settings = read(&[("SECOND_DELETE_AFTER", " ")]).unwrap();
        assert_eq!(settings.delays, [Duration::from_secs(1)]);
        assert_eq!((settings.start_from, settings.name.as_str()), (StartFrom::Sweep, "db:3306/app"));
    }

    #[test]
    fn case_and_stray_spaces_change_nothing() {
        let extra = [("SECOND_DELETE_AFTER", " 10S , 250ms\r\n"), ("DRY_RUN", "True "), ("START_FROM", "bin.07 : 157")];
        let settings = read(&extra).unwrap();
        assert_eq!(settings.delays, [Duration::from_millis(250), Duration::from_secs(10)]);
        assert_eq!((settings.dry_run, settings.start_from), (true, StartFrom::File("bin.07".into(), 157)));
    }

    #[test]
    fn memory_is_written_with_its_unit() {
        assert_eq!(["256MB", "1 gib", "64k", "Off"].map(memory), [256 << 20, 1 << 30, 64 << 10, 0].map(Ok));
    }

    #[test]
    fn a_bad_setting_is_refused_by_name_and_without_its_password() {
        for (name, value) in [
            ("MYSQL_URL", "mysql://u:s3cret/x@db/app"),
            ("MYSQL_URL", "mysql://u:1/s3cret@db/app"),
            ("MYSQL_URL", "mysql://u:s3cret@db/app?ssl-mode=maybe"),
            ("MYSQL_REPLICA_URLS", "mysql://u:s3cret@a/app,b"),
            ("REDIS_URL", "http://:s3cret@cache"),
            ("REDIS_URL", "redis://:s3cret#@cache"),
            ("NAME_FILE", "mysql://u:s3cret@db"),
            ("RULES_FILE", "rules.json"),
            ("SECOND_DELETE_AFTER", "1"),
            ("SECOND_DELETE_AFTER", ","),
            ("WATCH_FOR", "60"),
            ("START_FROM", "yesterday"),
            ("REDIS_URL", "redis://u:1?s3cret@cache"),
            ("REDIS_URL", "redis://u:1?s3cret=x@cache"),
            ("SWEEP_RATE", "0"),
            ("MAX_THREADS_RUNNING", "many"),
            ("INDEX_MEMORY", "256"),
            ("INDEX_MEMORY", "99999999999999GB"),
            ("DRYRUN", "true"),
            ("dry_run", "true"),
            ("PROTECTED", "a:*"),
            ("PROTECT_FILES", "a"),
            ("LISTEN", "9917"),
            ("DRY_RUN", "perhaps"),
        ] {
            let message = read(&[(name, value)]).err().expect(name).to_string();
            assert!(message.contains(&format!("UNSTALE_{name}")) && !message.contains("s3cret"), "{message}");
        }
    }

    #[test]
    fn an_unknown_name_that_is_far_from_any_setting_only_warns() {
        let names = ["UNSTALE_PORT", "UNSTALE_LOG_FILE", "UNSTALE_DRY_RUN_NOW"];
        let environment = Environment::new(names.map(|name| (name.into(), "1".into())));
        assert_eq!((environment.misspellings().len(), environment.unknown_name_warnings().len()), (0, 2));
        assert!(
            environment.unknown_name_warnings()[0]
                .starts_with("UNSTALE_DRY_RUN_NOW is not a known setting and is ignored. Did you mean")
        );
    }
}
