//! Prometheus's text: the pipeline's counters, and gauges made from its status. `docs/operations.md` explains each.

use prometheus::{Gauge, GaugeVec, Opts, TextEncoder};

use crate::counters::{register, registry};
use crate::engine::Status;
use crate::pipeline::Handle;

pub fn text(pipeline: &Handle, status: &Status) -> String {
    let registry = registry();
    let gauge = |name, help, value: f64| register(&registry, Gauge::new(name, help)).set(value);
    let labelled = |name, help, label| register(&registry, GaugeVec::new(Opts::new(name, help), &[label]));

    gauge("lag_seconds", "Age of the oldest commit that has not had its first delete.", status.lag_seconds);
    gauge("sweeps_pending", "Sweeps that wait or run.", status.pending_sweeps as f64);
    gauge(
        "rules_broken",
        "Rules that cannot be kept as written. `unstale check` says why.",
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
        "Age of the oldest change with keys that a replica has not applied.",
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

    let mut families = [pipeline.counters.gather(), registry.gather()].concat();
    families.sort_by(|one, other| one.name().cmp(other.name()));
    TextEncoder::new().encode_to_string(&families).unwrap_or_default()
}
