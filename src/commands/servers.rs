//! What the commands that work on keys start from: both servers, the schema, and the rules that were asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::output::count;
use crate::cache::{Cache, topology};
use crate::config::Settings;
use crate::counters::Counters;
use crate::engine::JobReport;
use crate::error::{Error, Result, did_you_mean};
use crate::jobs::startup::{self, Tables};
use crate::jobs::{Context, validate};
use crate::model::TableName;
use crate::mysql::Connection;
use crate::mysql::schema::Schema;
use crate::rules::{KeyShapes, RuleId, Rules, TablePattern};

const MOST_RULES_NAMED: usize = 10;

/// Rules, each with one of its tables or with `None` for all of them.
pub type Chosen = BTreeSet<(RuleId, Option<TableName>)>;

pub struct Servers {
    pub context: Context,
    pub schema: Schema,
    pub shapes: KeyShapes,
    pub chosen: Chosen,
}

pub struct ChosenRules {
    pub schema: Schema,
    pub shapes: KeyShapes,
    pub chosen: Chosen,
}

impl ChosenRules {
    /// Chooses the rules on `tables`, or all. It refuses those that the daemon would refuse.
    pub async fn read(
        settings: &Settings,
        mut mysql: Connection,
        cache: Option<&Cache>,
        tables: &[String],
    ) -> Result<Self> {
        let read = async {
            let Tables { schema, mut shapes, .. } = Tables::read(settings, &mut mysql).await?;
            let chosen = choose(settings, &schema, tables)?;
            let mut new: Vec<_> = chosen.iter().map(|(id, _)| *id).collect();
            if let Some(cache) = cache {
                let resume = startup::read_checkpoint(settings, cache).await?;
                resume.add_shapes_to(&mut shapes);
                let unvalidated = resume.unvalidated();
                new.retain(|id| unvalidated.binary_search(id).is_ok());
            }
            Error::unless_empty(validate::rule_problems(settings, &mut mysql, &schema, &new).await?)?;
            Ok(Self { schema, shapes, chosen })
        };
        let result = read.await;
        mysql.close().await;
        result
    }
}

impl Servers {
    pub async fn connect(settings: Settings, tables: &[String], to_write: bool) -> Result<Self> {
        let (mysql, cache) = tokio::try_join!(
            Connection::open(&settings.mysql),
            topology::connect(&settings.redis, to_write && !settings.dry_run)
        )?;
        let ChosenRules { schema, shapes, chosen } = ChosenRules::read(&settings, mysql, Some(&cache), tables).await?;
        Ok(Self { context: Context::new(Rc::new(settings), cache, Counters::default()), schema, shapes, chosen })
    }

    pub fn ids(&self) -> BTreeSet<RuleId> {
        self.chosen.iter().map(|(id, _)| *id).collect()
    }
}

/// For the commands that work without Redis, as in an application's CI.
pub fn note_without_redis(settings: &Settings, error: &Error) {
    match settings.redis.database() {
        Ok(_) => note!("Cannot tell which keys are cached. {error}"),
        Err(_) => note!("UNSTALE_REDIS_URL is not set, so the cached keys are not looked at."),
    }
}

/// The daemon makes up later for deletes that did not land. A command has no later, so it fails.
pub fn demand_done(context: &Context, report: &JobReport) -> Result<()> {
    context.cache.demand_whole()?;
    if !report.refused.is_empty() {
        let named = report.refused.keys().take(MOST_RULES_NAMED).map(|id| context.settings.rules[*id].to_string());
        return Err(Error::Redis(format!(
            "it refused {}, whose keys are still cached: {}. `unstale check` shows how to fix that",
            count(report.refused.len(), "rule"),
            named.collect::<Vec<_>>().join(", ")
        )));
    }
    if !report.missed.is_empty() {
        let problem = "slots were moving, so keys may have been missed. Sweep again after the resharding";
        return Err(Error::Redis(problem.into()));
    }
    Ok(())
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
