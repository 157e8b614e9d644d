//! The targets for "a change costs what it affects". Each scenario measures from outside, and says whether its target
//! is met. Its sizes are those at scale 1.

mod alters;
mod cascades;
mod counters;
mod delays;
mod latency;
mod load;
mod lookups;
mod matches;
mod refresh;
mod rule_changes;
mod slow_schema;
mod sweeps;
mod tools;
mod trial;
mod wide_sweeps;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::figures::{grouped, print_head, print_row};
use crate::stage::Stage;

pub const GROUP: &str = "exact";

type Scenario = fn(&mut Stage) -> Vec<Finding>;

pub const SCENARIOS: [(&str, Scenario); 24] = [
    ("cascade", cascades::latency),
    ("cascade-update", cascades::many_parents),
    ("cascade-restart", cascades::restart),
    ("two-primaries", cascades::two_primaries),
    ("minimal-image", lookups::minimal_image),
    ("match", matches::latency),
    ("match-rate", matches::rate),
    ("lookup-rate", lookups::rate),
    ("lookup-far", lookups::slow_link),
    ("refresh-rate", refresh::rate),
    ("bump-bulk", counters::bump),
    ("bloom-bulk", counters::bloom),
    ("long-delays", delays::long),
    ("alters", alters::migrations),
    ("online-schema-change", tools::online_schema_change),
    ("statement", tools::unrelated_statement),
    ("table-checksum", tools::table_checksum),
    ("rule-change", rule_changes::added_members),
    ("sweep", sweeps::large_keyspace),
    ("sweep-far", sweeps::slow_link),
    ("sweep-tenants", wide_sweeps::many_tenants),
    ("sweep-rules", wide_sweeps::many_rules),
    ("sweep-small", sweeps::small_beside_large),
    ("schema-far", slow_schema::start_and_alters),
];

/// One row of the table.
pub struct Finding {
    work: String,
    size: String,
    measured: String,
    target: String,
    is_met: bool,
}

/// Runs the chosen scenarios at each scale, and prints one table.
pub fn run(is_chosen: impl Fn(&str) -> bool, scales: &[f64]) {
    let mut stage = Stage::new(1.0, 1);
    for (index, (name, scenario)) in SCENARIOS.iter().filter(|(name, _)| is_chosen(name)).enumerate() {
        if index == 0 {
            print_head(&["Scenario", "Work", "Size", "Measured", "Target", "Met"], 6);
        }
        for &scale in scales {
            stage.scale = scale;
            for Finding { work, size, measured, target, is_met } in attempt(*scenario, &mut stage) {
                let verdict = if is_met { "yes" } else { "**no**" };
                print_row(&[format!("`{name}`"), work, size, measured, target, verdict.into()]);
            }
        }
    }
}

/// A daemon that crashes in one scenario must not cost the figures of the rest.
fn attempt(scenario: Scenario, stage: &mut Stage) -> Vec<Finding> {
    catch_unwind(AssertUnwindSafe(|| scenario(stage))).unwrap_or_else(|_| {
        // Its MySQL may be in disorder.
        *stage = Stage::new(stage.scale, stage.runs);
        vec![Finding {
            work: String::new(),
            size: format!("scale {}", stage.scale),
            measured: "failed: see stderr".into(),
            target: String::new(),
            is_met: false,
        }]
    })
}

/// Such as `1,500 parents`.
fn counted(count: u64, things: &str) -> String {
    format!("{} {things}", grouped(count as f64))
}
