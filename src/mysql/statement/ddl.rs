//! CREATE, ALTER, DROP and their kin. Each reader returns `None` for what it does not know.

use super::{Added, Statement, table_name};
use crate::model::TableName;
use crate::sql::{Lexer, Token};

/// Objects that hold no rows. DEFINER, ALGORITHM and SQL open a view, a routine, a trigger or an event.
const ROWLESS: [&str; 20] = [
    "VIEW",
    "PROCEDURE",
    "FUNCTION",
    "AGGREGATE",
    "TRIGGER",
    "EVENT",
    "USER",
    "ROLE",
    "DEFINER",
    "ALGORITHM",
    "SQL",
    "SERVER",
    "PACKAGE",
    "LIBRARY",
    "INSTANCE",
    "TABLESPACE",
    "UNDO",
    "LOGFILE",
    "RESOURCE",
    "SPATIAL REFERENCE",
];

/// Clauses of ALTER TABLE that leave every value as it is, whatever follows them.
const HARMLESS_CLAUSES: [&str; 24] = [
    "DROP INDEX",
    "DROP KEY",
    "DROP PRIMARY KEY",
    "DROP CHECK",
    "RENAME INDEX",
    "RENAME KEY",
    "ALTER",
    "ENABLE KEYS",
    "DISABLE KEYS",
    "ADD INDEX",
    "ADD KEY",
    "ADD UNIQUE",
    "ADD FULLTEXT",
    "ADD SPATIAL",
    "ADD VECTOR INDEX",
    "ADD PRIMARY KEY",
    "ADD FOREIGN KEY",
    "ADD CONSTRAINT",
    "ADD CHECK",
    "FORCE",
    "WITH VALIDATION",
    "WITHOUT VALIDATION",
    "ORDER BY",
    "ADD SYSTEM VERSIONING",
];

/// Table options of the form `NAME [=] value` that leave every value as it is.
const HARMLESS_OPTIONS: [&str; 15] = [
    "ALGORITHM",
    "LOCK",
    "COMMENT",
    "AUTO_INCREMENT",
    "ROW_FORMAT",
    "KEY_BLOCK_SIZE",
    "STATS_PERSISTENT",
    "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES",
    "CHARACTER SET",
    "CHARSET",
    "COLLATE",
    "ENCRYPTION",
    "COMPRESSION",
    "AVG_ROW_LENGTH",
];

pub fn read(verb: Token, mut lexer: Lexer, database: &str, is_strict: bool) -> Option<Statement> {
    let is = |word| verb.is(word);
    let replaces = is("CREATE") && lexer.eat("OR REPLACE");
    if is("CREATE") || is("ALTER") || is("DROP") {
        if lexer.eat_any(&ROWLESS) {
            return Some(Statement::Harmless);
        }
        if lexer.eat_any(&["DATABASE", "SCHEMA"]) {
            lexer.eat("IF EXISTS");
            return if is("DROP") || replaces {
                lexer.name().map(Statement::DropsDatabase)
            } else {
                Some(Statement::Harmless)
            };
        }
    }
    let mut modifiers = Vec::new();
    while let Some(modifier) = lexer.peek().filter(|word| {
        word.is_any(&[
            "TEMPORARY",
            "ONLINE",
            "OFFLINE",
            "IGNORE",
            "UNIQUE",
            "FULLTEXT",
            "SPATIAL",
            "VECTOR",
            "LOCAL",
            "NO_WRITE_TO_BINLOG",
        ])
    }) && !is("TRUNCATE")
    {
        modifiers.push(modifier);
        lexer.next();
    }
    let has = |word| modifiers.iter().any(|modifier| modifier.is(word));
    if (is("CREATE") || is("DROP")) && lexer.eat("INDEX") {
        lexer.find(|token| token.is("ON"));
        return Some(Statement::Redefines(
            vec![table_name(&mut lexer, database)?],
            Added { unique_key: has("UNIQUE"), ..Added::default() },
        ));
    }
    let is_sequence = !is("TRUNCATE") && lexer.eat("SEQUENCE");
    if !(is_sequence || lexer.eat("TABLE") || is("TRUNCATE") || lexer.eat("TABLES")) {
        return None;
    }
    lexer.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
    if is("CREATE") {
        let table = table_name(&mut lexer, database)?;
        // A MERGE table, like a sequence, has rows from the start.
        let merges = lexer.clone().any(|token| token.is("UNION"));
        // With row logging the rows of CREATE … SELECT follow as events, and the query is left out of the text.
        let selects = lexer.any(|token| token.is_any(&["SELECT", "TABLE"]));
        return Some(match () {
            _ if selects && has("TEMPORARY") => Statement::Writes(None),
            _ if has("TEMPORARY") => Statement::Harmless,
            _ if selects => Statement::Unknown,
            _ if replaces || is_sequence || merges => Statement::Rewrites(vec![table]),
            _ => Statement::Creates(table),
        });
    }
    if is("ALTER") && !is_sequence {
        return alter(lexer, database, has("IGNORE"), is_strict);
    }
    if has("TEMPORARY") {
        return Some(Statement::Harmless);
    }
    if !verb.is_any(&["DROP", "TRUNCATE", "RENAME", "REPAIR", "OPTIMIZE", "ALTER"]) {
        return None;
    }
    let mut tables = Vec::new();
    while let Some(mut item) = lexer.list_item() {
        tables.push(table_name(&mut item, database)?);
        if item.any(|token| token.is("TO")) {
            tables.push(table_name(&mut item, database)?);
        }
    }
    Some(if is("OPTIMIZE") { Statement::Redefines(tables, Added::default()) } else { Statement::Rewrites(tables) })
}

