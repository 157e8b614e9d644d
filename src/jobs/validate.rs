//! Holds rules against the real schema before they are accepted. Each problem comes with its remedy.

use std::collections::{BTreeMap, BTreeSet};

use super::TIME_LIMIT;
use crate::config::Settings;
use crate::error::{MOST_PROBLEMS_SHOWN, Result, did_you_mean};
use crate::model::{Shape, TableName};
use crate::mysql::schema::{ColumnType, Schema, Table, listing, quote_table};
use crate::mysql::{Connection, ResultColumn, results};
use crate::rules::{Condition, Filter, Placeholder, Query, Rule, RuleId, Rules};
use crate::sql::quote_name;

/// Rows of a table that are searched for a `:`.
const SAMPLE: usize = 5000;
/// Tables that one query samples.
const SAMPLES_AT_ONCE: usize = 100;
/// Tables whose privileges are tried one by one.
const TRIED: usize = 200;

/// The problems of the rules `ids`.
pub async fn rule_problems(
    settings: &Settings,
    mysql: &mut Connection,
    schema: &Schema,
    ids: &[RuleId],
) -> Result<Vec<String>> {
    let (rules, ids): (_, BTreeSet<_>) = (&settings.rules, ids.iter().copied().collect());
    let (mut problems, mut samples, mut unmatched) = (BTreeSet::new(), Vec::new(), ids.clone());
    for (name, table) in schema.tables() {
        for id in rules.on(name, schema.case).into_iter().filter(|id| ids.contains(id)) {
            unmatched.remove(&id);
            let rule = &rules[id];
            problems.extend(
                column_problems(rule, name, table).into_iter().map(|problem| format!("the rule {rule}: {problem}")),
            );
            if !rule.key.has_star() && rule.key.to_string().ends_with('*') {
                tracing::warn!(%rule, "its * is a plain character of the key. For any text there, use \"match\"");
            }
            let is_text = |it: &&Placeholder| {
                it.stops_at_colon() && table.column(&it.name).is_some_and(|column| column.kind.is_free_text())
            };
            samples.extend(
                rule.key
                    .placeholders
                    .iter()
                    .filter(|_| rule.lookup.is_none())
                    .filter(is_text)
                    .map(|it| (rule, name, &it.name)),
            );
        }
    }
    let (exact, wildcards): (Vec<_>, Vec<_>) =
        unmatched.into_iter().map(|id| &rules[id]).partition(|rule| rule.table.exact().is_some());
    for rule in wildcards.into_iter().take(MOST_PROBLEMS_SHOWN) {
        tracing::warn!(%rule, "no table matches the rule yet");
    }
    for rule in exact {
        let name = &rule.table.0;
        // Looking for the nearest name is slow, and a long list of problems has one cause.
        let near = if problems.len() < MOST_PROBLEMS_SHOWN {
            listing::tables_near(mysql, &[&rule.table]).await?
        } else {
            BTreeSet::new()
        };
        let known = near.iter().map(|table| &table.table);
        let hint = Some(did_you_mean(&name.table, known)).filter(|hint| !hint.is_empty()).unwrap_or(".".into());
        problems.insert(format!(
            "the rule {rule}: there is no table {name}{hint} A view has no rows in the log. If it is there, {}",
            grant(settings, name)
        ));
    }
    let hidden = if ids.is_empty() { Vec::new() } else { hidden_tables(mysql, schema).await? };
    for table in &hidden {
        problems.insert(format!(
            "the account cannot see all of {table}, so cascades from or into it would be missed; {}",
            grant(settings, table)
        ));
    }
    let blind = blind_spots(rules, schema, |id| ids.contains(&id));
    problems.extend(blind.into_iter().filter(|(table, _)| !hidden.contains(table)).map(|(_, problem)| problem));
    for some in samples.chunks(SAMPLES_AT_ONCE) {
        problems.extend(colon_problems(mysql, some).await?);
    }
    let queried: Vec<_> =
        ids.iter().map(|id| &rules[*id]).filter(|rule| rule.lookup.is_some() || rule.value.is_some()).collect();
    if !queried.is_empty() {
        let mut session = Connection::read_only(&settings.mysql, TIME_LIMIT).await?;
        for rule in queried {
            problems.extend(
                query_problems(&mut session, rule)
                    .await?
                    .into_iter()
                    .map(|problem| format!("the rule {rule}: {problem}")),
            );
        }
        session.close().await;
    }
    Ok(problems.into_iter().collect())
}

/// A problem for each table whose rows can change unseen, and that one of the `wanted` rules depends on.
pub fn blind_spots(rules: &Rules, schema: &Schema, wanted: impl Fn(RuleId) -> bool) -> BTreeMap<TableName, String> {
    let mut problems = BTreeMap::new();
    for (name, _) in schema.tables() {
        let Some((table, blind_spot)) = schema.blind_spot(name) else { continue };
        if rules.on(name, schema.case).into_iter().any(&wanted) {
            let reach = if table == name { String::new() } else { format!(", whose changes reach {name},") };
            problems.insert(table.clone(), format!("the table {table}{reach} {blind_spot}"));
        }
    }
    problems
}

