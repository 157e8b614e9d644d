//! A restart with a rule that deletes no more than it did before.

use super::load::table;
use super::trial::Trial;
use super::{Finding, counted};
use crate::keys::stocked;
use crate::rig::{Daemon, Redis};
use crate::stage::Stage;

pub fn added_members(stage: &mut Stage) -> Vec<Finding> {
    let rows = stage.size(20_000);
    let mysql = stage.emptied(&table("items", rows));
    let measure = |(member, value): (&str, &str)| {
        let cache = Redis::default();
        let keys = stocked(&cache, "item", rows);
        Trial::start(Daemon::with_defaults(&mysql, &cache, r#"{"items": "item:{id}"}"#)).daemon.stop();
        // The new rule has to go on from the old one's checkpoint.
        mysql.sql("UPDATE items SET k = k + 1 WHERE id = 1");
        let rules = format!(r#"{{"items": {{"key": "item:{{id}}", "{member}": {value}}}}}"#);
        let mut trial = Trial::new(Daemon::with_defaults(&mysql, &cache, &rules).unset("START_FROM"));
        trial.daemon.start();
        let mut tally = trial.tally(&keys[..1], &keys[1..]);
        // A start tries SCAN once, to see that it is allowed.
        tally.scans = tally.scans.saturating_sub(1);
        tally.must_be_exact(&format!("adding `{member}` to a rule"), counted(rows, "keys"))
    };
    [("columns", r#"["k"]"#), ("value", r#""SELECT k FROM items WHERE id = :id""#)].map(measure).into()
}
