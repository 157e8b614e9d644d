//! What a logged statement may have done to rows. Only what is known to be harmless is passed over.

mod ddl;

use crate::model::TableName;
use crate::sql::{Dialect, Lexer, Token};

#[derive(Debug, PartialEq)]
pub enum Statement {
    /// It changes neither rows nor tables.
    Harmless,
    /// It makes a table, with no rows.
    Creates(TableName),
    /// It changes these tables' definitions or rebuilds them, and leaves the values that were written as they are.
    Redefines(Vec<TableName>, Added),
    /// It may change these tables' definitions and any of their rows.
    Rewrites(Vec<TableName>),
    DropsDatabase(String),
    /// A write that was logged as a statement, with its target if it has just one.
    Writes(Option<TableName>),
    /// It may have done anything.
    Unknown,
}

#[derive(Debug, Default, PartialEq)]
pub struct Added {
    pub columns: Vec<String>,
    pub unique_key: bool,
    /// Whether a column is made visible or invisible.
    pub visibility: bool,
}

impl Added {
    pub fn changes_select_star(&self) -> bool {
        self.visibility || !self.columns.is_empty()
    }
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
        while lexer.eat("SET STATEMENT") {
            lexer.find(|token| token.is("FOR"));
        }
        if lexer.peek().is_none() || lexer.eat_any(&HARMLESS) {
            return Self::Harmless;
        }
        let known = match lexer.next() {
            Some(verb) if verb.is_any(&["INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD"]) => {
                Some(Self::Writes(only_target(verb, lexer, database)))
            }
            // MariaDB's ANALYZE UPDATE carries the update out.
            Some(verb) if verb.is_any(&["SELECT", "DO", "WITH", "CALL", "ANALYZE"]) => Some(Self::Writes(None)),
            Some(verb) => ddl::read(verb, lexer, database, dialect.is_strict()),
            None => None,
        };
        known.unwrap_or(Self::Unknown)
    }
}

fn only_target(verb: Token, mut lexer: Lexer, database: &str) -> Option<TableName> {
    if verb.is("LOAD") {
        lexer.find(|token| token.is("TABLE"));
    }
    while lexer.eat_any(&["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "FROM"]) {}
    let target = table_name(&mut lexer, database)?;
    let joins = verb.is_any(&["UPDATE", "DELETE"])
        && lexer.next().is_some_and(|next| !next.is_any(&["SET", "WHERE", "ORDER", "LIMIT"]));
    (!joins).then_some(target)
}

pub(super) fn table_name(lexer: &mut Lexer, database: &str) -> Option<TableName> {
    lexer.eat_mark(b'.');
    let first = lexer.name()?;
    Some(if lexer.eat_mark(b'.') { TableName::new(first, lexer.name()?) } else { TableName::new(database, first) })
}

#[cfg(test)]
mod tests;
