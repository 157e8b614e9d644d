//! Decides, for keys that a SCAN has found, which ones a round of sweeps is after.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Queries;
use crate::cache::{KeyKind, Scan};
use crate::error::Result;
use crate::mysql::schema::quote_table;
use crate::plan::{Binding, Bounds, Fate, Scope, Spare, Sweeps, name_value};
use crate::rules::{Colons, Pattern, Placeholder, Rule, RuleId, Rules, Shapes, Value, escape_glob, pack, unpack};
use crate::sql::quote_name;

/// Keys looked up in MySQL with one query.
const LOOKUP: usize = 500;

pub struct Sieve<'a> {
    rules: &'a Rules,
    colons: Arc<Colons>,
    /// By the literal text that their keys begin with, so that thousands of rules cost no more than one.
    by_prefix: HashMap<&'a [u8], Vec<Group<'a>>>,
    prefix_lengths: BTreeSet<usize>,
    /// Keys that are to be deleted, with their rules.
    pub caught: Vec<(RuleId, Vec<u8>)>,
    /// Keys that fit these rules only through a text placeholder, and may be no cache.
    pub spared: Vec<(RuleId, Vec<u8>)>,
}

struct Group<'a> {
    scope: &'a Scope,
    bounds: &'a Bounds,
    shapes: Shapes,
    pattern: OnceCell<Pattern>,
    /// The bounds with their collated parts weighed.
    weighed: Option<HashSet<Vec<u8>>>,
    /// Keys that only MySQL can decide on, each cut into its placeholders' parts.
    doubtful: Vec<(Vec<u8>, Vec<Vec<u8>>)>,
}

impl<'a> Sieve<'a> {
    pub fn new(sweeps: &'a Sweeps, rules: &'a Rules, shapes: &[Shapes], colons: Arc<Colons>) -> Self {
        let mut by_prefix = HashMap::<_, Vec<_>>::default();
        for (scope, bounds) in sweeps.iter() {
            let shapes = shapes[scope.rule].clone();
            let group = Group { scope, bounds, shapes, pattern: OnceCell::new(), weighed: None, doubtful: Vec::new() };
            by_prefix.entry(rules[scope.rule].key.prefix().as_bytes()).or_default().push(group);
        }
        Self {
            rules,
            colons,
            prefix_lengths: by_prefix.keys().map(|prefix| prefix.len()).collect(),
            by_prefix,
            caught: Vec::new(),
            spared: Vec::new(),
        }
    }

    /// What Redis can rule out by itself. No row's value is part of it.
    pub fn glob(&self) -> String {
        let ids: BTreeSet<_> = self.by_prefix.values().flatten().map(|group| group.scope.rule).collect();
        let mut prefixes = ids.iter().map(|id| self.rules[*id].key.prefix());
        let first = prefixes.next().unwrap_or_default();
        let shared = prefixes.map(|other| first.chars().zip(other.chars()).take_while(|(a, b)| a == b).count()).min();
        escape_glob(&first.chars().take(shared.unwrap_or(usize::MAX)).collect::<String>()) + "*"
    }

    /// Offers the keys of the scan's last step, after asking Redis what they are where that matters.
    pub async fn offer_step(&mut self, scan: &Scan<'_>, keys: impl Iterator<Item = &[u8]>) -> Result<()> {
        let (near_text, others): (Vec<_>, Vec<_>) = keys.partition(|key| self.may_fit_through_text(key));
        others.into_iter().for_each(|key| self.offer(key, KeyKind::Ordinary));
        for (key, kind) in near_text.iter().zip(scan.kinds(&near_text).await?) {
            // A queue that is empty for a moment would be back by the time of its delete.
            if kind != KeyKind::Missing {
                self.offer(key, kind);
            }
        }
        Ok(())
    }

    fn may_fit_through_text(&self, key: &[u8]) -> bool {
        let mut groups =
            self.prefix_lengths.range(..=key.len()).filter_map(|length| self.by_prefix.get(&key[..*length])).flatten();
        groups.any(|group| group.has_free_text(&self.rules[group.scope.rule], &self.colons))
    }

