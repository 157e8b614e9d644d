//! Finds the row in a cached value: inside an envelope, a list, an ORM's object, or JSON within JSON.

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};

use serde_json::Value as Json;

use crate::decode::{self, CLASS};

/// Objects that are looked at in one value, and the levels that they may be down.
const MOST_RECORDS: usize = 50;
const DEEPEST: usize = 8;

/// One object of a value.
pub struct Record {
    /// Without those whose names begin with `_`, which are a framework's own.
    pub members: BTreeMap<String, Json>,
    /// What TypeORM has put before each name.
    alias: Option<String>,
    /// The place of the record that holds it.
    pub parent: Option<usize>,
    /// It is the whole value.
    pub is_top: bool,
    /// It is one of several in a list.
    pub is_among_others: bool,
}

/// `createdAt` and `CreatedAt` name `created_at`.
pub fn plain_name(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}

/// What caching libraries put around a value, such as Keyv's `{"value": …, "expires": …}`, taken off.
pub fn unwrapped(data: &Json) -> &Json {
    let only_inside =
        |name| data.get(name).filter(|_| data.as_object().is_some_and(|it| it.len() <= 2 && !it.contains_key("id")));
    data.get("_result_cache").or_else(|| only_inside("value")).unwrap_or(data)
}

/// The outermost first.
pub fn all(data: &Json) -> Vec<Record> {
    let mut records = Vec::new();
    let mut open = VecDeque::from([(Cow::Borrowed(data), None, 0, false)]);
    while let Some((json, parent, depth, is_among_others)) = open.pop_front().filter(|_| records.len() < MOST_RECORDS) {
        let (mut parent, mut is_among_others) = (parent, is_among_others);
        match &*json {
            Json::Object(members) if !decode::is_opaque(&json) => {
                let own = members.iter().filter(|(name, _)| !name.starts_with('_') || *name == CLASS);
                let (members, alias) =
                    without_alias(own.map(|(name, member)| (name.clone(), member.clone())).collect());
                records.push(Record { members, alias, parent, is_top: depth == 0, is_among_others });
                parent = Some(records.len() - 1);
            }
            Json::Array(items) => is_among_others |= items.len() > 1,
            _ => {}
        }
        if depth < DEEPEST {
            open.extend(inside(json).into_iter().map(|json| (json, parent, depth + 1, is_among_others)));
        }
    }
    records
}

fn inside(json: Cow<'_, Json>) -> Vec<Cow<'_, Json>> {
    // A QuerySet's query is large, and holds no row.
    fn parts(json: &Json) -> Vec<&Json> {
        match json.get("_result_cache").unwrap_or(json) {
            Json::Object(members) => members.values().collect(),
            Json::Array(items) => items.iter().take(MOST_RECORDS / 5).collect(),
            _ => Vec::new(),
        }
    }
    if let Some(text) = json.as_str() {
        let decoded = decode::decode(text.as_bytes()).ok().filter(|it| it.data.is_object() || it.data.is_array());
        return Vec::from_iter(decoded.map(|it| Cow::Owned(it.data)));
    }
    match json {
        Cow::Borrowed(json) => parts(json).into_iter().map(Cow::Borrowed).collect(),
        Cow::Owned(json) => parts(&json).into_iter().cloned().map(Cow::Owned).collect(),
    }
}

/// TypeORM calls the columns `User_id` and `User_name`. Those names stay too, since columns may have them.
fn without_alias(mut members: BTreeMap<String, Json>) -> (BTreeMap<String, Json>, Option<String>) {
    let alias = members
        .keys()
        .find_map(|name| name.strip_suffix("_id").filter(|alias| members.keys().all(|it| it.starts_with(alias))));
    let alias = alias.filter(|_| members.len() > 1).map(|alias| format!("{alias}_"));
    if let Some(alias) = &alias {
        let short =
            members.iter().filter_map(|(name, member)| Some((name.strip_prefix(alias)?.to_owned(), member.clone())));
        members.extend(short.collect::<Vec<_>>());
    }
    (members, alias)
}

impl Record {
    /// Whether at least half of its members are columns. An object of another table shares a few names too.
    pub fn is_mostly(&self, is_column: impl Fn(&str) -> bool) -> bool {
        let names = || self.members.keys().filter(|name| *name != CLASS);
        let (columns, all) = (names().filter(|name| is_column(name)).count(), names().count());
        2 * columns >= all && columns >= all.clamp(1, 2)
    }

    /// Whether it has a plain value that is no column.
    pub fn has_more_than(&self, is_column: impl Fn(&str) -> bool) -> bool {
        let is_own = |name: &str| name != CLASS && self.alias.as_ref().is_none_or(|alias| !name.starts_with(alias));
        self.members.iter().any(|(name, it)| is_own(name) && !is_column(name) && !it.is_object() && !it.is_array())
    }

    /// Whether its class shows it to be a Django model of another table. `db_table` seldom leaves the model's name out.
    pub fn is_other_model_than(&self, table: &str) -> bool {
        let class = self.members.get(CLASS).and_then(Json::as_str).and_then(|class| class.split_once('.'));
        class.is_some_and(|(app, model)| {
            let model = model.to_lowercase();
            table.starts_with(&format!("{app}_")) && !plain_name(table).contains(model.trim_end_matches('y'))
        })
    }
}
