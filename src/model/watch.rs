//! What passes between the engine and Redis while a changed key is watched for late writes.

use sha1::Digest as _;

use super::big_endian;

/// A key, or one field of a hash.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchedKey {
    pub key: Vec<u8>,
    pub field: Option<Vec<u8>>,
}

impl WatchedKey {
    pub fn whole(key: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), field: None }
    }

    /// A `members` rule watches its sets and the keys that they listed. An empty field marks the sets.
    pub fn of_set(key: &[u8]) -> Self {
        Self { key: key.to_vec(), field: Some(Vec::new()) }
    }
}

/// The first 48 bits of a value's SHA-1, which is the hash that Redis's Lua has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Digest(pub u64);

impl Digest {
    const HEX_LENGTH: usize = 12;

    pub fn of(value: &[u8]) -> Self {
        Self(big_endian(&sha1::Sha1::digest(value)[..Self::HEX_LENGTH / 2]))
    }

    pub fn from_hex(sha1: &str) -> Option<Self> {
        u64::from_str_radix(sha1.get(..Self::HEX_LENGTH)?, 16).ok().map(Self)
    }
}

/// What a key was found to hold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Held {
    Nothing,
    Value(Digest),
    /// `unstale warm` has stored it, and read it after the key's last delete.
    Warmed(Digest),
    /// A large value, or neither a string nor a hash.
    Incomparable,
    /// It needs no watch: it is protected, or its readers use the `get` and `fill` scripts.
    Exempt,
    /// Redis refuses to read it.
    Unreadable,
    /// It was not asked, or its shard cannot answer now.
    Unknown,
}

/// Which values to delete on sight. Redis applies it in the step in which it reads the value, which saves a round trip.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    DeleteThese(Vec<Digest>),
    /// An incomparable value stays.
    DeleteOthers(Vec<Digest>),
    /// At the end of the watch. An incomparable value goes too.
    KeepOnly(Option<Digest>),
}

#[derive(Debug, Clone, Copy)]
pub struct Finding {
    pub held: Held,
    pub is_deleted: bool,
}

impl Finding {
    pub fn kept(held: Held) -> Self {
        Self { held, is_deleted: false }
    }
}
