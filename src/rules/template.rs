//! Key templates: literal text, placeholders with filters, and in a `match` rule `*`.

use std::fmt;

use super::Placeholder;
use crate::model::{Value, same_column};

/// Above this a template is a mistake, and would make every key that a sweep looks at costly.
const LONGEST_TEMPLATE: usize = 1024;
/// The same, with each `let` counted as often as it is used.
const LONGEST_WITH_LETS: usize = 4 * LONGEST_TEMPLATE;
const MOST_LETS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Part {
    Literal(String),
    /// An index into [`Template::placeholders`].
    Placeholder(usize),
    Star,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Template {
    text: String,
    pub parts: Vec<Part>,
    pub placeholders: Vec<Placeholder>,
    width: usize,
}

/// Reads the templates of one rule, which may use those of its `let`.
#[derive(Default)]
pub struct TemplateReader<'a> {
    lets: &'a [(String, String)],
    /// The lets that are being read. Inside its own text, a let's name is a column's.
    open: Vec<usize>,
    used: Vec<usize>,
    length: usize,
}

impl<'a> TemplateReader<'a> {
    pub fn new(lets: &'a [(String, String)]) -> Result<Self, String> {
        if lets.len() > MOST_LETS {
            return Err(format!("\"let\" has over {MOST_LETS} names. Use fewer"));
        }
        Ok(Self { lets, ..Self::default() })
    }

    /// The name of a let that no template has used, perhaps since an earlier one has that name.
    pub fn unused(&self) -> Option<&str> {
        (0..self.lets.len()).find(|index| !self.used.contains(index)).map(|index| self.lets[index].0.as_str())
    }

    pub fn read(&mut self, text: &str, has_stars: bool) -> Result<Template, String> {
        let fault = |why: String| format!("in \"{text}\", {why}");
        self.length += text.len();
        if text.len() > LONGEST_TEMPLATE || self.length > LONGEST_WITH_LETS {
            return Err(format!(
                "a template is longer than {LONGEST_TEMPLATE} bytes, or than {LONGEST_WITH_LETS} with its \"let\". Shorten it"
            ));
        }
        if text.trim() != text && self.open.is_empty() {
            return Err(fault("a space at the start or end would be part of the key. Remove it".into()));
        }
        let mut template = Template { text: text.into(), ..Template::default() };
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let mut used = first.len_utf8();
            match first {
                '{' | '}' if rest[1..].starts_with(first) => {
                    template.push_literal(&rest[..1]);
                    used = 2;
                }
                '{' => {
                    let inside = rest[1..].split_once('}').map(|(inside, _)| inside).filter(|it| !it.contains('{'));
                    let inside =
                        inside.ok_or_else(|| fault("a { is not closed. Add }, or write {{ for a brace".into()))?;
                    self.placeholder(inside).and_then(|it| template.push(it)).map_err(fault)?;
                    used = inside.len() + 2;
                }
                '}' => return Err(fault("a } has no matching {. Write }} for a brace".into())),
                '*' if has_stars => template.parts.push(Part::Star),
                _ => template.push_literal(&rest[..used]),
            }
            rest = &rest[used..];
        }
        Ok(template)
    }

    fn placeholder(&mut self, text: &str) -> Result<Placeholder, String> {
        let mut placeholder = Placeholder::parse(text)?;
        let named = self.lets.iter().position(|(name, _)| same_column(name.trim(), &placeholder.name));
        if let Some(index) = named.filter(|index| !self.open.contains(index)) {
            self.used.push(index);
            self.open.push(index);
            placeholder.composed = Some(self.read(&self.lets[index].1, false)?);
            placeholder.name.clear();
            self.open.pop();
        }
        Ok(placeholder)
    }
}

impl Template {
    #[cfg(test)]
    pub fn parse(text: &str) -> Result<Self, String> {
        TemplateReader::default().read(text, false)
    }

    pub fn parse_with_stars(text: &str) -> Result<Self, String> {
        TemplateReader::default().read(text, true)
    }

