//! MySQL's lexical rules: words, quoted names, strings and comments, read lazily from bytes of any character set.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token<'a> {
    /// A keyword, a number or a bare name.
    Word(&'a [u8]),
    /// The quote, and what stands between the quotes with its escapes in place.
    Quoted(u8, &'a [u8]),
    Mark(u8),
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub fn is_any(&self, keywords: &[&str]) -> bool {
        keywords.iter().any(|keyword| self.is(keyword))
    }

    pub fn is_name(&self) -> bool {
        matches!(self, Self::Word(_) | Self::Quoted(b'`' | b'"', _))
    }

    /// The name that the token spells, if it can be one. Bytes that are not UTF-8 come out as U+FFFD.
    pub fn name(&self) -> Option<String> {
        match *self {
            Self::Word(word) => Some(String::from_utf8_lossy(word).into_owned()),
            Self::Quoted(b'`', inside) => Some(String::from_utf8_lossy(inside).replace("``", "`")),
            Self::Quoted(b'"', inside) => Some(String::from_utf8_lossy(inside).replace("\"\"", "\"")),
            _ => None,
        }
    }
}

/// The settings of a session that decide how its text reads.
#[derive(Debug, Clone, Copy, Default)]
pub struct Dialect {
    pub sql_mode: u64,
    pub encoding: Encoding,
}

impl Dialect {
    const ANSI_QUOTES: u64 = 1 << 2;
    const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
    const STRICT: u64 = 0b11 << 21;
    /// NO_ZERO_IN_DATE and NO_ZERO_DATE.
    const NO_ZERO_DATES: u64 = 0b11 << 23;
    const PAD_CHAR_TO_FULL_LENGTH: u64 = 1 << 31;

    /// From the names that `sql_mode` lists.
    pub fn of_modes(modes: &str) -> Self {
        let bit = |mode: &str| match mode.trim().to_uppercase().as_str() {
            "ANSI_QUOTES" | "ANSI" => Self::ANSI_QUOTES,
            "NO_BACKSLASH_ESCAPES" => Self::NO_BACKSLASH_ESCAPES,
            "STRICT_TRANS_TABLES" | "STRICT_ALL_TABLES" | "TRADITIONAL" => Self::STRICT,
            "NO_ZERO_IN_DATE" | "NO_ZERO_DATE" => Self::NO_ZERO_DATES,
            "PAD_CHAR_TO_FULL_LENGTH" => Self::PAD_CHAR_TO_FULL_LENGTH,
            _ => 0,
        };
        Self { sql_mode: modes.split(',').map(bit).fold(0, |all, bit| all | bit), ..Self::default() }
    }

    /// Whether a value that does not fit is an error, and not changed to fit.
    pub fn is_strict(self) -> bool {
        self.sql_mode & Self::STRICT != 0
    }

    pub fn not_strict(self) -> Self {
        Self { sql_mode: self.sql_mode & !Self::STRICT, ..self }
    }

    pub fn zeroes_odd_dates(self) -> bool {
        !self.is_strict() && self.sql_mode & Self::NO_ZERO_DATES != 0
    }

    pub fn pads_chars(self) -> bool {
        self.sql_mode & Self::PAD_CHAR_TO_FULL_LENGTH != 0
    }

    fn escapes_in(self, quote: u8) -> bool {
        self.sql_mode & Self::NO_BACKSLASH_ESCAPES == 0
            && (quote == b'\'' || quote == b'"' && self.sql_mode & Self::ANSI_QUOTES == 0)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Encoding {
    #[default]
    Utf8,
    /// GBK and Big5, in which a character's second byte can be a backslash or a backtick.
    DoubleByte,
    /// The same, but for the katakana of one byte.
    ShiftJis,
    /// Any other. Its names are read only if they are ASCII, as with the two above.
    Other,
}

impl Encoding {
    pub fn of_collation(id: u16) -> Self {
        match id {
            33 | 45 | 46 | 76 | 83 | 192..=247 | 255..=323 | 576..=610 | 2048..=2559 => Self::Utf8,
            1 | 28 | 84 | 87 | 248..=250 => Self::DoubleByte,
            13 | 88 | 95 | 96 => Self::ShiftJis,
            _ => Self::Other,
        }
    }

    /// How many bytes to step over at `first`, so as never to land inside a character on a byte that looks like ASCII.
    fn step(self, first: u8) -> usize {
        let leads = match self {
            Self::DoubleByte => first > 0x80,
            Self::ShiftJis => matches!(first, 0x81..=0x9f | 0xe0..),
            Self::Utf8 | Self::Other => false,
        };
        1 + usize::from(leads)
    }
}

#[derive(Debug, Clone)]
pub struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
    dialect: Dialect,
    in_version_comment: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self::in_dialect(text, Dialect::default())
    }

    pub fn in_dialect(text: &'a [u8], dialect: Dialect) -> Self {
        Self { text, at: 0, dialect, in_version_comment: false }
    }

    /// Where the last token ended.
    pub fn offset(&self) -> usize {
        self.at
    }

    pub fn peek(&self) -> Option<Token<'a>> {
        self.clone().next()
    }

    fn take_if<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = self.clone();
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    /// Steps over these space-separated keywords if they all come next.
    pub fn eat(&mut self, keywords: &str) -> bool {
        self.take_if(|ahead| keywords.split(' ').try_for_each(|word| ahead.next()?.is(word).then_some(()))).is_some()
    }

    pub fn eat_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|keywords| self.eat(keywords))
    }

    pub fn eat_mark(&mut self, mark: u8) -> bool {
        self.take_if(|ahead| (ahead.next()? == Token::Mark(mark)).then_some(())).is_some()
    }

    /// Outside UTF-8, what is not ASCII comes out as U+FFFD.
    pub fn name(&mut self) -> Option<String> {
        let is_utf8 = self.dialect.encoding == Encoding::Utf8;
        let name = self.take_if(|ahead| ahead.next()?.name())?;
        Some(if is_utf8 { name } else { name.replace(|it: char| !it.is_ascii(), "\u{fffd}") })
    }

    /// Steps past the next comma outside brackets, and returns a lexer over what came before it. A bracket that
    /// closes the enclosing list ends the item too.
    pub fn list_item(&mut self) -> Option<Self> {
        self.peek().filter(|token| *token != Token::Mark(b')'))?;
        let (start, mut depth) = (self.clone(), 0usize);
        let end = loop {
            let before = self.clone();
            match self.next() {
                Some(Token::Mark(b'(')) => depth += 1,
                Some(Token::Mark(b')')) if depth > 0 => depth -= 1,
                Some(Token::Mark(b',')) if depth == 0 => break before.at,
                Some(Token::Mark(b')')) | None => {
                    *self = before;
                    break self.at;
                }
                _ => {}
            }
        };
        Some(Self { text: &self.text[..end], ..start })
    }

    fn skip_past(&mut self, end: &[u8]) {
        let found = self.text[self.at..].windows(end.len()).position(|window| window == end);
        self.at = found.map_or(self.text.len(), |found| self.at + found + end.len());
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.text[self.at..].iter().take_while(|byte| wanted(**byte)).count();
    }

    fn quoted(&mut self, quote: u8) -> Token<'a> {
        let start = self.at + 1;
        let mut end = start;
        loop {
            match self.text.get(end..).unwrap_or_default() {
                [b'\\', _, ..] if self.dialect.escapes_in(quote) => end += 2,
                [first, second, ..] if [*first, *second] == [quote; 2] => end += 2,
                [first, ..] if *first != quote => end = (end + self.dialect.encoding.step(*first)).min(self.text.len()),
                _ => break,
            }
        }
        self.at = (end + 1).min(self.text.len());
        Token::Quoted(quote, &self.text[start..end])
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            let start = self.at;
            match self.text[start..] {
                [] => return None,
                [..=b' ', ..] => self.at += 1,
                [b'#', ..] | [b'-', b'-', ..=b' ', ..] | [b'-', b'-'] => self.skip_past(b"\n"),
                // The server blanks the `!` of a version comment that it did not run, so what is left is code.
                [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] => {
                    self.skip_past(b"!");
                    self.skip_while(|byte| byte.is_ascii_digit());
                    self.in_version_comment = true;
                }
                [b'/', b'*', ..] => {
                    self.at += 2;
                    self.skip_past(b"*/");
                }
                [b'*', b'/', ..] if self.in_version_comment => {
                    self.at += 2;
                    self.in_version_comment = false;
                }
                [quote @ (b'\'' | b'"' | b'`'), ..] => return Some(self.quoted(quote)),
                [byte, ..] if is_word_byte(byte) => {
                    while let Some(byte) = self.text.get(self.at).filter(|byte| is_word_byte(**byte)) {
                        self.at = (self.at + self.dialect.encoding.step(*byte)).min(self.text.len());
                    }
                    return Some(Token::Word(&self.text[start..self.at]));
                }
                [mark, ..] => {
                    self.at += 1;
                    return Some(Token::Mark(mark));
                }
            }
        }
    }
}

