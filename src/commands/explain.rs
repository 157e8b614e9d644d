//! `unstale explain`: what a change to one row would do, rule by rule.

use std::time::Duration;

use super::output::count;
use super::row::{RowKey, work_for};
use super::sample::{Limits, Sample};
use super::servers::Servers;
use crate::cache::bloom::{self, Answer};
use crate::cache::{Content, inspect};
use crate::config::Settings;
use crate::error::{Error, Result, did_you_mean};
use crate::jobs::Context;
use crate::model::{Form, Shape, TableName, Value, printable, same_column};
use crate::mysql::schema::{Column, ColumnType, Table};
use crate::plan::Work;
use crate::rules::{KeyShapes, Rule, RuleId};

const MOST_SHOWN: usize = 50;
const SCAN: Limits = Limits { kept: MOST_SHOWN, looked_at: 5_000_000, time: Duration::from_secs(30), is_census: false };

pub async fn run(settings: Settings, table: String, assignments: &[String]) -> Result<()> {
    if table.contains('*') {
        return Err(Error::Settings(format!("a row is in one table. Name one that {table} stands for")));
    }
    let Servers { context, schema, shapes, chosen } =
        Servers::connect(settings, std::slice::from_ref(&table), false).await?;
    let name = chosen.first().and_then(|(_, name)| name.as_ref());
    let Some((name, columns)) = name.and_then(|name| Some((name, schema.table(name)?))) else {
        let hint = did_you_mean(&table, schema.tables().map(|(name, _)| &name.table));
        return Err(Error::Settings(format!("there is no table {table}{hint}")));
    };
    let row = assignments.iter().map(|text| assignment(text, name, columns)).collect::<Result<Vec<_>, _>>();
    let row = row.map_err(Error::Settings)?;
    let value = |input: &str| {
        let given = || row.iter().rfind(|(column, _)| same_column(column, input)).map(|(_, value)| value.clone());
        name.value_of(input).or_else(given).unwrap_or_default()
    };

    let mut explained = 0;
    for (id, _) in &chosen {
        let rule = &context.settings.rules[*id];
        say!("{rule}: {}", effect(rule));
        let mut missing = rule.inputs();
        missing.retain(|input| value(input).form == Form::Unknown);
        missing.sort_unstable();
        missing.dedup();
        if !missing.is_empty() {
            say!("  needs {}", missing.iter().map(|input| format!("{input}=…")).collect::<Vec<_>>().join(" "));
            continue;
        }
        explained += 1;
        if let Some(unmet) = rule.when.iter().find(|when| !when.holds(&value(&when.column))) {
            say!("  no key: {} does not meet the rule's \"when\"", unmet.column);
            continue;
        }
        let inputs: Vec<_> = rule.inputs().into_iter().map(value).collect();
        let work = context.queries.run("lookup", async |mysql| work_for(mysql, *id, rule, &inputs).await).await;
        match work {
            Ok(work) => show(&context, &shapes, *id, &work).await?,
            Err(error) if rule.lookup.is_some() => say!("  every key of the rule, by a sweep, since {error}"),
            Err(error) => return Err(error),
        }
    }
    if explained == 0 {
        return Err(Error::Settings("each rule needs a column that was not given. Add it as column=value".into()));
    }
    Ok(())
}

fn assignment(text: &str, name: &TableName, table: &Table) -> Result<(Box<str>, Value), String> {
    let (column, value) = text.split_once('=').ok_or(format!("\"{text}\" gives no value. Write column=value"))?;
    let unknown = || format!("{name} has no column {column}{}", did_you_mean(column, table.column_names()));
    let column = table.column(column).ok_or_else(unknown)?;
    Ok((column.name.clone(), spell(value, column)?))
}

