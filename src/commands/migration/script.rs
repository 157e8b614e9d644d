//! Cuts a migration into its statements, as the `mysql` client would. Pure.

use crate::sql::{Lexer, Token};

pub fn statements(script: &str) -> Vec<String> {
    let script = with_semicolons(script);
    let mut lexer = Lexer::new(script.as_bytes());
    let (mut all, mut start) = (Vec::new(), 0);
    while let Some(first) = lexer.peek() {
        // The body of a trigger or a routine has statements of its own.
        let (mut may_have_body, mut depth) = (false, 0u32);
        while let Some(token) = lexer.next().filter(|token| *token != Token::Mark(b';') || depth > 0) {
            may_have_body |= first.is("CREATE") && token.is_any(&["TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"]);
            if may_have_body && token.is_any(&["BEGIN", "CASE"]) {
                depth += 1;
            } else if token.is("END") && !lexer.eat_any(&["IF", "LOOP", "WHILE", "REPEAT"]) {
                lexer.eat("CASE");
                depth = depth.saturating_sub(1);
            }
        }
        let text = script[start..lexer.offset()].trim().trim_end_matches(';');
        all.extend(Lexer::new(text.as_bytes()).next().map(|_| text.to_owned()));
        start = lexer.offset();
    }
    all
}

/// Without the client's DELIMITER lines.
fn with_semicolons(script: &str) -> String {
    let mut delimiter = ";";
    let mut lines = Vec::new();
    for line in script.lines() {
        match line.trim().split_once(char::is_whitespace) {
            Some((word, new)) if word.eq_ignore_ascii_case("DELIMITER") && !new.trim().contains(' ') => {
                delimiter = new.trim()
            }
            _ => lines.push(line.trim_end().strip_suffix(delimiter).map_or(line.into(), |rest| format!("{rest};"))),
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn strings_comments_and_bodies_keep_their_semicolons() {
        let trigger =
            "CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW BEGIN IF 1 THEN DO CASE WHEN 1 THEN 1 END; END IF; END";
        let script = format!(
            "DO ';';; -- a; b\r\nDO 1;\r\ndelimiter $$\n{trigger}$$\nDELIMITER ;\n{trigger}; BEGIN; DO 2 /* ; */; # end"
        );
        assert_eq!(statements(&script), ["DO ';'", "-- a; b\nDO 1", trigger, trigger, "BEGIN", "DO 2 /* ; */"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_statement_is_lost(texts in prop::collection::vec("DO ('[a;é]{0,3}'|[a-c]{1,3}|/\\* ; \\*/ 1)", 0..5)) {
            prop_assert_eq!(statements(&texts.join(";\n")), texts);
        }
    }
}
