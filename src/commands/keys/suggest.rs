//! Finds the rules for one family. A rule is suggested only where rows give its keys, and where the cached values, or
//! else every word of the key, show that it is those rows that are cached.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use serde::Serialize;
use serde_json::Value as Json;

use super::catalogue::{Catalogue, Entry};
use super::evidence::{self, Holds};
use super::guesses::{Guess, Outline};
use super::specimens::Specimens;
use super::words::{is_filler, is_no_cache, is_often_kept_in_redis, with_compounds, words};
use crate::cache::Cache;
use crate::commands::families::{Family, KEPT};
use crate::commands::output::count;
use crate::commands::proof::{Draft, KeysOf, Proof};
use crate::error::Result;
use crate::jobs::{QueryPool, validate};
use crate::model::{TableName, same_column};
use crate::plan::shape_in;
use crate::rules::{Pattern, TablePattern, Template};
use crate::sql::quote_name;

/// Rows that are read for a template whose keys do not lead back to their rows.
const MOST_ROWS: usize = 20_000;
/// After this, only the newest rows are read, so that a large schema does not keep MySQL busy.
const LONG_READS_FOR: Duration = Duration::from_secs(5);

#[derive(Serialize)]
pub struct Suggestion {
    /// As a rules file names it.
    pub table: String,
    pub rule: Json,
    pub evidence: String,
}

#[derive(Default)]
pub struct Outcome {
    pub suggestions: Vec<Suggestion>,
    /// The columns that probably stand behind the family, even where that is too unsure for a rule.
    pub column: Option<String>,
    pub is_no_cache: bool,
}

pub struct Suggester<'a> {
    catalogue: &'a Catalogue,
    queries: &'a QueryPool,
    cache: &'a Cache,
    began: Instant,
    /// Words that most families have, such as the application's name.
    prefixes: BTreeSet<String>,
    /// Tables that other keys name. A piece of a page is likely to show one of their rows.
    popular: Vec<&'a Entry>,
    /// Some sessions, locks and queues, which no rule may fit.
    data_keys: Vec<&'a Vec<u8>>,
}

/// A guess whose keys rows give.
struct Finding<'a> {
    entry: &'a Entry,
    guess: Guess,
    template: Template,
    proof: Proof,
    /// What most of the cached values hold, and how many.
    holds: Option<(Holds, usize)>,
    /// The key's words that neither the table nor the columns account for.
    stray_words: usize,
}

impl<'a> Suggester<'a> {
    pub fn new(catalogue: &'a Catalogue, queries: &'a QueryPool, cache: &'a Cache, families: &'a [Family]) -> Self {
        let (data, others): (Vec<_>, Vec<_>) = families.iter().partition(|family| is_no_cache(&family.to_string()));
        let mut uses = HashMap::<_, usize>::default();
        for word in others.iter().flat_map(|family| BTreeSet::from_iter(words(&family.to_string()))) {
            *uses.entry(word).or_default() += 1;
        }
        let popular = catalogue.candidates(&Vec::from_iter(uses.keys().cloned()), &[]);
        let tables = catalogue.table_words();
        uses.retain(|word, count| *count >= 2.max(others.len() * 3 / 4) && !tables.contains(word));
        let prefixes = uses.into_keys().chain(catalogue.database.iter().flat_map(|name| words(name))).collect();
        Self {
            catalogue,
            queries,
            cache,
            prefixes,
            popular,
            began: Instant::now(),
            data_keys: data.iter().flat_map(|family| &family.keys).collect(),
        }
    }

    pub async fn suggest(&self, family: &Family, specimens: &Specimens) -> Result<Outcome> {
        let is_collection = !matches!(specimens.kind.as_deref(), None | Some("string" | "hash"));
        let may_be_data =
            is_collection && !specimens.lists_keys && (specimens.values.is_empty() || !specimens.mostly_expire());
        if may_be_data || specimens.lists_data || is_no_cache(&family.to_string()) {
            return Ok(Outcome { is_no_cache: true, ..Outcome::default() });
        }
        let mut outcome = self.search(family, specimens).await?;
        // A few keys with names of their own look like one family.
        if outcome.suggestions.is_empty() && family.has_text() && family.count <= KEPT as u64 {
            for key in family.keys.iter().filter(|key| !is_no_cache(&String::from_utf8_lossy(key))) {
                let alone = Family::of_key(key);
                outcome
                    .suggestions
                    .extend(self.search(&alone, &Specimens::read(self.cache, &alone.keys).await?).await?.suggestions);
            }
        }
        Ok(outcome)
    }

