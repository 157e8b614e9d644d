//! Reads the schema from the server: all of it at first, and after DDL the tables that the statement named.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::expression::depends_on_session;
use super::listing::condition;
use super::{BlindSpot, Charset, Column, ColumnType, Definition, Schema, StorageEngine, Table, listing};
use crate::error::Result;
use crate::model::{TableName, Value};
use crate::mysql::{Connection, unlogged};
use crate::rules::Rules;
use crate::sql::quote_name;

/// Up to this many tables are asked for one by one, which spares old servers opening all the others.
const FEW: usize = 20;

/// Names in SHOW CREATE TABLE and strings in the queries below are quoted as this mode has it.
pub const QUOTING: &str = "SET sql_mode = '', sql_quote_show_create = 1";

/// A row of `information_schema.COLUMNS`.
type Described = (
    String,
    String,
    usize,
    String,
    Vec<u8>,
    Option<String>,
    Option<String>,
    Vec<u8>,
    String,
    bool,
    bool,
    Option<Vec<u8>>,
);

/// Tables as they are now; `None` for one that is gone.
pub type TablesRead = BTreeMap<TableName, Option<Table>>;

impl Schema {
    pub async fn load(connection: &mut Connection, rules: &Rules) -> Result<Self> {
        let mut schema = Self::default();
        for (name, table) in schema.read_all(connection, rules).await? {
            schema.set(name, table);
        }
        Ok(schema)
    }

    /// These tables, whether or not they have rules.
    pub async fn tables_named(connection: &mut Connection, names: BTreeSet<TableName>) -> Result<TablesRead> {
        connection.run(QUOTING).await?;
        Self { case: connection.server.case, ..Self::default() }.read(connection, names, false).await
    }

    /// Every table that has a rule or is known already.
    pub async fn read_all(&mut self, connection: &mut Connection, rules: &Rules) -> Result<TablesRead> {
        self.case = connection.server.case;
        let patterns: BTreeMap<_, _> = rules.iter().map(|rule| (rule.table.database(), &rule.table)).collect();
        let mut names = listing::tables_near(connection, &patterns.into_values().collect::<Vec<_>>()).await?;
        names.retain(|name| !rules.on(name, self.case).is_empty());
        names.extend(self.tables.keys().cloned());
        connection.run(QUOTING).await?;
        self.read(connection, names, false).await
    }

    /// These tables, once any DDL on them has committed.
    pub async fn read_settled(
        &mut self,
        connection: &mut Connection,
        names: &BTreeSet<TableName>,
    ) -> Result<TablesRead> {
        // The connection may have died while idle, which must not take the long wait below to show.
        connection.run(QUOTING).await?;
        // `information_schema` would answer with the old columns. This waits for the table's lock, even if it then fails.
        let waits: Vec<_> = names.iter().map(|name| format!("SHOW COLUMNS FROM {}", quote_table(name))).collect();
        connection.slowly(async |mysql| mysql.each_result(&waits).await).await?;
        self.read(connection, names.clone(), true).await
    }

    /// Fills in [`Table::unique_keys`] for a table that has no foreign keys. The session must have run [`QUOTING`].
    pub async fn read_unique_keys(&mut self, connection: &mut Connection, name: &TableName) -> Result<()> {
        let Some(table) = self.tables.get_mut(name).filter(|table| table.unique_keys.is_empty()) else { return Ok(()) };
        let mut constraints = Table::default();
        for sql in listing::show_create_tables(connection, &[name]).await? {
            constraints.read_constraints(&sql?, &name.database, self.case);
        }
        table.unique_keys = constraints.unique_keys;
        Ok(())
    }

