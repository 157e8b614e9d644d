//! Whether a generated column has the same value whoever computes it. MySQL lets its expression depend on the session's
//! time zone, locale and `div_precision_increment`, and computes it again whenever it copies the table.

use super::{ColumnType, Table};
use crate::sql::{Lexer, Token};

/// Functions that no setting bears on, and words that stand before a bracket without being a function.
const SAME_IN_EVERY_SESSION: &str = "abs and binary case cast ceiling char char_length coalesce concat concat_ws convert \
    crc32 date dayofmonth decimal else floor greatest hex if ifnull in isnull json_extract json_length json_unquote \
    json_value lcase least left length locate lower lpad ltrim md5 month not nullif octet_length or point replace reverse \
    right round rpad rtrim sha sha1 sha2 substr substring substring_index then trim truncate ucase unhex upper when year";

/// `expression` is as `information_schema` prints it. It errs towards true.
pub fn depends_on_session(expression: &[u8], table: &Table) -> bool {
    // MySQL puts a backslash before each quote.
    let expression = String::from_utf8_lossy(expression).replace("\\'", "'");
    let mut lexer = Lexer::new(expression.as_bytes());
    while let Some(token) = lexer.next() {
        let depends = match token {
            Token::Mark(b'/') => true,
            Token::Word(_) if lexer.peek() == Some(Token::Mark(b'(')) => {
                !SAME_IN_EVERY_SESSION.split(' ').any(|function| token.is(function))
            }
            Token::Quoted(b'`', _) => token
                .name()
                .and_then(|name| table.column(&name))
                .is_none_or(|column| column.is_generated || matches!(column.kind, ColumnType::Timestamp { .. })),
            _ => false,
        };
        if depends {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::schema::Column;

    #[test]
    fn time_zones_divisions_and_unknown_functions_depend_on_the_session() {
        let column = |(name, declared): (&str, &str)| {
            let kind = ColumnType::parse(declared, None);
            Some(Column {
                name: name.into(),
                kind,
                ends_row: false,
                is_generated: false,
                may_be_recomputed: false,
                definition: Default::default(),
            })
        };
        let table = Table { columns: [("n", "int"), ("at", "timestamp")].map(column).into(), ..Table::default() };
        for (expression, expected) in [
            ("(`n` * 2)", false),
            (r"json_unquote(json_extract(`n`,_utf8mb4\'$.a/b\'))", false),
            ("cast(`at` as date)", true),
            ("(`n` / 3)", true),
            ("from_unixtime(`n`)", true),
        ] {
            assert_eq!(depends_on_session(expression.as_bytes(), &table), expected, "{expression}");
        }
    }
}
