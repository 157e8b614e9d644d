//! The filters of a placeholder, such as `|lower`: what each does to a value, and to the shape that sweeps know it by.

use std::collections::BTreeSet;

use sha1::Digest;

use super::date::DateFormat;
use crate::model::{Shape, uuid};

const NAMES: &str = "lower, upper, hex, uuid, md5, sha1, sha256, any, date, bool, mod, div, replace";
/// Up to this, a sweep knows each remainder of `mod`.
const MOST_BUCKETS: i128 = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Filter {
    Lower,
    Upper,
    Hex,
    Uuid,
    Md5,
    Sha1,
    Sha256,
    Any,
    Date(DateFormat),
    /// The words for 0 and for anything else.
    Bool(String, String),
    Mod(i128),
    Div(i128),
    Replace {
        from: String,
        to: String,
    },
}

impl Filter {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, argument) = text.split_once(':').map_or((text, None), |(name, rest)| (name, Some(rest)));
        let name = name.trim().to_lowercase();
        let divisor = || {
            let number = argument.and_then(|it| it.trim().parse::<u64>().ok()).filter(|number| *number > 0);
            number.map(i128::from).ok_or(format!("{name} needs a whole number above 0, as in {name}:16"))
        };
        let plain = match name.as_str() {
            "lower" => Self::Lower,
            "upper" => Self::Upper,
            "hex" => Self::Hex,
            "uuid" => Self::Uuid,
            "md5" => Self::Md5,
            "sha1" => Self::Sha1,
            "sha256" => Self::Sha256,
            "any" => Self::Any,
            "date" => return DateFormat::parse(argument.map(str::trim)).map(Self::Date),
            "mod" => return divisor().map(Self::Mod),
            "div" => return divisor().map(Self::Div),
            "bool" => {
                let words = argument.unwrap_or("false/true").split_once('/');
                let (no, yes) =
                    words.ok_or("bool needs a word for 0 and one for any other value, as in bool:False/True")?;
                return Ok(Self::Bool(unescape(no.trim()), unescape(yes.trim())));
            }
            "replace" => return Self::replacement(argument.unwrap_or_default()),
            _ => return Err(format!("there is no filter \"{}\". Use one of: {NAMES}", text.trim())),
        };
        argument.map_or(Ok(plain), |_| {
            Err(format!("the filter {name} takes no argument. Remove the colon and what follows"))
        })
    }

    fn replacement(argument: &str) -> Result<Self, String> {
        // What is replaced is never empty, so it may begin with a slash.
        let slash = argument.match_indices('/').map(|(at, _)| at).find(|at| *at > 0);
        let slash = slash.ok_or("replace needs the old text and the new, as in replace:_/-")?;
        let (from, to) = (&argument[..slash], &argument[slash + 1..]);
        if [from, to].iter().any(|text| text.len() > 1 && text.trim() != *text) {
            return Err(format!(
                "a space in \"replace:{argument}\" may be a stray one. Remove it, or write it as \\\\x20 if it belongs"
            ));
        }
        Ok(Self::Replace { from: unescape(from), to: unescape(to) })
    }

    /// Rewrites `out[start..]`. A value that the filter cannot read stays as it is.
    pub fn apply(&self, out: &mut Vec<u8>, start: usize) {
        let value = &mut out[start..];
        let text = match (self, str::from_utf8(value)) {
            (Self::Lower, Ok(text)) if !text.is_ascii() => Some(text.to_lowercase()),
            (Self::Upper, Ok(text)) if !text.is_ascii() => Some(text.to_uppercase()),
            (Self::Lower, _) => return value.make_ascii_lowercase(),
            (Self::Upper, _) => return value.make_ascii_uppercase(),
            (Self::Uuid, _) if value.len() == 16 => Some(uuid(value)),
            (Self::Uuid, Ok(digits)) if digits.len() == 32 => hex::decode(digits).ok().map(|bytes| uuid(&bytes)),
            (Self::Hex, _) => return replace_with_hex(out, start, |value| value.to_vec()),
            (Self::Md5, _) => return replace_with_hex(out, start, |value| md5::Md5::digest(value)),
            (Self::Sha1, _) => return replace_with_hex(out, start, |value| sha1::Sha1::digest(value)),
            (Self::Sha256, _) => return replace_with_hex(out, start, |value| sha2::Sha256::digest(value)),
            (Self::Date(format), Ok(time)) => format.apply(time),
            (Self::Bool(no, yes), text) => {
                let is_zero = text.is_ok_and(|it| it.is_empty() || it == "false" || it.parse() == Ok(0.0));
                Some(if is_zero { no } else { yes }.clone())
            }
            (Self::Mod(divisor), Ok(number)) => whole(number).map(|number| (number % divisor).to_string()),
            (Self::Div(divisor), Ok(number)) => whole(number).map(|number| (number / divisor).to_string()),
            (Self::Replace { from, to }, Ok(text)) => Some(text.replace(from, to)),
            _ => None,
        };
        if let Some(text) = text {
            out.truncate(start);
            out.extend_from_slice(text.as_bytes());
        }
    }

    pub fn applied(&self, text: &str) -> String {
        let mut bytes = text.into();
        self.apply(&mut bytes, 0);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The shapes that a value of this shape can have after the filter.
    pub fn shapes(&self, shape: Shape) -> Vec<Shape> {
        let relabel = |labels: BTreeSet<String>| labels.iter().map(|label| self.applied(label)).collect();
        vec![match (self, shape) {
            (_, Shape::OneOf(labels)) => Shape::OneOf(relabel(labels)),
            (Self::Md5, _) => Shape::Hex(Some(32)),
            (Self::Sha1, _) => Shape::Hex(Some(40)),
            (Self::Sha256, _) => Shape::Hex(Some(64)),
            (Self::Hex, Shape::Bytes(length)) => Shape::Hex(Some(2 * length)),
            (Self::Hex, _) => Shape::Hex(None),
            (Self::Uuid, _) => Shape::Uuid,
            (Self::Date(format), _) => format.shape.clone(),
            (Self::Bool(no, yes), _) => Shape::OneOf([no.clone(), yes.clone()].into()),
            (Self::Mod(divisor @ ..=MOST_BUCKETS), _) => {
                Shape::OneOf((1 - divisor..*divisor).map(|rest| rest.to_string()).collect())
            }
            (Self::Mod(_) | Self::Div(_), _) => Shape::Integer,
            (Self::Replace { from, to }, shape) => match shape.layouts() {
                _ if !from.bytes().all(|byte| shape.may_hold(byte)) => shape,
                Some(layouts) if !from.contains(|it: char| it.is_ascii_hexdigit() || it == '#') => {
                    Shape::Layouts(relabel(layouts))
                }
                _ if to.contains(':') || shape.may_hold(b':') => Shape::Anything,
                _ => Shape::Text,
            },
            (Self::Any, Shape::Text) => Shape::Anything,
            // A change of case can change a character's length.
            (Self::Lower | Self::Upper, Shape::Bytes(length)) => return vec![Shape::Bytes(length), Shape::Text],
            (_, Shape::SomeOf(labels)) => Shape::SomeOf(relabel(labels)),
            (_, Shape::Layouts(layouts)) => Shape::Layouts(relabel(layouts)),
            (_, shape) => shape,
        }]
    }

    /// Whether the result still reads as the value did.
    pub fn keeps_text(&self) -> bool {
        matches!(self, Self::Lower | Self::Upper | Self::Any)
    }

    /// Whether it is there to give many values one result.
    pub fn merges_values(&self) -> bool {
        matches!(self, Self::Date(_) | Self::Bool(..) | Self::Mod(_) | Self::Div(_))
    }

    /// Whether it may as well be applied to each piece of a text.
    pub(super) fn goes_piece_by_piece(&self) -> bool {
        self.keeps_text() || matches!(self, Self::Replace { from, .. } if from.chars().count() == 1)
    }

    /// How many times as long it can make a long value.
    pub(super) fn growth(&self) -> usize {
        match self {
            Self::Hex => 2,
            Self::Replace { from, to } => to.len().div_ceil(from.len()).max(1),
            _ => 1,
        }
    }
}

