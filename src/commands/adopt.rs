//! `unstale adopt`: gives the rules that have no checkpoint one, so that the daemon takes their cached keys for right.
//!
//! It never moves a checkpoint on. Left in a start script, it can skip changes only if Redis has lost the checkpoint.

use std::sync::Arc;

use super::output::count;
use super::servers::Servers;
use crate::cache::CheckpointStore;
use crate::config::Settings;
use crate::engine::{Join, Resume, StreamRequest};
use crate::error::{Error, Result};
use crate::jobs::startup;
use crate::model::{Record, Saved, Signatures};
use crate::mysql::schema::Schema;
use crate::mysql::{Connection, server, unlogged};
use crate::pipeline::stream::Stream;

pub async fn run(settings: Settings) -> Result<()> {
    let Servers { context, schema, shapes, .. } = Servers::connect(settings, &[], true).await?;
    let (settings, cache) = (&context.settings, &context.cache);
    let rules = &settings.rules;
    let mut checkpoint = CheckpointStore::new(&settings.name, rules);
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
    let point = record.position.point.clone();
    if checkpoint.write(cache, record, &shapes, &tables).await? != Saved::Everywhere {
        return Err(Error::Redis("the checkpoint could not be written. `unstale check` shows how to fix that".into()));
    }
    say!("Adopted the keys of {adopted} at {point}. The daemon will start from there.");
    Ok(())
}

/// What a daemon that had just started would store, with the tables' signatures.
async fn record(settings: &Settings, schema: Schema, resume: Resume) -> Result<(Record, Arc<Signatures>)> {
    let rules = &settings.rules;
    let mut mysql = Connection::open(&settings.mysql).await?;
    Error::unless_empty(unlogged::problems(&mut mysql, &settings.mysql).await?)?;
    let planner = startup::planner(settings, schema, &mysql, &resume, true);
    let (position, replicated) = match resume.from {
        // The other rules still need the log from there.
        Some(from) => (from, resume.replicated.into_iter().next_back()),
        None => {
            let replicated = unlogged::replication(&mut mysql).await?.map(|replication| replication.mark());
            let log_end = server::log_end(&mut mysql).await?;
            let stream = Stream::open(settings, StreamRequest::at_end(&log_end, Join::SameLog), &log_end).await?;
            (stream.cursor.position(), replicated)
        }
    };
    mysql.close().await;
    // A filter left by an earlier run of the same rule lacks the rows since.
    let filters = resume.new.into_iter().filter(|id| rules[*id].is_bloom());
    let record = Record {
        gentle: rules.fingerprints(resume.gentle),
        spared: rules.fingerprints(resume.spared),
        replicated,
        owed: rules.fingerprints(filters.chain(resume.owed).chain(resume.rising)),
        ..Record::at(position)
    };
    Ok((record, planner.known.signatures))
}
