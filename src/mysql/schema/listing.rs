//! Lists tables with a signature of each. Comparing signatures finds DDL that is in no log, without reading the schema.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mysql_async::Row;

use super::load::quote_table;
use crate::error::{Error, Result};
use crate::model::{Signature, Signatures, TableName};
use crate::mysql::connection::read_row;
use crate::mysql::{Connection, unlogged};
use crate::rules::TablePattern;
use crate::sql::quote_name;

/// No such database; no such table; the table is in no engine; a name that no table can have.
const MISSING: [u16; 6] = [1049, 1146, 1932, 1059, 1102, 1103];
/// The account is barred from the database, or from the table.
const HIDDEN: [u16; 2] = [1044, 1142];
/// Databases, or tables, that are asked about in one round trip.
pub(super) const AT_ONCE: usize = 50;
/// With more names than this, it is quicker to list the whole database.
const MOST_NAMES: usize = 200;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum StorageEngine {
    InnoDb,
    Memory,
    MyIsam,
    Merge,
    /// MariaDB's sequences are tables of one row.
    Sequence,
    #[default]
    Other,
}

/// What a TRUNCATE changes.
#[derive(Debug, Clone, Copy)]
pub struct Contents {
    pub has_rows: bool,
    /// The AUTO_INCREMENT counter.
    pub next_id: Option<u64>,
}

/// A string as SQL text, for a session whose `sql_mode` is empty.
pub(in crate::mysql) fn quote_text(text: &str) -> String {
    mysql_async::Value::from(text).as_sql(false)
}

/// Some of a database's tables, as a condition on `information_schema`.
pub(super) fn condition<'a>(database: &str, tables: impl ExactSizeIterator<Item = &'a str>) -> String {
    let in_database = format!("TABLE_SCHEMA = {}", quote_text(database));
    if tables.len() > MOST_NAMES {
        return in_database;
    }
    let one = |table: &str| {
        if table.contains('*') {
            let pattern = table.replace('|', "||").replace('%', "|%").replace('_', "|_").replace('*', "%");
            format!("TABLE_NAME LIKE {} ESCAPE '|'", quote_text(&pattern))
        } else {
            format!("TABLE_NAME = {}", quote_text(table))
        }
    };
    format!("{in_database} AND ({})", tables.map(one).collect::<Vec<_>>().join(" OR "))
}

/// The signatures of the tables that fit the patterns, and perhaps of others beside them.
pub async fn signatures(mysql: &mut Connection, patterns: &[TablePattern]) -> Result<Signatures> {
    let mut by_database = BTreeMap::<_, Vec<_>>::new();
    for pattern in patterns {
        by_database.entry(pattern.database()).or_default().push(pattern);
    }
    mysql.run("SET sql_mode = ''").await?;
    let mut conditions = Vec::new();
    for database in databases(mysql).await? {
        let fitting = by_database.values().filter(|alike| alike[0].matches_database(&database, mysql.server.case));
        let tables: BTreeSet<_> = fitting.flatten().map(|pattern| pattern.0.table.as_str()).collect();
        if !tables.is_empty() {
            conditions.push(condition(&database, tables.into_iter()));
        }
    }
    let filter = unlogged::binlog_filter(mysql).await?;
    let mut signatures = Signatures::new();
    for (name, (_, signature)) in list(mysql, &conditions).await? {
        let is_filtered = filter.hides(&name.database);
        signatures.insert(name, Signature { is_filtered, ..signature });
    }
    Ok(signatures)
}

