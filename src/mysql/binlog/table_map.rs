//! A table map: the stored type of each column, which is enough to step over its values.

use mysql_common::io::ParseBuf;

use super::Speller;
use super::column_type::*;
use crate::model::{TableName, readings};
use crate::mysql::schema::{Column, ColumnType, Table};

/// Codes of the optional metadata at the end of a map.
const COLUMN_NAMES: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stored {
    Integer,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit,
    Year,
    Date,
    /// With this many digits of a second.
    DateTime(u8),
    Timestamp(u8),
    Time(u8),
    /// The formats from before 5.6.
    OldDateTime,
    OldTimestamp,
    OldTime,
    Enum,
    Set,
    String,
    /// MariaDB's COMPRESSED columns.
    CompressedString,
    Json,
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub(super) stored: Stored,
    /// The bytes of a value, or of its length if `prefixed`.
    pub(super) width: u8,
    pub(super) prefixed: bool,
    /// It may have changed even if a new image leaves it out.
    pub(super) changes_unseen: bool,
    /// It is part of the primary key, on a server that logs a REPLACE as MariaDB does.
    pub(super) marks_replace: bool,
}

/// The bytes that hold so many decimal digits.
pub(super) fn decimal_width(digits: u8) -> u8 {
    digits / 9 * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][usize::from(digits % 9)]
}

impl Field {
    /// Reads what the type has in the map's metadata.
    pub(super) fn read(code: u8, metadata: &mut ParseBuf) -> Option<Self> {
        let fixed =
            |stored, width| Some(Self { stored, width, prefixed: false, changes_unseen: false, marks_replace: false });
        let prefixed = |stored, width| {
            fixed(stored, width).filter(|_| (1..=4).contains(&width)).map(|field| Self { prefixed: true, ..field })
        };
        let mut byte = || metadata.checked_eat_u8();
        match code {
            TINY => fixed(Stored::Integer, 1),
            SHORT => fixed(Stored::Integer, 2),
            INT24 => fixed(Stored::Integer, 3),
            LONG => fixed(Stored::Integer, 4),
            LONGLONG => fixed(Stored::Integer, 8),
            FLOAT | DOUBLE => fixed(Stored::Other, byte()?),
            YEAR => fixed(Stored::Year, 1),
            DATE | NEWDATE => fixed(Stored::Date, 3),
            TIMESTAMP => fixed(Stored::OldTimestamp, 4),
            TIME => fixed(Stored::OldTime, 3),
            DATETIME => fixed(Stored::OldDateTime, 8),
            TIMESTAMP2 | DATETIME2 | TIME2 => {
                let digits = byte().filter(|digits| *digits <= 6)?;
                let fraction = digits.div_ceil(2);
                match code {
                    TIMESTAMP2 => fixed(Stored::Timestamp(digits), 4 + fraction),
                    DATETIME2 => fixed(Stored::DateTime(digits), 5 + fraction),
                    _ => fixed(Stored::Time(digits), 3 + fraction),
                }
            }
            BIT => fixed(Stored::Bit, u8::from(byte()? > 0).checked_add(byte()?)?),
            NEWDECIMAL => {
                let precision = byte().filter(|precision| *precision > 0)?;
                let scale = byte()?;
                let width = decimal_width(precision.checked_sub(scale)?) + decimal_width(scale);
                fixed(Stored::Decimal { precision, scale }, width)
            }
            VARCHAR | VAR_STRING | VARCHAR_COMPRESSED => {
                let stored = if code == VARCHAR_COMPRESSED { Stored::CompressedString } else { Stored::String };
                let longest = u16::from_le_bytes([byte()?, byte()?]);
                prefixed(stored, if longest > 255 { 2 } else { 1 })
            }
            TINY_BLOB | MEDIUM_BLOB | LONG_BLOB | BLOB => prefixed(Stored::String, byte()?),
            BLOB_COMPRESSED => prefixed(Stored::CompressedString, byte()?),
            JSON => prefixed(Stored::Json, byte()?),
            VECTOR | GEOMETRY => prefixed(Stored::Other, byte()?),
            ENUM | SET | STRING => match (byte()?, byte()?) {
                (ENUM, width) => fixed(Stored::Enum, width),
                (SET, width) => fixed(Stored::Set, width),
                // Two bits of the type hold the high bits of a length above 255.
                (real, _) => prefixed(Stored::String, if real & 0x30 == 0x30 { 1 } else { 2 }),
            },
            // The hidden column of a multi-valued index: a JSON array, with its elements' type in the metadata.
            TYPED_ARRAY => {
                let element = match byte()? {
                    VARCHAR => 3,
                    NEWDECIMAL => 2,
                    TIMESTAMP2 | DATETIME2 | TIME2 => 1,
                    _ => 0,
                };
                metadata.checked_eat(element).and(prefixed(Stored::Json, 4))
            }
            _ => None,
        }
    }

