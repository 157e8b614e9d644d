//! Starts the reader: checks MySQL's settings, validates new rules, reads the schema and opens the binlog.

use std::convert::Infallible;
use std::rc::Rc;

use super::reader::{Reader, ReaderLink};
use super::stream::Stream;
use super::table_check;
use crate::cache::inspect;
use crate::engine::{Circumstances, Join, Resume};
use crate::error::{Error, MOST_PROBLEMS_SHOWN, Result};
use crate::jobs::startup::{self, Tables};
use crate::jobs::{Context, index, validate};
use crate::model::StartFrom;
use crate::mysql::{Connection, server, unlogged};

/// Goes on as the reader. Returns only if the start fails.
pub async fn run(context: Rc<Context>, resume: Resume, link: ReaderLink) -> Result<Infallible> {
    let settings = &context.settings;
    let mut mysql = Connection::open(&settings.mysql).await?;
    check_logging(&context, &mut mysql, &resume).await?;
    // The schema is read after the end of the log, so that DDL in between is in the stream.
    let log_end =
        server::log_end(&mut mysql).await.map_err(|error| settings.mysql.explain(error, "REPLICATION CLIENT"))?;
    let replication = unlogged::replication(&mut mysql).await?;
    let circumstances = Circumstances {
        rules: &settings.rules,
        resume: &resume,
        start_from: &settings.start_from,
        lossless_failover: settings.lossless_failover,
        may_be_evicted: may_be_evicted(&context, &resume).await?,
        log_end: &log_end,
        replication: replication.as_ref(),
    };
    let open = Stream::open(settings, circumstances.stream_request(), &log_end);
    let (stream, tables, is_kept) = match &resume.signatures {
        // Whether the kept schema will do depends on where the stream begins.
        Some(stored) if link.schema.is_there() => {
            let stream = open.await?;
            match link.schema.take_for(&stream, stored, &mut mysql).await? {
                Some(schema) => (stream, Tables::of(settings, schema).await?, true),
                None => (stream, Tables::read(settings, &mut mysql).await?, false),
            }
        }
        _ => {
            let (stream, tables) = tokio::try_join!(open, Tables::read(settings, &mut mysql))?;
            (stream, tables, false)
        }
    };
    check_rules(&context, &mut mysql, &tables, &resume).await?;
    let Tables { schema, fit, mut shapes } = tables;
    resume.add_shapes_to(&mut shapes);
    context.queries.server.replace(Some(mysql.server.clone()));
    context.colons.load(&context.cache).await?;
    index::start(&context, &shapes);

    let is_same_log = circumstances.is_same_server() && stream.join == Join::SameLog;
    let mut planner = startup::planner(settings, schema, &mysql, &resume, is_same_log);
    // A takeover must not wait for it.
    if !is_kept {
        table_check::note_rows_at_start(settings, &mut mysql, &mut planner).await?;
    }
    let sweeps = circumstances.sweeps(stream.join);
    let mut reader = Reader::new(context.clone(), link, mysql, stream.cursor, planner, fit, log_end);
    if is_kept {
        reader.check_tables_soon();
    } else {
        reader.await_snapshot().await;
    }
    reader.announce_start(shapes, sweeps);
    Ok(reader.run(stream.binlog).await)
}

/// What keeps changes out of the log stops new rules. Rules that have run are better kept running, with a warning.
async fn check_logging(context: &Context, mysql: &mut Connection, resume: &Resume) -> Result<()> {
    let mut warnings = unlogged::problems(mysql, &context.settings.mysql).await?;
    if !resume.new.is_empty() {
        Error::unless_empty(std::mem::take(&mut warnings))?;
    }
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    unlogged::demand_binlog_files(mysql).await?;
    if let Some(warning) = unlogged::binlog_filter(mysql).await?.warning() {
        tracing::warn!("{warning}");
    }
    Ok(())
}

async fn check_rules(context: &Context, mysql: &mut Connection, tables: &Tables, resume: &Resume) -> Result<()> {
    let settings = &context.settings;
    Error::unless_empty(validate::rule_problems(settings, mysql, &tables.schema, &resume.unvalidated()).await?)?;
    for id in tables.fit.incomplete().into_iter().take(MOST_PROBLEMS_SHOWN) {
        tracing::warn!(rule = %settings.rules[id], "a rule has lost its table or a column");
    }
    for problem in validate::blind_spots(&settings.rules, &tables.schema, |_| true).values().take(MOST_PROBLEMS_SHOWN) {
        tracing::error!("{problem}");
    }
    Ok(())
}

/// Whether `UNSTALE_START_FROM=now` may be meeting a lost checkpoint, and not a first start.
async fn may_be_evicted(context: &Context, resume: &Resume) -> Result<bool> {
    if context.settings.start_from != StartFrom::Now || !resume.is_missing || resume.new.is_empty() {
        return Ok(false);
    }
    let evicted = inspect::evicted_keys(&context.cache).await?;
    match evicted {
        Some(0) => {}
        Some(_) => tracing::warn!(
            "there is no checkpoint, and Redis has evicted keys, so the checkpoint may have been evicted. Sweeping in spite \
             of UNSTALE_START_FROM=now. To keep a cache that is known to be right, run `unstale adopt` once instead"
        ),
        None => tracing::warn!(
            "there is no checkpoint, and Redis does not report whether it evicts keys. If this is not the first start, \
             run `unstale sweep`. Allow +info, or unset UNSTALE_START_FROM and run `unstale adopt` once instead"
        ),
    }
    Ok(evicted > Some(0))
}
