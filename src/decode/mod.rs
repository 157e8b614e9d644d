//! Reads what applications store in Redis as JSON values: JSON, Python's pickle, PHP's `serialize` and MessagePack,
//! bare or inside gzip or zlib. Pure, and data only: nothing that a value names is run or imported.

mod json;
mod message_pack;
mod php;
mod pickle;
mod tree;

use std::io::Read;

use flate2::bufread::{GzDecoder, ZlibDecoder};
use serde_json::Value as Json;

/// The most bytes in a value, as stored and once inflated. WordPress's `alloptions` often passes 1 MB.
pub const LARGEST: usize = 8 << 20;
const DEEPEST: usize = 64;
/// The member that names an object's class.
pub const CLASS: &str = "__class__";
/// The member that holds an object's state where that has no names of its own.
const STATE: &str = "__state__";
const OPAQUE: &str = "__opaque__";

#[derive(Debug, Clone, PartialEq)]
pub struct Decoded {
    /// Such as `JSON`, `zlib + pickle` or `text`.
    pub encoding: String,
    pub data: Json,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Undecoded {
    #[error("too large (over {} MB, or over {} MB once decoded)", LARGEST >> 20, tree::ROOM >> 20)]
    TooLarge,
    #[error("nested too deeply (over {DEEPEST} levels)")]
    TooDeep,
    #[error("in {0}, a format that unstale does not read")]
    Unsupported(&'static str),
    #[error("binary in no known format")]
    Unknown,
}

/// Stands for a member that cannot be shown as data. It is not null, since a null would be called stale.
pub fn opaque() -> Json {
    serde_json::json!({ OPAQUE: true })
}

pub fn is_opaque(value: &Json) -> bool {
    value.get(OPAQUE).is_some()
}

pub fn decode(bytes: &[u8]) -> Result<Decoded, Undecoded> {
    if bytes.len() > LARGEST {
        return Err(Undecoded::TooLarge);
    }
    let Some((compression, inflated)) = inflate(bytes) else { return decode_bare(bytes) };
    if inflated.len() > LARGEST {
        return Err(Undecoded::TooLarge);
    }
    let Decoded { encoding, data } = decode_bare(&inflated)?;
    Ok(Decoded { encoding: format!("{compression} + {encoding}"), data })
}

/// Stops one byte past `LARGEST`. Text may start as zlib does (`x^`), but then fails its checksum.
fn inflate(mut bytes: &[u8]) -> Option<(&'static str, Vec<u8>)> {
    let mut inflated = Vec::new();
    let mut read = |decoder: &mut dyn Read| decoder.take(LARGEST as u64 + 1).read_to_end(&mut inflated).ok();
    let compression = match *bytes {
        [0x1f, 0x8b, ..] => read(&mut GzDecoder::new(&mut bytes)).and(Some("gzip")),
        [method, flags, ..] if method & 0x8f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31) => {
            read(&mut ZlibDecoder::new(&mut bytes)).and(Some("zlib"))
        }
        _ => None,
    }?;
    (bytes.is_empty() || inflated.len() > LARGEST).then_some((compression, inflated))
}

fn decode_bare(bytes: &[u8]) -> Result<Decoded, Undecoded> {
    // Each reader answers `Unknown` unless its format accounts for every byte.
    let readers = [json::read, php::read, pickle::read, message_pack::read, read_text];
    for (encoding, read) in ["JSON", "PHP", "pickle", "MessagePack", "text"].into_iter().zip(readers) {
        match read(bytes) {
            Err(Undecoded::Unknown) => {}
            data => return Ok(Decoded { encoding: encoding.into(), data: data? }),
        }
    }
    Err(Undecoded::Unknown)
}

fn read_text(bytes: &[u8]) -> Result<Json, Undecoded> {
    // The last two are often valid UTF-8.
    match bytes {
        [0xac, 0xed, 0, 5, ..] => Err(Undecoded::Unsupported("Java serialization")),
        [4, 8, _, ..] => Err(Undecoded::Unsupported("Ruby Marshal")),
        [0, 0, 0, 1 | 2, _, ..] => Err(Undecoded::Unsupported("igbinary")),
        _ => str::from_utf8(bytes).map(Json::from).or(Err(Undecoded::Unknown)),
    }
}

#[cfg(test)]
mod tests;