    pub fn offer(&mut self, key: &[u8], kind: KeyKind) {
        let (caught_before, spared_before) = (self.caught.len(), self.spared.len());
        for length in self.prefix_lengths.range(..=key.len()) {
            for group in self.by_prefix.get_mut(&key[..*length]).into_iter().flatten() {
                let (scope, bounds) = (group.scope, group.bounds);
                let rule = &self.rules[scope.rule];
                let is_declared = match kind {
                    KeyKind::Collection(name) => rule.redis_type.as_deref() == Some(name),
                    KeyKind::Unknown => rule.redis_type.is_some(),
                    KeyKind::Ordinary | KeyKind::Expiring | KeyKind::Missing => true,
                };
                let is_spared = !is_declared && group.has_free_text(rule, &self.colons);
                let pattern = group.pattern(rule, &self.colons);
                let is_collated = scope.is_collated();
                let mut doubtful = Vec::new();
                let fits = pattern.any_cut(key, |parts| {
                    let typed = |(index, binding): (usize, &Binding)| {
                        *binding == Binding::Exact || pattern.accepts(index, parts[index])
                    };
                    if !scope.bindings.iter().enumerate().all(typed)
                        || !is_collated && !bounds.parts.contains(&bound(scope, parts))
                    {
                        return false;
                    }
                    let is_doubtful = scope.asks_mysql() && !is_spared;
                    if is_doubtful {
                        doubtful.push((key.to_vec(), parts.iter().map(|part| part.to_vec()).collect()));
                    }
                    !is_doubtful
                });
                group.doubtful.append(&mut doubtful);
                let list = if is_spared { &mut self.spared } else { &mut self.caught };
                if fits && list.last().is_none_or(|(id, last)| (*id, &last[..]) != (scope.rule, key)) {
                    list.push((scope.rule, key.to_vec()));
                }
            }
        }
        // Another rule knows it for cache.
        if self.caught.len() > caught_before {
            self.spared.truncate(spared_before);
        }
    }

    /// Asks MySQL about doubtful keys, where there are enough or this is the end. If it cannot say, they are caught.
    pub async fn resolve(&mut self, queries: &Queries, is_end: bool) {
        for group in self.by_prefix.values_mut().flatten() {
            while group.doubtful.len() >= if is_end { 1 } else { LOOKUP } {
                let mut keys = group.doubtful.split_off(group.doubtful.len().saturating_sub(LOOKUP));
                let began = tokio::time::Instant::now();
                if let Err(error) = group.clear(&mut keys, &self.rules[group.scope.rule], queries).await {
                    tracing::debug!(rule = %self.rules[group.scope.rule], "{error}; the keys in doubt are deleted");
                }
                self.caught.extend(keys.into_iter().map(|(key, _)| (group.scope.rule, key)));
                // It keeps one connection busy for at most a quarter of the time.
                if !is_end {
                    tokio::time::sleep(3 * began.elapsed()).await;
                }
            }
        }
    }

    pub fn has_doubts(&self) -> bool {
        self.by_prefix.values().flatten().any(|group| group.scope.asks_mysql())
    }
}

/// The bound ones of a key's parts, packed as in [`Bounds`].
fn bound(scope: &Scope, parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut packed = Vec::new();
    for (_, part) in scope.bindings.iter().zip(parts).filter(|(binding, _)| **binding != Binding::Free) {
        pack(&mut packed, |out| out.extend_from_slice(part.as_ref()));
    }
    packed
}