/// Without its fraction.
fn whole(number: &str) -> Option<i128> {
    number.split('.').next()?.parse().ok()
}

/// `\x7c` is a `|`, which would end the filter.
fn unescape(text: &str) -> String {
    let mut pieces = text.split("\\x");
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |text, piece| match piece.get(..2).and_then(|digits| hex::decode(digits).ok()) {
        Some(code) => format!("{text}{}{}", char::from(code[0]), &piece[2..]),
        None => format!("{text}\\x{piece}"),
    })
}

fn replace_with_hex<T: AsRef<[u8]>>(out: &mut Vec<u8>, start: usize, make: impl FnOnce(&[u8]) -> T) {
    let bytes = make(&out[start..]);
    out.resize(start + 2 * bytes.as_ref().len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("the room was just made");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_filter_spells_as_the_manual_says() {
        for (filter, value, expected) in [
            ("uuid", "0123456789ABCDEF0123456789abcdef", "01234567-89ab-cdef-0123-456789abcdef"),
            ("uuid", "01234567-89ab-cdef-0123-456789abcdef", "01234567-89ab-cdef-0123-456789abcdef"),
            ("date", "2026-03-04 05:06:07.800000", "2026-03-04"),
            (" Date : %Y%m ", "2026-03-04", "202603"),
            ("date:%-d %b %H:%M", "2026-03-04T05:06:07Z", "4 Mar 05:06"),
            ("date:%s", "2026-03-04 05:06:07", "1772600767"),
            ("date", "1772600767", "2026-03-04"),
            ("date", "0000-00-00", "0000-00-00"),
            ("bool", "0.00", "false"),
            ("bool:False/True", "false", "False"),
            ("bool: False / True", "-2", "True"),
            ("bool:/1", "0", ""),
            ("mod:16", "18446744073709551615", "15"),
            ("mod:16", "-17", "-1"),
            ("div:10", "19.90", "1"),
            ("replace: /-", "a b c", "a-b-c"),
            ("replace://", "a/b", "ab"),
            ("replace:_/ ", "a_b", "a b"),
            (r"replace:\x7c/,\x20", "a|b", "a, b"),
        ] {
            assert_eq!(Filter::parse(filter).unwrap().applied(value), expected, "{filter}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (filter, words) in [
            ("mod", "mod:16"),
            ("div:0", "above 0"),
            ("bool:yes", "False/True"),
            ("replace:a", "old text"),
            ("replace: /- ", "stray"),
            ("date:Ymd", "strftime"),
            ("date:%Q", "strftime"),
            ("date:%#z", "strftime"),
            ("date:%B%A%B%A", "too many"),
            ("lower:a", "no argument"),
        ] {
            assert!(Filter::parse(filter).unwrap_err().contains(words), "{filter}");
        }
    }
}
