//! A shop under load on real servers: how stale each way of writing leaves its cache, and what each defence spares
//! MySQL. `scripts/shop` runs it.

#[path = "../figures/mod.rs"]
mod figures;
#[path = "../../tests/rig/mod.rs"]
mod rig;

mod application;
mod chart;
mod failures;
mod shop;
mod staleness;
mod strategies;
mod traffic;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Table {
    Strategies,
    Failures,
}

/// Runs a shop under load on real servers on loopback, and prints Markdown tables.
#[derive(Parser)]
#[command(bin_name = "scripts/shop")]
struct Arguments {
    /// Both by default
    table: Option<Table>,
    /// How long each strategy is under load; the failures' times are in proportion
    #[arg(long, default_value_t = 25, value_parser = value_parser!(u64).range(1..=120))]
    seconds: u64,
    /// Fixes the requests and their times
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Also draw the strategies' stale reads, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<(), String> {
    let Arguments { table, seconds, seed, chart, .. } = Arguments::parse();
    if chart.is_some() && table == Some(Table::Failures) {
        return Err("the chart is of the strategies. Leave out `failures` or `--chart`".into());
    }
    rlimit::increase_nofile_limit(8192).expect("a limit on open files");
    let (mut shop, time) = (shop::Shop::open(), Duration::from_secs(seconds));
    if table != Some(Table::Failures) {
        let bars = strategies::compare(&mut shop, time, seed);
        if let Some(path) = chart {
            std::fs::write(&path, chart::draw(&bars)).map_err(|error| format!("{}: {error}", path.display()))?;
        }
    }
    if table != Some(Table::Strategies) {
        failures::compare(&mut shop, time, seed);
    }
    Ok(())
}
