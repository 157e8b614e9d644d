//! What only `SHOW CREATE TABLE` tells: hidden columns, a MERGE table's members, and keys. MariaDB hides a foreign key's
//! actions in `information_schema` from an account that has only SELECT.

use super::Table;
use crate::model::{Case, TableName};
use crate::mysql::statement::table_name;
use crate::sql::{Lexer, Token};

/// What happens to a child row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reaction {
    Cascade,
    SetNull,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ForeignKey {
    pub parent: TableName,
    /// The child's column and the parent's, in lower case.
    pub columns: Vec<(String, String)>,
    pub on_delete: Option<Reaction>,
    pub on_update: Option<Reaction>,
}

impl Table {
    pub fn read_constraints(&mut self, create_table: &[u8], database: &str, case: Case) {
        let mut lexer = Lexer::new(create_table);
        lexer.find(|token| *token == Token::Mark(b'('));
        while let Some(mut item) = lexer.list_item() {
            self.hidden_columns += hidden_columns_of_index(item.clone());
            if item.eat_any(&["PRIMARY KEY", "UNIQUE KEY"]) {
                self.unique_keys.extend(column_list(&mut item));
            } else if item.eat("CONSTRAINT") && item.name().is_some() && item.eat("FOREIGN KEY") {
                self.foreign_keys.extend(foreign_key(item, database, case));
            }
        }
        while let Some(option) = lexer.next() {
            if option.is("VERSIONING") && !self.columns.iter().flatten().any(|column| column.ends_row) {
                // row_start and row_end
                self.hidden_columns += 2;
                self.has_hidden_period = true;
            } else if option.is("PARTITION") {
                self.has_default_partition |= lexer.clone().nth(1).is_some_and(|token| token.is("DEFAULT"));
            } else if option.is("UNION") && lexer.eat_mark(b'=') && lexer.eat_mark(b'(') {
                let members = std::iter::from_fn(|| table_name(&mut lexer.list_item()?, database));
                self.members = members.map(|member| case.fold(member)).collect();
            }
        }
    }
}

/// MySQL adds one for each expression in an index, and MariaDB one for a unique index that hashes long values.
fn hidden_columns_of_index(mut item: Lexer) -> usize {
    if !item.eat_any(&["KEY", "UNIQUE KEY"]) {
        return 0;
    }
    item.find(|token| *token == Token::Mark(b'('));
    let parts = std::iter::from_fn(|| item.list_item());
    let expressions = parts.filter(|part| part.peek() == Some(Token::Mark(b'('))).count();
    expressions + usize::from(item.any(|token| token.is("HASH")))
}

/// `None` for an index on an expression.
fn column_list(lexer: &mut Lexer) -> Option<Vec<String>> {
    lexer.find(|token| *token == Token::Mark(b'('));
    let names = std::iter::from_fn(|| lexer.list_item()).map(|mut item| Some(item.name()?.to_lowercase())).collect();
    lexer.eat_mark(b')');
    names
}

fn foreign_key(mut lexer: Lexer, database: &str, case: Case) -> Option<ForeignKey> {
    let own = column_list(&mut lexer)?;
    lexer.eat("REFERENCES");
    let parent = case.fold(table_name(&mut lexer, database)?);
    let columns = own.into_iter().zip(column_list(&mut lexer)?).collect();
    let mut reaction = |event| {
        let harmless = !lexer.eat(event) || lexer.eat_any(&["RESTRICT", "NO ACTION", "SET DEFAULT"]);
        let nulls = !harmless && lexer.eat("SET NULL");
        lexer.eat("CASCADE");
        (!harmless).then_some(if nulls { Reaction::SetNull } else { Reaction::Cascade })
    };
    let (on_delete, on_update) = (reaction("ON DELETE"), reaction("ON UPDATE"));
    on_delete.or(on_update).map(|_| ForeignKey { parent, columns, on_delete, on_update })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_and_those_that_change_no_row_are_left_out() {
        let mut table = Table::default();
        let sql = "CREATE TABLE `t(` (`id` int COMMENT 'PRIMARY KEY (x), \\\\', PRIMARY KEY (`Id`), UNIQUE KEY `u` (`a`(10),`b` DESC),
            UNIQUE KEY `f` ((lower(`a`))), CONSTRAINT `c` FOREIGN KEY (`a`) REFERENCES `p` (`x`) ON DELETE RESTRICT,
            CONSTRAINT `d` FOREIGN KEY (`a`, `b`) REFERENCES `other`.`p` (`x`, `y`) ON DELETE SET NULL ON UPDATE CASCADE)";
        table.read_constraints(sql.as_bytes(), "app", Case::Matters);
        assert_eq!(table.unique_keys, [vec!["id"], vec!["a", "b"]]);
        let expected = ForeignKey {
            parent: TableName::new("other", "p"),
            columns: vec![("a".into(), "x".into()), ("b".into(), "y".into())],
            on_delete: Some(Reaction::SetNull),
            on_update: Some(Reaction::Cascade),
        };
        assert_eq!(table.foreign_keys, [expected]);
    }

    #[test]
    fn hidden_columns_are_counted_and_members_listed() {
        let mut table = Table::default();
        let sql =
            "CREATE TABLE `t` (`a` text, KEY `f` ((length(`a`)),`a`(3),((`b` + 1))), UNIQUE KEY `u` (`a`) USING HASH)
            COMMENT='UNION=(x)' UNION=(`m`,`other`.`n`) WITH SYSTEM VERSIONING";
        table.read_constraints(sql.as_bytes(), "app", Case::Matters);
        assert_eq!(table.hidden_columns, 5);
        assert_eq!(table.members, [TableName::new("app", "m"), TableName::new("other", "n")]);
    }
}
