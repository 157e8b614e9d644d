//! The steps that the daemon and the commands all take before they work on keys.

use std::sync::Arc;

use super::{TIME_LIMIT, lookup};
use crate::cache::{Cache, CheckpointStore};
use crate::config::Settings;
use crate::engine::Resume;
use crate::error::Result;
use crate::mysql::schema::Schema;
use crate::mysql::{Connection, results};
use crate::plan::{Planner, RuleFit};
use crate::rules::KeyShapes;

/// What the stored checkpoints say of the rules. It changes nothing.
pub async fn read_checkpoint(settings: &Settings, cache: &Cache) -> Result<Resume> {
    let nodes = CheckpointStore::new(&settings.name, &settings.rules).load(cache, false).await?;
    Ok(Resume::new(&settings.rules, &nodes))
}

/// The rules' tables, as MySQL describes them now.
pub struct Tables {
    pub schema: Schema,
    pub fit: RuleFit,
    /// Those of `fit`, and those that lookups return.
    pub shapes: KeyShapes,
}

impl Tables {
    pub async fn read(settings: &Settings, mysql: &mut Connection) -> Result<Self> {
        Self::of(settings, Schema::load(mysql, &settings.rules).await?).await
    }

    pub async fn of(settings: &Settings, schema: Schema) -> Result<Self> {
        let rules = &settings.rules;
        let fit = RuleFit::of(rules, &schema);
        let mut shapes = fit.shapes.clone();
        if rules.iter().any(|rule| rule.lookup.is_some()) {
            let mut session = Connection::read_only(&settings.mysql, TIME_LIMIT).await?;
            for (id, rule) in rules.iter().enumerate() {
                // One that no longer works keeps the shapes that the checkpoint has for it.
                if let Some(query) = &rule.lookup
                    && let Ok(columns) = results::describe(&mut session, &query.sql).await
                {
                    shapes.add_to_rule(id, &lookup::shapes(rule, &columns));
                }
            }
            session.close().await;
        }
        Ok(Self { schema, fit, shapes })
    }
}

/// A planner that goes on from the checkpoint's tables, if `is_same_log`, so that unlogged DDL since then shows.
pub fn planner(settings: &Settings, schema: Schema, mysql: &Connection, resume: &Resume, is_same_log: bool) -> Planner {
    let mut planner = Planner::new(Arc::clone(&settings.rules), schema, mysql.server.mariadb);
    if is_same_log && let Some(stored) = &resume.signatures {
        planner.recall_signatures(stored.clone(), &resume.new);
    }
    planner
}