    async fn search(&self, family: &Family, specimens: &Specimens) -> Result<Outcome> {
        let records = specimens.filled().next().map_or(&[][..], |specimen| &specimen.records);
        let mut findings = Vec::<Finding>::new();
        for outline in Outline::all(family, specimens) {
            let key_words = outline.words();
            let candidates = Some(self.catalogue.candidates(&key_words, records)).filter(|it| !it.is_empty());
            for entry in candidates.or_else(|| specimens.are_markup().then(|| self.popular.clone())).unwrap_or_default()
            {
                for guess in outline.guesses(self.catalogue, entry, specimens) {
                    let is_settled = |it: &Finding| it.holds.is_some() && it.proof.rows.len() == family.keys.len();
                    if !findings.iter().any(is_settled) {
                        findings.extend(self.try_out(entry, guess, &key_words, family, specimens).await?);
                    }
                }
            }
        }
        // Of those that are equal, the earlier guess is the likelier.
        findings.sort_by_key(|it| {
            std::cmp::Reverse((
                it.holds.as_ref().map(|(_, count)| *count),
                it.stray_words == 0,
                it.guess.score,
                it.proof.rows.len(),
            ))
        });
        let mut outcome = Outcome { column: findings.first().map(Finding::columns), ..Outcome::default() };
        // Several tables may each have some of the rows.
        let (mut given, mut agreeing) = (BTreeSet::new(), 0);
        findings.retain(|it| {
            let is_new =
                it.proof.rows.keys().all(|key| !given.contains(key)) && (given.is_empty() || it.holds.is_some());
            if is_new {
                given.extend(it.proof.rows.keys().cloned());
                agreeing += it.holds.as_ref().map_or(0, |(_, count)| *count);
            }
            is_new
        });
        let has_only_text = specimens.filled().all(|it| it.data.is_string() && it.records.is_empty());
        let may_be_kept_here = !specimens.mostly_expire() && is_often_kept_in_redis(&family.to_string());
        let is_named_alone = findings.first().is_some_and(|it| it.stray_words == 0)
            && (specimens.lists_keys
                || specimens.filled().next().is_none()
                || has_only_text && !may_be_kept_here && 2 * given.len() >= family.keys.len());
        if agreeing > 0 && 2 * agreeing >= specimens.filled().count() || is_named_alone {
            for finding in &findings {
                outcome.suggestions.extend(self.rules(finding, family, specimens).await?);
            }
        }
        Ok(outcome)
    }

