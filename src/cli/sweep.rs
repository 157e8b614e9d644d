//! `unstale sweep`: one pass of the daemon's own sweep, now.

use std::sync::Arc;
use std::time::Instant;

use super::output::{Progress, count};
use super::servers::Servers;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::invalidate::{Invalidator, Origin};
use crate::plan::{Reason, Work};

const MOST_RULES_NAMED: usize = 10;

/// Whether it spared no key.
pub async fn run(settings: Settings, tables: &[String]) -> Result<bool> {
    let Servers { invalidator, chosen, .. } = Servers::connect(settings, tables, true).await?;
    let (settings, began) = (&invalidator.settings, Instant::now());
    let mut work = Work::default();
    for (id, table) in &chosen {
        work.sweep(*id, &settings.rules[*id], table.as_ref(), Reason::Command);
    }
    let sweeps = std::mem::take(&mut work.sweeps);

    // A template with nothing to fill in needs no scan, and its key is sent whether or not it is cached.
    let mut swept = 0;
    work.keys.each(|id, item| swept += u64::from(!settings.protect.matches(settings.rules[id].split(item).0)));
    invalidator.carry_out(&[Arc::new(work)], Origin::Resolved).await?;
    if !sweeps.is_empty() {
        let progress = Progress::new("sweeping", invalidator.cache.size().await?).plain_if(settings.dry_run);
        swept +=
            invalidator.sweep(&sweeps, |looked_at, swept| progress.show(looked_at, || count(swept, "key"))).await?;
    }
    demand_done(&invalidator)?;
    if settings.dry_run {
        note!("Would sweep {} (dry run).", count(swept, "key"));
    } else {
        say!("Swept {} in {:.1} s.", count(swept, "key"), began.elapsed().as_secs_f64());
    }
    let spared = &invalidator.survey.lock().spared;
    if !spared.is_empty() {
        note!("It spared keys of {} that may be no cache. `unstale check` names them.", count(spared.len(), "rule"));
    }
    Ok(spared.is_empty())
}

/// The daemon makes up later for deletes that did not land. A command has no later, so it fails.
pub fn demand_done(invalidator: &Invalidator) -> Result<()> {
    invalidator.cache.demand_whole()?;
    let deferred = invalidator.deferred();
    let refused: Vec<_> = deferred.iter().filter(|(_, reason)| *reason == Reason::Refused).collect();
    let named = refused.iter().take(MOST_RULES_NAMED).map(|(id, _)| invalidator.settings.rules[*id].to_string());
    if !refused.is_empty() {
        Err(Error::Redis(format!(
            "it refused {}, whose keys are still cached: {}. `unstale check` shows how to mend that",
            count(refused.len(), "rule"),
            named.collect::<Vec<_>>().join(", ")
        )))
    } else if !deferred.is_empty() {
        Err(Error::Redis("slots were moving, so keys may have been missed. Sweep again after the resharding".into()))
    } else {
        Ok(())
    }
}
