//! Names and keys picked by wildcard: table patterns, and the globs of protected keys.

use std::fmt;

use regex::bytes::RegexSet;

use crate::model::{Case, TableName};
use crate::sql::unquote;

/// A table's name in which `*` stands for any text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TablePattern(pub TableName);

impl TablePattern {
    pub fn parse(text: &str, default_database: Option<&str>) -> Result<Self, String> {
        // A dot between backticks is part of a name.
        let dot =
            text.match_indices('.').map(|(at, _)| at).find(|at| text[..*at].matches('`').count().is_multiple_of(2));
        let name = match (dot, default_database) {
            (Some(dot), _) => TableName::new(unquote(&text[..dot]), unquote(&text[dot + 1..])),
            (None, Some(database)) => TableName::new(database, unquote(text)),
            (None, None) => {
                return Err(format!(
                    "the table \"{text}\" has no database. Write database.table, or end UNSTALE_MYSQL_URL with /database"
                ));
            }
        };
        if name.database.is_empty() || name.table.is_empty() {
            return Err(format!("\"{text}\" is no table's name. Write table or database.table"));
        }
        Ok(Self(name))
    }

    /// The name, if it has no wildcard.
    pub fn exact(&self) -> Option<&TableName> {
        (!self.0.database.contains('*') && !self.0.table.contains('*')).then_some(&self.0)
    }

    pub fn matches_database(&self, database: &str, case: Case) -> bool {
        fits(&self.0.database, database, case)
    }

    pub fn matches(&self, name: &TableName, case: Case) -> bool {
        self.matches_database(&name.database, case) && fits(&self.0.table, &name.table, case)
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn fits(pattern: &str, name: &str, case: Case) -> bool {
    if case == Case::Ignored {
        return fits(&pattern.to_lowercase(), &name.to_lowercase(), Case::Matters);
    }
    let Some((front, last)) = pattern.rsplit_once('*') else { return pattern == name };
    let mut pieces = front.split('*');
    let rest = pieces.next().and_then(|first| name.strip_prefix(first)?.strip_suffix(last));
    rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

/// Key globs as Redis writes them: `*`, `?`, `[a-z]`, `[^a]` and `\` to escape.
#[derive(Debug, Clone, Default)]
pub struct KeyGlobs(Option<RegexSet>);

impl KeyGlobs {
    pub fn parse<'a>(globs: impl IntoIterator<Item = &'a str>) -> Result<Self, String> {
        let set = RegexSet::new(globs.into_iter().map(to_regex))
            .map_err(|_| "a glob has a bad or unclosed [class]. Write \\[ for a literal bracket")?;
        Ok(Self((!set.is_empty()).then_some(set)))
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        self.0.as_ref().is_some_and(|set| set.is_match(key))
    }
}

fn to_regex(glob: &str) -> String {
    let (mut regex, mut in_class) = (String::from("(?s-u)^"), false);
    let mut bytes = glob.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_class) {
            (b'*', false) => regex += ".*",
            (b'?', false) => regex += ".",
            (b'[', false) | (b']', true) => {
                in_class = !in_class;
                regex.push(byte.into());
            }
            (b'^' | b'-', true) => regex.push(byte.into()),
            (b'\\', _) => regex += &format!("\\x{:02x}", bytes.next().unwrap_or(byte)),
            _ => regex += &format!("\\x{byte:02x}"),
        }
    }
    regex + "$"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text_and_an_underscore_for_itself() {
        for (pattern, name, expected) in
            [("o_*", "o_1", true), ("o_*", "ox1", false), ("a*a", "a", false), ("*b*c", "abxbc", true), ("*", "", true)]
        {
            assert_eq!(fits(pattern, name, Case::Matters), expected, "{pattern} {name}");
        }
        assert!(fits("Us*", "users", Case::Ignored) && !fits("Us*", "users", Case::Matters));
    }

    #[test]
    fn backticks_keep_a_dot_in_a_name() {
        for (text, database, table) in [
            ("`shop.eu`.`t`", "shop.eu", "t"),
            (" `a.b` ", "app", "a.b"),
            ("x . `a``b`", "x", "a`b"),
            ("x.a.b", "x", "a.b"),
        ] {
            assert_eq!(TablePattern::parse(text, Some("app")).unwrap().0, TableName::new(database, table));
        }
    }

    #[test]
    fn key_globs_read_as_in_redis() {
        let globs = KeyGlobs::parse(["lock:*", "q[0-9]?", "cart:{1}", r"a\*", "é"]).unwrap();
        for key in [&b"lock:\xff\n"[..], b"q7x", b"cart:{1}", b"a*", "é".as_bytes()] {
            assert!(globs.matches(key));
        }
        for key in ["xlock:", "qax", "cart:1", "ab"] {
            assert!(!globs.matches(key.as_bytes()));
        }
        assert!(KeyGlobs::parse(["a[b"]).is_err());
    }
}
