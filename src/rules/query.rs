//! The SQL of a rule. Its `:column` marks become parameters, so a row's values are never part of the text.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::model::Value;
use crate::sql::{Lexer, Token};

#[derive(Debug, Clone)]
pub struct Query {
    /// With `?` for each parameter.
    pub sql: String,
    /// The column that each `?` takes.
    pub parameters: Vec<String>,
    /// Result columns that are a parameter and nothing more, as in `:post AS post`, each with that parameter's name.
    pub echoes: Vec<(String, String)>,
    /// Where each `?` is in `sql`.
    marks: Vec<usize>,
    equality: Option<Equality>,
}

/// Where a plain query has `column = ?` as one of its conditions, and no other parameter. These are offsets in its SQL.
#[derive(Debug, Clone)]
struct Equality {
    from: usize,
    column: Range<usize>,
    end: usize,
}

impl Query {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut lexer = Lexer::new(text.as_bytes());
        if !lexer.clone().next().is_some_and(|first| first.is_any(&["SELECT", "WITH"]) || first == Token::Mark(b'(')) {
            return Err(format!("\"{text}\" is not a query. It must begin with SELECT or WITH"));
        }
        let mut query = Self {
            sql: String::new(),
            parameters: Vec::new(),
            echoes: echoes(lexer.clone()),
            marks: Vec::new(),
            equality: None,
        };
        let mut copied = 0;
        while let Some(token) = lexer.next() {
            let mark = lexer.offset() - 1;
            match token {
                Token::Mark(b'?') => {
                    return Err(format!("\"{text}\" contains a ?. Write :column to pass a row's value"));
                }
                Token::Mark(b':') => {
                    let Some(name) = lexer.name() else { continue };
                    query.sql += &text[copied..mark];
                    query.marks.push(query.sql.len());
                    query.sql.push('?');
                    query.parameters.push(name);
                    copied = lexer.offset();
                }
                _ => {}
            }
        }
        query.sql += text[copied..].trim_end_matches(|it: char| it == ';' || it.is_whitespace());
        query.equality = equality(&query.sql).filter(|_| query.parameters.len() == 1);
        Ok(query)
    }

    /// Every word of it that could name a table or a function, in lower case.
    pub fn words(&self) -> BTreeSet<String> {
        Lexer::new(self.sql.as_bytes()).filter_map(|token| Some(token.name()?.to_lowercase())).collect()
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.words().contains(&name.to_lowercase())
    }

    /// Whether it has a [`Self::for_list`].
    pub fn takes_list(&self) -> bool {
        self.equality.is_some()
    }

    /// The query for so many values of its one parameter. An added last column gives the value that found each row.
    pub fn for_list(&self, count: usize) -> Option<String> {
        let Equality { from, column, end } = self.equality.clone()?;
        let (sql, name) = (&self.sql, &self.sql[column.clone()]);
        let marks = vec!["?"; count].join(",");
        Some(format!("{}, {name}{} IN ({marks}){}", &sql[..from], &sql[from..column.end], &sql[end..]))
    }

    /// The query for so many sets of parameters, like those of `rows`. An added last column gives the number of the set
    /// that found each row, and a last parameter for each set says whether it counts.
    pub fn for_each_of(&self, count: usize, rows: &[&[Value]]) -> String {
        let subquery = self.subquery(rows);
        let one = |number| format!("SELECT q.*, {number} FROM {subquery} AS q WHERE ?");
        (0..count).map(one).collect::<Vec<_>>().join(" UNION ALL ")
    }

    /// For a query that gives one value: a row with its value for each of so many sets of parameters.
    pub fn side_by_side(&self, count: usize, rows: &[&[Value]]) -> String {
        format!("SELECT {}", vec![self.subquery(rows); count].join(", "))
    }

    /// A parameter is text to the server, and a subquery that returns one would mend the bytes that are not UTF-8.
    fn subquery(&self, rows: &[&[Value]]) -> String {
        let mut sql = self.sql.clone();
        for (index, mark) in self.marks.iter().enumerate().rev() {
            if rows.iter().any(|row| str::from_utf8(&row[index].bytes).is_err()) {
                sql.replace_range(*mark..=*mark, "CAST(? AS BINARY)");
            }
        }
        // The text may end in a comment.
        format!("({sql}\n)")
    }
}

/// `None` unless each row that the query returns for a list is one that it would return for a value on the list.
fn equality(sql: &str) -> Option<Equality> {
    const NOT_PLAIN: [&str; 13] = [
        "UNION",
        "EXCEPT",
        "INTERSECT",
        "GROUP",
        "HAVING",
        "ORDER",
        "LIMIT",
        "FETCH",
        "OFFSET",
        "OR",
        "XOR",
        "BETWEEN",
        "CASE",
    ];
    let mut lexer = Lexer::new(sql.as_bytes());
    lexer.eat("SELECT").then_some(())?;
    let (mut from, mut is_in_where, mut depth, mut found) = (None, false, 0usize, None);
    loop {
        let before = lexer.offset();
        match lexer.next() {
            None => return found,
            // A function among the columns may be an aggregate.
            Some(Token::Mark(b'(')) => depth += from.map(|_| 1)?,
            Some(Token::Mark(b')')) => depth = depth.checked_sub(1)?,
            Some(_) if depth > 0 => {}
            Some(token) if token.is_any(&NOT_PLAIN) || token == Token::Mark(b'|') => return None,
            Some(token) if token.is("FROM") => from = from.or(Some(before)),
            Some(token) if token.is("WHERE") || token.is("AND") && is_in_where => {
                is_in_where = true;
                found = found.or(equality_at(lexer.clone(), from?));
            }
            Some(_) => {}
        }
    }
}

fn equality_at(mut lexer: Lexer, from: usize) -> Option<Equality> {
    let start = lexer.offset();
    lexer.name()?;
    while lexer.eat_mark(b'.') {
        lexer.name()?;
    }
    let column = start..lexer.offset();
    let is_whole_condition =
        lexer.eat_mark(b'=') && lexer.eat_mark(b'?') && lexer.peek().is_none_or(|next| next.is("AND"));
    is_whole_condition.then(|| Equality { from, column, end: lexer.offset() })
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

    #[test]
    fn only_a_plain_equality_takes_a_list() {
        let list = |sql: &str| Query::parse(sql).unwrap().for_list(2);
        let expected = "SELECT a, t.b FROM t JOIN u ON (x OR y) WHERE c AND t.b IN (?,?) AND d";
        assert_eq!(
            list("SELECT a FROM t JOIN u ON (x OR y) WHERE c AND t.b = :b AND d;").unwrap().replace("  ", " "),
            expected
        );
        for sql in [
            "SELECT MAX(a) FROM t WHERE b = :b",
            "SELECT a FROM t WHERE b = :b LIMIT 1",
            "SELECT a FROM t WHERE c OR d AND b = :b",
            "SELECT a FROM t WHERE b = :b + 1",
            "SELECT a FROM t WHERE NOT b = :b",
            "SELECT a FROM t WHERE a BETWEEN 1 AND b = :b",
            "SELECT a FROM t WHERE a NOT IN (SELECT a FROM u WHERE b = :b)",
            "SELECT a FROM t LEFT JOIN u ON c AND b = :b",
            "SELECT a FROM t WHERE b = :b AND c = :c",
        ] {
            assert_eq!(list(sql), None, "{sql}");
        }
    }
}
