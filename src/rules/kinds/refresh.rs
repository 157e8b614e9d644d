//! `refresh`: a cached key is overwritten with what the rule's `value` query gives, so that readers never miss.

use super::{Invalidation, Kind};
use crate::model::{PackedValues, Value};

#[derive(Debug)]
pub struct Refresh {
    /// Those of the `value` query.
    pub parameters: Vec<String>,
}

impl Kind for Refresh {
    fn verb(&self) -> &'static str {
        "refreshes"
    }

    fn for_row<'a>(&self, key: &'a [u8], values: &[Value], buffer: &'a mut Vec<u8>) -> Invalidation<'a> {
        Invalidation::Refresh { key, parameters: PackedValues::new(values, buffer) }
    }

    fn names(&self) -> Vec<&str> {
        self.parameters.iter().map(String::as_str).collect()
    }

    fn redis_commands(&self) -> &'static [&'static str] {
        &["TYPE K", "GET K", "SET K v", "TIME"]
    }
}
