//! Prometheus's text: the pipeline's counters, and gauges made from its status. `docs/operations.md` explains each.

use prometheus::proto::MetricFamily;
use prometheus::{Gauge, GaugeVec, Opts, TextEncoder};

use crate::counters::{register, registry};
use crate::engine::Status;
use crate::pipeline::Handle;

pub fn text(pipelines: &[(Handle, Status)]) -> String {
    let of_one = |(pipeline, status): &(Handle, Status)| {
        let cache = (pipelines.len() > 1).then_some(pipeline.cache.as_str());
        [pipeline.counters.gather(), gauges(pipeline, status, cache)].concat()
    };
    let mut families: Vec<_> = pipelines.iter().flat_map(of_one).collect();
    families.sort_by(|one, other| one.name().cmp(other.name()));
    families.dedup_by(|later, first| {
        let is_same = later.name() == first.name();
        if is_same {
            first.mut_metric().extend(later.take_metric());
        }
        is_same
    });
    TextEncoder::new().encode_to_string(&families).unwrap_or_default()
}

fn gauges(pipeline: &Handle, status: &Status, cache: Option<&str>) -> Vec<MetricFamily> {
    let registry = registry(cache);
    let gauge = |name, help, value: f64| register(&registry, Gauge::new(name, help)).set(value);
    let labelled = |name, help, label| register(&registry, GaugeVec::new(Opts::new(name, help), &[label]));

    gauge("lag_seconds", "Age of the oldest commit that has not had its first delete.", status.lag_seconds);
    gauge("sweeps_pending", "Sweeps that are queued or running.", status.pending_sweeps as f64);
    gauge(
        "rules_broken",
        "Rules that cannot be applied as written. `unstale check` says why.",
        status.broken_rules.len() as f64,
    );
    gauge("watched_keys", "Changed keys that are being watched for late writes.", status.watched_keys as f64);
    gauge("active", "1 for the active daemon, 0 for a standby.", (status.role == "active").into());
    gauge("dry_run", "1 in a dry run, which deletes nothing.", status.dry_run.into());
    gauge("checkpoint_age_seconds", "Time since the checkpoint was last written.", status.checkpoint_age_seconds);
    gauge("pending_bytes", "Memory held by keys that wait for a delete.", status.pending_bytes as f64);

    let up = labelled("up", "Whether the server is in use and answers.", "target");
    up.with_label_values(&["mysql"]).set(status.mysql_up.into());
    up.with_label_values(&["redis"]).set(status.redis_up.into());

    let lag = labelled(
        "replica_lag_seconds",
        "Age of the oldest change to cached rows that the MySQL replica has not yet applied.",
        "replica",
    );
    let replica_up = labelled("replica_up", "Whether a listed read replica answers.", "replica");
    for (index, name) in pipeline.replicas.iter().enumerate() {
        let replica = status.replicas.get(index);
        lag.with_label_values(&[name]).set(replica.map_or(0.0, |replica| replica.lag.as_secs_f64()));
        if let Some(replica) = replica {
            replica_up.with_label_values(&[name]).set(replica.is_up.into());
        }
    }

    let largest =
        labelled("largest_sweep_keys", "The most keys that one sweep has deleted in the last 15 minutes.", "table");
    for (table, keys) in pipeline.counters.sweep_log.largest() {
        largest.with_label_values(&[table]).set(keys as f64);
    }
    registry.gather()
}
