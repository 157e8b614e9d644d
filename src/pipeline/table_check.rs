//! Asks MySQL every few seconds what the rules' tables look like, beside the reader, to find DDL that is in no log.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::task::JoinHandle;

use crate::config::Settings;
use crate::error::Result;
use crate::jobs::TIME_LIMIT;
use crate::model::{Point, TableName};
use crate::mysql::schema::{Schema, StorageEngine, listing};
use crate::mysql::{Connection, server, unlogged};
use crate::plan::{Observation, Planner};
use crate::rules::{Rules, TablePattern};

const SHORTEST_REST: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(15);
/// Between those, the rest is this many times as long as the queries took.
const REST_FACTOR: u32 = 50;
/// Looking for a row opens the table. Beyond this many, that would push the application's tables out of MySQL's cache.
const MOST_TRIED_FOR_ROWS: usize = 1000;
/// So many are tried before the start, with one query.
const TRIED_AT_START: usize = 50;

pub enum TableCheck {
    RestingUntil(Instant),
    Asking(JoinHandle<Result<Answer>>),
    /// Until the reader has passed all DDL that the answer can show.
    Waiting(Answer),
}

pub struct Answer {
    observation: Observation,
    /// The end of the log after the observation.
    log_end: Point,
    took: Duration,
}

impl TableCheck {
    pub fn new(planner: &Planner) -> Self {
        let is_known = |(name, signature)| planner.schema.table(name).is_some_and(|it| &it.signature == signature);
        let mut cared_for = planner.schema.tables().filter(|(name, _)| planner.cares_for(name));
        let is_unchanged = planner.known.signatures.iter().all(is_known)
            && cared_for.all(|(name, _)| planner.known.signatures.contains_key(name));
        Self::RestingUntil(Instant::now() + if is_unchanged { SHORTEST_REST } else { Duration::ZERO })
    }

    /// Ends the rest by then.
    pub fn hurry_to(&mut self, moment: Instant) {
        if let Self::RestingUntil(until) = self {
            *until = moment.min(*until);
        }
    }

    /// Moves on without waiting. Returns a failure, or an observation once the log has been `read` past it.
    pub fn poll(
        &mut self,
        settings: &Rc<Settings>,
        planner: &mut Planner,
        read: &Point,
    ) -> Option<Result<Observation>> {
        let rest = |took: Duration| Instant::now() + (took * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
        match self {
            Self::RestingUntil(until) if *until <= Instant::now() => {
                planner.known.begin_observation();
                let patterns = patterns(&settings.rules, planner);
                let tables = tables_that_keep_rows(&settings.rules, &planner.schema);
                *self = Self::Asking(tokio::task::spawn_local(ask(settings.clone(), patterns, tables)));
            }
            Self::Asking(task) if task.is_finished() => match task.now_or_never()?.ok()? {
                Ok(answer) => *self = Self::Waiting(answer),
                Err(error) => {
                    *self = Self::RestingUntil(rest(Duration::ZERO));
                    return Some(Err(error));
                }
            },
            _ => {}
        }
        let Self::Waiting(Answer { log_end, took, .. }) = self else { return None };
        // An answer from another server, or from before its log was renamed, would wait for ever.
        let is_usable = read.partial_cmp(log_end).is_some();
        if is_usable && !read.reaches(log_end) {
            return None;
        }
        let next = Self::RestingUntil(rest(*took));
        let Self::Waiting(Answer { mut observation, .. }) = std::mem::replace(self, next) else { return None };
        observation.signatures.retain(|name, _| planner.cares_for(name));
        is_usable.then_some(Ok(observation))
    }
}

/// Whether the first few tables have rows, so that a TRUNCATE just after the start shows too.
pub async fn note_rows_at_start(settings: &Settings, mysql: &mut Connection, planner: &mut Planner) -> Result<()> {
    let mut tables = tables_that_keep_rows(&settings.rules, &planner.schema);
    tables.truncate(TRIED_AT_START);
    planner.known.note_contents(listing::contents(mysql, &tables, TIME_LIMIT / 5).await?);
    Ok(())
}

fn patterns(rules: &Rules, planner: &Planner) -> Vec<TablePattern> {
    let names = planner.schema.tables().map(|(name, _)| name).chain(planner.schema.parents());
    let without_rules = names.filter(|name| rules.on(name, planner.schema.case).is_empty() && planner.cares_for(name));
    rules.iter().map(|rule| rule.table.clone()).chain(without_rules.cloned().map(TablePattern::of)).collect()
}

/// To open a MEMORY table after a restart would make the server log a DELETE.
fn tables_that_keep_rows(rules: &Rules, schema: &Schema) -> Vec<TableName> {
    let tables = schema.tables().filter(|(name, table)| {
        table.engine != StorageEngine::Memory && table.blind_spot.is_none() && !rules.on(name, schema.case).is_empty()
    });
    tables.map(|(name, _)| name.clone()).collect()
}

async fn ask(settings: Rc<Settings>, patterns: Vec<TablePattern>, mut tables: Vec<TableName>) -> Result<Answer> {
    let mut mysql = Connection::open(&settings.mysql).await?;
    let began = Instant::now();
    let signatures = listing::signatures(&mut mysql, &patterns).await?;
    if tables.len() > MOST_TRIED_FOR_ROWS && !unlogged::binlog_filter(&mut mysql).await?.is_set() {
        tables.clear();
    }
    let times_may_lag = mysql.server.mariadb || mysql.server.version < (8, 0, 0);
    let contents = listing::contents(&mut mysql, &tables, TIME_LIMIT).await?;
    let log_end = server::log_end(&mut mysql).await?.point;
    mysql.close().await;
    Ok(Answer { observation: Observation { signatures, contents, times_may_lag }, log_end, took: began.elapsed() })
}
