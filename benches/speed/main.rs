//! The benchmark: times the real binary against real servers, and prints Markdown. `scripts/bench` runs it.

#[path = "../figures/mod.rs"]
mod figures;
#[path = "../../tests/rig/mod.rs"]
mod rig;

mod catch_up;
mod exact;
mod finding_rules;
mod keys;
mod latency;
mod logs;
mod rest;
mod stage;
mod stopwatch;
mod takeover;
mod watching;
mod why;

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};

use crate::figures::{print_head, print_row};
use crate::stage::{Server, Stage};

/// What was measured, and the result with its unit.
type Figures = Vec<(String, String)>;
type Measure = fn(&mut Stage) -> Figures;

/// `bloom` is first because it reads the table that the last catch-up leaves.
const OTHERS: [(&str, Measure); 11] = [
    ("bloom", rest::bloom),
    ("latency", |stage| latency::commit_to_delete(stage, Server::Plain)),
    ("latency-gtid", |stage| latency::commit_to_delete(stage, Server::Gtid)),
    ("latency-mariadb", |stage| latency::commit_to_delete(stage, Server::Mariadb)),
    ("sync", latency::sync),
    ("watch", watching::cost),
    ("takeover", takeover::gap),
    ("idle", rest::idle),
    ("start-up", rest::start_up),
    ("finding-rules", finding_rules::commands),
    ("why", why::history),
];

/// Times unstale against real servers on loopback, and prints Markdown tables.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Arguments {
    /// All of them by default. `exact` stands for those after it, at the scale and at a tenth of it
    #[arg(value_name = "SCENARIO", value_parser = PossibleValuesParser::new(names()))]
    scenarios: Vec<String>,
    /// Multiplies the numbers of rows, keys and tables. Below 1, it shortens the timed loads too
    #[arg(long, default_value_t = 1.0, value_parser = scale)]
    scale: f64,
    /// How many times to repeat a catch-up or a start-up, for the median
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn names() -> Vec<&'static str> {
    let timings = catch_up::CASES.iter().map(|case| case.name).chain(OTHERS.map(|(name, _)| name));
    timings.chain([exact::GROUP]).chain(exact::SCENARIOS.map(|(name, _)| name)).collect()
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.001..=100.0).contains(scale)).ok_or("give a number from 0.001 to 100")
}

fn main() {
    let Arguments { scenarios, scale, runs, .. } = Arguments::parse();
    let is_chosen = |name: &str| scenarios.is_empty() || scenarios.iter().any(|chosen| chosen == name);
    rlimit::increase_nofile_limit(8192).expect("a limit on open files");
    let mut stage = Stage::new(scale, runs);
    let cores = std::thread::available_parallelism().expect("a number of cores");
    println!("Scale {scale}, runs {runs}, on {}; {cores} cores for everything.", rig::Flavour::main().name());

    for (index, case) in catch_up::CASES.iter().filter(|case| is_chosen(case.name)).enumerate() {
        if index == 0 {
            print_head(&catch_up::TITLES, 2);
        }
        print_row(&case.measure(&mut stage));
    }
    for (index, (name, measure)) in OTHERS.iter().filter(|(name, _)| is_chosen(name)).enumerate() {
        if index == 0 {
            print_head(&["Scenario", "Measure", "Result"], 2);
        }
        for (what, result) in measure(&mut stage) {
            print_row(&[format!("`{name}`"), what, result]);
        }
    }
    drop(stage);
    if is_chosen(exact::GROUP) {
        exact::run(|_| true, &[scale, scale / 10.0]);
    } else {
        exact::run(is_chosen, &[scale]);
    }
}
