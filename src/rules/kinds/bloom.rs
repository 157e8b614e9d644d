//! `bloom`: each row adds an item to a Bloom filter, by which readers turn away requests for rows that do not exist.

use super::{Invalidation, Kind};
use crate::model::Value;
use crate::rules::Template;

/// A Redis string holds 2^32 bits.
const MOST_BITS: f64 = 4.0e9;

#[derive(Debug)]
pub struct Bloom {
    pub item: Template,
    pub capacity: u64,
    pub error_rate: f64,
}

impl Bloom {
    pub fn new(key: &Template, item: Template, capacity: Option<u64>, error_rate: Option<f64>) -> Result<Self, String> {
        let bloom = Self { item, capacity: capacity.unwrap_or(1_000_000), error_rate: error_rate.unwrap_or(0.01) };
        if key.constant().is_none() {
            return Err(format!("the Bloom filter \"{key}\" has a placeholder. Move it into \"item\""));
        }
        if bloom.capacity == 0 || !(1e-9..=0.5).contains(&bloom.error_rate) {
            return Err("a Bloom filter needs a \"capacity\" above 0 and an \"error_rate\" from 1e-9 to 0.5".into());
        }
        if bloom.bits_for(bloom.capacity) as f64 >= MOST_BITS {
            return Err("the Bloom filter would pass 500 MB. Lower \"capacity\" or raise \"error_rate\"".into());
        }
        Ok(bloom)
    }

    /// The size that keeps the error rate with this many items.
    pub fn bits_for(&self, items: u64) -> u64 {
        (items as f64 * -self.error_rate.ln() / std::f64::consts::LN_2.powi(2)).clamp(1024.0, MOST_BITS) as u64
    }

    pub fn hashes(&self) -> u32 {
        (-self.error_rate.log2()).round().max(1.0) as u32
    }
}

impl Kind for Bloom {
    fn verb(&self) -> &'static str {
        "adds the item"
    }

    fn for_key<'a>(&self, key: &'a [u8]) -> Invalidation<'a> {
        Invalidation::ResetFilter { key }
    }

    fn for_row<'a>(&self, key: &'a [u8], values: &[Value], buffer: &'a mut Vec<u8>) -> Invalidation<'a> {
        buffer.clear();
        self.item.render(values, buffer);
        Invalidation::AddToFilter { key, item: buffer }
    }

    fn detail(&self) -> Option<&Template> {
        Some(&self.item)
    }

    fn redis_commands(&self) -> &'static [&'static str] {
        &["SET K v", "GETRANGE K 0 0", "SETRANGE K 0 v", "BITFIELD K", "BITCOUNT K", "BITOP OR K K", "TIME"]
    }

    fn caches_rows(&self) -> bool {
        false
    }

    fn as_bloom(&self) -> Option<&Bloom> {
        Some(self)
    }
}
