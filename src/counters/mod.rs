//! The Prometheus counters of one pipeline. Stages add to them, and `observe` serves them beside the gauges.

mod sweeps;

use std::collections::{BTreeSet, HashMap};

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};

pub use sweeps::{RunningSweep, SweepLog};

use crate::error::Error;
use crate::mysql::binlog::Op;
use crate::plan::{Reason, Reasons};
use crate::rules::{RuleId, Rules};

/// Further tables are counted as `other`.
const MOST_TABLE_LABELS: usize = 100;

/// Clones share their counts.
#[derive(Clone)]
pub struct Counters {
    registry: Registry,
    rows: IntCounterVec,
    sweeps: IntCounterVec,
    retries: IntCounterVec,
    queries: IntCounterVec,
    pub first_deletes: IntCounter,
    pub second_deletes: IntCounter,
    swept_keys: IntCounterVec,
    redis_reads: IntCounterVec,
    pub sweep_log: SweepLog,
    pub late_writes: IntCounter,
    pub unwatched_keys: IntCounter,
    pub invalidation_seconds: Histogram,
}

/// A registry whose metrics are named `unstale_…`. `cache` labels them, where the daemon has several.
pub fn registry(cache: Option<&str>) -> Registry {
    let labels = cache.map(|name| HashMap::from([("cache".into(), name.into())]));
    Registry::new_custom(Some("unstale".into()), labels).expect("the prefix is valid")
}

pub fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric's name is valid");
    registry.register(Box::new(metric.clone())).expect("the metric's name is unique");
    metric
}

impl Default for Counters {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Counters {
    pub fn new(cache: Option<&str>) -> Self {
        let registry = registry(cache);
        let labelled =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let plain = |name, help| register(&registry, IntCounter::new(name, help));
        let deletes = labelled("deletes_total", "Exact keys deleted, or otherwise invalidated.", &["pass"]);
        let invalidation =
            HistogramOpts::new("invalidation_seconds", "Time from reading a commit in the binlog to its first delete.")
                .buckets(vec![0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0]);
        let counters = Self {
            rows: labelled("rows_total", "Changed rows of tables that have rules.", &["table", "op"]),
            sweeps: labelled("sweeps_total", "Sweeps planned, counted once for each table.", &["reason", "table"]),
            retries: labelled("retries_total", "Failures that were retried.", &["target"]),
            queries: labelled("queries_total", "The daemon's own SELECTs.", &["kind", "result"]),
            first_deletes: deletes.with_label_values(&["first"]),
            second_deletes: deletes.with_label_values(&["second"]),
            swept_keys: labelled("swept_keys_total", "Keys deleted by sweeps and by match rules.", &["table"]),
            redis_reads: labelled(
                "redis_reads_total",
                "Reads by all of Redis's clients, as its INFO counts them.",
                &["result"],
            ),
            sweep_log: SweepLog::new(cache),
            late_writes: plain(
                "late_writes_total",
                "Values written to Redis soon after a row changed, and deleted because they might be stale.",
            ),
            unwatched_keys: plain(
                "unwatched_keys_total",
                "Changed keys that were not watched for late writes for all of UNSTALE_WATCH_FOR.",
            ),
            invalidation_seconds: register(&registry, Histogram::with_opts(invalidation)),
            registry,
        };
        // A series that is there from the start shows its first rise.
        for reason in Reason::ALL.iter().filter(|reason| **reason != Reason::Command) {
            counters.sweeps.with_label_values(&[reason.label(), ""]);
        }
        for target in ["mysql", "redis"] {
            counters.retries.with_label_values(&[target]);
        }
        for kind in ["value", "lookup", "spare", "past", "bloom", "tables"] {
            counters.queries.with_label_values(&[kind, "ok"]);
            counters.queries.with_label_values(&[kind, "error"]);
        }
        counters
    }

    pub fn count_sweeps(&self, reasons: &Reasons, tables: &TableLabels) {
        let series: BTreeSet<_> = reasons.by_rule.iter().map(|(id, reason)| [reason.label(), tables.of(*id)]).collect();
        series.iter().for_each(|labels| self.sweeps.with_label_values(labels).inc());
    }

    pub fn swept_keys(&self, table: &str) -> IntCounter {
        self.swept_keys.with_label_values(&[table])
    }

    /// Redis's own totals, which start again when it does.
    pub fn set_redis_reads(&self, hits: u64, misses: u64) {
        for (result, total) in [("hit", hits), ("miss", misses)] {
            let counter = self.redis_reads.with_label_values(&[result]);
            counter.reset();
            counter.inc_by(total);
        }
    }

    pub fn count_retry(&self, error: &Error) {
        match error {
            Error::Redis(_) => self.count_redis_retry(),
            _ => self.retries.with_label_values(&["mysql"]).inc(),
        }
    }

    pub fn count_redis_retry(&self) {
        self.retries.with_label_values(&["redis"]).inc();
    }

    pub fn count_query<T>(&self, kind: &str, result: &Result<T, Error>) {
        self.queries.with_label_values(&[kind, if result.is_ok() { "ok" } else { "error" }]).inc();
    }

    pub fn rows(&self, tables: &TableLabels) -> RowCounters {
        let of_table = |table: &String| Op::NAMES.map(|op| self.rows.with_label_values(&[table, op]));
        RowCounters(tables.0.iter().map(of_table).collect())
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }
}

/// For each rule, its table as it is written there, so that the labels are bounded.
pub struct TableLabels(Vec<String>);

impl TableLabels {
    pub fn new(rules: &Rules) -> Self {
        let mut labels = BTreeSet::new();
        let mut label = |table: String| {
            if labels.len() < MOST_TABLE_LABELS - 1 {
                labels.insert(table.clone());
            }
            if labels.contains(&table) { table } else { "other".into() }
        };
        Self(rules.iter().map(|rule| label(rule.table.to_string())).collect())
    }

    pub fn of(&self, rule: RuleId) -> &str {
        &self.0[rule]
    }
}

/// `unstale_rows_total`, by rule.
pub struct RowCounters(Vec<[IntCounter; 3]>);

impl RowCounters {
    #[inline]
    pub fn count(&self, rule: RuleId, op: Op, rows: u64) {
        self.0[rule][op as usize].inc_by(rows);
    }
}
