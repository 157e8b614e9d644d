//! A column's type, as far as spelling its values and recognising them in a key need it.

use std::sync::Arc;

use super::{Charset, Definition};
use crate::model::{Shape, same_column};
use crate::sql::{Lexer, Token};

#[derive(Debug, Clone)]
pub struct Column {
    pub name: Box<str>,
    pub kind: ColumnType,
    /// MariaDB deletes a system-versioned row by changing this column.
    pub ends_row: bool,
    /// It can change without being named.
    pub is_generated: bool,
    /// It is generated, and may get another value by any ALTER: it is stored and depends on the session, or uses a default.
    pub may_be_recomputed: bool,
    pub definition: Definition,
}

impl Column {
    /// Whether it has this name and, if a member's `path` goes with that, can hold JSON.
    pub fn gives(&self, name: &str, path: Option<&str>) -> bool {
        same_column(&self.name, name) && (path.is_none() || self.kind.is_free_text() || self.kind.is_json())
    }
}

#[derive(Debug, Clone)]
pub enum ColumnType {
    Integer {
        bytes: u8,
        unsigned: bool,
    },
    Decimal,
    Bit,
    /// MariaDB still has YEAR(2).
    Year {
        digits: u8,
    },
    Date,
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    Time {
        digits: u8,
    },
    /// A label is `None` where the schema cannot show it.
    Enum(Arc<[Option<String>]>),
    Set(Arc<[Option<String>]>),
    Text {
        charset: Arc<Charset>,
        collation: Arc<str>,
        padded: bool,
    },
    /// BINARY(n) has a length; VARBINARY and BLOB have none.
    Binary(Option<u8>),
    Uuid,
    Inet4,
    Inet6,
    /// FLOAT, JSON and the like, by name.
    Unspellable(Box<str>),
}

impl ColumnType {
    /// From `COLUMN_TYPE`, such as `int unsigned` or `enum('a','b')`. `text` is the character set and the collation.
    pub fn parse(declared: &str, text: Option<(Arc<Charset>, Arc<str>)>) -> Self {
        let mut lexer = Lexer::new(declared.as_bytes());
        let name = lexer.name().unwrap_or_default().to_lowercase();
        lexer.eat_mark(b'(');
        let size = lexer.clone().name().and_then(|size| size.parse().ok());
        let integer = |bytes| Self::Integer { bytes, unsigned: lexer.clone().any(|word| word.is("unsigned")) };
        let digits = size.unwrap_or(0);
        match (name.as_str(), text) {
            ("tinyint", _) => integer(1),
            ("smallint", _) => integer(2),
            ("mediumint", _) => integer(3),
            ("int", _) => integer(4),
            ("bigint", _) => integer(8),
            ("decimal", _) => Self::Decimal,
            ("bit", _) => Self::Bit,
            ("year", _) => Self::Year { digits: size.unwrap_or(4) },
            ("date", _) => Self::Date,
            ("datetime", _) => Self::DateTime { digits },
            ("timestamp", _) => Self::Timestamp { digits },
            ("time", _) => Self::Time { digits },
            ("enum", text) => Self::Enum(labels(lexer, text)),
            ("set", text) => Self::Set(labels(lexer, text)),
            ("char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext", Some((charset, collation))) => {
                Self::Text { charset, collation, padded: name == "char" }
            }
            ("binary", _) => Self::Binary(size),
            ("varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", _) => Self::Binary(None),
            ("uuid", _) => Self::Uuid,
            ("inet4", _) => Self::Inet4,
            ("inet6", _) => Self::Inet6,
            _ => Self::Unspellable(name.to_uppercase().into()),
        }
    }

