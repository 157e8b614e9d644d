//! Tells "has the shape" from "a row gives it". A rule whose keys no row gives can never delete anything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Report;
use crate::cache::{Cache, inspect};
use crate::commands::compare;
use crate::commands::output::{Progress, count};
use crate::commands::proof::{Draft, KeysOf, MOST_ROWS, Proof};
use crate::commands::row;
use crate::commands::sample::Fitting;
use crate::commands::servers::tables_by_rule;
use crate::config::Settings;
use crate::counters::Counters;
use crate::error::Result;
use crate::jobs::QueryPool;
use crate::model::printable;
use crate::mysql::schema::Schema;
use crate::rules::RuleId;

/// Fewer keys without a row may be left over from deleted rows.
const MANY: usize = 10;
/// Rules that have not been tried by then are left out.
const LONGEST: Duration = Duration::from_secs(20);
const LARGEST_VALUE: usize = 4096;

/// Returns the keys that a row gives, or may give through a lookup.
pub async fn check(
    settings: &Settings,
    cache: &Cache,
    schema: &Schema,
    fitting: &BTreeMap<RuleId, Fitting>,
    report: &mut Report,
) -> Result<BTreeSet<Vec<u8>>> {
    let (rules, queries) = (&settings.rules, QueryPool::new(settings.mysql.clone(), Counters::default()));
    let (tables, deadline) = (tables_by_rule(rules, schema), Instant::now() + LONGEST);
    let progress = Progress::new("looking for rows", Some(fitting.len() as u64));
    let (mut given, mut unproven) = (BTreeSet::new(), Vec::new());
    for (done, (id, Fitting { keys, .. })) in (0..).zip(fitting) {
        let rule = &rules[*id];
        let all = tables[*id].iter().filter_map(|name| {
            let table = schema.table(name)?;
            let is_sound = rule.key.names().iter().all(|it| it.starts_with('@') || table.shape_of(it).is_some());
            is_sound.then_some(KeysOf { template: &rule.key, name: (&rule.table, name), table })
        });
        let all: Vec<_> = all.filter(|it| !it.cut(keys).1.is_empty()).collect();
        if rule.lookup.is_some() || !rule.key.placeholders.iter().any(|it| it.is_column()) {
            given.extend(keys.iter().cloned());
        } else if !all.is_empty() && Instant::now() < deadline {
            // What is wrong with MySQL has been reported.
            let Ok(proof) = prove(&queries, &all, keys, deadline).await else { break };
            (report.rules[*id].tried_keys, report.rules[*id].keys_with_row) = (keys.len(), proof.rows.len());
            if proof.rows.is_empty() {
                unproven.push((rule, keys, all[0], proof.is_sure));
            }
            given.extend(proof.rows.into_keys());
        }
        progress.show(done, || count(done, "rule"));
    }
    for (rule, keys, first, is_sure) in unproven {
        let fits = format!("it fits keys such as {:.200}", printable(&keys[0]));
        if let Some(remedy) = better_template(&queries, first, keys, deadline).await {
            report.rule_problem(
                "wrong templates",
                rule,
                format!("{fits}, but no row maps to any of them. Rows do map to them with {remedy}"),
            );
        } else if keys.iter().any(|key| given.contains(key)) {
            // Another table's rule has shown the keys to be right, and this table has no rows for them yet.
        } else if !is_sure {
            let why = format!(
                "none of the newest {} maps to any of them, and the table is too large to be sure",
                count(MOST_ROWS, "row")
            );
            report.rule_warning("unproven rules", rule, format!("{fits}, but {why}. Try a row with `unstale explain`"));
        } else {
            let message = format!(
                "{fits}, but no row maps to any of them, so it deletes none. Compare them with `unstale explain`"
            );
            match with_content(cache, keys, MANY).await?.len() {
                0 => {}
                MANY.. if has_rows(&queries, first).await => report.rule_problem("rules without rows", rule, message),
                _ => report.rule_warning("rules without rows", rule, message),
            }
        }
    }
    Ok(given)
}

async fn prove(queries: &QueryPool, tables: &[KeysOf<'_>], keys: &[Vec<u8>], deadline: Instant) -> Result<Proof> {
    let mut all = Proof { is_sure: true, ..Proof::default() };
    for table in tables {
        if all.rows.len() == keys.len() || Instant::now() > deadline {
            return Ok(Proof { is_sure: false, ..all });
        }
        let proof = table.prove(queries, keys, MOST_ROWS).await?;
        all.rows.extend(proof.rows);
        all.is_sure &= proof.is_sure;
    }
    Ok(all)
}

/// The same template with one placeholder spelled in another usual way, if rows then give the keys.
async fn better_template(queries: &QueryPool, own: KeysOf<'_>, keys: &[Vec<u8>], deadline: Instant) -> Option<String> {
    let (text, (_, cuts)) = (own.template.to_string(), own.cut(keys));
    for (index, placeholder) in own.template.placeholders.iter().enumerate() {
        let start =
            text.find(&format!("{{{}}}", placeholder.name)).or_else(|| text.find(&format!("{{{}|", placeholder.name)));
        let (Some(start), Some(shape)) = (start, own.table.shape_of(&placeholder.name)) else { continue };
        let end = start + text[start..].find('}')?;
        let parts: Vec<_> = cuts.keys().map(|parts| &parts[index][..]).collect();
        for mut draft in Draft::spellings(&placeholder.name, &shape, &parts) {
            draft.text = [&text[..start], &draft.text, &text[end + 1..]].concat();
            let Some(template) = draft.template(own.template.has_star()).filter(|_| Instant::now() < deadline) else {
                continue;
            };
            if !(KeysOf { template: &template, ..own }).prove(queries, keys, MOST_ROWS / 10).await.ok()?.rows.is_empty()
            {
                let lets = draft.rule("key").get("let").map(|lets| format!(" and \"let\": {lets}"));
                return Some(format!("\"{}\"{}", draft.text, lets.unwrap_or_default()));
            }
        }
    }
    None
}

/// The first of these keys that hold more than an empty list, or a note that there is no row.
pub async fn with_content<'k>(
    cache: &Cache,
    keys: impl IntoIterator<Item = &'k Vec<u8>>,
    most: usize,
) -> Result<Vec<&'k Vec<u8>>> {
    let mut found = Vec::new();
    for key in keys {
        let is_empty =
            inspect::small_content(cache, key, LARGEST_VALUE).await?.is_some_and(|it| compare::is_empty(&it));
        found.extend((!is_empty).then_some(key));
        if found.len() == most {
            break;
        }
    }
    Ok(found)
}

async fn has_rows(queries: &QueryPool, table: KeysOf<'_>) -> bool {
    let rows = queries.run("proof", async |mysql| row::select(mysql, table.name, &[], "LIMIT 1", &[]).await).await;
    rows.is_ok_and(|rows| !rows.is_empty())
}
