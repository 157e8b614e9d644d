//! Names and keys picked by wildcard: table patterns, and the globs of protected keys.

use std::fmt;

use foldhash::HashSet;
use regex::bytes::RegexSet;

use super::placeholder::wildcard_number;
use crate::model::{Case, DATABASE, Form, TABLE, TableName, Value};
use crate::sql::{split_at_dot, unquote};

/// Stands for a number in a table's name, so that `wp_{int}_posts` leaves out a plugin's `wp_seo_posts`.
const NUMBER: &str = "{int}";
/// MySQL's two names have up to 64 characters each.
const LONGEST_NAMES: usize = 512;

/// A table's name with wildcards. The first has `*` for each of them, and the second is as it was written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TablePattern(pub TableName, TableName);

impl TablePattern {
    pub fn parse(text: &str, default_database: Option<&str>) -> Result<Self, String> {
        let name = match (split_at_dot(text), default_database) {
            (Some((database, table)), _) => TableName::new(unquote(database), unquote(table)),
            (None, Some(database)) => TableName::new(database, unquote(text)),
            (None, None) => {
                return Err(format!(
                    "the table \"{text}\" has no database. Write database.table, or end UNSTALE_MYSQL_URL with /database"
                ));
            }
        };
        if name.database.is_empty() || name.table.is_empty() || text.len() > LONGEST_NAMES {
            return Err(format!("\"{text}\" is not a valid table name. Write table or database.table"));
        }
        Ok(Self::of(name))
    }

    pub fn of(name: TableName) -> Self {
        Self(TableName::new(name.database.replace(NUMBER, "*"), name.table.replace(NUMBER, "*")), name)
    }

    pub fn in_database(&self, database: &str) -> Self {
        Self::of(TableName::new(database, &self.1.table))
    }

    /// The name, if it has no wildcard.
    pub fn exact(&self) -> Option<&TableName> {
        (!self.0.database.contains('*') && !self.0.table.contains('*')).then_some(&self.0)
    }

    /// The database's name, as it was written.
    pub fn database(&self) -> &str {
        &self.1.database
    }

    pub fn matches_database(&self, database: &str, case: Case) -> bool {
        fits(&self.1.database, database, case)
    }

    pub fn matches(&self, name: &TableName, case: Case) -> bool {
        self.matches_database(&name.database, case) && fits(&self.1.table, &name.table, case)
    }

    /// Whether it fits `other` as that is written, in any letter case.
    pub fn covers(&self, other: &Self) -> bool {
        let fits = |own: &str, other: &str| own == other || fits(own, other, Case::Ignored);
        fits(&self.1.database, &other.1.database) && fits(&self.1.table, &other.1.table)
    }

    pub fn wildcards(&self) -> usize {
        self.0.database.matches('*').count() + self.0.table.matches('*').count()
    }

    /// What an `@` name stands for in the keys of `table`, and `None` for a column's name. It is unknown where it comes
    /// from an empty name, which stands for any table.
    pub fn value_of(&self, name: &str, table: &TableName) -> Option<Value> {
        let text = match name {
            DATABASE => Some(&*table.database),
            TABLE => Some(&*table.table).filter(|name| !name.is_empty()),
            _ => {
                let index = wildcard_number(name)? - 1;
                let (pattern, name, index) = match index.checked_sub(self.0.database.matches('*').count()) {
                    None => (&self.1.database, &table.database, index),
                    Some(index) => (&self.1.table, &table.table, index),
                };
                // A server that ignores case gives its names in lower case.
                let texts = matched_texts(pattern, name).or_else(|| matched_texts(&pattern.to_lowercase(), name));
                texts.filter(|_| !name.is_empty()).and_then(|texts| texts.get(index).copied())
            }
        };
        Some(text.map_or_else(Value::default, |text| Value { form: Form::Typed, bytes: text.into() }))
    }
}

impl fmt::Display for TablePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

fn fits(pattern: &str, name: &str, case: Case) -> bool {
    if case == Case::Ignored {
        return fits(&pattern.to_lowercase(), &name.to_lowercase(), Case::Matters);
    }
    matched_texts(pattern, name).is_some()
}

/// What each wildcard stands for. Each takes as little as it can.
fn matched_texts<'a>(pattern: &str, name: &'a str) -> Option<Vec<&'a str>> {
    let mut texts = match_rest(pattern, name, &mut HashSet::default())?;
    texts.reverse();
    Some(texts)
}

/// The last text first. `failed` has the lengths of the rests that do not fit, which keeps many wildcards quick.
fn match_rest<'a>(pattern: &str, name: &'a str, failed: &mut HashSet<(usize, usize)>) -> Option<Vec<&'a str>> {
    let Some(at) = [pattern.find('*'), pattern.find(NUMBER)].into_iter().flatten().min() else {
        return (pattern == name).then(Vec::new);
    };
    let name = name.strip_prefix(&pattern[..at])?;
    let (rest, lengths) = match pattern[at..].strip_prefix(NUMBER) {
        Some(rest) => (rest, 1..=name.bytes().take_while(u8::is_ascii_digit).count()),
        None => (&pattern[at + 1..], 0..=name.len()),
    };
    if !failed.insert((pattern.len() - at, name.len())) {
        return None;
    }
    lengths.filter_map(|length| name.split_at_checked(length)).find_map(|(text, after)| {
        let mut texts = match_rest(rest, after, failed)?;
        texts.push(text);
        Some(texts)
    })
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
        let [site, plugin, nested] = ["wp_12_posts", "wp_2_seo_posts", "a_b_3_t"];
        assert_eq!([site, plugin].map(|name| matched_texts("wp_{int}_posts", name)), [Some(vec!["12"]), None]);
        assert_eq!(matched_texts("*_{int}_t", nested), Some(vec!["a_b", "3"]));
        assert!(!fits(&format!("{}b", "*a".repeat(30)), &"a".repeat(64), Case::Matters));
        assert!(fits("Us*", "users", Case::Ignored) && !fits("Us*", "users", Case::Matters));
    }

    #[test]
    fn wildcards_are_numbered_through_both_names() {
        let pattern = TablePattern::parse("Shop_*.wp_*_*s", None).unwrap();
        let values = |table| {
            let value = |name| pattern.value_of(name, &TableName::new("shop_eu", table)).unwrap();
            ["@1", "@2", "@3"].map(value).map(|it| it.is_spelled().then(|| String::from_utf8(it.bytes).unwrap()))
        };
        assert_eq!(values("wp_2_term_links"), ["eu", "2", "term_link"].map(|it| Some(it.into())));
        assert_eq!(values("wp__s"), ["eu", "", ""].map(|it| Some(it.into())));
        assert_eq!(values(""), [Some("eu".into()), None, None]);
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