    /// The tables, and those not yet known that change their rows: parents, MERGE tables and their members.
    async fn read(
        &mut self,
        connection: &mut Connection,
        mut names: BTreeSet<TableName>,
        is_thorough: bool,
    ) -> Result<TablesRead> {
        let mut all = TablesRead::new();
        while !names.is_empty() {
            let mut found = connection.slowly(async |mysql| self.describe(mysql, &names, is_thorough).await).await?;
            let mut related = BTreeSet::new();
            for table in found.values() {
                let parents = table.foreign_keys.iter().map(|key| &key.parent).filter(|it| !self.is_parent(it));
                related.extend(parents.chain(&table.members).cloned());
            }
            let is_my_isam = |table: &Table| table.engine == StorageEngine::MyIsam;
            if found.iter().any(|(name, table)| is_my_isam(table) && !self.table(name).is_some_and(is_my_isam)) {
                related.extend(listing::merge_tables(connection).await?);
            }
            all.extend(names.into_iter().map(|name| (name.clone(), found.remove(&name))));
            names = related.into_iter().filter(|name| self.table(name).is_none() && !all.contains_key(name)).collect();
        }
        let (filter, log_end) = unlogged::filter_and_log_end(connection).await?;
        self.read_until = log_end;
        for (name, table) in &mut all {
            if let Some(table) = table.as_mut().filter(|_| filter.hides(&name.database)) {
                table.signature.is_filtered = true;
                table.blind_spot = Some(BlindSpot::Filtered(filter.to_string()));
            }
        }
        Ok(all)
    }

    async fn describe(
        &mut self,
        connection: &mut Connection,
        wanted: &BTreeSet<TableName>,
        is_thorough: bool,
    ) -> Result<HashMap<TableName, Table>> {
        let is_few = wanted.len() <= FEW;
        let wanted_list = Vec::from_iter(wanted);
        let groups = wanted_list.chunk_by(|one, other| !is_few && one.database == other.database);
        let conditions: Vec<_> =
            groups.map(|group| condition(&group[0].database, group.iter().map(|name| name.table.as_str()))).collect();
        // The signatures come first, so that a change during the rest shows as a difference later.
        let mut tables = HashMap::default();
        for (name, (engine, signature)) in listing::list(connection, &conditions).await? {
            if wanted.contains(&name) {
                tables.insert(name, Table { engine, signature, ..Table::default() });
            }
        }
        for some in conditions.chunks(listing::AT_ONCE) {
            self.read_columns(connection, some, &mut tables).await?;
        }
        tables.retain(|_, table| !table.columns.is_empty());

        // Among many tables, only those that may have foreign keys, members or hidden columns are worth a statement each,
        // unless they have had DDL.
        let special = if is_few || is_thorough {
            wanted.clone()
        } else {
            self.children_and_versioned(connection, &conditions).await?
        };
        let mut asked: Vec<_> = tables
            .iter_mut()
            .filter(|(name, table)| special.contains(name) || table.engine == StorageEngine::Merge)
            .collect();
        let names: Vec<_> = asked.iter().map(|(name, _)| *name).collect();
        for ((name, table), sql) in asked.iter_mut().zip(listing::show_create_tables(connection, &names).await?) {
            match sql {
                Ok(sql) => table.read_constraints(&sql, &name.database, self.case),
                Err(error) => table.blind_spot = Some(BlindSpot::Unreadable(error.to_string())),
            }
        }
        for table in tables.values_mut().filter(|table| table.is_versioned_by_transaction()) {
            table.blind_spot = Some(BlindSpot::VersionedByTransaction);
        }
        Ok(tables)
    }

    async fn children_and_versioned(
        &self,
        connection: &mut Connection,
        conditions: &[String],
    ) -> Result<BTreeSet<TableName>> {
        let mariadb = connection.server.mariadb;
        let statements = |condition: &String| {
            let select = |view, test| {
                format!(
                    "SELECT DISTINCT BINARY TABLE_SCHEMA, BINARY TABLE_NAME FROM information_schema.{view} WHERE {condition} AND {test}"
                )
            };
            let children = select("KEY_COLUMN_USAGE", "REFERENCED_TABLE_NAME IS NOT NULL");
            if mariadb { children + ";" + &select("TABLES", "TABLE_TYPE = 'SYSTEM VERSIONED'") } else { children }
        };
        let mut names = BTreeSet::new();
        for some in conditions.chunks(listing::AT_ONCE) {
            let rows =
                connection.rows::<(String, String)>(&some.iter().map(statements).collect::<Vec<_>>().join(";")).await?;
            names.extend(rows.into_iter().map(|(database, table)| self.case.fold(TableName::new(database, table))));
        }
        Ok(names)
    }

