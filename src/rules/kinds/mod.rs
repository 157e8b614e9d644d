//! The kinds of rule, one to a module. A kind turns a key and a row's values into an [`Invalidation`].

mod bloom;
mod bump;
mod delete;
mod field;
mod members;
mod refresh;

pub use bloom::Bloom;
pub use bump::Bump;
pub use delete::Delete;
pub use field::Field;
pub use members::Members;
pub use refresh::Refresh;

use super::Template;
use crate::model::{PackedValues, Value};

/// One thing to do for a changed row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Invalidation<'a> {
    Delete {
        key: &'a [u8],
    },
    DeleteField {
        key: &'a [u8],
        field: &'a [u8],
    },
    /// Deletes the keys that this set lists, and takes them off it.
    DeleteMembers {
        key: &'a [u8],
    },
    Bump {
        key: &'a [u8],
    },
    AddToFilter {
        key: &'a [u8],
        item: &'a [u8],
    },
    /// Deletes a Bloom filter, which is then built anew.
    ResetFilter {
        key: &'a [u8],
    },
    /// Runs the rule's `value` query, and overwrites the key if it is cached.
    Refresh {
        key: &'a [u8],
        parameters: PackedValues<'a>,
    },
    /// Runs the rule's `lookup` query to find the keys. A rule of any kind may have one.
    LookUp {
        inputs: PackedValues<'a>,
        age: Age,
    },
}

/// Whether these are values that a row has lost in the change, or values that it has now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    Old,
    New,
}

impl<'a> Invalidation<'a> {
    /// Empty for a lookup, whose keys are not known yet.
    #[inline]
    pub fn key(self) -> &'a [u8] {
        match self {
            Self::Delete { key }
            | Self::DeleteField { key, .. }
            | Self::DeleteMembers { key }
            | Self::Bump { key }
            | Self::AddToFilter { key, .. }
            | Self::ResetFilter { key }
            | Self::Refresh { key, .. } => key,
            Self::LookUp { .. } => &[],
        }
    }

    /// A hash's field or a Bloom filter's item.
    pub fn detail(self) -> Option<&'a [u8]> {
        match self {
            Self::DeleteField { field, .. } => Some(field),
            Self::AddToFilter { item, .. } => Some(item),
            _ => None,
        }
    }

    /// Whether it must read something first, from MySQL or from Redis.
    #[inline]
    pub fn needs_query(self) -> bool {
        matches!(self, Self::Refresh { .. } | Self::LookUp { .. } | Self::DeleteMembers { .. })
    }
}

pub trait Kind: std::fmt::Debug + Send + Sync {
    /// What `unstale explain` says that the rule does.
    fn verb(&self) -> &'static str;

    /// What makes everything under `key` fresh. Sweeps use it, and so does a row whose other values are unknown.
    fn for_key<'a>(&self, key: &'a [u8]) -> Invalidation<'a> {
        Invalidation::Delete { key }
    }

    /// What one row calls for. `values` are those of [`Self::names`], and `buffer` is room for what is made of them.
    fn for_row<'a>(&self, key: &'a [u8], _values: &[Value], _buffer: &'a mut Vec<u8>) -> Invalidation<'a> {
        self.for_key(key)
    }

    /// The template beside the key's: a hash's field or a Bloom filter's item.
    fn detail(&self) -> Option<&Template> {
        None
    }

    /// The columns and `@` names that it needs beside the key's.
    fn names(&self) -> Vec<&str> {
        self.detail().map_or(Vec::new(), Template::names)
    }

    /// The commands that its ACL must allow beyond a plain rule's, each with arguments. `K` stands for a key.
    fn redis_commands(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether its keys hold rows. Counters, Bloom filters and sets of keys do not.
    fn caches_rows(&self) -> bool {
        true
    }

    /// If its keys list other keys, what goes before each member.
    fn member_prefix(&self) -> Option<&str> {
        None
    }

    fn as_bloom(&self) -> Option<&Bloom> {
        None
    }
}