    /// A composed value is taken apart where its filters allow, so that sweeps know the shape of each piece.
    fn push(&mut self, placeholder: Placeholder) -> Result<(), String> {
        placeholder.check_growth()?;
        match &placeholder.composed {
            Some(whole) if whole.placeholders.is_empty() => {
                self.push_literal(&String::from_utf8_lossy(&placeholder.rendered(&[])));
            }
            Some(whole) if whole.parts.len() == 1 || placeholder.filters.iter().all(|it| it.goes_piece_by_piece()) => {
                for part in &whole.parts {
                    match part {
                        Part::Literal(text) => {
                            self.push_literal(
                                &placeholder.filters.iter().fold(text.clone(), |text, it| it.applied(&text)),
                            );
                        }
                        Part::Placeholder(index) => {
                            let mut piece = whole.placeholders[*index].clone();
                            piece.filters.extend_from_slice(&placeholder.filters);
                            self.push(piece)?;
                        }
                        Part::Star => {}
                    }
                }
            }
            _ => {
                self.width += placeholder.width();
                self.parts.push(Part::Placeholder(self.placeholders.len()));
                self.placeholders.push(placeholder);
            }
        }
        Ok(())
    }

    fn push_literal(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(Part::Literal(literal)) => literal.push_str(text),
            _ if text.is_empty() => {}
            _ => self.parts.push(Part::Literal(text.into())),
        }
    }

    /// The columns and `@` names that its placeholders are made of, in order.
    pub fn names(&self) -> Vec<&str> {
        self.placeholders.iter().flat_map(Placeholder::names).collect()
    }

    /// How many [`Self::names`] it has.
    #[inline]
    pub fn width(&self) -> usize {
        self.width
    }

    /// Each placeholder, with its share of `values`, which are those of [`Self::names`].
    #[inline]
    pub fn share_out<'a, T>(&'a self, mut values: &'a [T]) -> impl Iterator<Item = (&'a Placeholder, &'a [T])> {
        self.placeholders.iter().map_while(move |it| Some((it, values.split_off(..it.width())?)))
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

    /// Appends the key. `values` are those of [`Self::names`].
    #[inline]
    pub fn render(&self, values: &[Value], out: &mut Vec<u8>) {
        let mut shares = self.share_out(values);
        for part in &self.parts {
            match part {
                Part::Literal(literal) => out.extend_from_slice(literal.as_bytes()),
                Part::Placeholder(_) => {
                    if let Some((placeholder, values)) = shares.next() {
                        placeholder.render(values, out);
                    }
                }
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

    fn with_lets(text: &str, lets: &[(&str, &str)]) -> Result<Template, String> {
        let lets: Vec<_> = lets.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
        TemplateReader::new(&lets)?.read(text, false)
    }

    #[test]
    fn a_let_is_filtered_as_a_whole_and_may_use_another() {
        let template = with_lets("c.{h|md5}.{z}", &[("h", "{id}{x}"), ("id", "{id|lower}b")]).unwrap();
        assert_eq!(template.names(), ["id", "x", "z"]);
        assert_eq!(template.rendered(&["A", "c", "z"].map(Value::text)), b"c.900150983cd24fb0d6963f7d28e17f72.z");
    }

    #[test]
    fn a_let_is_taken_apart_where_its_filters_allow() {
        let template = with_lets("c:{h|upper|replace: /-}:{k|md5}", &[("h", "a b:{id}"), ("k", "abc")]).unwrap();
        let plain = Template::parse("c:A-B:{id|upper|replace: /-}:900150983cd24fb0d6963f7d28e17f72").unwrap();
        assert_eq!((template.parts, template.placeholders), (plain.parts, plain.placeholders));
    }

    #[test]
    fn lets_that_multiply_are_refused() {
        let (of_b, of_c, of_id) = ("{b}".repeat(99), "{c}".repeat(99), "{id}".repeat(99));
        assert!(with_lets("k:{a}", &[("a", &of_b), ("b", &of_c), ("c", &of_id)]).unwrap_err().contains("longer"));
        let grows = "x{id|replace:a/aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}";
        assert!(with_lets(grows, &[("id", grows)]).unwrap_err().contains("times as long"));
    }

    #[test]
    fn mistakes_are_named() {
        for (template, words) in [
            ("a:{id", "not closed"),
            ("a:{id:{b}", "not closed"),
            ("a:id}", "no matching"),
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