/// The tables, without views, that meet any of the conditions. No binlog filter is applied.
pub(super) async fn list(
    mysql: &mut Connection,
    conditions: &[String],
) -> Result<BTreeMap<TableName, (StorageEngine, Signature)>> {
    // Other engines give a file's time, which moves with each write.
    let statements = |condition: &String| {
        format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, UPPER(IF(TABLE_TYPE = 'SEQUENCE', TABLE_TYPE, COALESCE(ENGINE, ''))),
                 IF(UPPER(ENGINE) IN ('INNODB', 'MYISAM', 'ARIA', 'ROCKSDB', 'MEMORY'),
                    CAST(UNIX_TIMESTAMP(CREATE_TIME) AS UNSIGNED), NULL)
             FROM information_schema.TABLES WHERE {condition} AND TABLE_TYPE NOT LIKE '%VIEW';
             SELECT CAST(TABLE_SCHEMA AS BINARY), CAST(TABLE_NAME AS BINARY),
                 SUM(CRC32(CONCAT_WS(' ', ORDINAL_POSITION, HEX(COLUMN_NAME), HEX(COLUMN_TYPE), HEX(COLLATION_NAME),
                     HEX(GENERATION_EXPRESSION), EXTRA LIKE '%INVISIBLE%')))
             FROM information_schema.COLUMNS WHERE {condition} GROUP BY 1, 2"
        )
    };
    let case = mysql.server.case;
    let mut listed = BTreeMap::new();
    for some in conditions.chunks(AT_ONCE) {
        let sql = some.iter().map(statements).collect::<Vec<_>>().join(";");
        let mut results = mysql.slowly(async |mysql| mysql.results(&sql).await).await?.into_iter();
        while let (Some(tables), Some(columns)) = (results.next(), results.next()) {
            for row in tables {
                let (database, table, engine, created): (String, String, String, Option<u64>) = read_row(row)?;
                let name = case.fold(TableName::new(database, table));
                let engine = match engine.as_str() {
                    "INNODB" => StorageEngine::InnoDb,
                    "MEMORY" => StorageEngine::Memory,
                    "MYISAM" => StorageEngine::MyIsam,
                    "MRG_MYISAM" => StorageEngine::Merge,
                    "SEQUENCE" => StorageEngine::Sequence,
                    _ => StorageEngine::Other,
                };
                listed.insert(name, (engine, Signature { created: created.unwrap_or(0), ..Signature::default() }));
            }
            for row in columns {
                let (database, table, checksum): (String, String, u64) = read_row(row)?;
                if let Some((_, signature)) = listed.get_mut(&case.fold(TableName::new(database, table))) {
                    signature.columns = checksum;
                }
            }
        }
    }
    // Without a grant on any column, a table is as good as none.
    listed.retain(|_, (_, signature)| signature.columns != 0);
    Ok(listed)
}

/// Tables that are gone, or stay locked for `limit`, are left out.
pub async fn contents(
    mysql: &mut Connection,
    tables: &[TableName],
    limit: Duration,
) -> Result<BTreeMap<TableName, Contents>> {
    // MySQL 8 would answer with a counter that it has cached for a day.
    mysql.run("SET sql_mode = '' /*!80003 , information_schema_stats_expiry = 0 */").await?;
    let mut answers = BTreeMap::new();
    for some in tables.chunks(AT_ONCE) {
        let columns = |name: &TableName| {
            let condition = condition(&name.database, [name.table.as_str()].into_iter());
            let next_id = format!("SELECT MAX(AUTO_INCREMENT) FROM information_schema.TABLES WHERE {condition}");
            format!("EXISTS(SELECT 1 FROM {}), ({next_id})", quote_table(name))
        };
        let columns = some.iter().map(columns).collect::<Vec<_>>().join(", ");
        let sql = match mysql.server.mariadb {
            true => format!("SET STATEMENT max_statement_time = {} FOR SELECT {columns}", limit.as_secs_f64()),
            false => format!("SELECT /*+ MAX_EXECUTION_TIME({}) */ {columns}", limit.as_millis()),
        };
        let row = match mysql.rows::<Row>(&sql).await {
            Ok(mut rows) => rows.pop(),
            Err(error) if error.mysql_code().is_some() => None,
            Err(error) => return Err(error),
        };
        for (name, values) in some.iter().zip(row.map(Row::unwrap).unwrap_or_default().chunks(2)) {
            let number = |at: usize| mysql_async::from_value_opt::<u64>(values.get(at)?.clone()).ok();
            answers.insert(name.clone(), Contents { has_rows: number(0) != Some(0), next_id: number(1) });
        }
    }
    Ok(answers)
}

/// All tables, without views, in the databases that the patterns name.
pub async fn tables_near(mysql: &mut Connection, patterns: &[&TablePattern]) -> Result<BTreeSet<TableName>> {
    let case = mysql.server.case;
    let mut databases = databases(mysql).await?;
    databases.retain(|database| patterns.iter().any(|pattern| pattern.matches_database(database, case)));
    let statements: Vec<_> = databases.iter().map(|it| format!("SHOW FULL TABLES FROM {}", quote_name(it))).collect();
    let results = mysql.slowly(async |mysql| mysql.each_result(&statements).await).await?;
    let mut names = BTreeSet::new();
    for (database, rows) in databases.iter().zip(results) {
        for row in none_if_absent(rows)? {
            let (table, kind): (String, String) = read_row(row)?;
            if !kind.contains("VIEW") {
                names.insert(case.fold(TableName::new(database, table)));
            }
        }
    }
    Ok(names)
}

/// That which a new column of text gets.
pub async fn default_collation(mysql: &mut Connection, name: &TableName) -> Result<String> {
    let condition = condition(&name.database, [name.table.as_str()].into_iter());
    let sql = format!("SET sql_mode = ''; SELECT TABLE_COLLATION FROM information_schema.TABLES WHERE {condition}");
    Ok(mysql.rows::<Option<String>>(&sql).await?.pop().flatten().unwrap_or_default())
}