/// A name as SQL text.
pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A name as a user writes it, with or without backticks.
pub fn unquote(name: &str) -> String {
    let name = name.trim();
    let inside = name.strip_prefix('`').and_then(|rest| rest.strip_suffix('`'));
    inside.map_or_else(|| name.to_owned(), |inside| inside.replace("``", "`"))
}

/// The same for a name that may go on to a JSON member, as in `` `my column`.brand ``.
pub fn unquote_path(name: &str) -> String {
    let Some((column, path)) = split_at_dot(name).filter(|_| name.contains('`')) else { return unquote(name) };
    format!("{}.{}", unquote(column), unquote_path(path))
}

/// At the first dot. One between backticks is part of a name.
pub fn split_at_dot(text: &str) -> Option<(&str, &str)> {
    let mut is_quoted = false;
    text.split_once(|character| {
        is_quoted ^= character == '`';
        character == '.' && !is_quoted
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_vanish_and_version_comments_are_code() {
        let tokens: Vec<_> = Lexer::new(b"/* a */ /*!50100 b*/ -- c\n# d\n/*M!100100 1e*/--f").collect();
        let expected = [Token::Word(b"b"), Token::Word(b"1e"), Token::Mark(b'-'), Token::Mark(b'-'), Token::Word(b"f")];
        assert_eq!(tokens, expected);
    }

    #[test]
    fn the_dialect_decides_where_a_string_ends() {
        let count = |sql_mode, encoding| Lexer::in_dialect(b"'\x95\\' b", Dialect { sql_mode, encoding }).count();
        assert_eq!(count(0, Encoding::Other), 1);
        assert_eq!((count(Dialect::NO_BACKSLASH_ESCAPES, Encoding::Other), count(0, Encoding::ShiftJis)), (2, 2));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_name_reads_back(name in "[`'\"\\\\/*# ,aé]{1,12}") {
            prop_assert_eq!(Lexer::new(quote_name(&name).as_bytes()).name(), Some(name));
        }

        #[test]
        fn any_text_is_read_to_its_end(text in "[`'\"\\\\/*!M#(), \na-]{0,30}") {
            let mut lexer = Lexer::new(text.as_bytes());
            while let Some(item) = lexer.list_item() {
                prop_assert!(item.count() <= text.len());
            }
            lexer.by_ref().count();
            prop_assert_eq!(lexer.offset(), text.len());
        }
    }
}
