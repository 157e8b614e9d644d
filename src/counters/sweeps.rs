//! Answers "who emptied the cache?": logs each sweep's start and end, and keeps those that run for `/status`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::TableLabels;
use crate::engine::SweepStatus;
use crate::model::some_of;
use crate::plan::Sweeps;
use crate::rules::{RuleId, Rules};

/// Some causes come with every commit. Past so many sweeps in a minute, only the large ones are logged at `info`.
const MOST_LOGGED: u32 = 60;
const LARGE: u64 = 1000;
const MINUTE: Duration = Duration::from_secs(60);
/// How long a sweep counts for `unstale_largest_sweep_keys`.
const REMEMBERED_FOR: Duration = Duration::from_secs(15 * 60);
const MOST_NAMED: usize = 10;

/// Clones share one log.
#[derive(Clone)]
pub struct SweepLog(Arc<Mutex<State>>);

struct State {
    cache: Option<String>,
    last_number: u64,
    running: BTreeMap<u64, Entry>,
    /// For each table, the sweeps that no later one has outdone: when they ended, and their keys.
    ended: BTreeMap<String, Vec<(Instant, u64)>>,
    /// When the present minute began, and the sweeps in it.
    minute: (Instant, u32),
    keys_in_redis: Option<u64>,
}

struct Entry {
    status: SweepStatus,
    began: Instant,
    is_logged: bool,
    keys_in_redis: Option<u64>,
    by_table: BTreeMap<String, u64>,
}

/// One pass. It ends when this is dropped.
pub struct RunningSweep {
    log: SweepLog,
    number: u64,
    end: &'static str,
}

macro_rules! log {
    ($is_wanted:expr, $cache:expr, $it:expr, $($rest:tt)*) => {{
        let SweepStatus { sweep, reason, table, rules, position, pass, .. } = $it;
        let (cache, position) = ($cache.as_deref(), position.as_deref());
        if $is_wanted {
            tracing::info!(cache, sweep, reason, table, rules, position, pass, $($rest)*);
        } else {
            tracing::debug!(cache, sweep, reason, table, rules, position, pass, $($rest)*);
        }
    }};
}

impl SweepLog {
    pub(super) fn new(cache: Option<&str>) -> Self {
        Self(Arc::new(Mutex::new(State {
            cache: cache.map(String::from),
            last_number: 0,
            running: BTreeMap::new(),
            ended: BTreeMap::new(),
            minute: (Instant::now(), 0),
            keys_in_redis: None,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the process")
    }

    /// `None` for the rows of `match` rules, which have no reason: they are ordinary deletes.
    pub fn start(&self, sweeps: &Sweeps, rules: &Rules) -> Option<RunningSweep> {
        let mut status = describe(sweeps, rules)?;
        let (state, began) = (&mut *self.state(), Instant::now());
        state.last_number += 1;
        state.minute = if began < state.minute.0 + MINUTE { (state.minute.0, state.minute.1 + 1) } else { (began, 1) };
        status.sweep = state.last_number;
        let is_logged = state.minute.1 <= MOST_LOGGED;
        log!(is_logged, state.cache, &status, "sweep started");
        let entry = Entry { status, began, is_logged, keys_in_redis: state.keys_in_redis, by_table: BTreeMap::new() };
        state.running.insert(state.last_number, entry);
        Some(RunningSweep { log: self.clone(), number: state.last_number, end: "interrupted; it will run again" })
    }

    /// So that it has a series from the start.
    pub fn note_table(&self, table: &str) {
        self.state().ended.entry(table.into()).or_default();
    }

    pub fn note_size(&self, keys_in_redis: u64) {
        self.state().keys_in_redis = Some(keys_in_redis);
    }

    pub fn running(&self) -> Vec<SweepStatus> {
        let status = |it: &Entry| SweepStatus { seconds: it.began.elapsed().as_secs_f64(), ..it.status.clone() };
        self.state().running.values().map(status).collect()
    }

    /// For each table, the most keys that one sweep has deleted lately.
    pub fn largest(&self) -> BTreeMap<String, u64> {
        let state = self.state();
        let recent = |sweeps: &Vec<(Instant, u64)>| {
            sweeps.iter().find(|(at, _)| at.elapsed() < REMEMBERED_FOR).map_or(0, |(_, keys)| *keys)
        };
        let mut largest: BTreeMap<_, _> = state.ended.iter().map(|(table, it)| (table.clone(), recent(it))).collect();
        for (table, keys) in state.running.values().flat_map(|entry| &entry.by_table) {
            let most = largest.entry(table.clone()).or_default();
            *most = *keys.max(most);
        }
        largest
    }
}

fn describe(sweeps: &Sweeps, rules: &Rules) -> Option<SweepStatus> {
    let (reasons, swept) = (&sweeps.reasons, BTreeSet::from_iter(sweeps.rules()));
    let causes: BTreeSet<_> = reasons.by_rule.iter().filter(|(id, _)| swept.contains(id)).collect();
    let ids: BTreeSet<_> = causes.iter().map(|(id, _)| *id).collect();
    let tables_of = |id: &RuleId| {
        let named = reasons.tables.iter().filter(|(rule, _)| rule == id).map(|(_, table)| table.to_string());
        Some(Vec::from_iter(named)).filter(|it| !it.is_empty()).unwrap_or_else(|| vec![rules[*id].table.to_string()])
    };
    (!causes.is_empty()).then(|| SweepStatus {
        reason: some_of(BTreeSet::from_iter(causes.iter().map(|(_, reason)| reason.label())), MOST_NAMED),
        table: some_of(BTreeSet::from_iter(ids.iter().flat_map(tables_of)), MOST_NAMED),
        rules: some_of(BTreeSet::from_iter(ids.iter().map(|id| rules[*id].key.to_string())), MOST_NAMED),
        position: reasons.position.as_ref().map(ToString::to_string),
        pass: if reasons.is_repeat { "second" } else { "first" }.into(),
        ..SweepStatus::default()
    })
}

impl RunningSweep {
    pub fn deleted(&self, tables: &TableLabels, rule: RuleId, keys: u64) {
        if let Some(entry) = self.log.state().running.get_mut(&self.number) {
            entry.status.keys += keys;
            *entry.by_table.entry(tables.of(rule).into()).or_default() += keys;
        }
    }

    pub fn scanned(&self, keys: u64) {
        let state = &mut *self.log.state();
        if let Some(entry) = state.running.get_mut(&self.number) {
            entry.keys_in_redis = entry.keys_in_redis.max(state.keys_in_redis);
            entry.status.percent = entry.keys_in_redis.map(|all| (100 * keys / all.max(keys).max(1)).min(99));
        }
    }

    pub fn finish(mut self, has_handed_on: bool) {
        self.end = if has_handed_on { "finished in part; another takes over the rest" } else { "finished" };
    }
}

impl Drop for RunningSweep {
    fn drop(&mut self) {
        let (state, now) = (&mut *self.log.state(), Instant::now());
        let Some(Entry { status, began, is_logged, by_table, .. }) = state.running.remove(&self.number) else { return };
        let (keys, seconds) = (status.keys, (now - began).as_millis() as f64 / 1000.0);
        log!(is_logged || keys >= LARGE, state.cache, &status, keys, seconds, "sweep {}", self.end);
        for (table, keys) in by_table {
            let ended = state.ended.entry(table).or_default();
            ended.retain(|(at, earlier)| *earlier > keys && now < *at + REMEMBERED_FOR);
            ended.push((now, keys));
        }
    }
}
