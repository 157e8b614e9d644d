//! `unstale warm`: loads rows ahead of traffic. Each key gets a guard before its row is read, and is stored only if no
//! delete has taken the guard since.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::output::{Progress, count};
use super::servers::Servers;
use crate::cache::values::{self, Warmed};
use crate::cache::{Lifetime, inspect};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::jobs::{Context, refresh};
use crate::model::{Pick, Projection, Value, printable};
use crate::mysql::results;
use crate::plan::{Hints, Reason, Work};
use crate::rate::RateLimiter;
use crate::rules::{Query, Rule, RuleId};

const LONGEST_GUARD: Duration = Duration::from_secs(1);
const MOST_AT_ONCE: usize = 100;
const QUERIES_AT_ONCE: usize = 4;
const ATTEMPTS: u8 = 5;
/// After this many failures in a row the cause is not in the rows.
const MOST_FAILURES: u32 = 20;
/// The listing is read only as fast as its rows are loaded.
const LONGEST_LISTING: Duration = Duration::from_secs(24 * 3600);
const LONGEST_SILENCE: Duration = Duration::from_secs(600);

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Only the rules on these tables
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
    /// The most rows to read from MySQL per second
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=2000))]
    rate: u32,
}

struct Row {
    key: Vec<u8>,
    parameters: Vec<Value>,
    attempts: u8,
}

#[derive(Default)]
struct Tally {
    listed: u64,
    stored: u64,
    cached: u64,
    protected: u64,
    empty: u64,
    lost: u64,
    failed: u64,
}

struct Warmer<'a> {
    context: &'a Context,
    id: RuleId,
    rule: &'a Rule,
    value: &'a Query,
    rate: RateLimiter,
    at_once: usize,
    waiting: VecDeque<Row>,
    tally: Tally,
    failures_in_a_row: u32,
    failure: Option<Error>,
}

/// Whether all went well.
pub async fn run(settings: Settings, options: Options) -> Result<bool> {
    let servers = Servers::connect(settings, &options.tables, true).await?;
    let context = &servers.context;
    context.cache.demand_whole()?;
    let mut outcomes = Vec::new();
    for id in servers.ids() {
        let rule = &context.settings.rules[id];
        let (Some(listing), Some(value)) = (&rule.warm, &rule.value) else { continue };
        let mut warmer = Warmer {
            context,
            id,
            rule,
            value,
            rate: RateLimiter::new(options.rate),
            at_once: (options.rate as usize / 10).clamp(1, MOST_AT_ONCE),
            waiting: VecDeque::new(),
            tally: Tally::default(),
            failures_in_a_row: 0,
            failure: None,
        };
        let result = warmer.load(listing).await;
        outcomes.push(warmer.report());
        result?;
    }
    if outcomes.is_empty() {
        return Err(Error::Settings(
            "none of these rules has a \"warm\" query. Add one beside \"value\", such as \"warm\": \"SELECT id FROM users\"".into(),
        ));
    }
    Ok(!outcomes.contains(&false))
}

