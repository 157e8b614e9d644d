//! What a table's columns will be after an ALTER that has not run. Where the text leaves doubt, a column comes out as
//! changed.

use std::sync::Arc;

use super::{Charset, Column, ColumnType, Definition, Table};
use crate::model::same_column;
use crate::sql::{Lexer, Token};

/// Other names of types, and the sizes that go without saying.
const SYNONYMS: [(&str, &str); 16] = [
    ("integer", "int"),
    ("bool", "tinyint(1)"),
    ("boolean", "tinyint(1)"),
    ("serial", "bigint unsigned"),
    ("numeric", "decimal"),
    ("dec", "decimal"),
    ("decimal", "decimal(10,0)"),
    ("real", "double"),
    ("character", "char"),
    ("char", "char(1)"),
    ("binary", "binary(1)"),
    ("bit", "bit(1)"),
    ("datetime(0)", "datetime"),
    ("timestamp(0)", "timestamp"),
    ("time(0)", "time"),
    ("year(4)", "year"),
];
const COLUMN_VERBS: [&str; 6] = ["ADD", "MODIFY", "CHANGE", "DROP", "RENAME", "ALTER"];
const NO_COLUMNS: [&str; 11] = [
    "INDEX",
    "KEY",
    "UNIQUE",
    "FULLTEXT",
    "SPATIAL",
    "PRIMARY",
    "FOREIGN",
    "CONSTRAINT",
    "CHECK",
    "PARTITION",
    "SYSTEM VERSIONING",
];

impl Table {
    /// `statement` is a whole ALTER TABLE, and `collation` the table's default.
    pub fn alter(&mut self, mut statement: Lexer, collation: &mut String) {
        statement.find(|token| token.is("TABLE"));
        statement.eat("IF EXISTS");
        while statement.name().is_some() && statement.eat_mark(b'.') {}
        let clauses = std::iter::from_fn(|| statement.list_item());
        let (of_columns, options): (Vec<_>, Vec<_>) = clauses.partition(|it| it.clone().eat_any(&COLUMN_VERBS));
        // The table's new default holds for the whole statement.
        *collation = options.iter().cloned().filter_map(collation_in).next_back().unwrap_or(collation.clone());
        for clause in of_columns {
            self.alter_column(clause, collation);
        }
        if let Some(conversion) = options.into_iter().find(|it| it.clone().eat("CONVERT TO")) {
            self.convert(&collation_in(conversion).unwrap_or(collation.clone()));
        }
    }

    fn alter_column(&mut self, mut clause: Lexer, collation: &str) -> Option<()> {
        let verb = clause.next()?;
        if clause.clone().eat_any(&NO_COLUMNS) {
            return None;
        }
        clause.eat("COLUMN");
        clause.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
        if verb.is("ADD") {
            clause.eat_mark(b'(');
            while let Some(item) = clause.list_item() {
                self.define(item, None, collation);
            }
        } else if verb.is_any(&["MODIFY", "CHANGE"]) {
            let old = if verb.is("CHANGE") { clause.name() } else { clause.clone().name() };
            self.define(clause, Some(self.place(&old?)?), collation);
        } else if verb.is("DROP") {
            self.columns.remove(self.place(&clause.name()?)?);
        } else if verb.is("RENAME") {
            let place = self.place(&clause.name()?).filter(|_| clause.eat("TO"))?;
            self.columns[place].as_mut()?.name = clause.name()?.into();
        }
        Some(())
    }