fn spell(text: &str, column: &Column) -> Result<Value, String> {
    let fault = |form: &str| format!("\"{text}\" is no value of {}. Write {form}", column.name);
    match (&column.kind, column.kind.shape()) {
        _ if text == "NULL" => Ok(Value::NULL),
        (_, Some(Shape::Integer)) => {
            text.parse::<i128>().map(|number| Value::integer(number.to_string())).map_err(|_| fault("a whole number"))
        }
        (ColumnType::Binary(length), _) => {
            let digits = (text.strip_prefix("0x").map(String::from))
                .or((*length == Some(16) && Shape::Uuid.accepts(text.as_bytes())).then(|| text.replace('-', "")));
            let mut bytes =
                digits.map_or(Ok(text.into()), hex::decode).map_err(|_| fault("0x and pairs of hex digits"))?;
            bytes.resize(bytes.len().max(length.unwrap_or(0).into()), 0);
            Ok(Value::text(bytes))
        }
        (_, None | Some(Shape::Text)) => Ok(Value::text(text)),
        (_, Some(shape)) if shape.accepts(text.as_bytes()) => Ok(Value { form: Form::Typed, bytes: text.into() }),
        _ => Err(fault("it as SELECT prints it")),
    }
}

fn effect(rule: &Rule) -> String {
    let mut effect = String::from(rule.kind.verb());
    if rule.key.has_star() {
        effect += " the keys that match";
    }
    if let Some(channel) = &rule.publish {
        effect += &format!(", and publishes on {channel}");
    }
    if !rule.when.is_empty() {
        let columns: Vec<_> = rule.when.iter().map(|when| when.column.as_str()).collect();
        effect += &format!(", depending on {}", columns.join(", "));
    }
    if let Some(columns) = &rule.columns {
        let watched: Vec<_> = columns.iter().map(String::as_str).chain(["the key's columns"]).collect();
        effect += &format!("; an update counts only if it changes {}", watched.join(" or "));
    }
    effect
}

async fn show(context: &Context, shapes: &KeyShapes, id: RuleId, work: &Work) -> Result<()> {
    let Context { settings, cache, .. } = context;
    let rule = &settings.rules[id];
    let targets = RowKey::all(rule, work);
    if targets.is_empty() {
        say!("  no key: {}", if rule.lookup.is_some() { "the lookup finds none" } else { "a value is NULL" });
    }
    let protection = |key: &[u8]| if settings.protect.matches(key) { ", protected" } else { "" };
    for target in targets.iter().take(MOST_SHOWN) {
        let detail = target.detail.as_deref();
        if rule.key.has_star() {
            say!("  {target}");
        } else if rule.is_bloom() {
            match bloom::admits(cache, &target.key, detail.unwrap_or_default()).await? {
                Answer::Admitted => say!("  {target}  admitted"),
                Answer::Denied => say!("  {target}  denied"),
                Answer::FailsOpen => say!("  {target}  admitted, like any item: no daemon keeps the filter now"),
            }
        } else {
            say!(
                "  {target}  {}{}",
                state(inspect::content(cache, &target.key, detail).await?),
                protection(&target.key)
            );
        }
    }
    if targets.len() > MOST_SHOWN {
        say!("  and {} more", targets.len() - MOST_SHOWN);
    }
    if !work.sweeps.is_empty() {
        let mut sample = Sample::take(settings, cache, shapes, &work.sweeps, SCAN).await?;
        let found = sample.by_rule.remove(&id).unwrap_or_default();
        found.keys.iter().for_each(|key| say!("    {}  cached{}", printable(key), protection(key)));
        say!("    {}{} cached", if sample.is_whole { "" } else { "at least " }, count(found.count, "such key"));
    }
    Ok(())
}

fn state(content: Content) -> String {
    match content {
        Content::Nothing => "not cached".into(),
        Content::Absence => "cached as absent".into(),
        Content::Lease => "not cached, a reader is loading it".into(),
        // It is tried only on a key that is there.
        Content::Unreadable("HSCAN") | Content::Bytes(_) | Content::Fields(_) | Content::Other => "cached".into(),
        Content::Unreadable(command) => format!("unknown: Redis does not answer {command}"),
    }
}
