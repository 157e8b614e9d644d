//! `field`: one field of a hash is deleted.

use super::{Invalidation, Kind};
use crate::model::Value;
use crate::rules::Template;

#[derive(Debug)]
pub struct Field(pub Template);

impl Kind for Field {
    fn verb(&self) -> &'static str {
        "deletes the field"
    }

    fn for_row<'a>(&self, key: &'a [u8], values: &[Value], buffer: &'a mut Vec<u8>) -> Invalidation<'a> {
        buffer.clear();
        self.0.render(values, buffer);
        Invalidation::DeleteField { key, field: buffer }
    }

    fn detail(&self) -> Option<&Template> {
        Some(&self.0)
    }

    fn redis_commands(&self) -> &'static [&'static str] {
        &["HDEL K f"]
    }
}
