//! How tables can be searched, and how they point to each other. Only `unstale keys` needs to know.

use foldhash::HashMap;

use super::listing::condition;
use crate::error::Result;
use crate::model::TableName;
use crate::mysql::Connection;

/// Column names are in lower case.
#[derive(Debug, Default)]
pub struct Indexes {
    /// The server's estimate.
    pub rows: u64,
    /// Columns that begin an index.
    pub leading: Vec<String>,
    /// Columns that are a unique index by themselves.
    pub unique: Vec<String>,
    /// Each foreign key's column, with its parent and the column there.
    pub references: Vec<(String, TableName, String)>,
}

pub async fn read(mysql: &mut Connection, database: &str) -> Result<HashMap<TableName, Indexes>> {
    let (case, condition) = (mysql.server.case, condition(database, ["*"].into_iter()));
    let name = |database: &str, table: String| case.fold(TableName::new(database, table));
    let mut all = HashMap::<_, Indexes>::default();
    let read = async |mysql: &mut Connection| -> Result<()> {
        let sql =
            format!("SELECT TABLE_NAME, COALESCE(TABLE_ROWS, 0) FROM information_schema.TABLES WHERE {condition}");
        for (table, rows) in mysql.rows::<(String, u64)>(&sql).await? {
            all.entry(name(database, table)).or_default().rows = rows;
        }
        let sql = format!(
            "SELECT MIN(TABLE_NAME), LOWER(MIN(IF(SEQ_IN_INDEX = 1, COLUMN_NAME, NULL))), MAX(SEQ_IN_INDEX + NON_UNIQUE) = 1
             FROM information_schema.STATISTICS WHERE {condition} GROUP BY CAST(TABLE_NAME AS BINARY), INDEX_NAME"
        );
        for (table, column, is_unique) in mysql.rows::<(String, Option<String>, bool)>(&sql).await? {
            let indexes = all.entry(name(database, table)).or_default();
            indexes.unique.extend(column.clone().filter(|_| is_unique));
            indexes.leading.extend(column);
        }
        let sql = format!(
            "SELECT TABLE_NAME, LOWER(COLUMN_NAME), REFERENCED_TABLE_SCHEMA, REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
             FROM information_schema.KEY_COLUMN_USAGE WHERE {condition} AND REFERENCED_TABLE_NAME IS NOT NULL"
        );
        for (table, column, other, parent, there) in
            mysql.rows::<(String, String, String, String, String)>(&sql).await?
        {
            all.entry(name(database, table)).or_default().references.push((column, name(&other, parent), there));
        }
        Ok(())
    };
    mysql.slowly(read).await?;
    Ok(all)
}