    pub fn shape(&self) -> Option<Shape> {
        let known =
            |labels: &[Option<String>]| labels.iter().cloned().collect::<Option<std::collections::BTreeSet<_>>>();
        Some(match self {
            Self::Integer { .. } | Self::Bit => Shape::Integer,
            Self::Decimal => Shape::Decimal,
            Self::Year { digits } => Shape::year(*digits),
            Self::Date => Shape::Date,
            Self::DateTime { .. } | Self::Timestamp { .. } => Shape::DateTime,
            Self::Time { .. } => Shape::Time,
            // A value that was not in the list is stored as the empty label.
            Self::Enum(labels) => {
                known(labels).map_or(unsure(labels), |it| Shape::OneOf(&it | &[String::new()].into()))
            }
            Self::Set(labels) => known(labels).map_or(unsure(labels), Shape::SomeOf),
            Self::Text { .. } | Self::Binary(None) => Shape::Text,
            Self::Binary(Some(length)) => Shape::Bytes((*length).into()),
            Self::Uuid => Shape::Uuid,
            Self::Inet4 | Self::Inet6 => Shape::Inet,
            Self::Unspellable(_) => return None,
        })
    }

    pub fn has_charset(&self) -> bool {
        matches!(self, Self::Text { .. } | Self::Enum(_) | Self::Set(_))
    }

    pub fn is_json(&self) -> bool {
        matches!(self, Self::Unspellable(name) if &**name == "JSON")
    }

    pub fn is_free_text(&self) -> bool {
        matches!(self, Self::Text { .. } | Self::Binary(None))
    }

    /// The collation, if values with different letter case are equal under it.
    pub fn caseless_collation(&self) -> Option<&str> {
        match self {
            Self::Text { collation, .. } => Some(&**collation).filter(|name| name.ends_with("_ci")),
            _ => None,
        }
    }
}

fn unsure(labels: &[Option<String>]) -> Shape {
    if labels.iter().flatten().any(|label| label.contains(':')) { Shape::Anything } else { Shape::Text }
}

fn labels(mut list: Lexer, text: Option<(Arc<Charset>, Arc<str>)>) -> Arc<[Option<String>]> {
    // The schema is kept in three-byte UTF-8, and shows a `?` for any character beyond it.
    let may_be_lossy = text.is_some_and(|(_, collation)| {
        ["utf8mb4", "utf16", "utf32", "gb18030"].iter().any(|it| collation.starts_with(it))
    });
    let label = |mut item: Lexer| match item.next()? {
        Token::Quoted(b'\'', inside) => unescape(inside).filter(|label| !(may_be_lossy && label.contains('?'))),
        _ => None,
    };
    std::iter::from_fn(|| list.list_item()).map(label).collect()
}

fn unescape(inside: &[u8]) -> Option<String> {
    let (mut bytes, mut label) = (inside.iter().copied(), Vec::new());
    while let Some(byte) = bytes.next() {
        label.push(match (byte, matches!(byte, b'\\' | b'\'').then(|| bytes.next()).flatten()) {
            (b'\\', Some(b'0')) => 0,
            (b'\\', Some(b'n')) => b'\n',
            (b'\\', Some(b'r')) => b'\r',
            (_, escaped) => escaped.unwrap_or(byte),
        });
    }
    String::from_utf8(label).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_unescaped_and_a_question_mark_is_doubted() {
        let text = Some((Arc::new(Charset::Utf8), "utf8mb4_bin".into()));
        let ColumnType::Enum(labels) = ColumnType::parse(r"enum('it''s, (a)','b\\\n','?')", text) else { panic!() };
        assert_eq!(*labels, [Some("it's, (a)".into()), Some("b\\\n".into()), None]);
    }

    #[test]
    fn sizes_and_signs_are_read() {
        assert!(matches!(
            ColumnType::parse("int(5) unsigned zerofill", None),
            ColumnType::Integer { bytes: 4, unsigned: true }
        ));
        assert!(matches!(ColumnType::parse("datetime(3) /* mariadb-5.3 */", None), ColumnType::DateTime { digits: 3 }));
        assert!(matches!(ColumnType::parse("binary(16)", None), ColumnType::Binary(Some(16))));
        assert_eq!(ColumnType::parse("vector(3)", None).shape(), None);
    }
}
