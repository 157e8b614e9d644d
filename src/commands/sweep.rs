//! `unstale sweep`: one pass of the daemon's own sweep, now.

use std::time::Instant;

use super::output::{Progress, count};
use super::servers::{Servers, demand_done};
use crate::cache::inspect;
use crate::config::Settings;
use crate::engine::JobReport;
use crate::error::Result;
use crate::jobs::delete::Deletes;
use crate::jobs::sweep;
use crate::plan::{Reason, Work};

/// Whether it spared no key.
pub async fn run(settings: Settings, tables: &[String]) -> Result<bool> {
    let Servers { context, shapes, chosen, .. } = Servers::connect(settings, tables, true).await?;
    let settings = &context.settings;
    let began = Instant::now();
    let mut work = Work::default();
    for (id, table) in &chosen {
        work.sweep(*id, &settings.rules[*id], table.as_ref(), Reason::Command);
    }

    // A template with nothing to fill in needs no scan, and its key is sent whether or not it is cached.
    let mut report = JobReport::default();
    let mut swept = 0;
    let mut deletes = Deletes::new(&context);
    work.keys.each(|id, invalidation| {
        swept += u64::from(!settings.protect.matches(invalidation.key()));
        deletes.add(id, invalidation);
    });
    work.queries.each(|id, set| deletes.add(id, set));
    swept += deletes.send_and_count(&mut report.refused).await?.listed as u64;
    if !work.sweeps.is_empty() {
        let progress = Progress::new("sweeping", inspect::size(&context.cache).await?).plain_if(settings.dry_run);
        let show = |looked_at, swept| progress.show(looked_at, || count(swept, "key"));
        swept += sweep::run(&context, &work.sweeps, &shapes, &mut report, show).await?;
    }
    demand_done(&context, &report)?;
    if settings.dry_run {
        note!("Would sweep {} (dry run).", count(swept, "key"));
    } else {
        say!("Swept {} in {:.1} s.", count(swept, "key"), began.elapsed().as_secs_f64());
    }
    if !report.spared.is_empty() {
        let rules = count(report.spared.len(), "rule");
        note!(
            "Some keys of {rules} were not deleted, because they may not be cached data. `unstale check` names them."
        );
    }
    Ok(report.spared.is_empty())
}
