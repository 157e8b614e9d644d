//! Reads the schema from the server: all of it at first, and after DDL the tables that the statement named.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::expression::depends_on_session;
use super::listing::condition;
use super::{BlindSpot, Charset, Column, ColumnType, Schema, StorageEngine, Table, listing};
use crate::error::Result;
use crate::model::TableName;
use crate::mysql::{BinlogFilter, Connection, unlogged};
use crate::rules::Rules;
use crate::sql::quote_name;

/// Up to this many tables are asked for one by one, which spares old servers opening all the others.
const FEW: usize = 20;

/// Tables as they are now; `None` for one that is gone.
pub type Tables = BTreeMap<TableName, Option<Table>>;

impl Schema {
    pub async fn load(connection: &mut Connection, rules: &Rules) -> Result<Self> {
        let mut schema = Self::default();
        for (name, table) in schema.read_all(connection, rules).await? {
            schema.set(name, table);
        }
        Ok(schema)
    }

    /// Every table that has a rule or is known already.
    pub async fn read_all(&mut self, connection: &mut Connection, rules: &Rules) -> Result<Tables> {
        self.case = connection.server.case;
        let patterns: BTreeMap<_, _> = rules.iter().map(|rule| (&rule.table.0.database, &rule.table)).collect();
        let mut names = listing::tables_near(connection, &patterns.into_values().collect::<Vec<_>>()).await?;
        names.retain(|name| !rules.on(name, self.case).is_empty());
        names.extend(self.tables.keys().cloned());
        self.read(connection, names).await
    }

    /// These tables, once any DDL on them has committed.
    pub async fn read_settled(&mut self, connection: &mut Connection, names: &BTreeSet<TableName>) -> Result<Tables> {
        // The connection may have died while idle, which must not take the long wait below to show.
        connection.run("DO 0").await?;
        for name in names {
            // `information_schema` would answer with the old columns. This waits for the table's lock, even if it then fails.
            let sql = format!("SHOW COLUMNS FROM {}", quote_table(name));
            match connection.slowly(async |mysql| mysql.run(&sql).await).await {
                Err(error) if !error.is_lasting_refusal() => return Err(error),
                _ => {}
            }
        }
        self.read(connection, names.clone()).await
    }

    /// Fills in [`Table::unique_keys`] for a table that has no foreign keys.
    pub async fn read_unique_keys(&mut self, connection: &mut Connection, name: &TableName) -> Result<()> {
        let Some(table) = self.tables.get_mut(name).filter(|table| table.unique_keys.is_empty()) else { return Ok(()) };
        let mut constraints = Table::default();
        if let Some(sql) = listing::show_create_table(connection, name).await? {
            constraints.read_constraints(&sql, &name.database, self.case);
        }
        table.unique_keys = constraints.unique_keys;
        Ok(())
    }

