//! The tables that rules stand on, and the tables that cascade into those, as the server describes them now.

mod charset;
mod column;
mod constraints;
mod definition;
mod expression;
mod forecast;
pub mod indexes;
pub mod listing;
mod load;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

pub use charset::Charset;
pub use column::{Column, ColumnType};
pub use constraints::{ForeignKey, Reaction};
pub use definition::Definition;
pub use listing::{Contents, StorageEngine};
pub use load::{QUOTING, TablesRead, quote_table};

use crate::model::{Case, Point, Shape, Signature, TableName, readings, same_column};
use crate::sql::quote_name;

#[derive(Debug, Clone, Default)]
pub struct Table {
    /// By their place in a row. A column that the account cannot see leaves a gap.
    pub columns: Vec<Option<Column>>,
    /// Only those that change this table's rows.
    pub foreign_keys: Vec<ForeignKey>,
    /// Among many tables, read only where a cascade may need them. [`Schema::read_unique_keys`] reads the rest.
    pub unique_keys: Vec<Vec<String>>,
    /// How many columns a row may have after those that the server lists. Read along with the unique keys.
    pub hidden_columns: usize,
    /// It is system-versioned, without columns of its own for that.
    pub has_hidden_period: bool,
    /// MariaDB's partition for the values that no list has.
    pub has_default_partition: bool,
    pub engine: StorageEngine,
    /// The tables whose rows a MERGE table shows.
    pub members: Vec<TableName>,
    pub signature: Signature,
    pub blind_spot: Option<BlindSpot>,
}

/// Why a table's rows can change without the daemon knowing.
#[derive(Debug, Clone, PartialEq)]
pub enum BlindSpot {
    /// By this binlog filter.
    Filtered(String),
    VersionedByTransaction,
    /// SHOW CREATE TABLE fails with this error.
    Unreadable(String),
}

impl fmt::Display for BlindSpot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Filtered(filter) => write!(f, "is kept out of the binlog by {filter}. Remove that option"),
            Self::VersionedByTransaction => f.write_str(
                "is system-versioned by transaction id, so MariaDB leaves some of its writes out of the binlog. \
                 Version it by TIMESTAMP(6) instead",
            ),
            Self::Unreadable(error) => write!(
                f,
                "may have foreign keys that cascade, but SHOW CREATE TABLE fails ({error}). \
                 Repair the table, or GRANT SELECT on its whole database"
            ),
        }
    }
}

impl Table {
    fn is_versioned_by_transaction(&self) -> bool {
        self.columns.iter().flatten().any(|column| column.ends_row && matches!(column.kind, ColumnType::Integer { .. }))
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().flatten().find(|column| same_column(&column.name, name))
    }

    /// The column that a rule's name reads, and the path if that is one member of its JSON.
    pub fn source<'n>(&self, name: &'n str) -> Option<(&Column, Option<&'n str>)> {
        let find = |(name, path)| Some((self.columns.iter().flatten().find(|column| column.gives(name, path))?, path));
        readings(name).find_map(find)
    }

    /// That of a column, or of a member of one. `None` if it is not there, or has no one spelling.
    pub fn shape_of(&self, name: &str) -> Option<Shape> {
        match self.source(name)? {
            (column, None) => column.kind.shape(),
            _ => Some(Shape::Text),
        }
    }

    /// The generated columns that may be computed from any of these. One can stand on another, so it is all or none.
    pub fn generated_from(&self, names: &[String]) -> impl Iterator<Item = &str> {
        let generated = || self.columns.iter().flatten().filter(|column| column.is_generated && !column.ends_row);
        let is_used = |name: &String| {
            let quoted = quote_name(&name.to_lowercase());
            generated().any(|column| column.definition.expression.to_lowercase().contains(&quoted))
        };
        let is_any_used = names.iter().any(is_used);
        generated().filter(move |_| is_any_used).map(|column| &*column.name)
    }

    /// MariaDB's system versioning.
    pub fn is_versioned(&self) -> bool {
        self.has_hidden_period || self.columns.iter().flatten().any(|column| column.ends_row)
    }

    pub fn primary_key(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().flatten().filter(|column| column.definition.is_primary)
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().flatten().map(|column| &*column.name)
    }
}

