//! Every table that keys may come from, and those that a family's words and values point to.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::words::{with_compounds, words};
use crate::commands::compare::record::{Record, plain_name};
use crate::config::Settings;
use crate::error::Result;
use crate::model::TableName;
use crate::mysql::Connection;
use crate::mysql::schema::indexes::{self, Indexes};
use crate::mysql::schema::{Schema, Table, listing};
use crate::rules::TablePattern;

const SYSTEM_DATABASES: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];
/// Tables that are tried for one family.
const MOST_CANDIDATES: usize = 6;

pub struct Catalogue {
    pub database: Option<String>,
    pub entries: Vec<Entry>,
    /// The places of the tables with a column of this plain name, and of those whose names end in this word.
    by_column: HashMap<String, Vec<usize>>,
    by_word: HashMap<String, Vec<usize>>,
}

pub struct Entry {
    pub name: TableName,
    pub table: Table,
    pub indexes: Indexes,
    pub words: Vec<String>,
}

impl Catalogue {
    /// The tables of the URL's database and of the rules' databases; without either, all.
    pub async fn read(settings: &Settings, mysql: &mut Connection) -> Result<Self> {
        let database = settings.mysql.database.clone();
        let own = TablePattern::of(TableName::new(database.as_deref().unwrap_or("*"), "*"));
        let patterns: Vec<_> = settings.rules.iter().map(|rule| &rule.table).chain([&own]).collect();
        let mut names = listing::tables_near(mysql, &patterns).await?;
        names.retain(|name| !SYSTEM_DATABASES.contains(&name.database.as_str()));
        let mut all_indexes = HashMap::default();
        for database in names.iter().map(|name| &name.database).collect::<BTreeSet<_>>() {
            all_indexes.extend(indexes::read(mysql, database).await?);
        }
        let mut catalogue =
            Self { database, entries: Vec::new(), by_column: HashMap::default(), by_word: HashMap::default() };
        for (name, table) in Schema::tables_named(mysql, names).await? {
            let (Some(table), Some(indexes), place) = (table, all_indexes.remove(&name), catalogue.entries.len())
            else {
                continue;
            };
            for column in table.column_names() {
                catalogue.by_column.entry(plain_name(column)).or_default().push(place);
            }
            let entry = Entry { words: words(&name.table), name, table, indexes };
            for word in entry.names() {
                catalogue.by_word.entry(word).or_default().push(place);
            }
            catalogue.entries.push(entry);
        }
        Ok(catalogue)
    }

    /// What a key's segment may be when it names a table.
    pub fn table_words(&self) -> HashSet<String> {
        let whole = self.entries.iter().map(|entry| entry.name.table.to_lowercase());
        whole.chain(self.by_word.keys().flat_map(|word| [word.clone(), format!("{word}s")])).collect()
    }

    pub fn entry(&self, name: &TableName) -> Option<&Entry> {
        self.entries.binary_search_by_key(&name, |entry| &entry.name).ok().map(|place| &self.entries[place])
    }

    /// The likeliest first: tables that the key names, and those whose columns a cached object has.
    pub fn candidates(&self, key_words: &[String], records: &[Record]) -> Vec<&Entry> {
        let mut scores = HashMap::<usize, usize>::default();
        let lists: BTreeSet<Vec<_>> =
            records.iter().map(|it| it.members.keys().map(|name| plain_name(name)).collect()).collect();
        for names in lists {
            let mut shared = HashMap::<usize, usize>::default();
            for place in names.iter().filter_map(|name| self.by_column.get(name)).flatten() {
                *shared.entry(*place).or_default() += 1;
            }
            for (place, count) in shared.into_iter().filter(|(_, count)| *count > 1 && 2 * count >= names.len() - 1) {
                scores.entry(place).and_modify(|best| *best = count.max(*best)).or_insert(count);
            }
        }
        let key_words = with_compounds(key_words);
        for place in key_words.iter().filter_map(|word| self.by_word.get(word)).flatten().collect::<BTreeSet<_>>() {
            let named = self.entries[*place].words.iter().filter(|word| key_words.contains(word)).count();
            *scores.entry(*place).or_default() += 2 + named;
        }
        let mut ranked: Vec<_> = scores.into_iter().collect();
        ranked.sort_by_key(|(place, score)| (Reverse(*score), self.entries[*place].words.len(), *place));
        ranked.into_iter().take(MOST_CANDIDATES).map(|(place, _)| &self.entries[place]).collect()
    }
}

impl Entry {
    /// What a key may call it: its last word, its last word but for a shard's number, or all of them.
    pub fn names(&self) -> BTreeSet<String> {
        let last = self.words.iter().rfind(|word| !word.bytes().all(|byte| byte.is_ascii_digit()));
        last.cloned().into_iter().chain([self.words.concat()]).collect()
    }

    pub fn has_column(&self, member: &str) -> bool {
        self.table.column_names().any(|column| plain_name(column) == plain_name(member))
    }

    pub fn is_like(&self, record: &Record) -> bool {
        !record.is_other_model_than(&self.name.table) && record.is_mostly(|member| self.has_column(member))
    }
}
