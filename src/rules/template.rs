//! Key templates: literal text, placeholders with filters, and in a `match` rule `*`.

use std::fmt;

use super::filter::{FILTERS, Filter};
use crate::error::did_you_mean;
use crate::model::{DATABASE, Form, TABLE, Value};
use crate::sql::unquote;

/// Above this a template is a mistake, and would make every key that a sweep looks at costly.
const LONGEST_TEMPLATE: usize = 1024;
const MOST_FILTERS: usize = 8;
/// `hex` and `uuid` each double a value's length.
const MOST_DOUBLINGS: usize = 3;

#[derive(Debug, Clone)]
pub struct Placeholder {
    /// A column's name as written, or an `@` name.
    pub name: String,
    pub filters: Vec<Filter>,
}

impl Placeholder {
    fn parse(text: &str) -> Result<Self, String> {
        let mut words = text.split('|').map(str::trim);
        let name = unquote(words.next().unwrap_or_default());
        let name = if name.starts_with('@') { name.to_lowercase() } else { name };
        if name.is_empty() {
            return Err("a placeholder is empty. Put a column's name between { and }".into());
        }
        if name.starts_with('@') && name != DATABASE && name != TABLE {
            return Err(format!("{name} is unknown{}", did_you_mean(&name, [DATABASE, TABLE])));
        }
        let names = FILTERS.map(|(name, _)| name);
        let filter = |word: &str| match FILTERS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
            Some(&(_, filter)) => Ok(filter),
            None => Err(format!("there is no filter \"{word}\". Use one of: {}", names.join(", "))),
        };
        let filters: Vec<_> = words.map(filter).collect::<Result<_, _>>()?;
        let doublings = filters.iter().filter(|filter| matches!(filter, Filter::Hex | Filter::Uuid)).count();
        if filters.len() > MOST_FILTERS || doublings > MOST_DOUBLINGS {
            return Err(format!(
                "{name} has too many filters. Use at most {MOST_FILTERS}, and hex or uuid at most {MOST_DOUBLINGS} times"
            ));
        }
        Ok(Self { name, filters })
    }

    pub fn is_column(&self) -> bool {
        !self.name.starts_with('@')
    }

    /// Whether a sweep takes a `:` to end this placeholder's text.
    pub fn stops_at_colon(&self) -> bool {
        self.filters.iter().all(|filter| matches!(filter, Filter::Lower | Filter::Upper))
    }

    /// Whether a sweep would miss the value for the `:` in it, unless it is among the [`super::Colons`].
    #[inline]
    pub fn hides_from_sweeps(&self, value: &Value) -> bool {
        // A BINARY(n) is known by its length, which a change of case can alter outside ASCII.
        let is_text = value.form == Form::Text || !self.filters.is_empty() && !value.bytes.is_ascii();
        is_text && value.bytes.contains(&b':') && self.stops_at_colon()
    }

    #[inline]
    pub fn render(&self, value: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(value);
        for filter in &self.filters {
            filter.apply(out, start);
        }
    }

    pub fn rendered(&self, value: &Value) -> Vec<u8> {
        let mut part = Vec::new();
        self.render(&value.bytes, &mut part);
        part
    }

    /// The value that `part` of a key came from, up to letter case. A digest has none.
    pub fn recover(&self, part: &[u8]) -> Option<Vec<u8>> {
        self.filters.iter().rev().try_fold(part.to_vec(), |mut part, filter| match filter {
            Filter::Hex | Filter::Uuid => {
                part.retain(|byte| *byte != b'-');
                hex::decode(part).ok()
            }
            _ => filter.keeps_text().then_some(part),
        })
    }
}

#[derive(Debug, Clone)]
pub enum Part {
    Literal(String),
    /// An index into [`Template::placeholders`].
    Placeholder(usize),
    Star,
}

