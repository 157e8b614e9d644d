//! MessagePack, read by `rmp_serde`. It has no magic bytes and nearly every byte is a value, so only a map or an array
//! that is not also text counts.

use chrono::DateTime;
use serde_json::Value as Json;

use super::{Undecoded, tree};

pub fn read(mut bytes: &[u8]) -> Result<Json, Undecoded> {
    if !matches!(bytes, [0x80..=0x9f | 0xdc..=0xdf, ..]) || str::from_utf8(bytes).is_ok() {
        return Err(Undecoded::Unknown);
    }
    let value = tree::from_serde(&mut rmp_serde::Deserializer::new(&mut bytes))?;
    if bytes.is_empty() { Ok(value) } else { Err(Undecoded::Unknown) }
}

/// The extension as ISO text, if it is a timestamp.
pub fn timestamp(kind: i8, data: &[u8]) -> Option<Json> {
    let bits = data.iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte));
    let (nanoseconds, seconds) = match (kind, data.len()) {
        (-1, 4 | 8) => (bits >> 34, bits & ((1 << 34) - 1)),
        (-1, 12) => (bits >> 64, bits),
        _ => return None,
    };
    let moment = DateTime::from_timestamp(seconds as i64, nanoseconds as u32)?.naive_utc();
    Some(format!("{}T{}+00:00", moment.date(), moment.time()).into())
}
