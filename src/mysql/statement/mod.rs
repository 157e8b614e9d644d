//! What a logged statement may have done to rows. Only what is known to be harmless is passed over.

mod alter;
mod ddl;
mod write;

pub use alter::Alteration;
pub use write::Write;

use crate::model::TableName;
use crate::sql::{Dialect, Lexer};

#[derive(Debug, PartialEq)]
pub enum Statement {
    /// It changes neither rows nor tables.
    Harmless,
    /// It makes, changes or drops a trigger, a view or a stored routine.
    ChangesCode,
    /// It makes a table, with no rows.
    Creates(TableName),
    /// It changes these tables' definitions or rebuilds them, and keeps every row.
    Redefines(Vec<TableName>, Alteration),
    /// It may change these tables' definitions and any of their rows.
    Rewrites(Vec<TableName>),
    DropsDatabase(String),
    /// A write that was logged as a statement. `None` if its text does not tell where.
    Writes(Option<Write>),
    /// It may have done anything.
    Unknown,
}

/// First words of statements that cannot change a table.
const HARMLESS: [&str; 15] = [
    "ANALYZE TABLE",
    "ANALYZE TABLES",
    "ANALYZE LOCAL",
    "ANALYZE NO_WRITE_TO_BINLOG",
    "FLUSH",
    "GRANT",
    "REVOKE",
    "SAVEPOINT",
    "RELEASE",
    "INSTALL",
    "UNINSTALL",
    "RENAME USER",
    "SET PASSWORD",
    "SET DEFAULT ROLE",
    "ROLLBACK TO",
];

impl Statement {
    /// `database` is the session's default.
    pub fn read(text: &[u8], database: &str, dialect: Dialect) -> Self {
        let mut lexer = Lexer::in_dialect(text, dialect);
        let mut dialect = dialect;
        while lexer.eat("SET STATEMENT") {
            lexer.find(|token| token.is("FOR"));
            // It may have set sql_mode.
            dialect = dialect.not_strict();
        }
        if lexer.peek().is_none() || lexer.eat_any(&HARMLESS) {
            return Self::Harmless;
        }
        let known = match lexer.next() {
            Some(verb) if verb.is_any(&["INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD"]) => {
                Some(Self::Writes(Write::read(verb, lexer, database)))
            }
            // MariaDB's ANALYZE UPDATE carries the update out.
            Some(verb) if verb.is_any(&["SELECT", "DO", "WITH", "CALL", "ANALYZE"]) => Some(Self::Writes(None)),
            Some(verb) => ddl::read(verb, lexer, database, dialect),
            None => None,
        };
        known.unwrap_or(Self::Unknown)
    }
}

pub(super) fn table_name(lexer: &mut Lexer, database: &str) -> Option<TableName> {
    lexer.eat_mark(b'.');
    let first = lexer.name()?;
    Some(if lexer.eat_mark(b'.') { TableName::new(first, lexer.name()?) } else { TableName::new(database, first) })
}

#[cfg(test)]
mod tests;