#[derive(Debug, Clone)]
pub struct Template {
    text: String,
    pub parts: Vec<Part>,
    pub placeholders: Vec<Placeholder>,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::read(text, false)
    }

    pub fn parse_with_stars(text: &str) -> Result<Self, String> {
        Self::read(text, true)
    }

    fn read(text: &str, stars: bool) -> Result<Self, String> {
        let fault = |why: String| format!("in \"{text}\", {why}");
        if text.len() > LONGEST_TEMPLATE {
            return Err(format!("a template is longer than {LONGEST_TEMPLATE} bytes. Shorten it"));
        }
        if text.trim() != text {
            return Err(fault("a space at the start or end would be part of the key. Remove it".into()));
        }
        let mut template = Self { text: text.into(), parts: Vec::new(), placeholders: Vec::new() };
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let mut used = first.len_utf8();
            match first {
                '{' | '}' if rest[1..].starts_with(first) => {
                    template.push_literal(first);
                    used = 2;
                }
                '{' => {
                    let inside = rest[1..].split_once('}').map(|(inside, _)| inside).filter(|it| !it.contains('{'));
                    let inside =
                        inside.ok_or_else(|| fault("a { is not closed. Add }, or write {{ for a brace".into()))?;
                    template.parts.push(Part::Placeholder(template.placeholders.len()));
                    template.placeholders.push(Placeholder::parse(inside).map_err(fault)?);
                    used = inside.len() + 2;
                }
                '}' => return Err(fault("a } closes nothing. Write }} for a brace".into())),
                '*' if stars => template.parts.push(Part::Star),
                _ => template.push_literal(first),
            }
            rest = &rest[used..];
        }
        Ok(template)
    }

    fn push_literal(&mut self, character: char) {
        match self.parts.last_mut() {
            Some(Part::Literal(literal)) => literal.push(character),
            _ => self.parts.push(Part::Literal(character.into())),
        }
    }

    /// The name of each placeholder, in order.
    pub fn names(&self) -> Vec<&str> {
        self.placeholders.iter().map(|placeholder| placeholder.name.as_str()).collect()
    }

    pub fn has_star(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Star))
    }

    /// Whether something in it tells its keys from other people's.
    pub fn is_distinctive(&self) -> bool {
        self.placeholders.iter().any(|placeholder| !placeholder.is_column())
            || self.parts.iter().any(|part| matches!(part, Part::Literal(it) if it.chars().any(char::is_alphanumeric)))
    }

    /// The one key of a template that has nothing to fill in.
    pub fn constant(&self) -> Option<&str> {
        (self.parts.len() == 1).then(|| self.prefix()).filter(|key| !key.is_empty())
    }

    /// What every key begins with.
    pub fn prefix(&self) -> &str {
        match self.parts.first() {
            Some(Part::Literal(literal)) => literal,
            _ => "",
        }
    }

    /// The runs of text that every key contains, if `fixed` gives the part that some placeholders always have.
    pub fn literals<'a>(&self, fixed: impl Fn(usize) -> Option<&'a [u8]>) -> Vec<Vec<u8>> {
        let (mut runs, mut run) = (Vec::new(), Vec::new());
        for part in &self.parts {
            match part {
                Part::Literal(literal) => run.extend_from_slice(literal.as_bytes()),
                Part::Placeholder(index) => match fixed(*index) {
                    Some(part) => run.extend_from_slice(part),
                    None => runs.push(std::mem::take(&mut run)),
                },
                Part::Star => runs.push(std::mem::take(&mut run)),
            }
        }
        runs.push(run);
        runs.retain(|run| !run.is_empty());
        runs
    }

    /// A Redis glob that every key fits, and others too.
    pub fn glob(&self) -> String {
        let piece = |part: &Part| match part {
            Part::Literal(literal) => escape_glob(literal),
            _ => "*".into(),
        };
        self.parts.iter().map(piece).collect()
    }

    /// Appends the key. `values` holds one for each placeholder, in order.
    #[inline]
    pub fn render(&self, values: &[Value], out: &mut Vec<u8>) {
        for part in &self.parts {
            match part {
                Part::Literal(literal) => out.extend_from_slice(literal.as_bytes()),
                Part::Placeholder(index) => self.placeholders[*index].render(&values[*index].bytes, out),
                Part::Star => out.push(b'*'),
            }
        }
    }

    pub fn rendered(&self, values: &[Value]) -> Vec<u8> {
        let mut key = Vec::new();
        self.render(values, &mut key);
        key
    }
}

pub fn escape_glob(literal: &str) -> String {
    literal
        .chars()
        .flat_map(|character| "*?[]\\".contains(character).then_some('\\').into_iter().chain([character]))
        .collect()
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn render(template: &str, value: &[u8]) -> String {
        String::from_utf8(Template::parse(template).unwrap().rendered(&[Value::text(value)])).unwrap()
    }

    #[test]
    fn filters_chain_and_doubled_braces_are_literal() {
        assert_eq!(render("cart:{{{id}}}", b"42"), "cart:{42}");
        assert_eq!(render("m:{ Email | LOWER }", "Émile".as_bytes()), "m:émile");
        assert_eq!(render("m:{a|lower|md5}", b"ABC"), "m:900150983cd24fb0d6963f7d28e17f72");
        assert_eq!(render("m:{a|sha1}", b"abc"), "m:a9993e364706816aba3e25717850c26c9cd0d89d");
        assert_eq!(render("m:{a|hex|upper}", b"\xab\0"), "m:AB00");
        assert_eq!(render("m:{a|uuid}", b"0123456789abcdef"), "m:30313233-3435-3637-3839-616263646566");
    }

    #[test]
    fn mistakes_are_named() {
        for (template, words) in [
            ("a:{id", "not closed"),
            ("a:{id:{b}", "not closed"),
            ("a:id}", "closes nothing"),
            ("a:{}", "empty"),
            ("a:{id|shout}", "shout"),
            ("a:{@tabel}", "@table"),
            ("a:{id} ", "space"),
            ("a:{id|hex|hex|uuid|hex}", "too many"),
            (&format!("a:{{id{}}}", "|lower".repeat(9)), "too many"),
            (&"a".repeat(2000), "longer"),
        ] {
            assert!(Template::parse(template).unwrap_err().contains(words), "{template}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn escaped_text_is_its_own_key(text in "[a-z][{}*|@é:]{0,12}") {
            let template = Template::parse(&text.replace('{', "{{").replace('}', "}}")).unwrap();
            prop_assert_eq!(template.constant(), Some(&*text));
        }

        #[test]
        fn any_text_parses_or_is_refused_by_name(text in "[{}*|@é:a ]{0,12}") {
            if let Err(message) = Template::parse_with_stars(&text) {
                prop_assert!(message.contains(&text));
            }
        }
    }
}
