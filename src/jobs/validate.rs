//! Holds rules against the real schema before they are accepted. Each problem comes with its remedy.

use std::collections::{BTreeMap, BTreeSet};

use super::TIME_LIMIT;
use crate::config::Settings;
use crate::error::{MOST_PROBLEMS_SHOWN, Result, did_you_mean};
use crate::model::{Shape, TableName, readings};
use crate::mysql::schema::{Column, ColumnType, Schema, Table, listing, quote_table};
use crate::mysql::{Connection, ResultColumn, results};
use crate::rules::{Condition, Filter, Placeholder, Query, Rule, RuleId, Rules, TablePattern};
use crate::sql::quote_name;

/// Rows of a table that are searched for a `:`.
const SAMPLE: usize = 5000;
/// The same for a JSON member, whose whole documents must be fetched.
const MEMBER_SAMPLE: usize = 500;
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
    let mut members = Vec::new();
    for (name, table) in schema.tables() {
        for id in rules.on(name, schema.case).into_iter().filter(|id| ids.contains(id)) {
            unmatched.remove(&id);
            let rule = &rules[id];
            problems.extend(
                column_problems(rule, name, table).into_iter().map(|problem| format!("the rule {rule}: {problem}")),
            );
            if !rule.key.has_star() && rule.key.to_string().ends_with('*') {
                tracing::warn!(%rule, "in \"key\", * is a literal character. For a wildcard, use \"match\"");
            }
            let plain = rule.key.placeholders.iter().filter(|it| rule.lookup.is_none() && it.stops_at_colon());
            for placeholder in plain {
                match table.source(&placeholder.name) {
                    Some((_, Some(_))) => members.push(((rule, name, &placeholder.name), table)),
                    Some((column, None)) if column.kind.is_free_text() => samples.push((rule, name, &placeholder.name)),
                    _ => {}
                }
            }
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
            "the rule {rule}: there is no table {name}{hint} A view has no rows in the binlog. If it is there, {}",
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
        let columns: Vec<_> = some.iter().map(|(_, table, column)| (*table, column.as_str())).collect();
        problems
            .extend(with_colons(mysql, &columns).await?.into_iter().filter_map(|it| some.get(it)).map(colon_problem));
    }
    for (member @ (_, name, column), table) in members.iter().take(SAMPLES_AT_ONCE) {
        problems.extend(has_colons(mysql, name, table, column).await?.then(|| colon_problem(member)));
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
    let problem = |column: &str| match table.source(column) {
        None => Some(match readings(column).find_map(|(front, _)| table.column(front)) {
            Some(front) => format!(
                "{name}.{} is neither JSON nor text, so it has no members. Remove the dot and what follows",
                front.name
            ),
            None => format!("{name} has no column {column}{}", did_you_mean(column, table.column_names())),
        }),
        Some((Column { kind: ColumnType::Unspellable(kind), .. }, None)) if spelled.contains(&column) => {
            let member = if &**kind == "JSON" { format!("a member such as {column}.brand, ") } else { String::new() };
            Some(format!(
                "{name}.{column} is {kind}, which has no single text form to put in a key. Use {member}another column, or a generated one"
            ))
        }
        _ => None,
    };
    let of_columns = rule.placeholders().filter(|_| rule.lookup.is_none()).flat_map(Placeholder::with_inner);
    let unreadable = of_columns.filter_map(|placeholder| filter_problem(placeholder, name, table));
    let impossible = |when: &Condition| {
        let shape = table.shape_of(&when.column)?;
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
        .chain(unreadable)
        .collect()
}

/// If its first filter can read no value of its column.
fn filter_problem(placeholder: &Placeholder, name: &TableName, table: &Table) -> Option<String> {
    let shape = table.shape_of(&placeholder.name).filter(|shape| *shape != Shape::Text)?;
    let (filter, input, can_read) = match placeholder.filters.first()? {
        Filter::Uuid => ("uuid", "16 raw bytes or 32 hex digits", matches!(shape, Shape::Bytes(16 | 32) | Shape::Uuid)),
        Filter::Date(_) => {
            ("date", "a date or Unix seconds", matches!(shape, Shape::Date | Shape::DateTime | Shape::Integer))
        }
        Filter::Mod(_) => ("mod", "a whole number", matches!(shape, Shape::Integer | Shape::Year)),
        Filter::Div(_) => ("div", "a number", matches!(shape, Shape::Integer | Shape::Year | Shape::Decimal)),
        _ => return None,
    };
    (!can_read)
        .then(|| format!("|{filter} is for {input}, which {name}.{} is not. Remove the filter", placeholder.name))
}

/// A rule, one of its tables, and a column or a member of that.
type Sampled<'a> = (&'a Rule, &'a TableName, &'a String);

fn colon_problem((rule, table, column): &Sampled) -> String {
    format!(
        "the rule {rule}: {table}.{column} has values with a colon, which a sweep would read as the end of the value. \
         Write {{{column}|any}}, if no other keys share the rule's prefix"
    )
}

/// Whether the first rows have a `:` in this column or member.
pub async fn has_colons(mysql: &mut Connection, name: &TableName, table: &Table, column: &str) -> Result<bool> {
    match table.source(column) {
        Some((_, Some(_))) => {
            let (table, tail) = ((&TablePattern::of(name.clone()), name), format!("LIMIT {MEMBER_SAMPLE}"));
            match async { results::select_from(mysql, table, &[column], &tail, &[]).await?.all().await }.await {
                // What is wrong with the table or its grants is reported elsewhere.
                Err(error) if error.mysql_code().is_some() => Ok(false),
                rows => Ok(rows?.iter().flatten().any(|value| value.bytes.contains(&b':'))),
            }
        }
        Some((it, None)) if it.kind.is_free_text() => Ok(!with_colons(mysql, &[(name, column)]).await?.is_empty()),
        _ => Ok(false),
    }
}

/// The places of those columns whose first rows have a `:`.
async fn with_colons(mysql: &mut Connection, columns: &[(&TableName, &str)]) -> Result<Vec<usize>> {
    let query = |(index, (table, column)): (usize, &(&TableName, &str))| {
        let sample =
            format!("SELECT LEFT({}, 1000) AS v FROM {} LIMIT {SAMPLE}", quote_name(column), quote_table(table));
        format!("(SELECT {index} FROM ({sample}) AS sample WHERE INSTR(v, ':') LIMIT 1)")
    };
    listing::rows_if_there(mysql, &columns.iter().enumerate().map(query).collect::<Vec<_>>().join(" UNION ALL ")).await
}

async fn query_problems(session: &mut Connection, rule: &Rule) -> Result<Vec<String>> {
    let columns =
        |names: Vec<&'_ str>| names.into_iter().filter(|name| !name.starts_with('@')).map(String::from).collect();
    let queries: [(_, &Option<Query>, Vec<String>); 3] = [
        ("lookup", &rule.lookup, columns(rule.names())),
        ("warm", &rule.warm, columns(rule.key.names())),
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
                let missing = wanted.iter().filter(|name| {
                    readings(name).all(|(column, _)| ResultColumn::position(&returned, column).is_none())
                });
                problems.extend(
                    missing.map(|name| format!("\"{member}\" returns no column {name}. Select it, with AS if need be")),
                );
            }
            Err(error) if error.mysql_code().is_some() => problems.push(format!("\"{member}\" is not valid. {error}")),
            Err(error) => return Err(error),
        }
    }
    Ok(problems)
}
