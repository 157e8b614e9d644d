//! `members`: the key is a set or a sorted set of other keys' names. Those keys are deleted, and taken off it.

use super::{Invalidation, Kind};

#[derive(Debug)]
pub struct Members {
    /// What goes before each member to make its key.
    pub prefix: String,
}

impl Kind for Members {
    fn verb(&self) -> &'static str {
        "deletes the keys that the set lists"
    }

    fn for_key<'a>(&self, key: &'a [u8]) -> Invalidation<'a> {
        Invalidation::DeleteMembers { key }
    }

    fn redis_commands(&self) -> &'static [&'static str] {
        &["SREM K m", "ZSCAN K 0", "ZREM K m"]
    }

    fn caches_rows(&self) -> bool {
        false
    }

    fn member_prefix(&self) -> Option<&str> {
        Some(&self.prefix)
    }
}