    pub(super) fn fits(&self, kind: &ColumnType) -> bool {
        match (self.stored, kind) {
            (Stored::Integer, ColumnType::Integer { bytes, .. }) => *bytes == self.width,
            (Stored::DateTime(logged), ColumnType::DateTime { digits })
            | (Stored::Timestamp(logged), ColumnType::Timestamp { digits })
            | (Stored::Time(logged), ColumnType::Time { digits }) => logged == *digits,
            (Stored::Decimal { .. }, ColumnType::Decimal)
            | (Stored::Bit, ColumnType::Bit)
            | (Stored::Year, ColumnType::Year { .. })
            | (Stored::Date, ColumnType::Date)
            // With a fraction, MariaDB's old formats have a width that the map does not tell.
            | (Stored::OldDateTime, ColumnType::DateTime { digits: 0 })
            | (Stored::OldTimestamp, ColumnType::Timestamp { digits: 0 })
            | (Stored::OldTime, ColumnType::Time { digits: 0 })
            | (Stored::Enum, ColumnType::Enum(_))
            | (Stored::Set, ColumnType::Set(_))
            | (Stored::String | Stored::CompressedString, ColumnType::Text { .. } | ColumnType::Binary(_))
            | (Stored::String, ColumnType::Uuid | ColumnType::Inet4 | ColumnType::Inet6)
            | (Stored::Json | Stored::Other | Stored::String, ColumnType::Unspellable(_)) => true,
            _ => false,
        }
    }
}

#[derive(Debug)]
pub struct TableMap {
    pub name: TableName,
    /// `None` if a column has a type that is not known, so that no row can be walked.
    fields: Option<Vec<Field>>,
    /// These three come with `binlog_row_metadata = FULL`.
    names: Vec<String>,
    enum_labels: Vec<Vec<Option<String>>>,
    set_labels: Vec<Vec<Option<String>>>,
}

