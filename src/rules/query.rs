//! The SQL of a rule. Its `:column` marks become parameters, so a row's values are never part of the text.

use crate::sql::{Lexer, Token};

#[derive(Debug, Clone)]
pub struct Query {
    /// With `?` for each parameter.
    pub sql: String,
    /// The column that each `?` takes.
    pub parameters: Vec<String>,
    /// Result columns that are a parameter and nothing more, as in `:post AS post`, each with that parameter's name.
    pub echoes: Vec<(String, String)>,
}

impl Query {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut lexer = Lexer::new(text.as_bytes());
        if !lexer.clone().next().is_some_and(|first| first.is_any(&["SELECT", "WITH"]) || first == Token::Mark(b'(')) {
            return Err(format!("\"{text}\" is no query. It must begin with SELECT or WITH"));
        }
        let mut query = Self { sql: String::new(), parameters: Vec::new(), echoes: echoes(lexer.clone()) };
        let mut copied = 0;
        while let Some(token) = lexer.next() {
            let mark = lexer.offset() - 1;
            match token {
                Token::Mark(b'?') => return Err(format!("\"{text}\" holds a ?. Write :column to pass a row's value")),
                Token::Mark(b':') => {
                    let Some(name) = lexer.name() else { continue };
                    query.sql += &text[copied..mark];
                    query.sql.push('?');
                    query.parameters.push(name);
                    copied = lexer.offset();
                }
                _ => {}
            }
        }
        query.sql += &text[copied..];
        Ok(query)
    }
}

fn echoes(mut lexer: Lexer) -> Vec<(String, String)> {
    // The other half of a UNION may return anything in that place.
    if lexer.clone().any(|token| token.is("UNION")) || !lexer.eat_any(&["SELECT DISTINCT", "SELECT"]) {
        return Vec::new();
    }
    let echo = |mut item: Lexer| {
        let parameter = item.eat_mark(b':').then(|| item.name())??;
        item.eat("AS");
        let column = item.name()?;
        item.next().is_none_or(|next| next.is("FROM")).then_some((column, parameter))
    };
    std::iter::from_fn(|| lexer.list_item()).filter_map(echo).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_parameter_in_the_select_list_is_an_echo() {
        let echoes = |text| Query::parse(text).unwrap().echoes;
        let found = echoes("SELECT DISTINCT :a AS b, :c + 1 AS c, id, f(1, :e e), :d `e f` FROM t WHERE id = :id");
        assert_eq!(found, [("b".into(), "a".into()), ("e f".into(), "d".into())]);
        assert_eq!(echoes("SELECT :a AS a UNION SELECT a FROM t"), []);
    }

    #[test]
    fn only_marks_outside_strings_and_comments_are_parameters() {
        let query = Query::parse("SELECT ':no', @a := 1 /* :no */ FROM t WHERE a=:Id AND b = :`é b` -- :no").unwrap();
        assert_eq!(query.sql, "SELECT ':no', @a := 1 /* :no */ FROM t WHERE a=? AND b = ? -- :no");
        assert_eq!(query.parameters, ["Id", "é b"]);
    }

    #[test]
    fn what_is_no_query_is_refused() {
        assert!(Query::parse("DELETE FROM t").unwrap_err().contains("SELECT"));
        assert!(Query::parse("SELECT ?").unwrap_err().contains(":column"));
    }
}
