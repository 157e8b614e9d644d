//! `unstale explain --sql`: what a migration would sweep. It runs none of it.

mod rehearsal;
mod script;

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use serde::Serialize;

use super::output::{count, say_json};
use super::sample::{Aim, Limits, Sampler};
use super::servers::note_without_redis;
use crate::cache::{Cache, inspect, topology};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::jobs::startup::Tables;
use crate::mysql::Connection;
use crate::plan::{Reason, Work};
use crate::rules::KeyShapes;
use rehearsal::{Outcome, Rehearsal};

const LARGEST_SCRIPT: u64 = 64 << 20;
const SCAN: Limits = Limits { kept: 0, looked_at: 200_000, time: Duration::from_secs(2), aim: Aim::Census };
const MOST_SHOWN: usize = 100;

#[derive(Serialize)]
struct Cost {
    statement: String,
    sweeps: Vec<Sweep>,
    note: Option<&'static str>,
}

#[derive(Serialize)]
struct Sweep {
    rule: String,
    reason: &'static str,
    /// It deletes slowly, since the keys only lack a new column.
    gentle: bool,
    /// From a sample. `None` without Redis.
    keys: Option<u64>,
}

/// The argument of `--sql`, or stdin for `-`.
pub fn read(argument: &str) -> Result<Vec<String>> {
    let mut bytes = argument.as_bytes().to_vec();
    if argument == "-" {
        bytes.clear();
        let read = std::io::stdin().take(LARGEST_SCRIPT + 1).read_to_end(&mut bytes);
        if read.map_err(|error| Error::System(format!("cannot read stdin: {error}")))? as u64 > LARGEST_SCRIPT {
            return Err(Error::Settings("the script is larger than 64 MB. Leave its data out".into()));
        }
    }
    let statements = script::statements(&encoding_rs::UTF_8.decode(&bytes).0);
    if statements.is_empty() {
        return Err(Error::Settings("--sql has no statement. Give one, or use --sql - < migration.sql".into()));
    }
    Ok(statements)
}

/// Whether no statement would sweep.
pub async fn run(settings: Settings, statements: &[String], json: bool) -> Result<bool> {
    let (mysql, cache) = tokio::join!(Connection::open(&settings.mysql), topology::connect(&settings.redis, false));
    let (mut mysql, cache) = (mysql?, cache.inspect_err(|error| note_without_redis(&settings, error)).ok());
    let Tables { schema, shapes, .. } = Tables::read(&settings, &mut mysql).await?;
    let mut rehearsal = Rehearsal::new(&settings, mysql, schema).await?;
    let (mut costs, mut is_free) = (Vec::new(), true);
    for statement in statements {
        let Outcome { work, note, is_hidden } = rehearsal.take(statement).await?;
        let sweeps = sweeps_in(&work, &settings, cache.as_ref(), &shapes).await?;
        is_free &= sweeps.is_empty() && !is_hidden;
        costs.push(Cost { statement: statement.clone(), sweeps, note });
    }
    rehearsal.close().await;
    if json {
        say_json(&serde_json::json!({"ok": is_free, "statements": costs}));
    } else {
        costs.iter().for_each(Cost::show);
    }
    Ok(is_free)
}

async fn sweeps_in(work: &Work, settings: &Settings, cache: Option<&Cache>, shapes: &KeyShapes) -> Result<Vec<Sweep>> {
    let mut keys = BTreeMap::new();
    if let Some(cache) = cache.filter(|_| !work.sweeps.is_empty()) {
        let sample = Sampler { settings, cache, shapes, wanted: &work.sweeps }.take(SCAN, |_, _| {}).await?;
        let all = inspect::size(cache).await?.filter(|_| !sample.is_whole).unwrap_or(sample.seen);
        keys.extend(sample.by_rule.iter().map(|(id, fitting)| (*id, fitting.count * all / sample.seen.max(1))));
    }
    // A template without placeholders has one key.
    for list in [&work.keys, &work.queries] {
        list.each(|id, _| *keys.entry(id).or_default() += 1);
    }
    // A rule has its weightiest reason.
    let reasons: BTreeMap<_, _> = work.sweeps.reasons.by_rule.iter().rev().copied().collect();
    let sweep = |(id, reason): (usize, Reason)| Sweep {
        rule: settings.rules[id].to_string(),
        reason: reason.label(),
        gentle: reason == Reason::NewColumn,
        keys: cache.map(|_| keys.get(&id).copied().unwrap_or(0)),
    };
    Ok(reasons.into_iter().map(sweep).collect())
}

impl Cost {
    fn show(&self) {
        let text =
            self.statement.lines().filter(|line| !line.trim_start().starts_with("--")).flat_map(str::split_whitespace);
        say!("{:.MOST_SHOWN$}", text.take(MOST_SHOWN).collect::<Vec<_>>().join(" "));
        for Sweep { rule, gentle, keys, .. } in &self.sweeps {
            let keys = keys.map(|keys| format!(": about {}", count(keys, "key"))).unwrap_or_default();
            say!("  sweeps {rule}{}{keys}", if *gentle { " gently" } else { "" });
        }
        match (self.sweeps.is_empty(), self.note) {
            (true, note) => say!("  no sweep{}", note.map(|note| format!(": {note}")).unwrap_or_default()),
            (false, note) => note.iter().for_each(|note| say!("  {note}")),
        }
    }
}
