//! The keys in the index, in buckets. It may hold keys that are gone, but never lacks one that is cached.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

/// What the map and the allocator spend on an entry besides its key's bytes.
const OVERHEAD: usize = 64;

/// A hash of a template and of the values in its placeholders: the keys that one row stands behind share it.
pub type Bucket = u64;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub bucket: Bucket,
    pub key: Box<[u8]>,
}

/// Counts additions.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Moment(u64);

#[derive(Default)]
pub struct Entries {
    added_at: BTreeMap<Entry, Moment>,
    now: Moment,
    size: usize,
}

impl Entries {
    pub fn add(&mut self, bucket: Bucket, key: &[u8]) {
        self.now.0 += 1;
        if self.added_at.insert(Entry { bucket, key: key.into() }, self.now).is_none() {
            self.size += key.len() + OVERHEAD;
        }
    }

    /// For keys that Redis was without at some time after `since`. One that was added again may be back, and stays.
    pub fn forget<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>, since: Moment) {
        for entry in entries {
            if self.added_at.get(entry).is_some_and(|added_at| *added_at <= since) {
                self.added_at.remove(entry);
                self.size -= entry.key.len() + OVERHEAD;
            }
        }
    }

    pub fn in_bucket(&self, bucket: Bucket) -> impl Iterator<Item = &Entry> {
        let from_first = self.added_at.range(Entry { bucket, key: Box::default() }..).map(|(entry, _)| entry);
        from_first.take_while(move |entry| entry.bucket == bucket)
    }

    /// All that follow `last`, in order.
    pub fn after(&self, last: Option<&Entry>) -> impl Iterator<Item = &Entry> {
        self.added_at.range((last.map_or(Unbounded, Excluded), Unbounded)).map(|(entry, _)| entry)
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    pub fn len(&self) -> usize {
        self.added_at.len()
    }

    /// The bytes that it takes.
    pub fn size(&self) -> usize {
        self.size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_written_during_its_delete_is_not_forgotten() {
        let mut entries = Entries::default();
        for (bucket, key) in [(1, b"a"), (1, b"b"), (2, b"c")] {
            entries.add(bucket, key);
        }
        let (deleted, listed_at) = (entries.in_bucket(1).cloned().collect::<Vec<_>>(), entries.now());
        entries.add(1, b"b");
        entries.forget(&deleted, listed_at);
        assert_eq!(entries.after(None).map(|entry| &*entry.key).collect::<Vec<_>>(), [b"b", b"c"]);
        assert_eq!(entries.size(), 2 * (1 + OVERHEAD));
    }
}
