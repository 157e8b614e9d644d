//! `unstale explain`: what a change to one row would do, rule by rule.

use std::time::Duration;

use serde::Serialize;

use super::output::{count, say_json};
use super::row::{RowKey, work_for};
use super::sample::{Aim, Limits, Sampler, listed_keys};
use super::servers::{ChosenRules, note_without_redis};
use crate::cache::bloom::{self, Answer};
use crate::cache::{Cache, Content, inspect, topology};
use crate::config::Settings;
use crate::counters::Counters;
use crate::error::{Error, Result, did_you_mean};
use crate::jobs::QueryPool;
use crate::model::{Form, Projection, Shape, TableName, Value, printable};
use crate::mysql::Connection;
use crate::mysql::schema::{Column, ColumnType, Table};
use crate::plan::Work;
use crate::rules::{KeyShapes, Rule, RuleId};

const MOST_SHOWN: usize = 50;
const SCAN: Limits =
    Limits { kept: MOST_SHOWN, looked_at: 5_000_000, time: Duration::from_secs(30), aim: Aim::Examples };

#[derive(Clone, clap::Args)]
pub struct Options {
    /// table or database.table
    #[arg(required_unless_present = "sql")]
    table: Option<String>,
    /// Values as SELECT prints them; NULL for none, and 0x… for binary columns
    #[arg(value_name = "COLUMN=VALUE")]
    values: Vec<String>,
    /// Show what these statements would sweep, and exit with 1 if any would. Runs nothing. Use - to read stdin
    #[arg(long, value_name = "STATEMENTS", conflicts_with = "table", allow_hyphen_values = true)]
    pub sql: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Default, Serialize)]
struct Explanation {
    rule: String,
    effect: String,
    /// Columns that were not given.
    needs: Vec<String>,
    /// Why there is no key.
    note: Option<String>,
    keys: Vec<Key>,
}

#[derive(Default, Serialize)]
struct Key {
    key: String,
    /// A hash's field or a Bloom filter's item.
    part: Option<String>,
    protected: bool,
    /// `None` without Redis.
    state: Option<String>,
    /// Some of the keys that a pattern fits, or that a set lists.
    reaches: Vec<String>,
}

pub async fn run(settings: Settings, Options { table, values, json, .. }: Options) -> Result<()> {
    let table = table.unwrap_or_default();
    if table.contains('*') {
        return Err(Error::Settings(format!("a row is in one table. Name one of the tables that match {table}")));
    }
    let (mysql, cache) = tokio::join!(Connection::open(&settings.mysql), topology::connect(&settings.redis, false));
    let (mysql, cache) = (mysql?, cache.inspect_err(|error| note_without_redis(&settings, error)).ok());
    let ChosenRules { schema, shapes, chosen } =
        ChosenRules::read(&settings, mysql, cache.as_ref(), std::slice::from_ref(&table)).await?;
    let name = chosen.first().and_then(|(_, name)| name.as_ref());
    let Some((name, columns)) = name.and_then(|name| Some((name, schema.table(name)?))) else {
        let hint = did_you_mean(&table, schema.tables().map(|(name, _)| &name.table));
        return Err(Error::Settings(format!("there is no table {table}{hint}")));
    };
    // The last value of a column counts.
    let given =
        values.iter().rev().map(|text| assignment(text, name, columns)).collect::<Result<(Vec<_>, Vec<_>), _>>();
    let (given, row) = given.map_err(Error::Settings)?;

    let queries = QueryPool::new(settings.mysql.clone(), Counters::default());
    let mut explanations = Vec::new();
    for (id, _) in &chosen {
        let rule = &settings.rules[*id];
        let value = |input: &str| {
            let projection = Projection::new(&[input], &given, |input| rule.table.value_of(input, name));
            projection.ok().and_then(|it| it.apply(&row).pop()).unwrap_or_default()
        };
        let (mut explanation, work) = explain(&queries, *id, rule, value).await?;
        for target in RowKey::all(rule, &work) {
            let part = target.detail.as_deref().map(printable);
            let mut key = Key {
                key: printable(&target.key),
                part,
                protected: settings.protect.matches(&target.key),
                ..Key::default()
            };
            if let Some(cache) = cache.as_ref().filter(|_| explanation.keys.len() < MOST_SHOWN) {
                // One scan serves all of a lookup's patterns, and is shown with the first.
                let work = explanation.keys.is_empty().then_some(&work);
                look(&settings, cache, &shapes, (rule, &target, work), &mut key).await?;
            }
            explanation.keys.push(key);
        }
        explanations.push(explanation);
    }
    if json {
        say_json(&serde_json::json!({"table": name.to_string(), "rules": explanations}));
    } else {
        explanations.iter().for_each(Explanation::show);
    }
    if explanations.iter().all(|it| !it.needs.is_empty()) {
        return Err(Error::Settings("each rule needs a column that was not given. Add it as column=value".into()));
    }
    Ok(())
}

