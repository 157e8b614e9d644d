//! The Prometheus counters of one pipeline. Stages add to them, and `observe` serves them beside the gauges.

use std::collections::BTreeSet;

use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};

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
    pub swept_keys: IntCounter,
    pub late_writes: IntCounter,
    pub unwatched_keys: IntCounter,
    pub invalidation_seconds: Histogram,
}

/// A registry whose metrics are named `unstale_…`.
pub fn registry() -> Registry {
    Registry::new_custom(Some("unstale".into()), None).expect("the prefix is valid")
}

pub fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("the metric's name is valid");
    registry.register(Box::new(metric.clone())).expect("the metric's name is unique");
    metric
}

impl Default for Counters {
    fn default() -> Self {
        let registry = registry();
        let labelled =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let plain = |name, help| register(&registry, IntCounter::new(name, help));
        let deletes = labelled("deletes_total", "Exact keys deleted, or otherwise invalidated.", &["pass"]);
        let invalidation = HistogramOpts::new("invalidation_seconds", "From reading a commit to its first delete.")
            .buckets(vec![0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0]);
        let counters = Self {
            rows: labelled("rows_total", "Changed rows of tables that have rules.", &["table", "op"]),
            sweeps: labelled("sweeps_total", "Sweeps planned.", &["reason"]),
            retries: labelled("retries_total", "Failures that were retried.", &["target"]),
            queries: labelled("queries_total", "The daemon's own SELECTs.", &["kind", "result"]),
            first_deletes: deletes.with_label_values(&["first"]),
            second_deletes: deletes.with_label_values(&["second"]),
            swept_keys: plain("swept_keys_total", "Keys deleted by sweeps and by match rules."),
            late_writes: plain("late_writes_total", "Values that the watch deleted since they might be old."),
            unwatched_keys: plain("unwatched_keys_total", "Changed keys that were not watched for the whole time."),
            invalidation_seconds: register(&registry, Histogram::with_opts(invalidation)),
            registry,
        };
        // A series that is there from the start shows its first rise.
        for reason in Reason::ALL {
            counters.sweeps.with_label_values(&[reason.label()]);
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
}

impl Counters {
    pub fn count_sweeps(&self, reasons: Reasons) {
        for reason in reasons.iter() {
            let counter = self.sweeps.with_label_values(&[reason.label()]);
            counter.inc();
            // Some causes come with every commit, so the log thins out as the count grows.
            if counter.get() <= 100 || counter.get().is_power_of_two() {
                tracing::info!(reason = reason.label(), so_far = counter.get(), "sweeping");
            }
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

    pub fn rows(&self, rules: &Rules) -> RowCounters {
        let mut labels = BTreeSet::new();
        let mut by_rule = Vec::new();
        for rule in rules.iter() {
            let table = rule.table.to_string();
            if labels.len() < MOST_TABLE_LABELS - 1 {
                labels.insert(table.clone());
            }
            let label = if labels.contains(&table) { &table } else { "other" };
            by_rule.push(["insert", "update", "delete"].map(|op| self.rows.with_label_values(&[label, op])));
        }
        RowCounters(by_rule)
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }
}

/// `unstale_rows_total`, labelled by the rules' own table names so that the labels are bounded.
pub struct RowCounters(Vec<[IntCounter; 3]>);

impl RowCounters {
    #[inline]
    pub fn count(&self, rule: RuleId, op: Op, rows: u64) {
        self.0[rule][op as usize].inc_by(rows);
    }
}
