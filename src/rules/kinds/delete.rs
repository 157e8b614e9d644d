//! `key` and `match`: the key is deleted.

use super::Kind;

#[derive(Debug)]
pub struct Delete;

impl Kind for Delete {
    fn verb(&self) -> &'static str {
        "deletes"
    }
}