fn alter(mut lexer: Lexer, database: &str, ignores_errors: bool, is_strict: bool) -> Option<Statement> {
    let mut tables = vec![table_name(&mut lexer, database)?];
    if !lexer.eat("NOWAIT") && lexer.eat("WAIT") {
        lexer.next();
    }
    // ALTER IGNORE drops the rows that break a new unique key.
    let (mut harmless, mut added) = (!ignores_errors, Added::default());
    while let Some(mut clause) = lexer.list_item() {
        // Exchanging or converting a partition names a second table.
        let mut rest = clause.clone();
        while rest.any(|token| token.is("TABLE")) {
            tables.push(table_name(&mut rest, database)?);
        }
        harmless &= !clause.clone().any(|token| token.is_any(&["PARTITION", "PARTITIONING"]));
        let adds = |word| clause.clone().eat("ADD") && clause.clone().any(|token| token.is(word));
        // Outside strict mode a new primary key turns NULLs into zeros.
        harmless &= is_strict || !adds("PRIMARY");
        // So does a period, with its two columns.
        harmless &= !clause.clone().eat_any(&["ADD PERIOD FOR", "ADD PERIOD IF"]);
        added.unique_key |= adds("PRIMARY") || adds("UNIQUE");
        added.visibility |= sets_visibility(clause.clone());
        if clause.eat_any(&HARMLESS_CLAUSES) {
            continue;
        }
        if clause.eat("ADD") {
            clause.eat("COLUMN");
            clause.eat("IF NOT EXISTS");
            clause.eat_mark(b'(');
            added.columns.extend(std::iter::from_fn(|| clause.list_item()).filter_map(|mut column| column.name()));
        } else if clause.eat("RENAME") {
            if !clause.eat("COLUMN") {
                let _ = clause.eat_any(&["TO", "AS"]) || clause.eat_mark(b'=');
                let renamed = table_name(&mut clause, database)?;
                // Servers differ in which database an unqualified new name is in.
                tables.extend([TableName::new(&tables[0].database, &renamed.table), renamed]);
            }
            harmless = false;
        } else {
            harmless &= only_harmless_options(clause);
        }
    }
    tables.dedup();
    Some(if harmless { Statement::Redefines(tables, added) } else { Statement::Rewrites(tables) })
}

/// Of a column. An index's goes without SET.
fn sets_visibility(mut clause: Lexer) -> bool {
    clause.eat("ALTER") && clause.any(|token| token.is("SET")) && clause.eat_any(&["VISIBLE", "INVISIBLE"])
}

fn only_harmless_options(mut clause: Lexer) -> bool {
    while clause.peek().is_some_and(|token| token != Token::Mark(b';')) {
        clause.eat("DEFAULT");
        if !clause.eat_any(&HARMLESS_OPTIONS) {
            return false;
        }
        clause.eat_mark(b'=');
        clause.next();
    }
    true
}
