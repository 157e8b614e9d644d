//! ALTER TABLE: whether it keeps every row, and which columns it names. What became of those is for the schema to say.

use super::{Statement, table_name};
use crate::model::{TableName, same_column};
use crate::sql::{Dialect, Lexer, Token};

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
const HARMLESS_OPTIONS: [&str; 24] = [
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
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "CHECKSUM",
    "PAGE_CHECKSUM",
    "DELAY_KEY_WRITE",
    "PAGE_COMPRESSED",
    "AUTOEXTEND_SIZE",
    "TABLESPACE",
];

/// These move rows between partitions, or leave them where they are.
const HARMLESS_PARTITIONING: [&str; 9] = [
    "PARTITION BY",
    "REMOVE PARTITIONING",
    "ADD PARTITION",
    "COALESCE PARTITION",
    "REORGANIZE PARTITION",
    "REBUILD PARTITION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "OPTIMIZE PARTITION",
];
/// Beside changes of columns, these can have the server copy the table row by row.
const COPYING: [&str; 11] = [
    "COPY",
    "FORCE",
    "ENGINE",
    "PRIMARY",
    "FOREIGN",
    "CHECK",
    "ORDER",
    "STORED",
    "PARTITION",
    "PARTITIONING",
    "VERSIONING",
];
/// Engines that keep the rows which are copied into them.
const LASTING_ENGINES: [&str; 3] = ["InnoDB", "MyISAM", "Aria"];

#[derive(Debug, Default, PartialEq)]
pub struct Alteration {
    pub added: Vec<String>,
    /// Columns that get a new definition under their old name.
    pub modified: Vec<String>,
    /// Columns that are dropped, and both names of those that are renamed.
    pub removed: Vec<String>,
    /// CONVERT TO CHARACTER SET modifies every column of text.
    pub converts_text: bool,
    /// A modified column has FIRST or AFTER.
    pub moves_column: bool,
    pub sets_visibility: bool,
    pub sets_default: bool,
    pub adds_list_partition: bool,
    /// It may copy the table in a mode that turns a date such as 2020-00-15 into zeros.
    pub may_zero_dates: bool,
    pub adds_unique_key: bool,
    pub adds_foreign_key: bool,
    pub drops_foreign_key: bool,
    pub sets_engine: bool,
    /// A value that does not fit its new column fails the statement, and is not changed to fit.
    pub is_strict: bool,
}

impl Alteration {
    pub fn changes_existing_columns(&self) -> bool {
        self.converts_text || !self.modified.is_empty() || !self.removed.is_empty()
    }

    pub fn changes_columns(&self) -> bool {
        self.changes_existing_columns() || self.sets_visibility || self.sets_default || !self.added.is_empty()
    }

    /// Takes up one clause. `None` if it may lose or change rows in a way that the columns would not show.
    fn read_clause(&mut self, mut clause: Lexer) -> Option<()> {
        // A new period turns the NULLs of its two columns into zeros.
        let unknown =
            ["ADD PERIOD FOR", "ADD PERIOD IF", "DROP PERIOD FOR", "DROP PERIOD IF", "DROP SYSTEM VERSIONING"];
        if clause.clone().eat_any(&unknown) {
            return None;
        }
        // A primary key makes its columns NOT NULL.
        let mut key = clause.clone();
        if key.eat_any(&["ADD PRIMARY KEY", "ADD CONSTRAINT"]) && clause.clone().any(|token| token.is("PRIMARY")) {
            key.find(|token| *token == Token::Mark(b'('));
            while let Some(mut part) = key.list_item() {
                self.modified.push(column_name(&mut part)?);
            }
        }
        self.sets_default |= clause.clone().eat("ALTER") && clause.clone().any(|token| token.is("DEFAULT"));
        self.adds_unique_key |=
            clause.clone().any(|token| token.is_any(&["PRIMARY", "UNIQUE"])) && !clause.clone().eat("DROP");
        self.adds_foreign_key |= clause.clone().any(|token| token.is("REFERENCES"));
        self.sets_visibility |= sets_visibility(clause.clone());
        if clause.eat_any(&HARMLESS_CLAUSES) {
            return Some(());
        }
        if clause.eat_any(&["DROP FOREIGN KEY", "DROP CONSTRAINT"]) {
            self.drops_foreign_key = true;
        } else if clause.eat("ADD") {
            clause.eat("COLUMN");
            clause.eat("IF NOT EXISTS");
            clause.eat_mark(b'(');
            self.added.extend(std::iter::from_fn(|| clause.list_item()).filter_map(|mut column| column.name()));
        } else if clause.eat("DROP") {
            self.removed.push(column_name(&mut clause)?);
        } else if clause.eat("MODIFY") {
            self.modified.push(column_name(&mut clause)?);
            self.moves_column |= clause.any(|token| token.is_any(&["FIRST", "AFTER"]));
        } else if clause.eat_any(&["CHANGE", "RENAME COLUMN"]) {
            let old = column_name(&mut clause)?;
            clause.eat("TO");
            let new = column_name(&mut clause)?;
            if old == new {
                self.modified.push(old)
            } else {
                self.removed.extend([old, new])
            }
            self.moves_column |= clause.any(|token| token.is_any(&["FIRST", "AFTER"]));
        } else {
            self.converts_text |= clause.eat("CONVERT TO");
            self.read_options(clause)?;
        }
        Some(())
    }