impl Warmer<'_> {
    async fn load(&mut self, listing: &Query) -> Result<()> {
        let (rule, settings) = (self.rule, &self.context.settings);
        let progress = Progress::new(&format!("warming {}", rule.key), None).plain_if(settings.dry_run);
        let mut mysql = self.context.queries.open(LONGEST_LISTING).await?;
        mysql.run("SET net_write_timeout = 3600").await?;
        mysql.timeout = LONGEST_SILENCE;
        let mut selection = results::select(&mut mysql, &listing.sql, &[]).await?;
        let of_key = self.projection(&rule.names(), &selection.column_names())?;
        let parameters: Vec<_> = self.value.parameters.iter().map(String::as_str).collect();
        let of_value = self.projection(&parameters, &selection.column_names())?;

        while let Some(row) = selection.next().await? {
            self.admit(&of_key.apply(&row), of_value.apply(&row)).await?;
            while self.waiting.len() >= self.at_once {
                self.store_some().await?;
            }
            let Tally { listed, stored, .. } = self.tally;
            progress.show(listed, || format!("{}, {stored} stored", count(listed, "row")));
        }
        while !self.waiting.is_empty() {
            self.store_some().await?;
        }
        mysql.close().await;
        Ok(())
    }

    fn projection(&self, names: &[&str], columns: &[&str]) -> Result<Projection> {
        let rule = self.rule;
        let missing = |name: &str| {
            Error::Settings(format!("the rule {rule}: \"warm\" returns no column {name}. Select it AS `{name}`"))
        };
        let projection =
            Projection::new(names, columns, |name| rule.table.value_of(name, &rule.table.0)).map_err(missing)?;
        // Under a wildcard, only the query can tell which table a row is from.
        let is_wildcard = |pick: &Pick| matches!(pick, Pick::Constant(name) if name.bytes.contains(&b'*'));
        match projection.0.iter().position(is_wildcard) {
            Some(index) => Err(missing(names[index])),
            None => Ok(projection),
        }
    }

    /// `values` are the rule's [`Rule::names`].
    async fn admit(&mut self, values: &[Value], parameters: Vec<Value>) -> Result<()> {
        let Context { settings, cache, colons, .. } = self.context;
        self.tally.listed += 1;
        let mut work = Work::default();
        work.add(self.id, self.rule, values, Reason::Command, Hints::default());
        let key = self.rule.key.rendered(values);
        if work.is_empty() {
            self.tally.empty += 1;
        } else if settings.protect.matches(&key) {
            // Nothing would ever delete it.
            self.tally.protected += 1;
        } else {
            // A sweep finds a key with a colon in a value only if that is remembered.
            if !work.colons.is_empty() && !settings.dry_run {
                colons.remember(&settings.rules, work.colons);
                if !colons.save(cache).await? {
                    return Err(Error::Redis("SADD was refused. `unstale check` shows how to fix that".into()));
                }
            }
            self.waiting.push_back(Row { key, parameters, attempts: 0 });
        }
        Ok(())
    }

    async fn store_some(&mut self) -> Result<()> {
        let Context { settings, cache, .. } = self.context;
        let mut rows: Vec<_> = self.waiting.drain(..self.at_once.min(self.waiting.len())).collect();
        let mut lifetimes = inspect::lifetimes(cache, rows.iter().map(|row| &row.key[..])).await?.into_iter();
        let is_cached = |_: &mut Row| matches!(lifetimes.next(), Some(Lifetime::Endless | Lifetime::Limited));
        self.tally.cached += rows.extract_if(.., is_cached).count() as u64;
        if settings.dry_run {
            rows.iter().for_each(|row| say!("{}", printable(&row.key)));
            self.tally.stored += rows.len() as u64;
            return Ok(());
        }

        self.rate.take(rows.len()).await;
        // Even if the daemon knows nothing of guards, a value is then stored before its second delete or not at all.
        let lifetime = settings.delays.first().map_or(LONGEST_GUARD, |delay| LONGEST_GUARD.min(*delay));
        let (token, began) = (fastrand::u64(..), Instant::now());
        values::guard(cache, rows.iter().map(|row| &row.key[..]), token, lifetime.max(Duration::from_millis(1)))
            .await?;
        let (mut rest, mut read, mut values) = (rows.into_iter(), Vec::new(), Vec::new());
        loop {
            let some: Vec<_> = rest.by_ref().take(QUERIES_AT_ONCE).collect();
            let answers =
                join_all(some.iter().map(|row| refresh::value(&self.context.queries, self.value, &row.parameters)))
                    .await;
            for (row, answer) in some.into_iter().zip(answers) {
                if let Some(value) = self.count_answer(answer)? {
                    values.push((row.key.clone(), value));
                    read.push(row);
                }
            }
            // Rows that would not be read in time wait for new guards.
            if rest.len() == 0 || began.elapsed() > lifetime / 3 {
                break;
            }
        }
        self.waiting.extend(rest);
        for (mut row, outcome) in read.into_iter().zip(values::warm(cache, &values, token, self.rule.ttl).await?) {
            row.attempts += 1;
            match outcome {
                Warmed::Stored => self.tally.stored += 1,
                Warmed::AlreadyCached => self.tally.cached += 1,
                Warmed::GuardLost if row.attempts < ATTEMPTS => self.waiting.push_back(row),
                Warmed::GuardLost => self.tally.lost += 1,
            }
        }
        Ok(())
    }

    fn count_answer(&mut self, answer: Result<Option<Vec<u8>>>) -> Result<Option<Vec<u8>>> {
        match answer {
            Ok(value) => {
                self.failures_in_a_row = 0;
                self.tally.empty += u64::from(value.is_none());
                Ok(value)
            }
            Err(error) if self.failures_in_a_row >= MOST_FAILURES => Err(error),
            Err(error) => {
                self.failures_in_a_row += 1;
                self.tally.failed += 1;
                self.failure = Some(error);
                Ok(None)
            }
        }
    }

    /// Whether it went well. A few rows that change too often to be cached are no failure.
    fn report(&self) -> bool {
        let Tally { listed, stored, cached, protected, empty, lost, failed } = self.tally;
        let is_dry = self.context.settings.dry_run;
        let mut line = format!("{}: {}, {stored} ", self.rule, count(listed, "row"));
        line += if is_dry { "would be loaded (dry run)" } else { "stored" };
        let others = [
            (cached, "already cached"),
            (protected, "protected"),
            (empty, "without a value"),
            (lost, "changed or took too long at each attempt"),
            (failed, "failed"),
        ];
        line.extend(others.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {number} {what}")));
        line.extend(self.failure.iter().map(|error| format!(" ({error})")));
        if is_dry {
            note!("{line}")
        } else {
            say!("{line}")
        }
        failed == 0 && lost <= stored + cached
    }
}
