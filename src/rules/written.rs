//! A rule as it was written, from which its fingerprint comes, and those of the rules that it may have grown out of.

use serde_json::{Map, Value as Json};

use super::{TablePattern, fingerprint};

/// A rule without any of these invalidates every key that it would with them.
const NARROWING: [&str; 6] = ["columns", "when", "value", "refresh", "ttl", "warm"];

/// The members that are set.
#[derive(Debug)]
pub struct Written(pub(super) Map<String, Json>);

impl Written {
    /// The rule's own first, and then those of its predecessors: the same without some narrowing members.
    pub fn fingerprints_on(&self, table: &TablePattern) -> impl Iterator<Item = String> {
        let present: Vec<_> = NARROWING.into_iter().filter(|name| self.0.contains_key(*name)).collect();
        (0..1u32 << present.len()).map(move |left_out| {
            let mut members = self.0.clone();
            for (_, name) in present.iter().enumerate().filter(|(bit, _)| left_out >> bit & 1 != 0) {
                members.remove(*name);
            }
            fingerprint(&format!("{table} {}", Json::Object(members)))
        })
    }
}
