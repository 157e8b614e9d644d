//! `bloom` rules: builds each filter from its tables, vouches for it, and builds it anew when it is lost or outgrown.

use std::time::Duration;

use tokio::time::Instant;

use super::Invalidator;
use crate::cache::{BloomBuild, BloomState};
use crate::error::Result;
use crate::mysql::schema::quote_table;
use crate::observe::METRICS;
use crate::patience::Backoff;
use crate::plan::name_value;
use crate::rules::{Action, Bloom, Rule, RuleId, Value};
use crate::sql::quote_name;

pub(super) const BUILDS_AT_ONCE: usize = 2;
const ROUND: Duration = Duration::from_millis(250);
/// Each attempt scans the table and presses on a full Redis.
const NO_ROOM_PAUSE: Duration = Duration::from_secs(30);
const SCAN_LIMIT: Duration = Duration::from_secs(3600);
/// A filter is outgrown when it errs this many times as often as it should.
const OUTGROWN: f64 = 1.5;
/// A table that outgrows even the largest filter is scanned no more often than this.
const LEAST_LIFETIME: Duration = Duration::from_secs(5);

impl Invalidator {
    /// Keeps the filter of rule `id`, if it has one. `is_current` tells whether first deletes are keeping up, and
    /// `name` is the daemon's.
    pub async fn keep_bloom(&self, id: RuleId, name: &str, mut is_current: impl FnMut() -> bool) -> Result<()> {
        let rule = &self.settings.rules[id];
        let Action::Bloom(bloom) = &rule.action else { return Ok(()) };
        let (key, mut capacity, mut built_at, mut backoff) =
            (rule.key.prefix(), bloom.capacity, None::<Instant>, Backoff::default());
        let mut rows = 0;
        loop {
            let vouch = is_current() && self.cache.is_whole() && !self.deferred.lock().contains_key(&id);
            let state = self.cache.inspect_bloom(key, &rule.fingerprint, name, vouch).await?;
            let is_contested = matches!(state, Some(BloomState::Contested));
            if self.survey.lock().set_contested(id, is_contested) && is_contested {
                tracing::error!(%rule, "a daemon of another name keeps this Bloom filter too. Give each primary a key of its own");
            }
            let needs_building = match state {
                Some(BloomState::Built(fill)) => {
                    let is_outgrown = fill.powi(bloom.hashes() as i32) > OUTGROWN * bloom.error_rate;
                    capacity = capacity.max(if is_outgrown { 2 * rows } else { 0 });
                    is_outgrown && built_at.is_none_or(|at| at.elapsed() > LEAST_LIFETIME)
                }
                state => matches!(state, Some(BloomState::Missing)),
            };
            let bits = bloom.bits_for(capacity);
            // Until deletes have caught up, one of them may yet drop the filter.
            let permit = if needs_building && vouch { self.bloom_builds.acquire().await.ok() } else { None };
            let begun = if permit.is_some() {
                self.cache.begin_bloom(key, &rule.fingerprint, name, bits, bloom.hashes()).await?
            } else {
                None
            };
            let Some(mut build) = begun else {
                drop(permit);
                tokio::time::sleep(ROUND).await;
                continue;
            };
            let scanned = self.scan_items(rule, bloom, &mut build).await;
            drop(permit);
            METRICS.queries.with_label_values(&["bloom", if scanned.is_ok() { "ok" } else { "error" }]).inc();
            match scanned {
                Err(error) => backoff.after(&error).await,
                Ok(count) if count > capacity && bloom.bits_for(2 * count) > bits => capacity = 2 * count,
                Ok(count) => match self.cache.finish_bloom(key, build).await? {
                    Some(true) => {
                        tracing::info!(%rule, rows = count, capacity, "built a Bloom filter");
                        (rows, built_at) = (count, Some(Instant::now()));
                    }
                    Some(false) => tokio::time::sleep(ROUND).await,
                    None => {
                        tracing::warn!(%rule, bytes = bits / 4, "Redis has no room to build a Bloom filter; it fails open");
                        tokio::time::sleep(NO_ROOM_PAUSE).await;
                    }
                },
            }
        }
    }

    /// Returns the number of items.
    async fn scan_items(&self, rule: &Rule, bloom: &Bloom, build: &mut BloomBuild) -> Result<u64> {
        let mut mysql = self.queries.open(SCAN_LIMIT).await?;
        // The limit is on the whole scan; rows come all the while.
        mysql.patience = Duration::from_secs(60);
        let case = mysql.server.case;
        let tables = match rule.table.exact() {
            Some(table) => [case.fold(table.clone())].into(),
            None => mysql.tables_near(&[&rule.table]).await?,
        };
        let columns =
            bloom.item.placeholders.iter().map(|it| if it.is_column() { quote_name(&it.name) } else { "0".into() });
        let columns = columns.chain(["0".into()]).collect::<Vec<_>>().join(", ");
        let (mut count, mut item) = (0, Vec::new());
        for table in tables.iter().filter(|table| rule.table.matches(table, case)) {
            let names: Vec<_> = bloom.item.placeholders.iter().map(|it| name_value(&it.name, table)).collect();
            let mut selection = mysql.select(&format!("SELECT {columns} FROM {}", quote_table(table)), &[]).await?;
            while let Some(mut row) = selection.next().await? {
                row.iter_mut()
                    .zip(&names)
                    .filter_map(|(value, name)| Some((value, name.as_ref()?)))
                    .for_each(|(value, name)| value.clone_from(name));
                if row.iter().all(Value::is_spelled) {
                    item.clear();
                    bloom.item.render(&row, &mut item);
                    build.add(&item);
                    count += 1;
                }
                // Deletes share this thread.
                tokio::task::coop::consume_budget().await;
            }
        }
        mysql.close().await;
        Ok(count)
    }
}