impl Group<'_> {
    fn pattern(&self, rule: &Rule, colons: &Arc<Colons>) -> &Pattern {
        self.pattern.get_or_init(|| Pattern::new(&rule.key, &self.shapes, &rule.fingerprint, colons.clone()))
    }

    /// Whether it takes any text for some placeholder or `*`, and so may meet keys that no row stands behind.
    fn has_free_text(&self, rule: &Rule, colons: &Arc<Colons>) -> bool {
        let is_free_text = |(index, binding)| binding == &Binding::Free && self.pattern(rule, colons).is_text(index);
        rule.key.has_star() && !self.scope.is_narrow || self.scope.bindings.iter().enumerate().any(is_free_text)
    }

    /// Takes out of `keys` those that the cascade cannot have touched.
    async fn clear(&mut self, keys: &mut Vec<(Vec<u8>, Vec<Vec<u8>>)>, rule: &Rule, queries: &Queries) -> Result<()> {
        if self.scope.is_collated() {
            if self.weighed.is_none() {
                self.weighed =
                    Some(self.weigh(self.bounds.parts.iter().cloned().collect(), queries).await?.into_iter().collect());
            }
            let mut weights = self
                .weigh(keys.iter().map(|(_, parts)| bound(self.scope, parts)).collect(), queries)
                .await?
                .into_iter();
            keys.retain(|_| {
                weights.next().zip(self.weighed.as_ref()).is_none_or(|(weight, wanted)| wanted.contains(&weight))
            });
        }
        if let Some(spare) = &self.scope.spare {
            let sound = self.sound_rows(spare, keys, rule, queries).await?;
            keys.retain(|(_, parts)| !sound.contains(parts));
        }
        Ok(())
    }

    async fn weigh(&self, packed: Vec<Vec<u8>>, queries: &Queries) -> Result<Vec<Vec<u8>>> {
        let mut rows: Vec<Vec<Vec<u8>>> =
            packed.iter().map(|packed| unpack(packed).map(<[u8]>::to_vec).collect()).collect();
        for (index, binding) in self.scope.bindings.iter().filter(|binding| **binding != Binding::Free).enumerate() {
            let Binding::Collated(collation) = binding else { continue };
            let texts: Vec<_> = rows.iter().map(|row| &row[index][..]).collect();
            let weights = queries.run("spare", async |mysql| mysql.weigh(collation, &texts).await).await?;
            rows.iter_mut().zip(weights).for_each(|(row, weight)| row[index] = weight);
        }
        let repack = |row: Vec<Vec<u8>>| {
            let mut packed = Vec::new();
            row.iter().for_each(|part| pack(&mut packed, |out| out.extend(part)));
            packed
        };
        Ok(rows.into_iter().map(repack).collect())
    }

    /// The key parts of those rows that exist and show no trace of the cascade. They are rendered from what MySQL
    /// returns, so a row that only its loose comparisons find spares no key.
    async fn sound_rows(
        &self,
        Spare { table, fate }: &Spare,
        keys: &[(Vec<u8>, Vec<Vec<u8>>)],
        rule: &Rule,
        queries: &Queries,
    ) -> Result<HashSet<Vec<Vec<u8>>>> {
        let template = &rule.key;
        let columns: Vec<_> = template.placeholders.iter().enumerate().filter(|(_, it)| it.is_column()).collect();
        let value = |parts: &[Vec<u8>], &(index, placeholder): &(usize, &Placeholder)| {
            let is_integer = self.pattern.get().is_some_and(|pattern| pattern.is_integer(index));
            placeholder
                .recover(&parts[index])
                .map_or(Value::NULL, if is_integer { Value::integer } else { Value::text })
        };
        let mut parameters: Vec<_> =
            keys.iter().flat_map(|(_, parts)| columns.iter().map(|column| value(parts, column))).collect();
        if parameters.is_empty() {
            return Ok(HashSet::default());
        }
        let marks = |count| vec!["?"; count].join(",");
        let names = columns.iter().map(|(_, it)| quote_name(&it.name)).collect::<Vec<_>>().join(",");
        let rows = vec![format!("({})", marks(columns.len())); keys.len()].join(",");
        let untouched = match fate {
            Fate::Deleted => "TRUE".into(),
            Fate::Nulled(column) => format!("{} IS NOT NULL", quote_name(column)),
            Fate::Moved(column) => format!("{} NOT IN ({})", quote_name(column), marks(self.bounds.moves.len())),
        };
        parameters.extend(self.bounds.moves.iter().cloned());
        let watched: String = rule.when.iter().map(|when| format!(",{}", quote_name(&when.column))).collect();
        let sql =
            format!("SELECT {names}{watched} FROM {} WHERE ({names}) IN ({rows}) AND {untouched}", quote_table(table));
        let found = queries.run("spare", async |mysql| mysql.select(&sql, &parameters).await?.all().await).await?;
        let parts = |row: Vec<Value>| {
            let mut row = row.into_iter();
            let part = |placeholder: &Placeholder| {
                let mut part = Vec::new();
                placeholder.render(
                    &name_value(&placeholder.name, table).or_else(|| row.next()).unwrap_or_default().bytes,
                    &mut part,
                );
                part
            };
            template.placeholders.iter().map(part).collect()
        };
        // A row outside `when` may have been put there since, in place of one that was deleted, and nothing reacted.
        let is_within =
            |row: &Vec<Value>| rule.when.iter().zip(&row[columns.len()..]).all(|(when, value)| when.holds(value));
        Ok(found.into_iter().filter(is_within).map(parts).collect())
    }
}