    /// Fills in the columns of those `tables` that meet the conditions.
    async fn read_columns(
        &mut self,
        connection: &mut Connection,
        conditions: &[String],
        tables: &mut HashMap<TableName, Table>,
    ) -> Result<()> {
        let statement = |condition: &String| {
            format!(
                "SELECT TABLE_SCHEMA, TABLE_NAME, ORDINAL_POSITION, COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME,
                 COLLATION_NAME, COALESCE(GENERATION_EXPRESSION, ''), LOWER(COALESCE(EXTRA, '')), IS_NULLABLE = 'YES',
                 COLUMN_KEY = 'PRI', COLUMN_DEFAULT FROM information_schema.COLUMNS WHERE {condition}"
            )
        };
        let sql = conditions.iter().map(statement).collect::<Vec<_>>().join(";");
        let mariadb = connection.server.mariadb;
        let mut collations = HashMap::<String, Arc<str>>::default();
        let mut stored = Vec::new();
        // A character set that is met for the first time is fetched, and the columns are read again.
        loop {
            let mut unknown = BTreeSet::new();
            let take = |row: Described| {
                let (
                    database,
                    table,
                    position,
                    column,
                    declared,
                    charset,
                    collation,
                    expression,
                    extra,
                    is_nullable,
                    is_primary,
                    default,
                ) = row;
                let name = self.case.fold(TableName::new(database, table));
                let (Some(table), Some(index)) = (tables.get_mut(&name), position.checked_sub(1)) else { return };
                let text = charset.zip(collation).and_then(|(charset, collation)| {
                    let known =
                        self.charsets.get(&charset).cloned().or_else(|| Charset::unicode(&charset).map(Arc::new));
                    unknown.extend(known.is_none().then_some(charset));
                    Some((known?, collations.entry(collation).or_insert_with_key(|it| it.as_str().into()).clone()))
                });
                let definition = Definition {
                    declared: String::from_utf8_lossy(&declared).into(),
                    expression: String::from_utf8_lossy(&expression).into(),
                    collation: text.as_ref().map(|(_, collation)| collation.clone()),
                    is_nullable,
                    is_primary,
                    is_auto_increment: extra.contains("auto_increment"),
                    is_invisible: extra.contains("invisible"),
                    default: Value::default(),
                };
                let mut column = Column {
                    name: column.into(),
                    kind: ColumnType::parse(&definition.declared, text),
                    ends_row: expression == b"ROW END",
                    is_generated: !expression.is_empty(),
                    may_be_recomputed: definition.expression.to_lowercase().contains("default("),
                    definition,
                };
                if !extra.contains("default_generated") {
                    column.read_default(default.as_deref(), mariadb);
                }
                table.columns.resize(table.columns.len().max(position), None);
                table.columns[index] = Some(column);
                if extra.contains("stored") {
                    stored.push((name, index, expression));
                }
            };
            connection.each_row(&sql, take).await?;
            if unknown.is_empty() {
                break;
            }
            for charset in unknown {
                self.charsets.insert(charset.clone(), Charset::load(connection, &charset).await?.into());
            }
        }
        for (name, index, expression) in stored {
            let Some(table) = tables.get_mut(&name) else { continue };
            let may_be_recomputed = depends_on_session(&expression, table);
            if let Some(column) = &mut table.columns[index] {
                column.may_be_recomputed = may_be_recomputed;
            }
        }
        Ok(())
    }
}

pub fn quote_table(name: &TableName) -> String {
    format!("{}.{}", quote_name(&name.database), quote_name(&name.table))
}