async fn explain(
    queries: &QueryPool,
    id: RuleId,
    rule: &Rule,
    value: impl Fn(&str) -> Value,
) -> Result<(Explanation, Work)> {
    let mut needs: Vec<_> =
        rule.inputs().into_iter().filter(|it| value(it).form == Form::Unknown).map(String::from).collect();
    needs.sort_unstable();
    needs.dedup();
    let mut work = Work::default();
    let note = if !needs.is_empty() {
        None
    } else if let Some(unmet) = rule.when.iter().find(|when| !when.holds(&value(&when.column))) {
        Some(format!("no key: {} does not meet the rule's \"when\"", unmet.column))
    } else {
        let inputs: Vec<_> = rule.inputs().into_iter().map(value).collect();
        match queries.run("lookup", async |mysql| work_for(mysql, id, rule, &inputs).await).await {
            Ok(found) => {
                work = found;
                let why = if rule.lookup.is_some() { "the lookup finds none" } else { "a value is NULL" };
                work.is_empty().then(|| format!("no key: {why}"))
            }
            Err(error) if rule.lookup.is_some() => Some(format!("every key of the rule, by a sweep, since {error}")),
            Err(error) => return Err(error),
        }
    };
    Ok((Explanation { rule: rule.to_string(), effect: effect(rule), needs, note, keys: Vec::new() }, work))
}

impl Explanation {
    fn show(&self) {
        say!("{}: {}", self.rule, self.effect);
        if !self.needs.is_empty() {
            say!("  needs {}", self.needs.iter().map(|input| format!("{input}=…")).collect::<Vec<_>>().join(" "));
        }
        self.note.iter().for_each(|note| say!("  {note}"));
        for Key { key, part, protected, state, reaches } in self.keys.iter().take(MOST_SHOWN) {
            let part = part.as_ref().map(|part| format!(" [{part}]")).unwrap_or_default();
            let facts: Vec<_> = state.as_deref().into_iter().chain(protected.then_some("protected")).collect();
            say!("{}", format!("  {key}{part}  {}", facts.join(", ")).trim_end());
            reaches.iter().for_each(|key| say!("    {key}"));
        }
        if self.keys.len() > MOST_SHOWN {
            say!("  and {} more", self.keys.len() - MOST_SHOWN);
        }
    }
}

/// A column's name, or a JSON member's, with its value.
fn assignment(text: &str, name: &TableName, table: &Table) -> Result<(String, Value), String> {
    let (given, value) = text.split_once('=').ok_or(format!("\"{text}\" has no value. Write column=value"))?;
    let unknown = || format!("{name} has no column {given}{}", did_you_mean(given, table.column_names()));
    let (column, _) = table.source(given).ok_or_else(unknown)?;
    Ok((given.into(), spell(value, column)?))
}

fn spell(text: &str, column: &Column) -> Result<Value, String> {
    let fault = |form: &str| format!("\"{text}\" is not a valid value for {}. Write {form}", column.name);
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

/// Fills in what Redis has.
async fn look(
    settings: &Settings,
    cache: &Cache,
    shapes: &KeyShapes,
    (rule, target, work): (&Rule, &RowKey, Option<&Work>),
    key: &mut Key,
) -> Result<()> {
    let at_least = |is_whole| if is_whole { "" } else { "at least " };
    let detail = target.detail.as_deref();
    let mut reached = Vec::new();
    key.state = Some(if rule.key.has_star() {
        let Some(work) = work else { return Ok(()) };
        let mut sample = Sampler { settings, cache, shapes, wanted: &work.sweeps }.take(SCAN, |_, _| {}).await?;
        let found = sample.by_rule.pop_first().unwrap_or_default().1;
        reached = found.keys;
        format!("{}{} cached", at_least(sample.is_whole), count(found.count, "such key"))
    } else if rule.lists_keys() {
        let is_whole;
        (reached, is_whole) = listed_keys(cache, rule, &target.key, MOST_SHOWN).await?;
        format!("lists {}{}", at_least(is_whole), count(reached.len(), "key"))
    } else if rule.is_bloom() {
        match bloom::admits(cache, &target.key, detail.unwrap_or_default()).await? {
            Answer::Admitted => "admitted".into(),
            Answer::Denied => "denied".into(),
            Answer::FailsOpen => "admitted, like any item: no daemon is updating the Bloom filter".into(),
        }
    } else {
        state(inspect::content(cache, &target.key, detail).await?)
    });
    let show = |key: &Vec<u8>| printable(key) + if settings.protect.matches(key) { " (protected)" } else { "" };
    key.reaches = reached.iter().take(MOST_SHOWN).map(show).collect();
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