/// Parents without a grant, and tables with grants only on columns, which hide their foreign keys.
async fn hidden_tables(mysql: &mut Connection, schema: &Schema) -> Result<Vec<TableName>> {
    let listed = listing::rows_if_there(
        mysql,
        "SELECT DISTINCT TABLE_SCHEMA, TABLE_NAME FROM information_schema.COLUMN_PRIVILEGES",
    )
    .await?;
    let listed = listed.into_iter().map(|(database, table): (String, String)| TableName::new(database, table));
    // That list leaves out the grants of roles, so tables are also tried as far as that is quick.
    let tried = schema
        .tables()
        .map(|(name, _)| name)
        .take(TRIED)
        .chain(schema.parents().filter(|it| schema.table(it).is_none()));
    let tables: BTreeSet<_> = listed.filter(|table| schema.table(table).is_some()).chain(tried.cloned()).collect();
    listing::hidden(mysql, &Vec::from_iter(&tables)).await
}

fn grant(settings: &Settings, table: &TableName) -> String {
    format!("run: GRANT SELECT ON {}.* TO '{}'", quote_name(&table.database), settings.mysql.user)
}

fn column_problems(rule: &Rule, name: &TableName, table: &Table) -> Vec<String> {
    let inputs: Vec<_> = rule.inputs().into_iter().filter(|input| !input.starts_with('@')).collect();
    let spelled: Vec<_> = inputs.iter().copied().chain(rule.when.iter().map(|when| when.column.as_str())).collect();
    let problem = |column: &str| match table.column(column).map(|column| &column.kind) {
        None => Some(format!("{name} has no column {column}{}", did_you_mean(column, table.column_names()))),
        Some(ColumnType::Unspellable(kind)) if spelled.contains(&column) => Some(format!(
            "{name}.{column} is {kind}, which has no one spelling. Use another column, or a generated one"
        )),
        Some(ColumnType::Binary(None | Some(16))) => None,
        Some(_) => {
            let is_uuid = |it: &Placeholder| {
                it.name == column && it.filters.first() == Some(&Filter::Uuid) && rule.lookup.is_none()
            };
            rule.placeholders()
                .any(is_uuid)
                .then(|| format!("|uuid is for 16 raw bytes, which {name}.{column} is not. Remove the filter"))
        }
    };
    let impossible = |when: &Condition| {
        let shape = table.column(&when.column)?.kind.shape()?;
        let can_hold = |value: &String| match &shape {
            Shape::OneOf(labels) => labels.iter().any(|label| label.to_lowercase() == value.trim_end().to_lowercase()),
            Shape::Integer | Shape::Decimal => value.trim_end().parse::<f64>().is_ok(),
            _ => true,
        };
        let value = when.values.iter().flatten().find(|value| !can_hold(value))?;
        Some(format!(
            "{name}.{} can never be \"{value}\". In \"when\", write values as SELECT prints them",
            when.column
        ))
    };
    inputs
        .iter()
        .copied()
        .chain(rule.watched())
        .filter_map(problem)
        .chain(rule.when.iter().filter_map(impossible))
        .collect()
}

async fn colon_problems(mysql: &mut Connection, samples: &[(&Rule, &TableName, &String)]) -> Result<Vec<String>> {
    let query = |(index, (_, table, column)): (usize, &(&Rule, &TableName, &String))| {
        let sample =
            format!("SELECT LEFT({}, 1000) AS v FROM {} LIMIT {SAMPLE}", quote_name(column), quote_table(table));
        format!("(SELECT {index} FROM ({sample}) AS sample WHERE INSTR(v, ':') LIMIT 1)")
    };
    let sql = samples.iter().enumerate().map(query).collect::<Vec<_>>().join(" UNION ALL ");
    let problem = |(rule, table, column): &(&Rule, &TableName, &String)| {
        format!(
            "the rule {rule}: {table}.{column} has values with a colon, where a sweep takes a placeholder to end. \
             Write {{{column}|any}}, if no other keys share the rule's prefix"
        )
    };
    Ok(listing::rows_if_there::<usize>(mysql, &sql)
        .await?
        .into_iter()
        .filter_map(|index| samples.get(index))
        .map(problem)
        .collect())
}

async fn query_problems(session: &mut Connection, rule: &Rule) -> Result<Vec<String>> {
    let columns =
        |names: Vec<&'_ str>| names.into_iter().filter(|name| !name.starts_with('@')).map(String::from).collect();
    let of_key = rule.key.placeholders.iter().map(|placeholder| placeholder.name.as_str()).collect();
    let queries: [(_, &Option<Query>, Vec<String>); 3] = [
        ("lookup", &rule.lookup, columns(rule.names())),
        ("warm", &rule.warm, columns(of_key)),
        ("value", &rule.value, Vec::new()),
    ];
    let mut problems = Vec::new();
    for (member, query, wanted) in queries {
        let Some(query) = query else { continue };
        match results::describe(session, &query.sql).await {
            Ok(returned) if member == "value" && returned.len() != 1 => {
                problems.push("\"value\" must return one column".into())
            }
            Ok(returned) => {
                let missing = wanted.iter().filter(|name| ResultColumn::position(&returned, name).is_none());
                problems.extend(
                    missing.map(|name| format!("\"{member}\" returns no column {name}. Select it, with AS if need be")),
                );
            }
            Err(error) if error.mysql_code().is_some() => {
                problems.push(format!("\"{member}\" must be mended. {error}"))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(problems)
}
