//! Carries out what the engine asks of Redis: exact deletes, and the jobs that need a SCAN or a query. It decides
//! nothing about when, and reports what it could not do.

mod additions;
mod bloom;
pub mod delete;
pub mod index;
pub mod lookup;
mod members;
mod queries;
pub mod refresh;
mod reread;
pub mod startup;
pub mod sweep;
pub mod validate;
pub mod watch;

use std::rc::Rc;

pub use queries::{QueryPool, TIME_LIMIT};

use crate::cache::{Cache, ColonSet};
use crate::config::Settings;
use crate::counters::{Counters, RunningSweep, TableLabels};
use crate::engine::{Job, JobReport, SweepClass};
use crate::error::Result;
use crate::rules::{KeyShapes, RuleId};

/// The servers, and the limits on their use that all jobs share. It lasts as long as the connections to Redis.
pub struct Context {
    pub settings: Rc<Settings>,
    pub cache: Cache,
    pub queries: QueryPool,
    pub colons: ColonSet,
    pub counters: Counters,
    pub tables: TableLabels,
    throttle: sweep::Throttle,
    filters: bloom::Filters,
    index: index::KeyIndex,
}

impl Context {
    pub fn new(settings: Rc<Settings>, cache: Cache, counters: Counters) -> Self {
        Self {
            queries: QueryPool::new(settings.mysql.clone(), counters.clone()),
            colons: ColonSet::new(&settings.name),
            throttle: sweep::Throttle::new(settings.clone()),
            tables: TableLabels::new(&settings.rules),
            filters: bloom::Filters::default(),
            index: index::KeyIndex::new(&settings),
            settings,
            cache,
            counters,
        }
    }

    fn count_swept(&self, sweep: Option<&RunningSweep>, rule: RuleId, keys: u64) {
        self.counters.swept_keys(self.tables.of(rule)).inc_by(keys);
        sweep.inspect(|sweep| sweep.deleted(&self.tables, rule, keys));
    }
}

/// `name` is the one under which the daemon runs. An error means that Redis is lost.
pub async fn run(context: &Context, name: &str, job: Job, shapes: &KeyShapes) -> Result<JobReport> {
    let mut report = JobReport::default();
    match job {
        Job::Sweep(class, sweeps) => {
            let running = context.counters.sweep_log.start(&sweeps, &context.settings.rules);
            match class {
                SweepClass::Indexed | SweepClass::IndexedLarge => {
                    index::delete(context, class, &sweeps, shapes, running.as_ref(), &mut report).await?
                }
                _ => sweep::run_in_class(context, class, &sweeps, shapes, running.as_ref(), &mut report).await?,
            }
            running.into_iter().for_each(|it| it.finish(!report.handed_on.is_empty()));
        }
        Job::ReviewSpared(rules) => sweep::review_spared(context, rules, shapes, &mut report).await?,
        Job::LookUp { rule, rows, has_overflowed } => {
            lookup::run(context, rule, &rows, has_overflowed, &mut report).await?
        }
        Job::Refresh { rule, keys, since } => refresh::run(context, rule, &keys, since, &mut report).await?,
        Job::DeleteMembers { rule, sets } => members::run(context, rule, &sets, &mut report).await?,
        Job::Reread(stretches) => reread::run(context, &stretches, &mut report).await?,
        Job::AddToFilter(lists) => additions::send(context, &lists, &mut report).await?,
        Job::KeepFilter { .. } if context.settings.dry_run => {}
        Job::KeepFilter { rule, is_caught_up } => bloom::keep(context, name, rule, is_caught_up, &mut report).await?,
    }
    Ok(report)
}
