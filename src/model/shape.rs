//! What the values of a column look like inside a key. A sweep tells a rule's keys from their neighbours by this.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The shapes that each of a template's placeholders may have: several where tables or their past types differ.
pub type Shapes = Vec<BTreeSet<Shape>>;

/// In a layout, these stand for any digit, and for any hex digit or itself.
pub const DIGIT: char = '9';
const HEX_DIGIT: char = '#';

const YEAR: &str = "9999";
const DATE: &str = "9999-99-99";
const DATE_TIME: &str = "9999-99-99 99:99:99";
const TIMES: [&str; 2] = ["99:99:99", "999:99:99"];
const UUID: &str = "########-####-####-####-############";

/// Stored in the checkpoint, under these names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Integer,
    Decimal,
    Year,
    Date,
    DateTime,
    Time,
    Uuid,
    Inet,
    /// Hex digits: this many, or any even number.
    Hex(Option<usize>),
    /// Exactly this many bytes.
    Bytes(usize),
    OneOf(BTreeSet<String>),
    /// Some of these, joined by commas.
    SomeOf(BTreeSet<String>),
    /// Any of these layouts. Only filters give this shape, so it is never stored.
    Layouts(BTreeSet<String>),
    /// Anything without a `:`.
    Text,
    Anything,
}

impl Shape {
    pub fn year(digits: u8) -> Self {
        if digits == 2 { Self::OneOf((0..100).map(|year| format!("{year:02}")).collect()) } else { Self::Year }
    }

    /// Whether a value can hold `byte` anywhere.
    pub fn may_hold(&self, byte: u8) -> bool {
        let digit_or = |others: &[u8]| byte.is_ascii_digit() || others.contains(&byte);
        match self {
            Self::Integer | Self::Year | Self::Date => digit_or(b"-"),
            Self::Decimal => digit_or(b"-."),
            Self::DateTime | Self::Time => digit_or(b"-:. "),
            Self::Uuid | Self::Hex(_) => byte.is_ascii_hexdigit() || byte == b'-',
            Self::Inet => byte.is_ascii_hexdigit() || b":.".contains(&byte),
            Self::Text | Self::OneOf(_) | Self::SomeOf(_) if byte != b':' => true,
            Self::OneOf(labels) | Self::SomeOf(labels) => labels.iter().any(|label| label.contains(':')),
            Self::Text => false,
            Self::Layouts(layouts) => layouts.iter().flat_map(|it| it.bytes()).any(|wanted| fits(byte, wanted)),
            Self::Bytes(_) | Self::Anything => true,
        }
    }

    pub fn accepts(&self, value: &[u8]) -> bool {
        let unsigned = value.strip_prefix(b"-").unwrap_or(value);
        let is_label = |labels: &BTreeSet<String>, value| str::from_utf8(value).is_ok_and(|it| labels.contains(it));
        match self {
            Self::Integer => is_number(unsigned),
            Self::Decimal => without_fraction(unsigned).is_some_and(is_number),
            Self::Year => has_layout(value, YEAR),
            Self::Date => has_layout(value, DATE),
            Self::DateTime => without_fraction(value).is_some_and(|it| has_layout(it, DATE_TIME)),
            Self::Time => without_fraction(unsigned).is_some_and(|it| TIMES.iter().any(|time| has_layout(it, time))),
            Self::Uuid => has_layout(value, UUID),
            Self::Layouts(layouts) => layouts.iter().any(|layout| has_layout(value, layout)),
            Self::Inet => str::from_utf8(value).is_ok_and(|text| text.parse::<std::net::IpAddr>().is_ok()),
            Self::Hex(length) => {
                length.map_or(value.len().is_multiple_of(2), |length| length == value.len())
                    && value.iter().all(u8::is_ascii_hexdigit)
            }
            Self::Bytes(length) => value.len() == *length,
            Self::OneOf(labels) => is_label(labels, value),
            Self::SomeOf(labels) => {
                value.is_empty() || value.split(|byte| *byte == b',').all(|it| is_label(labels, it))
            }
            Self::Text => !value.contains(&b':'),
            Self::Anything => true,
        }
    }

    /// All its layouts, if it has only a few.
    pub fn layouts(&self) -> Option<BTreeSet<String>> {
        let with_fractions = |whole: String| {
            (1..=6)
                .map(|digits| format!("{whole}.{}", DIGIT.to_string().repeat(digits)))
                .chain([whole.clone()])
                .collect::<Vec<_>>()
        };
        Some(match self {
            Self::Year => [YEAR.into()].into(),
            Self::Date => [DATE.into()].into(),
            Self::Uuid => [UUID.into()].into(),
            Self::DateTime => with_fractions(DATE_TIME.into()).into_iter().collect(),
            Self::Time => {
                TIMES.iter().flat_map(|it| [it.to_string(), format!("-{it}")]).flat_map(with_fractions).collect()
            }
            Self::Layouts(layouts) => layouts.clone(),
            _ => return None,
        })
    }
}

fn is_number(digits: &[u8]) -> bool {
    !matches!(digits, [] | [b'0', _, ..]) && digits.iter().all(u8::is_ascii_digit)
}

fn without_fraction(value: &[u8]) -> Option<&[u8]> {
    let Some(point) = value.iter().position(|byte| *byte == b'.') else { return Some(value) };
    let fraction = &value[point + 1..];
    (!fraction.is_empty() && fraction.iter().all(u8::is_ascii_digit)).then_some(&value[..point])
}

fn has_layout(value: &[u8], layout: &str) -> bool {
    value.len() == layout.len() && value.iter().zip(layout.bytes()).all(|(byte, wanted)| fits(*byte, wanted))
}

fn fits(byte: u8, wanted: u8) -> bool {
    match char::from(wanted) {
        DIGIT => byte.is_ascii_digit(),
        HEX_DIGIT => byte.is_ascii_hexdigit() || byte == wanted,
        _ => byte == wanted,
    }
}
