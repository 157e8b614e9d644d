//! Runs the binlog cases of `tests/cases/` on every flavour. `docs/testing.md` gives their format.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::rig::{Daemon, Flavour, MySql, Redis, knob};

#[derive(Deserialize)]
#[serde(untagged)]
enum Steps {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    #[serde(default)]
    servers: Servers,
    setup: String,
    rules: String,
    #[serde(default)]
    settings: BTreeMap<String, String>,
    before: Option<String>,
    change: Steps,
    #[serde(default)]
    while_stopped: bool,
    #[serde(default)]
    while_frozen: bool,
    #[serde(default)]
    without_sweeps: bool,
    undo: Option<String>,
    gone: Vec<String>,
    kept: Vec<String>,
}

#[derive(Default, Deserialize)]
pub struct Servers(Option<Vec<String>>);

impl Servers {
    pub fn include(&self, flavour: Flavour) -> bool {
        let covers = |name: &String| match name.as_str() {
            "mysql" => flavour != Flavour::Mariadb,
            "mysql8+" => !matches!(flavour, Flavour::Mysql57 | Flavour::Mariadb),
            name => Flavour::named(name) == flavour,
        };
        self.0.as_ref().is_none_or(|names| names.iter().any(covers))
    }
}

/// The entries of a file, which holds one array.
pub fn load<T: DeserializeOwned>(file: &str) -> Vec<T> {
    let path = format!("{}/tests/cases/{file}.toml", env!("CARGO_MANIFEST_DIR"));
    let arrays = toml::from_str::<BTreeMap<String, Vec<T>>>(&std::fs::read_to_string(&path).unwrap());
    arrays.unwrap_or_else(|error| panic!("{path}: {error}")).into_values().flatten().collect()
}

/// A key's bytes, where `\xNN` is a raw one.
pub fn key(text: &str) -> Vec<u8> {
    let mut parts = text.split("\\x");
    let mut key = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        key.push(u8::from_str_radix(&part[..2], 16).unwrap());
        key.extend(&part.as_bytes()[2..]);
    }
    key
}

fn run(case: &Case, flavour: Flavour) {
    let (mysql, cache) = (MySql::shared(flavour, &case.setup), Redis::default());
    let [gone, kept] = [&case.gone, &case.kept].map(|keys| keys.iter().map(|text| key(text)).collect::<Vec<_>>());
    let daemon = Daemon::new(&mysql, &cache, &case.rules).delay("30ms");
    let mut daemon = case.settings.iter().fold(daemon, |daemon, (name, value)| daemon.set(&name.to_uppercase(), value));
    daemon.start();
    if let Some(before) = &case.before {
        mysql.sql(before);
        daemon.settle();
    }
    if case.while_stopped {
        daemon.stop();
    }
    let sweeps_before = case.without_sweeps.then(|| daemon.metric("unstale_sweeps_total"));
    cache.seed(gone.iter().chain(&kept));
    if case.while_frozen {
        daemon.pause();
    }
    let steps = match &case.change {
        Steps::One(step) => std::slice::from_ref(step),
        Steps::Several(steps) => steps,
    };
    for step in steps {
        mysql.sql(step);
        if !case.while_stopped && !case.while_frozen {
            daemon.fence();
            daemon.sync();
        }
    }
    if case.while_frozen {
        daemon.resume();
        daemon.fence();
    }
    if let Some(undo) = &case.undo {
        mysql.sql(undo);
    }
    if case.while_stopped {
        daemon.start();
        daemon.fence();
    }
    daemon.settle();
    cache.gone_within(Duration::from_secs(3), &gone);
    cache.kept(&kept);
    assert!(sweeps_before.is_none_or(|before| before == daemon.metric("unstale_sweeps_total")), "it has swept");
    daemon.stop();
}

fn run_file(file: &str, flavour: Flavour) {
    let wanted = knob::<String>("TEST_CASE").unwrap_or_default();
    let mut cases: Vec<Case> = load(file);
    cases.retain(|case| case.servers.include(flavour));
    assert!(!cases.is_empty(), "{file}.toml has no case for this flavour");
    cases.retain(|case| case.name.contains(&wanted));
    let fails = |case: &&Case| {
        catch_unwind(AssertUnwindSafe(|| run(case, flavour))).inspect_err(|_| eprintln!("^^^ {}\n", case.name)).is_err()
    };
    let failed: Vec<_> = cases.iter().filter(fails).map(|case| &case.name).collect();
    println!("cases: {file}.toml on {}: {} run", flavour.name(), cases.len());
    assert!(failed.is_empty(), "failed in {file}.toml: {failed:#?}");
}

macro_rules! files {
    ($($file:ident),+) => {
        $(fn $file(flavour: Flavour) {
            run_file(stringify!($file), flavour);
        }
        on_flavours!($file);)+

        #[test]
        fn every_file_of_cases_is_run() {
            for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
                let path = entry.unwrap().path();
                let name = path.file_stem().unwrap().to_str().unwrap();
                assert!([$(stringify!($file),)+ "values"].contains(&name), "add {name} to the list in {}", file!());
            }
        }
    };
}
files!(rows, images, statements, schemas, sweeps, cascades, indirect, past, alters, templates);
