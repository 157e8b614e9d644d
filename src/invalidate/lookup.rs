//! `lookup` rules: a query finds the keys that a changed row reaches through other tables.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::{Instant, timeout_at};

use super::{Invalidator, Origin, Ticket};
use crate::error::{Error, Result};
use crate::mysql::{Connection, ResultColumn};
use crate::observe::METRICS;
use crate::plan::{Age, Hints, Reason, Work, lookup_inputs};
use crate::rules::{DATABASE, Query, Rule, RuleId, TABLE};

/// Beyond any of these the rule is swept, which costs MySQL nothing.
const MOST_ROWS: usize = 10_000;
const MOST_BYTES: usize = 1 << 20;
const LONGEST_ROUND: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Round {
    items: HashSet<Vec<u8>>,
    size: usize,
}

impl Round {
    pub fn add(&mut self, item: &[u8]) {
        if self.size <= MOST_BYTES && self.items.insert(item.to_vec()) {
            self.size += item.len() + 64;
        }
    }
}

impl Invalidator {
    pub(super) async fn look_up(&self, id: RuleId, round: Round) -> Result<Vec<Ticket>> {
        let rule = &self.settings.rules[id];
        let (deadline, mut tickets) = (Instant::now() + LONGEST_ROUND, Vec::new());
        for item in &round.items {
            let mut work = Work::default();
            let found = match rule.lookup.as_ref().filter(|_| round.size <= MOST_BYTES) {
                Some(lookup) => {
                    let query =
                        self.queries.run("lookup", async |mysql| find(mysql, id, rule, lookup, item, &mut work).await);
                    timeout_at(deadline, query).await.unwrap_or(Err(Error::mysql("the lookups take too long")))
                }
                None => Err(Error::mysql("too many rows have changed to look each one up")),
            };
            match &found {
                Ok(columns) => self.survey.lock().take_up_result(id, rule, columns),
                Err(error) => {
                    tracing::warn!(%rule, "{error}; sweeping the rule instead");
                    work.sweep(id, rule, None, Reason::Lookup);
                }
            }
            self.colons.remember(&self.settings.rules, std::mem::take(&mut work.colons));
            METRICS.count_sweeps(work.sweeps.reasons);
            for ticket in self.carry_out(&[Arc::new(work)], Origin::Resolved).await? {
                tickets.extend((!tickets.contains(&ticket)).then_some(ticket));
            }
            if found.is_err() {
                break;
            }
        }
        Ok(tickets)
    }
}

/// Adds to `work` the keys of one changed row.
pub async fn find(
    mysql: &mut Connection,
    id: RuleId,
    rule: &Rule,
    lookup: &Query,
    item: &[u8],
    work: &mut Work,
) -> Result<Vec<ResultColumn>> {
    let (age, inputs) = lookup_inputs(item);
    let (parameters, place) = inputs.split_at(lookup.parameters.len());
    let mut selection = mysql.select(&lookup.sql, parameters).await?;
    let source = |name: &str| match [DATABASE, TABLE].iter().position(|known| *known == name) {
        Some(index) => Ok(Err(&place[index])),
        None => ResultColumn::position(&selection.columns, name)
            .map(Ok)
            .ok_or(Error::mysql(format!("the lookup returns no column {name}"))),
    };
    let sources = rule.names().into_iter().map(source).collect::<Result<Vec<_>>>()?;
    for found in 0..=MOST_ROWS {
        let Some(row) = selection.next().await? else {
            if found == 0 && age == Age::Old {
                work.sweep_for_empty_lookup(id, rule, lookup, &inputs);
            }
            return Ok(selection.columns);
        };
        let values: Vec<_> =
            sources.iter().map(|source| source.map_or_else(Clone::clone, |index| row[index].clone())).collect();
        work.add(id, rule, &values, Reason::Lookup, Hints::default());
    }
    Err(Error::mysql(format!("the lookup returns more than {MOST_ROWS} rows")))
}
