//! What an INSERT, UPDATE, DELETE or LOAD that was logged as a statement names. It errs towards naming too much.

use std::collections::BTreeSet;

use super::table_name;
use crate::model::TableName;
use crate::sql::{Lexer, Token};

/// Keywords, types and built-in functions that stand before a bracket. No stored function is called by these names,
/// unless its database is given.
const BUILT_IN: &str = "abs all and any as avg between binary bit_xor by case cast ceil ceiling char char_length coalesce \
    concat concat_ws conv convert count crc32 curdate current_timestamp date date_add date_format date_sub decimal distinct \
    div else exists floor from from_unixtime greatest group_concat hex if ifnull in index interval isnull join key least \
    left length like lower lpad max md5 min mod name_const not now nullif on or partition rand replace right round row \
    select sha1 sha2 substr substring sum then time timestamp trim unhex union unix_timestamp update upper using \
    utc_timestamp value values when where";
/// These end a list of tables.
const AFTER_TABLES: [&str; 7] = ["SET", "WHERE", "SELECT", "VALUES", "HAVING", "LIMIT", "UNION"];

#[derive(Debug, Default, PartialEq)]
pub struct Write {
    /// The tables that it may change.
    pub targets: BTreeSet<TableName>,
    /// Those, and the ones that it reads.
    pub tables: BTreeSet<TableName>,
    /// What may be calls of stored functions, each with its database.
    pub functions: BTreeSet<TableName>,
    /// It only adds rows, so nothing cascades.
    pub only_inserts: bool,
}

impl Write {
    pub(super) fn read(verb: Token, mut lexer: Lexer, database: &str) -> Option<Self> {
        if verb.is("LOAD") {
            lexer.find(|token| token.is("TABLE"));
        }
        while lexer.eat_any(&["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "FROM"]) {}
        let mut write = Self::default();
        let mut rest = lexer.clone();
        let first = table_name(&mut rest, database);
        let joins = verb.is_any(&["UPDATE", "DELETE"])
            && rest.peek().is_some_and(|next| !next.is_any(&["SET", "WHERE", "ORDER", "LIMIT"]));
        if joins {
            write.read_names(lexer, database, true)?;
            write.targets = write.tables.clone();
        } else {
            write.only_inserts = verb.is("INSERT") && !rest.clone().any(|token| token.is("UPDATE"));
            write.read_names(rest, database, false)?;
            write.targets.insert(first?);
            write.tables.extend(write.targets.clone());
        }
        let is_spelled = |name: &TableName| !name.is_misspelled();
        (!write.targets.is_empty() && write.tables.iter().chain(&write.functions).all(is_spelled)).then_some(write)
    }

    fn read_names(&mut self, mut lexer: Lexer, database: &str, starts_with_table: bool) -> Option<()> {
        // For each open bracket, whether a comma in it comes before a table.
        let mut is_in_list = vec![starts_with_table];
        let mut expects_table = starts_with_table;
        while let Some(token) = lexer.peek() {
            let is_name = token.is_name() && !token.is_any(&AFTER_TABLES) && !token.is_any(&["FROM", "WITH", "TABLE"]);
            if expects_table && (is_name || token == Token::Mark(b'.')) {
                // The FROM may be that of EXTRACT or TRIM.
                self.note_call(lexer.clone(), database);
                self.tables.insert(table_name(&mut lexer, database)?);
                expects_table = false;
                continue;
            }
            self.note_call(lexer.clone(), database);
            lexer.next();
            let opens_list = token.is_any(&["FROM", "JOIN", "STRAIGHT_JOIN", "USING", "TABLE"]);
            match token {
                // ODBC's {OJ ...} hides a table behind two more words.
                Token::Mark(b'{') => return None,
                // A word after a dot is a name, whatever it says.
                Token::Mark(b'.') => drop(lexer.name()),
                Token::Mark(b'(') => is_in_list.push(expects_table),
                Token::Mark(b')') => drop(is_in_list.pop()),
                _ if opens_list => *is_in_list.last_mut()? = true,
                _ if token.is_any(&AFTER_TABLES) => *is_in_list.last_mut()? = false,
                _ => {}
            }
            expects_table = opens_list || matches!(token, Token::Mark(b'(' | b',')) && *is_in_list.last()?;
        }
        Some(())
    }

    fn note_call(&mut self, mut lexer: Lexer, database: &str) {
        let Some(first) = lexer.peek().filter(Token::is_name) else { return };
        let mut after = lexer.clone();
        after.next();
        let is_built_in = || BUILT_IN.split(' ').any(|word| first.is(word));
        let may_be_stored = match after.peek() {
            Some(Token::Mark(b'(')) => !is_built_in(),
            Some(Token::Mark(b'.')) => true,
            _ => false,
        };
        if may_be_stored
            && let Some(name) = table_name(&mut lexer, database)
            && lexer.eat_mark(b'(')
        {
            self.functions.insert(name);
        }
    }
}