impl TableMap {
    /// How many columns a row has.
    pub fn width(&self) -> usize {
        self.fields.as_ref().map_or(0, Vec::len)
    }

    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut body = ParseBuf(body.get(8..)?);
        let mut name = || {
            let name = String::from_utf8_lossy(body.checked_eat_u8_str()?).into_owned();
            body.checked_eat_u8().and(Some(name))
        };
        let name = TableName::new(name()?, name()?);
        let codes = body.checked_eat_lenenc_str()?;
        let mut metadata = ParseBuf(body.checked_eat_lenenc_str()?);
        let fields = codes.iter().map(|code| Field::read(*code, &mut metadata)).collect();
        body.checked_eat(codes.len().div_ceil(8))?;
        let mut map = Self { name, fields, names: Vec::new(), enum_labels: Vec::new(), set_labels: Vec::new() };
        while let (Some(kind), Some(value)) = (body.checked_eat_u8(), body.checked_eat_lenenc_str()) {
            let mut value = ParseBuf(value);
            match kind {
                COLUMN_NAMES => map.names = texts(&mut value, usize::MAX).into_iter().flatten().collect(),
                SET_LABELS => map.set_labels = lists(value),
                ENUM_LABELS => map.enum_labels = lists(value),
                _ => {}
            }
        }
        Some(map)
    }

    /// Whether the rows have more columns than the table lists. They may be hidden ones, or new ones.
    pub fn is_wider_than(&self, table: &Table) -> bool {
        self.fields.as_ref().is_some_and(|fields| fields.len() > table.columns.len())
    }

    /// Lays the schema's columns over the fields. `None` if the rows were not written with this schema.
    pub fn layout<'a>(&'a self, table: &'a Table) -> Option<Layout<'a>> {
        let fields = self.fields.as_deref()?;
        let has_names = self.names.len() == fields.len();
        let columns: Vec<_> = if has_names {
            self.names.iter().map(|name| table.column(name)).collect()
        } else {
            // Aliyun gives a table without a unique key a BIGINT row id, of which its schema says nothing.
            let ends_in_bigint = fields.last().is_some_and(|last| last.stored == Stored::Integer && last.width == 8);
            let most_hidden = table.hidden_columns + usize::from(table.unique_keys.is_empty() && ends_in_bigint);
            let hidden = fields.len().checked_sub(table.columns.len()).filter(|hidden| *hidden <= most_hidden)?;
            table.columns.iter().map(Option::as_ref).chain(std::iter::repeat_n(None, hidden)).collect()
        };
        let fits =
            fields.iter().zip(&columns).all(|(field, column)| column.is_none_or(|column| field.fits(&column.kind)));
        fits.then_some(Layout { map: self, fields, columns })
    }
}

fn texts(value: &mut ParseBuf, most: usize) -> Vec<Option<String>> {
    std::iter::from_fn(|| value.checked_eat_lenenc_str())
        .take(most)
        .map(|text| String::from_utf8(text.to_vec()).ok())
        .collect()
}

fn lists(mut value: ParseBuf) -> Vec<Vec<Option<String>>> {
    std::iter::from_fn(|| value.checked_eat_lenenc_int().map(|count| texts(&mut value, count as usize))).collect()
}

pub struct Layout<'a> {
    map: &'a TableMap,
    fields: &'a [Field],
    columns: Vec<Option<&'a Column>>,
}

impl Layout<'_> {
    /// MariaDB leaves virtual columns out of a minimal image, even those that changed.
    pub fn fields(&self, mariadb: bool) -> Vec<Field> {
        let mark = |(field, column): (&Field, &Option<&Column>)| Field {
            changes_unseen: mariadb && column.is_some_and(|it| it.is_generated && !it.ends_row),
            marks_replace: mariadb && column.is_some_and(|it| it.definition.is_primary),
            ..*field
        };
        self.fields.iter().zip(&self.columns).map(mark).collect()
    }

    pub fn speller(&self, name: &str) -> Option<Speller> {
        let place =
            |(name, path)| Some((self.columns.iter().position(|it| it.is_some_and(|it| it.gives(name, path)))?, path));
        let (index, path) = readings(name).find_map(place)?;
        let (field, mut kind) = (self.fields[index], self.columns[index]?.kind.clone());
        if let ColumnType::Enum(labels) | ColumnType::Set(labels) = &mut kind {
            let lists = if field.stored == Stored::Enum { &self.map.enum_labels } else { &self.map.set_labels };
            // The map has them in the column's character set, which is taken only where it plainly is UTF-8.
            if let Some(logged) = lists.get(self.fields[..index].iter().filter(|it| it.stored == field.stored).count())
            {
                let logged = |at: usize| logged.get(at)?.clone().filter(|label| !label.contains('\0'));
                *labels = labels.iter().enumerate().map(|(at, label)| label.clone().or_else(|| logged(at))).collect();
            }
        }
        Some(Speller { index, field, kind, path: path.map(String::from) })
    }

    /// The field that MariaDB changes to delete a system-versioned row: declared, or the last hidden timestamp.
    pub fn row_end(&self) -> Option<usize> {
        let ends_row = |(field, column): (&Field, &Option<&Column>)| {
            column.map_or(field.stored == Stored::Timestamp(6), |it| it.ends_row)
        };
        self.fields.iter().zip(&self.columns).rposition(ends_row)
    }
}