#[derive(Debug, Default)]
pub struct Schema {
    pub case: Case,
    /// The end of the log after tables were last read. They may show any DDL up to there.
    pub read_until: Option<Point>,
    tables: HashMap<TableName, Table>,
    /// For each parent, the tables with a foreign key to it.
    children: HashMap<TableName, BTreeSet<TableName>>,
    /// For each member of MERGE tables, those tables.
    merged_into: HashMap<TableName, BTreeSet<TableName>>,
    charsets: HashMap<String, Arc<Charset>>,
}

impl Schema {
    pub fn table(&self, name: &TableName) -> Option<&Table> {
        self.tables.get(name)
    }

    pub fn tables(&self) -> impl Iterator<Item = (&TableName, &Table)> {
        self.tables.iter()
    }

    /// Tables that foreign keys point to, whether or not the account can see them.
    pub fn parents(&self) -> impl Iterator<Item = &TableName> {
        self.children.keys()
    }

    pub fn is_parent(&self, name: &TableName) -> bool {
        self.children.contains_key(name)
    }

    /// The foreign keys that point to `parent`, each with the table that has it.
    pub fn references<'a>(&'a self, parent: &'a TableName) -> impl Iterator<Item = (&'a TableName, &'a ForeignKey)> {
        self.children.get(parent).into_iter().flatten().flat_map(move |child| {
            let keys = self.table(child).into_iter().flat_map(|table| &table.foreign_keys);
            keys.filter(move |key| key.parent == *parent).map(move |key| (child, key))
        })
    }

    /// The other names under which the table's rows can be read: MERGE tables, and their members.
    pub fn aliases(&self, name: &TableName) -> BTreeSet<&TableName> {
        let members = self.table(name).map_or(&[][..], |table| &table.members);
        let merges = members.iter().chain([name]).filter_map(|member| self.merged_into.get(member)).flatten();
        members.iter().chain(merges).filter(|alias| *alias != name).collect()
    }

    /// `tables`, their aliases, and all that they cascade into.
    pub fn with_descendants(&self, tables: impl IntoIterator<Item = TableName>) -> BTreeSet<TableName> {
        let (mut found, mut open) = (BTreeSet::new(), Vec::from_iter(tables));
        let aliases: Vec<_> = open.iter().flat_map(|table| self.aliases(table)).cloned().collect();
        open.extend(aliases);
        while let Some(table) = open.pop() {
            let children = self.children.get(&table).into_iter().flatten();
            if found.insert(table) {
                open.extend(children.cloned());
            }
        }
        found
    }

    /// A blind spot of the table, or of one whose changes reach its rows, with that table's name.
    pub fn blind_spot<'a>(&'a self, name: &'a TableName) -> Option<(&'a TableName, &'a BlindSpot)> {
        let (mut seen, mut open) = (BTreeSet::new(), Vec::from_iter(self.aliases(name)));
        open.push(name);
        while let Some(name) = open.pop() {
            let Some(table) = self.table(name).filter(|_| seen.insert(name)) else { continue };
            if let Some(blind_spot) = &table.blind_spot {
                return Some((name, blind_spot));
            }
            open.extend(table.foreign_keys.iter().map(|key| &key.parent));
        }
        None
    }

    pub fn set(&mut self, name: TableName, table: Option<Table>) {
        if let Some(old) = self.tables.remove(&name) {
            old.foreign_keys.iter().for_each(|key| unlink(&mut self.children, &key.parent, &name));
            old.members.iter().for_each(|member| unlink(&mut self.merged_into, member, &name));
        }
        let Some(table) = table else { return };
        for key in &table.foreign_keys {
            self.children.entry(key.parent.clone()).or_default().insert(name.clone());
        }
        for member in &table.members {
            self.merged_into.entry(member.clone()).or_default().insert(name.clone());
        }
        self.tables.insert(name, table);
    }
}

fn unlink(links: &mut HashMap<TableName, BTreeSet<TableName>>, from: &TableName, to: &TableName) {
    if links.get_mut(from).is_some_and(|linked| linked.remove(to) && linked.is_empty()) {
        links.remove(from);
    }
}
