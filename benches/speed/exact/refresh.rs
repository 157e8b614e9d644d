//! How many keys a `refresh` rule overwrites under load, where it could fall back on deleting them.

use super::Finding;
use super::load::{Load, table};
use super::trial::Trial;
use crate::keys::{stocked, values};
use crate::rig::{Daemon, Redis};
use crate::stage::Stage;

const RULES: &str =
    r#"{"items": {"key": "item:{id}", "value": "SELECT k FROM items WHERE id = :id", "refresh": true}}"#;
const LEAST_PERCENT: f64 = 99.0;

pub fn rate(stage: &mut Stage) -> Vec<Finding> {
    let load = Load::new(stage.size(3000));
    let rows = load.rows() + stage.size(10_000);
    let (mysql, cache) = (stage.emptied(&table("items", rows)), Redis::default());
    let keys = stocked(&cache, "item", rows);
    let trial = Trial::start(Daemon::with_defaults(&mysql, &cache, RULES));
    let pace = load.run(&trial, "items");
    trial.finish();

    let (changed, sound) = keys.split_at(load.rows() as usize);
    let not_refreshed = |(key, value): (&String, Option<String>)| (value.as_deref() != Some("1")).then(|| key.clone());
    let others: Vec<_> = changed.iter().zip(values(&cache, changed)).filter_map(not_refreshed).collect();
    let percent = 100.0 * (1.0 - others.len() as f64 / changed.len() as f64);
    let tally = trial.tally(&others, sound);
    vec![pace.qualify(Finding {
        work: "`refresh`".into(),
        size: load.size(),
        measured: format!("{percent:.1}% refreshed; of the rest, {tally}"),
        target: format!("{LEAST_PERCENT}% refreshed, none stale or lost"),
        is_met: percent >= LEAST_PERCENT && tally.is_right(),
    })]
}
