//! What a checkpoint holds. Every later release must open it, so a member may be added, with a default, but not changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Position, Shapes, TableName};

/// The checkpoint of one set of rules on one Redis node.
#[derive(Debug, Clone, PartialEq)]
pub struct Checkpoint {
    pub record: Record,
    /// The shapes of each rule's keys, by the rule's fingerprint.
    pub rules: BTreeMap<String, Shapes>,
    /// Release 0.1 stores none.
    pub tables: Option<Signatures>,
}

/// The part that changes each second. Its lists are sorted fingerprints of rules.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Everything before it has had all its deletes.
    pub position: Position,
    /// Rules that are owed a sweep which a replay of the log would not bring.
    pub owed: Vec<String>,
    /// Milliseconds since 1970, set as it is stored. It ranks records, and makes each write differ from the last.
    pub written: u64,
    /// Those of `owed` that are owed only the slow sweep of a first start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rising: Vec<String>,
    /// Rules whose gentle sweep has not finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gentle: Vec<String>,
    /// Rules whose sweep has spared a key that may be no cache.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<String>,
    /// How far a server that does not log what it replicates had got. If it has got further, changes were missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicated: Option<String>,
}

impl Record {
    pub fn at(position: Position) -> Self {
        let none = Vec::new;
        Self { position, owed: none(), written: 0, rising: none(), gentle: none(), spared: none(), replicated: None }
    }
}

/// Changes when a table is redefined or made anew.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// In seconds since 1970. Most ALTERs move it, and a TRUNCATE does not.
    pub created: u64,
    /// A checksum of the columns' places, names and types.
    pub columns: u64,
    /// Whether a binlog filter hides the table.
    pub is_filtered: bool,
}

pub type Signatures = BTreeMap<TableName, Signature>;

/// The outcome of writing a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Saved {
    Everywhere,
    /// Redis is full, or bars the write.
    NotTaken,
    /// Redis holds a record other than the last one written: it has gone back in time, or another daemon has written.
    Conflict,
}
