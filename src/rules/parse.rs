//! From the JSON of `UNSTALE_RULES` to rules, refusing whatever could not mean what its author wants.

use std::fmt;

use foldhash::HashSet;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::kinds::{Bloom, Bump, Delete, Field, Members, Refresh};
use super::placeholder::wildcard_number;
use super::template::TemplateReader;
use super::{Condition, Kind, Placeholder, Query, Rule, TablePattern, Template, Written};
use crate::model::same_column;
use crate::sql::unquote_path;

const REDIS_TYPES: [&str; 6] = ["list", "set", "zset", "stream", "string", "hash"];

/// With spaces in place of comments and trailing commas, so that all else stays where it was.
pub fn without_comments(text: &str) -> Result<String, String> {
    // A last comment needs its line's end.
    let mut json = format!("{text}\n");
    json_strip_comments::strip(&mut json)
        .map_err(|_| "a / outside a string must begin a comment. Write // to the end of the line, or /* and */")?;
    // The line breaks in a comment have gone too, and errors must name the right line.
    text.match_indices('\n').for_each(|(at, _)| json.replace_range(at..=at, "\n"));
    Ok(json)
}

pub fn rules(text: &str, default_database: Option<&str>) -> Result<Vec<Rule>, String> {
    let Pairs::<TableRules>(tables) = serde_json::from_str(&without_comments(text)?).map_err(|error| {
        format!("{error}. Rules look like {{\"users\": \"user:{{id}}\"}}; for a file of them, set UNSTALE_RULES_FILE")
    })?;
    let (mut rules, mut seen, mut filters) = (Vec::new(), HashSet::default(), HashSet::default());
    for (name, TableRules(written)) in tables {
        let table = TablePattern::parse(&name, default_database)?;
        if written.is_empty() {
            return Err(format!("the table {name} has an empty list of rules. Give it a key, or remove it"));
        }
        for json in written {
            let rule = json.into_rule(table.clone()).map_err(|why| format!("table {name}: {why}"))?;
            if !seen.insert(rule.fingerprint.clone()) {
                continue;
            }
            if rule.is_bloom() && !filters.insert(rule.key.prefix().to_owned()) {
                return Err(format!("two rules write the Bloom filter \"{}\". Give each a key of its own", rule.key));
            }
            rules.push(rule);
        }
    }
    let sets: HashSet<_> = rules.iter().filter(|rule| rule.lists_keys()).map(|rule| rule.key.to_string()).collect();
    if let Some(rule) = rules.iter().find(|rule| !rule.lists_keys() && sets.contains(&rule.key.to_string())) {
        return Err(format!(
            "{rule} would delete the set that a \"members\" rule must read first. Make it a \"members\" rule too, or remove it"
        ));
    }
    if rules.is_empty() {
        return Err("there is no rule. Add one, such as {\"users\": \"user:{id}\"}".into());
    }
    Ok(rules)
}

/// A rule as written.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct RuleJson {
    key: Option<String>,
    r#match: Option<String>,
    members: Option<String>,
    prefix: Option<String>,
    r#let: Option<Pairs<String>>,
    bump: Option<String>,
    bloom: Option<String>,
    columns: Option<Vec<String>>,
    when: Option<Pairs<Json>>,
    lookup: Option<String>,
    field: Option<String>,
    r#type: Option<String>,
    publish: Option<String>,
    value: Option<String>,
    refresh: Option<bool>,
    ttl: Option<String>,
    warm: Option<String>,
    item: Option<String>,
    capacity: Option<u64>,
    error_rate: Option<f64>,
}

