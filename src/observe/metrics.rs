//! Prometheus metrics. `docs/operations.md` says what to do about each.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

use crate::mysql::binlog::Op;
use crate::plan::{Reason, Reasons};
use crate::rules::{RuleId, Rules};

/// Further tables are counted as `other`.
const MOST_TABLE_LABELS: usize = 100;

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics::new().expect("the metrics' names are valid"));

pub struct Metrics {
    registry: Registry,
    rows: IntCounterVec,
    sweeps: IntCounterVec,
    pub lag: Gauge,
    pub first_deletes: IntCounter,
    pub second_deletes: IntCounter,
    pub swept_keys: IntCounter,
    pub sweeps_pending: IntGauge,
    pub retries: IntCounterVec,
    pub up: IntGaugeVec,
    pub rules_broken: IntGauge,
    pub active: IntGauge,
    pub dry_run: IntGauge,
    pub invalidation: Histogram,
    pub replica_lag: GaugeVec,
    pub replica_up: IntGaugeVec,
    pub checkpoint_age: Gauge,
    pub pending_bytes: IntGauge,
    pub queries: IntCounterVec,
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        fn add<M: Collector + Clone + 'static>(
            registry: &Registry,
            metric: prometheus::Result<M>,
        ) -> prometheus::Result<M> {
            let metric = metric?;
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new_custom(Some("unstale".into()), None)?;
        let counters = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let gauges = |name, help, label| add(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]));
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));
        let seconds = |name, help| add(&registry, Gauge::new(name, help));
        let deletes = counters("deletes_total", "Exact keys deleted, or otherwise invalidated.", &["pass"])?;
        let invalidation = HistogramOpts::new("invalidation_seconds", "From reading a commit to its first delete.")
            .buckets(vec![0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0]);
        let replica_lag =
            Opts::new("replica_lag_seconds", "Age of the oldest change with keys that a replica has not applied.");
        let metrics = Self {
            rows: counters("rows_total", "Changed rows of tables that have rules.", &["table", "op"])?,
            sweeps: counters("sweeps_total", "Sweeps planned.", &["reason"])?,
            lag: seconds("lag_seconds", "Age of the oldest commit that has not had its first delete.")?,
            first_deletes: deletes.with_label_values(&["first"]),
            second_deletes: deletes.with_label_values(&["second"]),
            swept_keys: add(&registry, IntCounter::new("swept_keys_total", "Keys deleted by sweeps."))?,
            sweeps_pending: gauge("sweeps_pending", "Sweeps that wait or run.")?,
            retries: counters("retries_total", "Failures that were retried.", &["target"])?,
            up: gauges("up", "Whether the server is in use and answers.", "target")?,
            rules_broken: gauge("rules_broken", "Rules that cannot be kept as written. `unstale check` says why.")?,
            active: gauge("active", "1 for the active daemon, 0 for a standby.")?,
            dry_run: gauge("dry_run", "1 in a dry run, which deletes nothing.")?,
            invalidation: add(&registry, Histogram::with_opts(invalidation))?,
            replica_lag: add(&registry, GaugeVec::new(replica_lag, &["replica"]))?,
            replica_up: gauges("replica_up", "Whether a listed read replica answers.", "replica")?,
            checkpoint_age: seconds("checkpoint_age_seconds", "Time since the checkpoint was last written.")?,
            pending_bytes: gauge("pending_bytes", "Memory held by keys that wait for a delete.")?,
            queries: counters("queries_total", "The daemon's own SELECTs.", &["kind", "result"])?,
            registry,
        };
        // A series that is there from the start shows its first rise.
        Reason::ALL.iter().for_each(|reason| drop(metrics.sweeps.with_label_values(&[reason.label()])));
        ["mysql", "redis"].iter().for_each(|target| drop(metrics.retries.with_label_values(&[target])));
        for kind in ["value", "lookup", "spare", "bloom", "tables"] {
            ["ok", "error"].into_iter().for_each(|result| drop(metrics.queries.with_label_values(&[kind, result])));
        }
        Ok(metrics)
    }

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

    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

/// `unstale_rows_total`, labelled by the rules' own table names so that the labels are bounded.
pub struct RowCounters(Vec<[IntCounter; 3]>);

impl RowCounters {
    pub fn new(rules: &Rules) -> Self {
        let mut labels = BTreeSet::new();
        let counters = |rule: &crate::rules::Rule| {
            let table = rule.table.to_string();
            if labels.len() < MOST_TABLE_LABELS - 1 {
                labels.insert(table.clone());
            }
            let table = if labels.contains(&table) { &table } else { "other" };
            ["insert", "update", "delete"].map(|op| METRICS.rows.with_label_values(&[table, op]))
        };
        Self(rules.iter().map(counters).collect())
    }

    #[inline]
    pub fn count(&self, rule: RuleId, op: Op, rows: u64) {
        self.0[rule][op as usize].inc_by(rows);
    }
}