    /// The tables, and those not yet known that change their rows: parents, MERGE tables and their members.
    async fn read(&mut self, connection: &mut Connection, mut names: BTreeSet<TableName>) -> Result<Tables> {
        // Names in SHOW CREATE TABLE and strings in the queries below are quoted as this mode has it.
        connection.run("SET sql_mode = '', sql_quote_show_create = 1").await?;
        let filter = unlogged::binlog_filter(connection).await?;
        let mut all = Tables::new();
        while !names.is_empty() {
            let mut by_database = BTreeMap::<_, BTreeSet<_>>::new();
            for name in &names {
                by_database.entry(name.database.as_str()).or_default().insert(name.table.as_str());
            }
            let mut found = HashMap::default();
            for (database, tables) in by_database {
                let describe = async |mysql: &mut Connection| self.describe(mysql, database, &tables, &filter).await;
                found.extend(connection.slowly(describe).await?);
            }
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
        Ok(all)
    }

    async fn describe(
        &mut self,
        connection: &mut Connection,
        database: &str,
        wanted: &BTreeSet<&str>,
        filter: &BinlogFilter,
    ) -> Result<HashMap<TableName, Table>> {
        let is_few = wanted.len() <= FEW;
        let conditions = if is_few {
            wanted.iter().map(|table| condition(database, [*table].into_iter())).collect()
        } else {
            vec![condition(database, wanted.iter().copied())]
        };
        // The signatures come first, so that a change during the rest shows as a difference later.
        let mut tables = HashMap::default();
        for (name, (engine, signature)) in listing::list(connection, &conditions, filter).await? {
            if name.database == database && wanted.contains(&*name.table) {
                let blind_spot = signature.is_filtered.then(|| BlindSpot::Filtered(filter.to_string()));
                tables.insert(name, Table { engine, signature, blind_spot, ..Table::default() });
            }
        }
        for condition in &conditions {
            self.read_columns(connection, database, condition, &mut tables).await?;
        }
        tables.retain(|_, table| !table.columns.is_empty());

        // Among many tables, only those that may have foreign keys or members are worth a query each.
        let mut children = BTreeSet::new();
        if !is_few {
            let sql = format!(
                "SELECT DISTINCT BINARY TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE
                 WHERE {} AND REFERENCED_TABLE_NAME IS NOT NULL",
                conditions.concat()
            );
            let names = connection.rows::<String>(&sql).await?;
            children.extend(names.into_iter().map(|table| self.case.fold(TableName::new(database, table))));
        }
        for (name, table) in &mut tables {
            if table.is_versioned_by_transaction() {
                table.blind_spot = Some(BlindSpot::VersionedByTransaction);
            }
            if is_few || children.contains(name) || table.engine == StorageEngine::Merge {
                match listing::show_create_table(connection, name).await {
                    Ok(sql) => table.read_constraints(&sql.unwrap_or_default(), database, self.case),
                    Err(error) if error.is_lasting_refusal() => {
                        table.blind_spot.get_or_insert(BlindSpot::Unreadable(error.to_string()));
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(tables)
    }

    /// Fills in the columns of those `tables` that meet the condition.
    async fn read_columns(
        &mut self,
        connection: &mut Connection,
        database: &str,
        condition: &str,
        tables: &mut HashMap<TableName, Table>,
    ) -> Result<()> {
        type Described = (String, usize, String, Vec<u8>, Option<String>, Option<String>, Vec<u8>, bool);
        let sql = format!(
            "SELECT TABLE_NAME, ORDINAL_POSITION, COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME, COLLATION_NAME,
             COALESCE(GENERATION_EXPRESSION, ''), EXTRA LIKE '%STORED%' FROM information_schema.COLUMNS WHERE {condition}"
        );
        let mut collations = HashMap::<String, Arc<str>>::default();
        let mut stored = Vec::new();
        // A character set that is met for the first time is fetched, and the columns are read again.
        loop {
            let mut unknown = BTreeSet::new();
            let take = |(table, position, column, declared, charset, collation, expression, is_stored): Described| {
                let name = self.case.fold(TableName::new(database, table));
                let (Some(table), Some(index)) = (tables.get_mut(&name), position.checked_sub(1)) else { return };
                let text = charset.zip(collation).and_then(|(charset, collation)| {
                    let known =
                        self.charsets.get(&charset).cloned().or_else(|| Charset::unicode(&charset).map(Arc::new));
                    unknown.extend(known.is_none().then_some(charset));
                    Some((known?, collations.entry(collation).or_insert_with_key(|it| it.as_str().into()).clone()))
                });
                table.columns.resize(table.columns.len().max(position), None);
                table.columns[index] = Some(Column {
                    name: column.into(),
                    kind: ColumnType::parse(&String::from_utf8_lossy(&declared), text),
                    ends_row: expression == b"ROW END",
                    is_generated: !expression.is_empty(),
                    may_be_recomputed: false,
                });
                if is_stored {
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
