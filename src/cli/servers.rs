//! What the commands that work on keys start from: both servers, the schema, and the rules that were asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cache::{Cache, Checkpoint};
use crate::config::Settings;
use crate::daemon::{Resume, vet};
use crate::error::{Error, Result, did_you_mean};
use crate::invalidate::Invalidator;
use crate::mysql::Connection;
use crate::mysql::schema::Schema;
use crate::plan::Survey;
use crate::rules::{RuleId, Rules, TableName, TablePattern};

/// Rules, each with one of its tables or with `None` for all of them.
pub type Chosen = BTreeSet<(RuleId, Option<TableName>)>;

pub struct Servers {
    pub invalidator: Invalidator,
    pub schema: Schema,
    pub chosen: Chosen,
}

impl Servers {
    /// Chooses the rules on `tables`, or all. It refuses those that the daemon would refuse.
    pub async fn connect(settings: Settings, tables: &[String], to_write: bool) -> Result<Self> {
        let (mut mysql, cache) = tokio::try_join!(
            Connection::open(&settings.mysql),
            Cache::connect(&settings.redis, to_write && !settings.dry_run)
        )?;
        let schema = Schema::load(&mut mysql, &settings.rules).await?;
        let mut survey = vet::survey(&settings, &schema).await?;
        let new = recall(&settings, &cache, &mut survey).await?;
        let vetted = async {
            let chosen = choose(&settings, &schema, tables)?;
            let ids: Vec<_> = chosen.iter().map(|(id, _)| *id).filter(|id| new.binary_search(id).is_ok()).collect();
            let problems = vet::rule_problems(&settings, &mut mysql, &schema, &ids).await?;
            Error::unless_empty(problems).map(|()| chosen)
        };
        let chosen = vetted.await;
        mysql.close().await;
        Ok(Self { chosen: chosen?, schema, invalidator: Invalidator::new(Arc::new(settings), Arc::new(cache), survey) })
    }

    pub fn ids(&self) -> BTreeSet<RuleId> {
        self.chosen.iter().map(|(id, _)| *id).collect()
    }
}

/// Adds the shapes that keys had before a change of type, and returns the rules that no daemon has accepted yet.
pub async fn recall(settings: &Settings, cache: &Cache, survey: &mut Survey) -> Result<Vec<RuleId>> {
    let records = Checkpoint::new(&settings.name, &settings.rules.fingerprint()).load(cache, false).await?;
    let resume = Resume::new(&settings.rules, &records);
    resume.shapes.iter().for_each(|(id, shapes)| survey.remember(*id, shapes));
    Ok(resume.new)
}

/// The tables of each rule, in order.
pub fn tables_by_rule(rules: &Rules, schema: &Schema) -> Vec<Vec<TableName>> {
    let mut tables = vec![Vec::new(); rules.len()];
    for name in schema.tables().map(|(name, _)| name).collect::<BTreeSet<_>>() {
        rules.on(name, schema.case).into_iter().for_each(|id| tables[id].push(name.clone()));
    }
    tables
}

fn choose(settings: &Settings, schema: &Schema, tables: &[String]) -> Result<Chosen> {
    let (rules, database) = (&settings.rules, settings.mysql.database.as_deref());
    let mut chosen: Chosen = rules.ids().filter(|_| tables.is_empty()).map(|id| (id, None)).collect();
    for text in tables {
        let pattern = TablePattern::parse(text, database).map_err(Error::Settings)?;
        // A table that is gone may still have keys.
        let names: Vec<_> = match pattern.exact() {
            Some(name) => vec![schema.case.fold(name.clone())],
            None => {
                schema.tables().map(|(name, _)| name).filter(|it| pattern.matches(it, schema.case)).cloned().collect()
            }
        };
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for name in names {
            rules
                .on(&name, schema.case)
                .into_iter()
                .for_each(|id| found.entry(id).or_default().push(Some(name.clone())));
        }
        if pattern.exact().is_none() {
            found.extend(rules.ids().filter(|id| rules[*id].table == pattern).map(|id| (id, vec![None])));
        }
        if found.is_empty() {
            let hint = did_you_mean(&pattern.to_string(), rules.iter().map(|rule| rule.table.to_string()));
            return Err(Error::Settings(format!("no rule is on the table {pattern}{hint}")));
        }
        chosen.extend(found.into_iter().flat_map(|(id, names)| names.into_iter().map(move |name| (id, name))));
    }
    Ok(chosen)
}