    fn read_options(&mut self, mut clause: Lexer) -> Option<()> {
        while clause.peek().is_some_and(|token| token != Token::Mark(b';')) {
            if clause.eat_any(&["PARTITION BY", "REMOVE PARTITIONING"]) {
                break;
            }
            clause.eat("DEFAULT");
            let is_engine = clause.eat("ENGINE");
            if !is_engine && !clause.eat_any(&HARMLESS_OPTIONS) {
                return None;
            }
            clause.eat_mark(b'=');
            let (Token::Word(value) | Token::Quoted(_, value)) = clause.next()? else { return None };
            if is_engine && !Token::Word(value).is_any(&LASTING_ENGINES) {
                return None;
            }
            self.sets_engine |= is_engine;
        }
        Some(())
    }
}

pub fn read(mut lexer: Lexer, database: &str, ignores_errors: bool, dialect: Dialect) -> Option<Statement> {
    let mut tables = vec![table_name(&mut lexer, database)?];
    if !lexer.eat("NOWAIT") && lexer.eat("WAIT") {
        lexer.next();
    }
    let mut alteration = Alteration { is_strict: dialect.is_strict(), ..Alteration::default() };
    let mentions_copy = lexer.clone().any(|token| token.is_any(&COPYING));
    // ALTER IGNORE drops the rows that break a new unique key.
    let mut keeps_rows = !ignores_errors;
    while let Some(mut clause) = lexer.list_item() {
        // Exchanging or converting a partition names a second table.
        let mut rest = clause.clone();
        while rest.any(|token| token.is("TABLE")) {
            tables.push(table_name(&mut rest, database)?);
        }
        if clause.clone().eat_any(&HARMLESS_PARTITIONING) {
            // The commas that follow are those of its own list. REORGANIZE drops the rows that a new LIST leaves out.
            let is_list = clause.clone().chain(lexer).any(|token| token.is("IN"));
            keeps_rows &= !(is_list && clause.eat("REORGANIZE"));
            alteration.adds_list_partition = is_list && clause.eat("ADD");
            break;
        }
        if clause.clone().eat("DROP PARTITION") {
            keeps_rows = false;
        } else if !clause.clone().eat_any(&["RENAME COLUMN", "RENAME INDEX", "RENAME KEY"]) && clause.eat("RENAME") {
            let _ = clause.eat_any(&["TO", "AS"]) || clause.eat_mark(b'=');
            let renamed = table_name(&mut clause, database)?;
            // Servers differ in which database an unqualified new name is in.
            tables.extend([TableName::new(&tables[0].database, &renamed.table), renamed]);
            keeps_rows = false;
        } else {
            keeps_rows &= alteration.read_clause(clause).is_some();
        }
    }
    let Alteration { modified, added, removed, .. } = &mut alteration;
    modified.retain(|name| !added.iter().chain(&*removed).any(|other| same_column(name, other)));
    modified.sort();
    modified.dedup();
    let may_copy = mentions_copy || alteration.changes_existing_columns();
    alteration.may_zero_dates = may_copy && dialect.zeroes_odd_dates();
    // A CHAR that is copied in this mode keeps its padding.
    keeps_rows &= !(may_copy && dialect.pads_chars());
    tables.dedup();
    Some(if keeps_rows { Statement::Redefines(tables, alteration) } else { Statement::Rewrites(tables) })
}

fn column_name(clause: &mut Lexer) -> Option<String> {
    clause.eat("COLUMN");
    clause.eat("IF EXISTS");
    let mut name = clause.name()?;
    while clause.eat_mark(b'.') {
        name = clause.name()?;
    }
    (!name.contains(char::REPLACEMENT_CHARACTER)).then_some(name)
}

/// Of a column. An index's goes without SET.
fn sets_visibility(mut clause: Lexer) -> bool {
    clause.eat("ALTER") && clause.any(|token| token.is("SET")) && clause.eat_any(&["VISIBLE", "INVISIBLE"])
}
