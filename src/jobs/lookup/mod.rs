//! `lookup` rules: a query finds the keys that a changed row reaches through other tables.

mod find;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use find::table_names;
pub use find::{Found, count_for_one_query, find};
use tokio::time::timeout_at;

use super::Context;
use super::delete::Deletes;
use crate::engine::{JobReport, watched_key};
use crate::error::{Error, Result};
use crate::model::{PackedValues, Shapes, Value};
use crate::mysql::ResultColumn;
use crate::plan::{Reason, Work};
use crate::rules::{Age, Placeholder, Rule, RuleId};

/// Beyond this the rule is swept, which costs MySQL nothing.
const LONGEST_JOB: Duration = Duration::from_secs(10);
/// Further keys that one job finds for a `refresh` rule are deleted.
const MOST_REFRESHES: usize = 20_000;
/// Rows are unpacked and sorted by table in groups of this many.
const GROUP: usize = 4096;

pub(super) async fn run(
    context: &Context,
    id: RuleId,
    rows: &BTreeMap<(Vec<u8>, Age), bool>,
    has_overflowed: bool,
    report: &mut JobReport,
) -> Result<()> {
    if has_overflowed {
        return give_up(context, id, Error::mysql("too many rows have changed to look each one up"), report).await;
    }
    let mut job = Job { context, id, report, deadline: Instant::now() + LONGEST_JOB, most_at_once: usize::MAX };
    for (is_first_pass, age) in [(true, Age::Old), (true, Age::New), (false, Age::Old), (false, Age::New)] {
        let alike: Vec<_> =
            rows.iter().filter(|((_, own), is_first)| (**is_first, *own) == (is_first_pass, age)).collect();
        for group in alike.chunks(GROUP) {
            let mut group: Vec<_> = group.iter().map(|((inputs, _), _)| PackedValues(inputs).unpack()).collect();
            group.sort_by(|one, other| {
                table_names(one).iter().map(|it| &it.bytes).cmp(table_names(other).iter().map(|it| &it.bytes))
            });
            if let Some(error) = job.look_up(&group, age, is_first_pass).await? {
                return give_up(context, id, error, job.report).await;
            }
        }
    }
    Ok(())
}

struct Job<'a> {
    context: &'a Context,
    id: RuleId,
    report: &'a mut JobReport,
    deadline: Instant,
    /// It falls when a query for many rows is too much for MySQL.
    most_at_once: usize,
}

impl Job<'_> {
    /// Returns MySQL's failure, if any.
    async fn look_up(&mut self, mut rows: &[Vec<Value>], age: Age, is_first_pass: bool) -> Result<Option<Error>> {
        let (context, id) = (self.context, self.id);
        let rule = &context.settings.rules[id];
        while !rows.is_empty() {
            let (some, rest) = rows.split_at(count_for_one_query(rule, rows).min(self.most_at_once));
            let mut found = Found::default();
            let query = context.queries.run("lookup", async |mysql| find(mysql, id, rule, some, &mut found).await);
            let result = timeout_at(self.deadline.into(), query).await;
            let result = result.unwrap_or(Err(Error::mysql("the lookups take too long")));
            if let (Ok(()), Age::Old, Some(lookup)) = (&result, age, &rule.lookup) {
                for (_, inputs) in some.iter().enumerate().filter(|(place, _)| !found.rows.contains(place)) {
                    found.work.sweep_for_empty_lookup(id, rule, lookup, inputs);
                }
            }
            self.report_keys(&found.work, is_first_pass);
            invalidate(context, found.work, self.report).await?;
            match result {
                Ok(()) => {
                    self.report.shapes = vec![(id, shapes(rule, &found.columns))];
                    rows = rest;
                }
                Err(error) if some.len() > 1 && (error.mysql_code().is_some() || found.is_cut_off) => {
                    self.most_at_once = some.len().div_ceil(16);
                }
                Err(error) => return Ok(Some(error)),
            }
        }
        Ok(None)
    }

    fn report_keys(&mut self, work: &Work, is_first_pass: bool) {
        work.keys.each(|_, invalidation| {
            if let Some(key) = watched_key(invalidation) {
                self.report.note_found(key, is_first_pass);
            }
        });
    }
}

async fn give_up(context: &Context, id: RuleId, error: Error, report: &mut JobReport) -> Result<()> {
    let rule = &context.settings.rules[id];
    tracing::warn!(%rule, "{error}; sweeping the rule instead");
    let mut work = Work::default();
    work.sweep(id, rule, None, Reason::Lookup);
    invalidate(context, work, report).await
}

async fn invalidate(context: &Context, work: Work, report: &mut JobReport) -> Result<()> {
    context.colons.remember(&context.settings.rules, work.colons);
    report.follow_up.sweeps.merge(&work.sweeps, |_| true);
    let mut deletes = Deletes::new(context);
    work.keys.each(|id, invalidation| deletes.add(id, invalidation));
    work.queries.each(|id, refresh| {
        if report.follow_up.queries.len() < MOST_REFRESHES {
            report.follow_up.queries.push(id, refresh);
        } else {
            deletes.add(id, refresh);
        }
    });
    deletes.send(&mut report.refused).await
}

/// The shapes of the key's placeholders, as a lookup's result gives them.
pub(super) fn shapes(rule: &Rule, columns: &[ResultColumn]) -> Shapes {
    let shape = |it: &Placeholder| ResultColumn::position(columns, &it.name).map(|index| columns[index].shape.clone());
    rule.key.placeholders.iter().map(|placeholder| BTreeSet::from_iter(shape(placeholder))).collect()
}