    async fn try_out(
        &self,
        entry: &'a Entry,
        guess: Guess,
        key_words: &[String],
        family: &Family,
        specimens: &Specimens,
    ) -> Result<Option<Finding<'a>>> {
        let template = guess.draft.template(guess.has_star);
        let Some(template) = template.filter(|it| it.is_distinctive() && !(it.has_star() && specimens.lists_keys))
        else {
            return Ok(None);
        };
        let keys_of = KeysOf {
            template: &template,
            name: (&TablePattern::of(entry.name.clone()), &entry.name),
            table: &entry.table,
        };
        let most_rows =
            if template.placeholders.is_empty() || self.began.elapsed() > LONG_READS_FOR { 0 } else { MOST_ROWS };
        let proof = keys_of.prove(self.queries, &family.keys, most_rows).await?;
        if proof.rows.is_empty() {
            return Ok(None);
        }
        let (mut counts, mut compared) = (BTreeMap::<_, usize>::new(), 0);
        for specimen in specimens.filled().filter(|_| !specimens.lists_keys) {
            let Some(values) = proof.rows.get(&specimen.key) else { continue };
            // The values of a filter such as `date` are those of one row among the key's.
            let identified: Vec<_> = template.placeholders.iter().flat_map(|it| it.identified_names()).collect();
            let conditions: Vec<_> = template
                .names()
                .into_iter()
                .zip(values.iter().cloned())
                .filter(|(name, _)| identified.contains(name))
                .collect();
            for holds in
                evidence::compare(self.queries, self.catalogue, entry, &conditions, specimen, specimens).await?
            {
                *counts.entry(holds).or_default() += 1;
            }
            compared += 1;
        }
        let known: Vec<_> = with_compounds(&entry.words).into_iter().chain(guess.words.iter().cloned()).collect();
        let joined = key_words.windows(2).filter(|pair| known.contains(&pair.concat())).flatten();
        let is_known = |word: &&String| {
            is_filler(word)
                || known.contains(word)
                || self.prefixes.contains(*word)
                || joined.clone().any(|it| it == *word)
        };
        let strays: Vec<_> = key_words.iter().filter(|word| !is_known(word)).collect();
        let is_table_named = with_compounds(key_words).iter().any(|word| entry.names().contains(word));
        // A number may be a counter that is ahead of its column, and one value or two may agree by chance.
        let has_numbers = specimens.filled().any(|it| it.data.is_number());
        let is_sure = |holds: &Holds, count: usize| match holds {
            Holds::Rows => true,
            Holds::Numbers => strays.is_empty() || specimens.mostly_expire() && count == compared,
            Holds::ColumnAndMore => is_table_named && strays.is_empty(),
            Holds::Quote(_) if count > 2 && specimens.are_markup() => true,
            _ if !is_table_named => false,
            Holds::Count => {
                specimens.mostly_expire()
                    && strays.iter().any(|word| ["count", "total", "num"].contains(&word.as_str()))
            }
            Holds::Column(name) if has_numbers => {
                count == compared
                    && (specimens.mostly_expire() && words(name).iter().all(|it| key_words.contains(it))
                        || entry.table.primary_key().any(|it| same_column(&it.name, name)))
            }
            _ => count > 1 || strays.len() <= 1,
        };
        let holds = counts
            .into_iter()
            .filter(|(holds, count)| 2 * count > compared && is_sure(holds, *count))
            .max_by_key(|(_, count)| *count);
        let stray_words = strays.len() + usize::from(!is_table_named);
        Ok(Some(Finding { entry, guess, template, proof, holds, stray_words }))
    }

    /// The finding's own rule, and one for each table whose rows the values embed.
    async fn rules(&self, finding: &Finding<'_>, family: &Family, specimens: &Specimens) -> Result<Vec<Suggestion>> {
        let Finding { entry, guess, proof, holds, .. } = finding;
        let Some(draft) = self.sweepable(finding).await? else { return Ok(Vec::new()) };
        let kind = if specimens.lists_keys {
            "members"
        } else if guess.has_star {
            "match"
        } else {
            "key"
        };
        let held = match holds {
            Some((Holds::Rows | Holds::Numbers | Holds::ColumnAndMore, _)) => {
                "the cached values agree with them".into()
            }
            Some((Holds::Column(name), _)) => format!("the cached values hold their {name}"),
            Some((Holds::Quote(name), _)) => format!("the cached values have their {name} in them"),
            Some((Holds::Count, _)) => "the cached values count them".into(),
            None if specimens.mostly_expire() => "the key names the table".into(),
            None => "the key names the table. They have no TTL: make sure that they are cached data".to_owned(),
        };
        let evidence =
            format!("found a row for {} of {} tried, and {held}", proof.rows.len(), count(family.keys.len(), "key"));
        let mut rules = vec![Suggestion { table: self.table_name(&entry.name), rule: draft.rule(kind), evidence }];
        let records = || {
            specimens
                .filled()
                .flat_map(|specimen| &specimen.records)
                .filter(|record| !entry.is_like(record) || record.parent.is_some())
        };
        let columns: BTreeSet<_> = finding
            .template
            .names()
            .into_iter()
            .filter_map(|name| Some(quote_name(&entry.table.source(name)?.0.name)))
            .collect();
        for (column, parent, there) in &entry.indexes.references {
            let is_embedded =
                |parent: &&Entry| records().any(|record| parent.is_like(record) && !entry.is_like(record));
            let Some(parent) = self.catalogue.entry(parent).filter(is_embedded) else { continue };
            let mut rule = draft.rule(kind);
            if matches!(finding.template.names()[..], [only] if same_column(only, column)) && draft.lets.is_empty() {
                let own = finding.template.names()[0];
                rule[kind] = draft.text.replace(&format!("{{{own}"), &format!("{{{there}")).into();
            } else if !columns.is_empty() {
                let (columns, table) = (
                    Vec::from_iter(columns.iter().cloned()).join(", "),
                    crate::mysql::schema::quote_table(&entry.name),
                );
                rule["lookup"] = format!(
                    "SELECT DISTINCT {columns} FROM {table} WHERE {} = :{}",
                    quote_name(column),
                    quote_name(there)
                )
                .into();
            }
            let evidence = format!("the cached values embed the row that {}.{column} points to", entry.name.table);
            rules.push(Suggestion { table: self.table_name(&parent.name), rule, evidence });
        }
        Ok(rules)
    }

    /// The template with `|any` where its column has colons. `None` if a sweep would take sessions for its keys.
    async fn sweepable(&self, Finding { entry, guess, template, .. }: &Finding<'_>) -> Result<Option<Draft>> {
        let (mut draft, name) = (guess.draft.clone(), (&TablePattern::of(entry.name.clone()), &entry.name));
        for placeholder in template.placeholders.iter().filter(|it| it.stops_at_colon()) {
            let has_colons =
                async |mysql: &mut _| validate::has_colons(mysql, &entry.name, &entry.table, &placeholder.name).await;
            if self.queries.run("keys", has_colons).await? {
                let start = draft.text.find(&format!("{{{}", placeholder.name)).unwrap_or_default();
                draft.text.insert_str(start + draft.text[start..].find('}').unwrap_or_default(), "|any");
            }
        }
        let Some(template) = draft.template(guess.has_star) else { return Ok(None) };
        let shapes = template
            .placeholders
            .iter()
            .map(|it| BTreeSet::from_iter(shape_in(it, name, Some(&entry.table))))
            .collect();
        let pattern = Pattern::new(&template, &shapes, "", Arc::default());
        Ok((!self.data_keys.iter().any(|key| pattern.matches(key))).then_some(draft))
    }

    fn table_name(&self, name: &TableName) -> String {
        let quoted = |name: &str| if name.contains(['.', '`']) { quote_name(name) } else { name.into() };
        match &self.catalogue.database {
            Some(own) if *own == name.database => quoted(&name.table),
            _ => format!("{}.{}", quoted(&name.database), quoted(&name.table)),
        }
    }
}

impl Finding<'_> {
    fn columns(&self) -> String {
        let names: Vec<_> =
            self.template.names().iter().map(|name| format!("{}.{name}", self.entry.name.table)).collect();
        if names.is_empty() { self.entry.name.table.clone() } else { names.join(", ") }
    }
}