    fn place(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.as_ref().is_some_and(|it| same_column(&it.name, name)))
    }

    /// From a column's name and definition. It takes the place of the one at `replaced`.
    fn define(&mut self, mut text: Lexer, replaced: Option<usize>, collation: &str) -> Option<()> {
        let name = text.name()?;
        let old = replaced.and_then(|place| self.columns.remove(place));
        let mut declared = declared_type(&mut text)?;
        let has = |words: &str| after(text.clone(), words).is_some();
        let mut collation = collation_in(text.clone()).unwrap_or(collation.into());
        // MariaDB's JSON is text.
        if let Some(old) = old.as_ref().filter(|old| declared == "json" && &*old.definition.declared == "longtext") {
            (declared, collation) = ("longtext".into(), old.definition.collation.as_deref()?.into());
        }
        let kind = ColumnType::parse(&declared, Some((Arc::new(Charset::Utf8), collation.as_str().into())));
        let is_primary = has("PRIMARY KEY") || old.as_ref().is_some_and(|old| old.definition.is_primary);
        let definition = Definition {
            declared: declared.into(),
            collation: kind.has_charset().then(|| collation.into()),
            expression: if has("AS") { "?" } else { "" }.into(),
            is_nullable: !has("NOT NULL") && !is_primary,
            is_primary,
            is_auto_increment: has("AUTO_INCREMENT"),
            is_invisible: has("INVISIBLE"),
            ..Definition::default()
        };
        let place = match after(text.clone(), "AFTER").and_then(|mut rest| self.place(&rest.name()?)) {
            Some(before) => before + 1,
            None if has("FIRST") => 0,
            None => replaced.unwrap_or(self.columns.len()),
        };
        let is_generated = has("AS");
        let column =
            Column { name: name.into(), kind, ends_row: false, is_generated, may_be_recomputed: false, definition };
        self.columns.insert(place, Some(column));
        Some(())
    }

    fn convert(&mut self, collation: &str) {
        for column in self.columns.iter_mut().flatten().filter(|column| column.kind.has_charset()) {
            let definition = &mut column.definition;
            // The server picks a type that still holds every value.
            if definition.declared.ends_with("text") {
                definition.declared = "longtext".into();
            }
            definition.collation = Some(collation.into());
            column.kind = ColumnType::parse(&definition.declared, Some((Arc::new(Charset::Utf8), collation.into())));
        }
    }
}

/// As `COLUMN_TYPE` would show it.
fn declared_type(text: &mut Lexer) -> Option<String> {
    let synonym =
        |name: String| SYNONYMS.iter().find(|(other, _)| *other == name).map_or(name, |(_, own)| (*own).into());
    let name = text.name()?.to_lowercase();
    text.eat("PRECISION");
    let mut sizes = Vec::new();
    if text.eat_mark(b'(') {
        for token in text.by_ref().take_while(|token| *token != Token::Mark(b')')) {
            match token {
                Token::Quoted(_, label) => sizes.push(format!("'{}'", String::from_utf8_lossy(label))),
                token => sizes.extend(token.name()),
            }
        }
    }
    let plain = synonym(name.clone());
    let mut declared = match (plain.split('(').next()?, sizes.len()) {
        (_, 0) => synonym(plain),
        ("float", 1) => if sizes[0].parse::<u8>().is_ok_and(|bits| bits > 24) { "double" } else { "float" }.into(),
        ("decimal", 1) => format!("decimal({},0)", sizes[0]),
        (name, _) => synonym(format!("{name}({})", sizes.join(","))),
    };
    while let Some(word) = ["signed", "unsigned", "zerofill"].into_iter().find(|word| text.eat(word)) {
        declared += &format!(" {word}").replace(" signed", "");
    }
    Some(declared)
}

/// What follows these keywords, outside brackets.
fn after<'a>(mut text: Lexer<'a>, words: &str) -> Option<Lexer<'a>> {
    while !text.eat(words) {
        if text.next()? == Token::Mark(b'(') {
            while text.list_item().is_some() {}
        }
    }
    Some(text)
}

/// Of a character set's own collation, only the start of the name is known.
fn collation_in(text: Lexer) -> Option<String> {
    let value = |words| match after(text.clone(), words)?.find(|token| *token != Token::Mark(b'='))? {
        Token::Word(name) | Token::Quoted(_, name) => Some(String::from_utf8_lossy(name).to_lowercase()),
        Token::Mark(_) => None,
    };
    value("COLLATE").or_else(|| Some(value("CHARACTER SET").or_else(|| value("CHARSET"))? + "_"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_text_panics(clauses in "((ADD|MODIFY|CHANGE|DROP|RENAME|COLUMN|TO|AFTER|FIRST|CONVERT TO|CHARSET|a|b|int|decimal|enum|json|[(),'0]) ){0,16}") {
            let mut table = Table::default();
            table.alter(Lexer::new(format!("ALTER TABLE t ADD a TEXT, ADD b INT, {clauses}").as_bytes()), &mut "latin1_bin".into());
            prop_assert!(table.columns.iter().all(Option::is_some));
        }
    }
}
