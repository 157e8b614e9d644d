//! `unstale adopt`: gives the rules that have no checkpoint one, so that the daemon takes their cached keys for right.
//!
//! It never moves a checkpoint on. Left in a start script, it can skip changes only if Redis has lost the checkpoint.

use std::sync::Arc;

use super::output::count;
use super::servers::Servers;
use crate::cache::{Checkpoint, Record};
use crate::config::Settings;
use crate::daemon::Resume;
use crate::daemon::stream::{Start, Stream};
use crate::error::{Error, Result};
use crate::mysql::schema::Schema;
use crate::mysql::{Connection, Position};
use crate::plan::{Planner, encode_signatures};
use crate::rules::Action;

pub async fn run(settings: Settings) -> Result<()> {
    let Servers { invalidator, schema, .. } = Servers::connect(settings, &[], true).await?;
    let (settings, cache) = (&invalidator.settings, &invalidator.cache);
    let rules = &settings.rules;
    let mut checkpoint = Checkpoint::new(&settings.name, &rules.fingerprint());
    let resume = Resume::new(rules, &checkpoint.load(cache, false).await?);
    cache.demand_whole()?;
    if resume.new.is_empty() {
        say!("Every rule has a checkpoint already, so there is nothing to adopt.");
        return Ok(());
    }

    let adopted = count(resume.new.len(), "rule");
    let (record, tables) = record(settings, schema, resume).await?;
    if settings.dry_run {
        note!("Would adopt the keys of {adopted} at {} (dry run).", record.position.point);
        return Ok(());
    }
    checkpoint.describe(invalidator.survey.lock().shapes_by_fingerprint(rules), tables);
    if !checkpoint.write(cache, &record).await? {
        return Err(Error::Redis("it does not take the checkpoint. `unstale check` shows how to mend that".into()));
    }
    say!("Adopted the keys of {adopted} at {}. The daemon goes on from there.", record.position.point);
    Ok(())
}

/// What a daemon that had just started would store, with the tables' signatures.
async fn record(settings: &Settings, schema: Schema, resume: Resume) -> Result<(Record<Position>, String)> {
    let rules = &settings.rules;
    let mut mysql = Connection::open(&settings.mysql).await?;
    Error::unless_empty(mysql.logging_problems(&settings.mysql).await?)?;
    let mut planner = Planner::new(Arc::clone(rules), schema, mysql.server.mariadb);
    if let Some(stored) = resume.signatures {
        planner.recall_signatures(stored, &resume.new);
    }
    let (position, replicated) = match resume.from {
        // The other rules still need the log from there.
        Some(from) => (from, resume.replicated.into_iter().next_back()),
        None => {
            let replicated = mysql.unlogged_replication().await?.map(|replication| replication.mark());
            (Stream::open(settings, Start::Present(None), &mysql.head().await?).await?.cursor.position(), replicated)
        }
    };
    mysql.close().await;
    // A filter left by an earlier run of the same rule lacks the rows since.
    let filters = resume.new.into_iter().filter(|id| matches!(rules[*id].action, Action::Bloom(_)));
    let record = Record {
        gentle: rules.fingerprints(resume.gentle),
        spared: rules.fingerprints(resume.spared),
        replicated,
        ..Record::new(position, rules.fingerprints(filters.chain(resume.owed).chain(resume.rising)))
    };
    Ok((record, encode_signatures(&planner.known.signatures)))
}
