//! CREATE, ALTER, DROP and their kin. Each reader returns `None` for what it does not know.

use super::{Alteration, Statement, alter, table_name};
use crate::sql::{Dialect, Lexer, Token};

/// What a write can run. DEFINER, ALGORITHM and SQL open a view, a routine, a trigger or an event.
const CODE: [&str; 9] =
    ["VIEW", "PROCEDURE", "FUNCTION", "AGGREGATE", "TRIGGER", "DEFINER", "ALGORITHM", "SQL", "PACKAGE"];
/// Other objects that hold no rows.
const ROWLESS: [&str; 11] = [
    "EVENT",
    "USER",
    "ROLE",
    "SERVER",
    "LIBRARY",
    "INSTANCE",
    "TABLESPACE",
    "UNDO",
    "LOGFILE",
    "RESOURCE",
    "SPATIAL REFERENCE",
];

pub fn read(verb: Token, mut lexer: Lexer, database: &str, dialect: Dialect) -> Option<Statement> {
    let is = |word| verb.is(word);
    let replaces = is("CREATE") && lexer.eat("OR REPLACE");
    if is("CREATE") || is("ALTER") || is("DROP") {
        if lexer.eat_any(&CODE) {
            return Some(Statement::ChangesCode);
        }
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
            Alteration { adds_unique_key: has("UNIQUE"), ..Alteration::default() },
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
        return alter::read(lexer, database, has("IGNORE"), dialect);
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
    Some(if is("OPTIMIZE") { Statement::Redefines(tables, Alteration::default()) } else { Statement::Rewrites(tables) })
}
