//! `bump`: a generation counter is raised, so that readers move on to new keys.

use super::{Invalidation, Kind};

#[derive(Debug)]
pub struct Bump;

impl Kind for Bump {
    fn verb(&self) -> &'static str {
        "increments"
    }

    fn for_key<'a>(&self, key: &'a [u8]) -> Invalidation<'a> {
        Invalidation::Bump { key }
    }

    fn redis_commands(&self) -> &'static [&'static str] {
        &["INCR K", "SET K v"]
    }

    fn caches_rows(&self) -> bool {
        false
    }
}
