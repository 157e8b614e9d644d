//! Asks MySQL about keys that a cascade may have reached, so that those which it has not touched can stay.

use foldhash::HashSet;

use crate::error::Result;
use crate::jobs::QueryPool;
use crate::model::{Form, Value, pack_all, unpack};
use crate::mysql::results;
use crate::plan::{Binding, Bounds, CascadeCheck, Fate, Scope};
use crate::rules::{Pattern, Placeholder, Rule};

const KEYS_PER_QUERY: usize = 500;

/// A key, and its part for each placeholder.
pub type CutKey = (Vec<u8>, Vec<Vec<u8>>);

pub struct CascadeChecker<'a> {
    scope: &'a Scope,
    bounds: &'a Bounds,
    rule: &'a Rule,
    /// The bounds with their collated parts weighed.
    weighed: Option<HashSet<Vec<u8>>>,
    /// Keys that only MySQL can decide on.
    pub doubtful: Vec<CutKey>,
}

impl<'a> CascadeChecker<'a> {
    pub fn new(scope: &'a Scope, bounds: &'a Bounds, rule: &'a Rule) -> Self {
        Self { scope, bounds, rule, weighed: None, doubtful: Vec::new() }
    }

    /// Asks about doubtful keys, if there are enough or this is the end. Returns those that are to be deleted.
    pub async fn resolve(&mut self, pattern: &Pattern, queries: &QueryPool, is_end: bool) -> Vec<Vec<u8>> {
        let mut caught = Vec::new();
        while self.doubtful.len() >= if is_end { 1 } else { KEYS_PER_QUERY } {
            let mut keys = self.doubtful.split_off(self.doubtful.len().saturating_sub(KEYS_PER_QUERY));
            let mut began = tokio::time::Instant::now();
            let mut tries = 0;
            while let Err(error) = self.drop_untouched(&mut keys, pattern, queries).await {
                // Keys that are deleted while MySQL is down could not be loaded again, and most of them are right.
                if !queries.outlast(&error, &mut tries).await {
                    tracing::debug!(rule = %self.rule, "{error}; deleting the keys that could not be checked");
                    break;
                }
                began = tokio::time::Instant::now();
            }
            caught.extend(keys.into_iter().map(|(key, _)| key));
            // It keeps one connection busy for at most a quarter of the time.
            if !is_end {
                tokio::time::sleep(3 * began.elapsed()).await;
            }
        }
        caught
    }

    async fn drop_untouched(&mut self, keys: &mut Vec<CutKey>, pattern: &Pattern, queries: &QueryPool) -> Result<()> {
        if self.scope.is_collated() {
            if self.weighed.is_none() {
                let weights = self.weigh(self.bounds.parts.iter().cloned().collect(), queries).await?;
                self.weighed = Some(weights.into_iter().collect());
            }
            let bound = keys.iter().map(|(_, parts)| self.scope.bound_parts(parts)).collect();
            let mut weights = self.weigh(bound, queries).await?.into_iter();
            keys.retain(|_| match (weights.next(), &self.weighed) {
                (Some(weight), Some(wanted)) => wanted.contains(&weight),
                _ => true,
            });
        }
        if let Some(cascade_check) = &self.scope.cascade_check {
            let untouched = self.untouched_rows(cascade_check, keys, pattern, queries).await?;
            keys.retain(|(_, parts)| !untouched.contains(parts));
        }
        Ok(())
    }

    /// Replaces each collated part by bytes that are equal where its collation calls the texts equal.
    async fn weigh(&self, packed: Vec<Vec<u8>>, queries: &QueryPool) -> Result<Vec<Vec<u8>>> {
        let mut rows: Vec<Vec<Vec<u8>>> = packed.iter().map(|packed| unpack(packed).map(Vec::from).collect()).collect();
        for (index, binding) in self.scope.bindings.iter().filter(|binding| **binding != Binding::Free).enumerate() {
            let Binding::Collated(collation) = binding else { continue };
            let texts: Vec<_> = rows.iter().map(|row| &row[index][..]).collect();
            let weights = queries.run("spare", async |mysql| results::weigh(mysql, collation, &texts).await).await?;
            for (row, weight) in rows.iter_mut().zip(weights) {
                row[index] = weight;
            }
        }
        Ok(rows.iter().map(pack_all).collect())
    }

    /// The key parts of those rows that exist and show no trace of the cascade. They are rendered from what MySQL
    /// returns, so a row that only its loose comparisons find keeps no key.
    async fn untouched_rows(
        &self,
        CascadeCheck { table, fate, is_text }: &CascadeCheck,
        keys: &[CutKey],
        pattern: &Pattern,
        queries: &QueryPool,
    ) -> Result<HashSet<Vec<Vec<u8>>>> {
        let Rule { key: template, when, .. } = self.rule;
        let columns: Vec<_> = template.placeholders.iter().enumerate().filter(|(_, it)| it.is_column()).collect();
        let value = |parts: &[Vec<u8>], &(index, placeholder): &(usize, &Placeholder)| {
            let typed = |bytes| pattern.typed(index, bytes);
            placeholder.recover(&parts[index], is_text[index]).map_or(Value::NULL, typed)
        };
        let parameters: Vec<_> =
            keys.iter().flat_map(|(_, parts)| columns.iter().map(|column| value(parts, column))).collect();
        if parameters.is_empty() {
            return Ok(HashSet::default());
        }
        let key_columns: Vec<_> = columns.iter().map(|(_, it)| it.name.as_str()).collect();
        let tail = format!("WHERE {}", results::is_among(&key_columns, keys.len()));
        // A cascade copies the parent's new value byte for byte, a CHAR's padding aside.
        let moves: HashSet<_> = self.bounds.moves.iter().map(|value| value.bytes.trim_ascii_end()).collect();
        let shows_trace = |value: &Value| value.form == Form::Null || moves.contains(value.bytes.trim_ascii_end());
        let mut names = template.names();
        names.extend(when.iter().map(|when| when.column.as_str()));
        if let Fate::Nulled(column) | Fate::Moved(column) = fate {
            names.push(column);
        }
        let select = async |mysql: &mut _| {
            results::select_from(mysql, (&self.rule.table, table), &names, &tail, &parameters).await?.all().await
        };
        let mut untouched = HashSet::default();
        for row in queries.run("spare", select).await? {
            let (of_key, of_when) = row.split_at(template.width());
            // A row outside `when` may have been put there since, in place of one that was deleted, and nothing reacted.
            if when.iter().zip(of_when).all(|(when, value)| when.holds(value))
                && !of_when.get(when.len()).is_some_and(shows_trace)
            {
                untouched.insert(template.share_out(of_key).map(|(it, value)| it.rendered(value)).collect());
            }
        }
        Ok(untouched)
    }
}
