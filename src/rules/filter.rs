//! The filters of a placeholder, such as `|lower`: what each does to a value, and to the shape that sweeps know it by.

use std::collections::BTreeSet;

use sha1::Digest;

use crate::model::{Shape, uuid};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    Lower,
    Upper,
    Hex,
    Uuid,
    Md5,
    Sha1,
    Sha256,
    Any,
}

pub(super) const FILTERS: [(&str, Filter); 8] = [
    ("lower", Filter::Lower),
    ("upper", Filter::Upper),
    ("hex", Filter::Hex),
    ("uuid", Filter::Uuid),
    ("md5", Filter::Md5),
    ("sha1", Filter::Sha1),
    ("sha256", Filter::Sha256),
    ("any", Filter::Any),
];

impl Filter {
    /// Rewrites `out[start..]`.
    pub fn apply(self, out: &mut Vec<u8>, start: usize) {
        let value = &mut out[start..];
        let text = match (self, str::from_utf8(value)) {
            (Self::Any, _) => return,
            (Self::Lower, Ok(text)) if !text.is_ascii() => text.to_lowercase(),
            (Self::Upper, Ok(text)) if !text.is_ascii() => text.to_uppercase(),
            (Self::Lower, _) => return value.make_ascii_lowercase(),
            (Self::Upper, _) => return value.make_ascii_uppercase(),
            (Self::Uuid, _) if value.len() == 16 => uuid(value),
            (Self::Hex | Self::Uuid, _) => return replace_with_hex(out, start, |value| value.to_vec()),
            (Self::Md5, _) => return replace_with_hex(out, start, |value| md5::Md5::digest(value)),
            (Self::Sha1, _) => return replace_with_hex(out, start, |value| sha1::Sha1::digest(value)),
            (Self::Sha256, _) => return replace_with_hex(out, start, |value| sha2::Sha256::digest(value)),
        };
        out.truncate(start);
        out.extend_from_slice(text.as_bytes());
    }

    /// The shapes that a value of this shape can have after the filter.
    pub fn shapes(self, shape: Shape) -> Vec<Shape> {
        let relabel = |labels: BTreeSet<String>| {
            let change = |label: String| {
                let mut bytes = label.into_bytes();
                self.apply(&mut bytes, 0);
                String::from_utf8_lossy(&bytes).into_owned()
            };
            labels.into_iter().map(change).collect()
        };
        vec![match (self, shape) {
            (_, Shape::OneOf(labels)) => Shape::OneOf(relabel(labels)),
            (Self::Md5, _) => Shape::Hex(Some(32)),
            (Self::Sha1, _) => Shape::Hex(Some(40)),
            (Self::Sha256, _) => Shape::Hex(Some(64)),
            (Self::Hex, Shape::Bytes(length)) => Shape::Hex(Some(2 * length)),
            (Self::Hex, _) => Shape::Hex(None),
            (Self::Uuid, Shape::Bytes(16)) => Shape::Uuid,
            (Self::Uuid, _) => return vec![Shape::Uuid, Shape::Hex(None)],
            (Self::Any, Shape::Text) => Shape::Anything,
            // A change of case can change a character's length.
            (Self::Lower | Self::Upper, Shape::Bytes(length)) => return vec![Shape::Bytes(length), Shape::Text],
            (_, Shape::SomeOf(labels)) => Shape::SomeOf(relabel(labels)),
            (_, shape) => shape,
        }]
    }

    /// Whether the result still reads as the value did.
    pub fn keeps_text(self) -> bool {
        matches!(self, Self::Lower | Self::Upper | Self::Any)
    }
}

fn replace_with_hex<T: AsRef<[u8]>>(out: &mut Vec<u8>, start: usize, make: impl FnOnce(&[u8]) -> T) {
    let bytes = make(&out[start..]);
    out.resize(start + 2 * bytes.as_ref().len(), 0);
    hex::encode_to_slice(bytes, &mut out[start..]).expect("the room was just made");
}
