//! JSON, scalars included, read by `serde_json` into a value of bounded size and depth.

use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::{Undecoded, tree};

pub fn read(bytes: &[u8]) -> Result<Json, Undecoded> {
    // Checked whole first, so that text which only starts like JSON meets no limit.
    serde_json::from_slice::<IgnoredAny>(bytes).or(Err(Undecoded::Unknown))?;
    tree::from_serde(&mut serde_json::Deserializer::from_slice(bytes))
}
