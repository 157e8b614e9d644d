//! Plain data that every stage shares: tables, values, places in the log, and what is stored in Redis. It imports nothing.

mod checkpoint;
mod gtid;
mod lease;
mod member;
mod position;
mod projection;
mod redis;
mod replication;
mod shape;
mod table;
mod value;
mod visibility;
mod watch;

pub use checkpoint::{Checkpoint, Record, Saved, Signature, Signatures};
pub use gtid::{Gtid, GtidSet};
pub use lease::{Claim, LEASE_LIFETIME, LeaseNote};
pub use member::{readings, reads_column};
pub use position::{LogEnd, Point, Position, StartFrom};
pub use projection::{Pick, Projection};
pub use redis::{RedisCommand, Slots, Topology};
pub use replication::UnloggedReplication;
pub use shape::{DIGIT, Shape, Shapes};
pub use table::{Case, DATABASE, TABLE, TableName, same_column};
pub use value::{Form, PackedValues, Value, big_endian, pack, pack_all, printable, unpack, uuid};
pub use visibility::{Commits, VisibleCommits};
pub use watch::{Digest, Finding, Held, Verdict, WatchedKey};

/// `a, b and 7 more`.
pub fn some_of(items: impl IntoIterator<Item: ToString>, most: usize) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        rest => format!("{first} and {} more", indicatif::HumanCount(rest as u64)),
    }
}