impl RuleJson {
    fn into_rule(mut self, table: TablePattern) -> Result<Rule, String> {
        // Their order is no part of the fingerprint.
        self.r#let.iter_mut().for_each(|lets| lets.0.sort());
        let mut given = serde_json::to_value(&self).ok().and_then(|it| it.as_object().cloned()).unwrap_or_default();
        given.retain(|_, value| !value.is_null() && *value != false);
        check_combination(&given.keys().map(String::as_str).collect::<Vec<_>>())?;

        let mut templates = TemplateReader::new(self.r#let.as_ref().map_or(&[], |lets| &lets.0))?;
        let key = self.key(&mut templates)?;
        let query = |sql: &Option<String>| sql.as_deref().map(Query::parse).transpose();
        let ttl = self.ttl.as_deref().map(|text| {
            let ttl = humantime::parse_duration(text.trim()).ok().filter(|ttl| ttl.as_millis() > 0);
            ttl.ok_or(format!("the ttl \"{text}\" is not a valid duration. Write it like 90s or 1h"))
        });
        let redis_type = self.r#type.as_ref().map(|name| name.trim().to_lowercase());
        if let Some(name) = redis_type.as_deref().filter(|name| !REDIS_TYPES.contains(name)) {
            return Err(format!("\"{name}\" is not a Redis key type. Use one of: {}", REDIS_TYPES.join(", ")));
        }
        let value = query(&self.value)?;
        let kind = self.kind(&key, value.as_ref(), &mut templates)?;
        if let Some(name) = templates.unused() {
            return Err(format!(
                "no template uses \"{name}\" of \"let\", or it is there twice. Write {{{name}}}, or remove it"
            ));
        }
        let written = Written(given);
        let mut predecessors: Vec<_> = written.fingerprints_on(&table).collect();
        let rule = Rule {
            redis_type,
            fingerprint: predecessors.remove(0),
            predecessors,
            written,
            kind,
            columns: self.columns.map(|names| names.iter().map(|name| unquote_path(name)).collect()),
            when: self.when.into_iter().flat_map(|when| when.0).map(condition).collect::<Result<_, _>>()?,
            lookup: query(&self.lookup)?,
            value,
            warm: query(&self.warm)?,
            ttl: ttl.transpose()?,
            publish: self.publish,
            table,
            key,
        };
        if rule.warm.as_ref().is_some_and(|warm| !warm.parameters.is_empty()) {
            return Err("\"warm\" lists rows, so it has no row to take a :column from. Remove the parameter".into());
        }
        if let Some(name) = rule.names().into_iter().find(|name| wildcard_number(name) > Some(rule.table.wildcards())) {
            return Err(format!(
                "{{{name}}} is what a * in the table's name matched, but the name has too few *. Add one"
            ));
        }
        let identified = || rule.key.placeholders.iter().flat_map(Placeholder::identified_names);
        let in_key = |name: &String| identified().any(|it| same_column(it, name));
        // Otherwise a late pass could store one row's value under a key that has since passed to another row.
        if let Some(outside_key) = rule.value.iter().flat_map(|value| &value.parameters).find(|name| !in_key(name)) {
            return Err(format!(
                "\"value\" takes :{outside_key}, which is not in the key, or only through a filter that gives many values \
                 one key. Select the row by the key's columns"
            ));
        }
        Ok(rule)
    }

    fn key(&self, templates: &mut TemplateReader) -> Result<Template, String> {
        let text = [&self.key, &self.r#match, &self.members, &self.bump, &self.bloom].into_iter().flatten().next();
        let text = text.map_or("", String::as_str);
        let key = templates.read(text, self.r#match.is_some())?;
        if !key.is_distinctive() {
            return Err(format!(
                "\"{text}\" has no letter or digit of its own, so a sweep could not tell its keys from others. \
                 Give the keys a prefix, as in \"user:{{id}}\""
            ));
        }
        if key.prefix().starts_with("unstale:") {
            return Err(format!(
                "\"{text}\" begins with unstale:, which is reserved for the checkpoint. Use another prefix"
            ));
        }
        Ok(key)
    }

    fn kind(
        &self,
        key: &Template,
        value: Option<&Query>,
        templates: &mut TemplateReader,
    ) -> Result<Box<dyn Kind>, String> {
        if let Some(item) = &self.item {
            return Ok(Box::new(Bloom::new(key, templates.read(item, false)?, self.capacity, self.error_rate)?));
        }
        if let Some(field) = &self.field {
            return Ok(Box::new(Field(templates.read(field, false)?)));
        }
        if self.members.is_some() {
            return Ok(Box::new(Members { prefix: self.prefix.clone().unwrap_or_default() }));
        }
        if self.bump.is_some() {
            return Ok(Box::new(Bump));
        }
        if let (Some(true), Some(value)) = (self.refresh, value) {
            return Ok(Box::new(Refresh { parameters: value.parameters.clone() }));
        }
        Ok(Box::new(Delete))
    }
}

fn check_combination(given: &[&str]) -> Result<(), String> {
    const NEEDS: [(&str, &[&str]); 15] = [
        ("prefix", &["members"]),
        ("type", &["key", "match"]),
        ("field", &["key"]),
        ("publish", &["key"]),
        ("value", &["key"]),
        ("refresh", &["value"]),
        ("warm", &["value"]),
        ("ttl", &["value"]),
        ("bloom", &["item"]),
        ("item", &["bloom"]),
        ("capacity", &["bloom"]),
        ("error_rate", &["bloom"]),
        ("columns", &["key", "match", "members", "bump"]),
        ("when", &["key", "match", "members", "bump"]),
        ("lookup", &["key", "match", "members", "bump"]),
    ];
    let has = |member: &&str| given.contains(member);
    if ["key", "match", "members", "bump", "bloom"].into_iter().filter(has).count() != 1 {
        return Err(
            "a rule needs exactly one of \"key\", \"match\", \"members\", \"bump\" and \"bloom\". Use a list for several".into()
        );
    }
    if has(&"field") && has(&"value") {
        return Err("\"value\" returns the value of a whole key, so it cannot go with \"field\". Remove one".into());
    }
    match NEEDS.iter().find(|(member, partners)| has(member) && !partners.iter().any(has)) {
        Some((member, partners)) => Err(format!("\"{member}\" needs \"{}\" beside it", partners.join("\" or \""))),
        None => Ok(()),
    }
}

fn condition((column, values): (String, Json)) -> Result<Condition, String> {
    let fault = || format!("\"when\" needs a list of strings, numbers or nulls for {column}, such as [\"paid\", 2]");
    let spell = |value| match value {
        Json::Null => Ok(None),
        Json::Bool(truth) => Ok(Some(u8::from(truth).to_string())),
        Json::Number(number) => Ok(Some(number.to_string())),
        Json::String(text) => Ok(Some(text)),
        _ => Err(fault()),
    };
    let values = match values {
        Json::Array(values) if values.is_empty() => return Err(fault()),
        Json::Array(values) => values,
        single => vec![single],
    };
    Ok(Condition { values: values.into_iter().map(spell).collect::<Result<_, _>>()?, column: unquote_path(&column) })
}

/// An object's members in order, with those that are named twice kept.
#[derive(Serialize)]
struct Pairs<T>(Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Pairs<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Pairs<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}

/// A table's rules: a template, an object, or a list of either.
struct TableRules(Vec<RuleJson>);

impl<'de> Deserialize<'de> for TableRules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for TableRules {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key template, a rule or a list of them")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<Self, E> {
        Ok(Self(vec![RuleJson { key: Some(key.into()), ..RuleJson::default() }]))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Ok(Self(vec![RuleJson::deserialize(MapAccessDeserializer::new(map))?]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self, A::Error> {
        let lists = Vec::<Self>::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(Self(lists.into_iter().flat_map(|list| list.0).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::fingerprint;

    fn parse(json: &str) -> Result<Vec<Rule>, String> {
        rules(json, Some("app"))
    }

    #[test]
    fn a_table_named_twice_keeps_both_rules_and_a_repeated_rule_counts_once() {
        let rules = parse(r#"{"t": "a:{id}", "t": ["b:{id}"], " app.t ": {"key": "a:{id}"}}"#).unwrap();
        assert_eq!(rules.iter().map(|rule| rule.key.to_string()).collect::<Vec<_>>(), ["a:{id}", "b:{id}"]);
    }

    #[test]
    fn comments_trailing_commas_and_the_order_of_lets_change_no_rule() {
        let plain = r##"{"t": ["a://{id}/*,]", {"key": "{b}{c}", "let": {"b": "#", "c": "d"}}]}"##;
        let dressed = "// é\r\n{\"t\": [\"a://{id}/*,]\", /* \" **/ {\"key\": \"{b}{c}\",\r\n\
                       \"let\": {\"c\": \"d\", \"b\": \"#\", /* , */ },}, // }\n ],} // end";
        let fingerprints = |text| parse(text).unwrap().into_iter().map(|rule| rule.fingerprint).collect::<Vec<_>>();
        assert_eq!(fingerprints(dressed), fingerprints(plain));
        assert!(parse("/* a\n b */ {\n\"t\" 1}").unwrap_err().contains("line 3"));
    }

    /// Checkpoints know rules by these: a change would sweep every cache at its next upgrade.
    #[test]
    fn fingerprints_are_stable() {
        let rules = parse(r#"{"t": ["a:{id}", {"when": {"a": [1]}, "columns": ["b"], "key": "b"}]}"#).unwrap();
        assert_eq!(rules[0].fingerprint, fingerprint(r#"app.t {"key":"a:{id}"}"#));
        assert_eq!(rules[1].fingerprint, fingerprint(r#"app.t {"columns":["b"],"key":"b","when":[["a",[1]]]}"#));
        assert_eq!(fingerprint("abc"), "a9993e364706816a");
    }

    #[test]
    fn mistakes_are_named() {
        for (rule, words) in [
            (r#""{id}""#, "{id}"),
            (r#""unstale:{id}""#, "checkpoint"),
            (r#"{"key": "a", "colums": []}"#, "colums"),
            (r#"{"key": "a", "key": "b"}"#, "duplicate"),
            (r#"{"key": "a", "bump": "b"}"#, "exactly one"),
            (r#"{"key": "a", "refresh": true}"#, "\"value\""),
            (r#"{"key": "a", "when": {"b": []}}"#, "list"),
            (r#"{"key": "a", "value": "SELECT 1", "ttl": "soon"}"#, "soon"),
            (r#"{"bloom": "a:{id}", "item": "{id}"}"#, "placeholder"),
            (r#"{"bloom": "a", "item": "{id}", "error_rate": 2}"#, "error_rate"),
            (r#"{"key": "a", "type": "queue"}"#, "zset"),
            (r#"{"key": "a", "prefix": "b"}"#, "\"members\""),
            (r#"{"key": "a:{id}", "let": {"h": "{id}:"}}"#, "no template uses"),
            (r#"{"key": "a:{h}", "let": {"h": "{id}:", "H": "b"}}"#, "twice"),
            (r#"{"key": "a:{id|mod:2}", "value": "SELECT :id"}"#, "many values"),
            (r#"["a:{id}", {"members": "a:{id}"}]"#, "must read first"),
            (r#""a:{@1}""#, "too few"),
            (r#""a" / b"#, "comment"),
            ("[]", "empty"),
            ("7", "template"),
        ] {
            let message = parse(&format!("{{\"t\": {rule}}}")).unwrap_err();
            assert!(message.contains(words), "{rule}: {message}");
        }
    }
}
