//! Holds what Redis has cached against rows, whatever form the application has given it. Pure.

pub mod record;
pub mod spelling;

use serde_json::Value as Json;

use crate::cache::Content;
use crate::decode::{self, Decoded};

/// What a string or a hash holds, or why that cannot be told.
pub fn read(content: &Content) -> Result<Decoded, String> {
    match content {
        Content::Bytes(bytes) => decode::decode(bytes).map_err(|why| format!("its value is {why}")),
        Content::Fields(fields) => {
            let pair = |(name, value): (&Vec<u8>, &Vec<u8>)| {
                Some((String::from_utf8(name.clone()).ok()?, String::from_utf8(value.clone()).ok()?))
            };
            Ok(Decoded { encoding: "fields".into(), data: fields.iter().filter_map(pair).collect() })
        }
        _ => Err("neither a string nor a hash".into()),
    }
}

/// Whether it reads as an application's note that there is no row.
pub fn is_absence(content: &Content) -> bool {
    let is_nothing = |data: &Json| matches!(record::unwrapped(data), Json::Null | Json::Bool(false));
    match content {
        Content::Bytes(bytes) => spelling::is_marker(bytes) || read(content).is_ok_and(|it| is_nothing(&it.data)),
        content => *content == Content::Absence,
    }
}

/// Whether it is such a note, or a list or the like with nothing in it.
pub fn is_empty(content: &Content) -> bool {
    is_absence(content) || read(content).is_ok_and(|it| spelling::is_blank(record::unwrapped(&it.data)))
}