/// Those of the tables that the account is barred from, rather than that they are missing.
pub async fn hidden(mysql: &mut Connection, tables: &[&TableName]) -> Result<Vec<TableName>> {
    let is_barred = |error: &Error| error.mysql_code().is_some_and(|code| HIDDEN.contains(&code));
    let results = tables.iter().zip(show_create_tables(mysql, tables).await?);
    Ok(results.filter(|(_, result)| result.as_ref().is_err_and(is_barred)).map(|(name, _)| (*name).clone()).collect())
}

/// For each table, its statement or the server's refusal. It is empty for a table that is gone.
pub(super) async fn show_create_tables(mysql: &mut Connection, tables: &[&TableName]) -> Result<Vec<Result<Vec<u8>>>> {
    let statements: Vec<_> = tables.iter().map(|table| format!("SHOW CREATE TABLE {}", quote_table(table))).collect();
    let statement = |result: Result<Vec<Row>>| match result {
        Ok(mut rows) => Ok(rows.pop().and_then(|mut row| row.take_opt(1)?.ok()).unwrap_or_default()),
        Err(error) if error.mysql_code().is_some_and(|code| MISSING.contains(&code)) => Ok(Vec::new()),
        Err(error) => Err(error),
    };
    Ok(mysql.slowly(async |mysql| mysql.each_result(&statements).await).await?.into_iter().map(statement).collect())
}

/// No rows if what the statement names is gone, or barred to the account.
pub async fn rows_if_there<T: mysql_async::prelude::FromRow>(mysql: &mut Connection, sql: &str) -> Result<Vec<T>> {
    none_if_absent(mysql.slowly(async |mysql| mysql.rows(sql).await).await)
}

fn none_if_absent<T>(rows: Result<Vec<T>>) -> Result<Vec<T>> {
    let is_absent = |code| MISSING.contains(&code) || HIDDEN.contains(&code);
    match rows {
        Err(error) if error.mysql_code().is_some_and(is_absent) => Ok(Vec::new()),
        rows => rows,
    }
}

/// The names, in lower case, of the tables that a query with these words reads, and of those that cascade into them.
/// `None` if it may use a view, a stored function, or a table that snapshots do not cover.
pub async fn tables_behind(mysql: &mut Connection, words: &BTreeSet<String>) -> Result<Option<BTreeSet<String>>> {
    let (default, all) =
        (mysql.rows::<Option<String>>("SELECT DATABASE()").await?.pop().flatten(), databases(mysql).await?);
    let mut open: Vec<_> =
        all.into_iter().filter(|it| Some(it) == default.as_ref() || words.contains(&it.to_lowercase())).collect();
    let (mut tables, mut parents, mut seen) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
    while let Some(database) = open.pop() {
        if !seen.insert(database.clone()) {
            continue;
        }
        let database = quote_text(&database);
        let sql = format!(
            "SELECT LOWER(TABLE_NAME), ENGINE <=> 'InnoDB', NULL, NULL FROM information_schema.TABLES WHERE TABLE_SCHEMA = {database};
             SELECT LOWER(ROUTINE_NAME), FALSE, NULL, NULL FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = {database};
             SELECT LOWER(TABLE_NAME), TRUE, REFERENCED_TABLE_SCHEMA, LOWER(REFERENCED_TABLE_NAME)
             FROM information_schema.KEY_COLUMN_USAGE WHERE TABLE_SCHEMA = {database} AND REFERENCED_TABLE_NAME IS NOT NULL"
        );
        for (name, is_covered, database, parent) in
            mysql.rows::<(String, bool, Option<String>, Option<String>)>(&sql).await?
        {
            if words.contains(&name) {
                if !is_covered {
                    return Ok(None);
                }
                tables.insert(name.clone());
            }
            open.extend(database);
            parents.extend(parent.map(|parent| (name, parent)));
        }
    }
    while let Some(index) = parents.iter().position(|(child, _)| tables.contains(child)) {
        tables.insert(parents.swap_remove(index).1);
    }
    Ok(Some(tables))
}

/// Every MERGE table that the account can see.
pub(super) async fn merge_tables(mysql: &mut Connection) -> Result<Vec<TableName>> {
    let sql = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE UPPER(ENGINE) = 'MRG_MYISAM'";
    let rows = mysql.slowly(async |mysql| mysql.rows::<(String, String)>(sql).await).await?;
    Ok(rows.into_iter().map(|(database, table)| mysql.server.case.fold(TableName::new(database, table))).collect())
}

/// SHOW DATABASES is refused under `skip_show_database`.
async fn databases(mysql: &mut Connection) -> Result<Vec<String>> {
    mysql.rows("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA").await
}
