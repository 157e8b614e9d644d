//! Triggers, views and stored functions. Through them, a write that was logged as a statement can reach tables that it
//! does not name. MySQL hides them from an account without the privilege, and gives no error.

use std::collections::{BTreeMap, BTreeSet};

use super::schema::listing::quote_text;
use super::statement::Write;
use super::{Connection, server};
use crate::error::Result;
use crate::model::{Point, TableName};
use crate::sql::{Lexer, Token};

/// What one look at some databases has shown. Names are in lower case, which can only make more of them match.
pub struct StoredCode {
    databases: BTreeMap<String, Access>,
    tables_with_triggers: BTreeSet<TableName>,
    views: BTreeSet<TableName>,
    functions: BTreeSet<TableName>,
    /// The end of the log after the look.
    pub read_until: Point,
}

/// What the account can see of one database.
#[derive(Default)]
struct Access {
    views: bool,
    triggers: bool,
    functions: bool,
}

impl StoredCode {
    /// `mysql` must be a new connection: SHOW GRANTS lists global privileges that an older one may lack.
    pub async fn read(mysql: &mut Connection, databases: BTreeSet<String>) -> Result<Self> {
        let grants: Vec<Vec<u8>> = mysql.rows("SET sql_mode = ''; SHOW GRANTS").await?;
        let databases: BTreeMap<_, _> =
            databases.into_iter().map(|it| (it.clone(), Access::of(&it, &grants))).collect();
        let mut statements = vec!["DO 0".to_owned()];
        for (database, _) in databases.iter().filter(|(_, access)| access.views) {
            let database = quote_text(database);
            statements.push(format!(
                "SELECT 't', {database}, EVENT_OBJECT_TABLE FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = {database};
                 SELECT 'v', {database}, TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = {database} AND TABLE_TYPE = 'VIEW';
                 SELECT 'f', {database}, ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = {database}"
            ));
        }
        let rows: Vec<(String, String, String)> = mysql.rows(&statements.join(";")).await?;
        let of_kind = |wanted: &str| {
            let rows = rows.iter().filter(|(kind, ..)| kind == wanted);
            rows.map(|(_, database, name)| TableName::new(database, name).to_lowercase()).collect()
        };
        Ok(Self {
            databases,
            tables_with_triggers: of_kind("t"),
            views: of_kind("v"),
            functions: of_kind("f"),
            read_until: server::log_end(mysql).await?.point,
        })
    }

    pub fn databases(&self) -> impl Iterator<Item = &String> {
        self.databases.keys()
    }

    /// Whether the write can have changed its targets alone. `None` if one of its databases has not been looked at.
    pub fn is_confined(&self, write: &Write) -> Option<bool> {
        let mut is_confined = true;
        for table in &write.tables {
            let access = self.databases.get(&table.database)?;
            is_confined &= access.views && !self.views.contains(&table.to_lowercase());
            if write.targets.contains(table) {
                is_confined &= access.triggers && !self.tables_with_triggers.contains(&table.to_lowercase());
            }
        }
        for function in &write.functions {
            let access = self.databases.get(&function.database)?;
            // A routine's name also compares without accents.
            let may_be_it =
                |known: &TableName| *known == function.to_lowercase() || !known.is_ascii() || !function.is_ascii();
            is_confined &= access.views && access.functions && !self.functions.iter().any(may_be_it);
        }
        Some(is_confined)
    }
}

impl Access {
    /// From the lines of SHOW GRANTS. Grants on patterns and on single tables are passed over.
    fn of(database: &str, grants: &[Vec<u8>]) -> Self {
        let mut access = Self::default();
        for line in grants {
            let mut lexer = Lexer::new(line);
            let privileges: Vec<_> = lexer.by_ref().take_while(|token| !token.is("ON")).collect();
            let has = |name| privileges.iter().any(|token| token.is(name) || token.is("ALL"));
            let is_here = lexer.eat_mark(b'*') || lexer.name().is_some_and(|name| name.replace('\\', "") == database);
            if !(is_here && lexer.eat_mark(b'.') && lexer.eat_mark(b'*')) {
                continue;
            }
            if privileges.first() != Some(&Token::Word(b"GRANT")) {
                return Self::default();
            }
            access.views |= has("SELECT") || has("TRIGGER");
            access.triggers |= has("TRIGGER");
            access.functions |= has("EXECUTE");
        }
        access
    }
}
