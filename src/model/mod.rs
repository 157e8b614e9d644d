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
pub use value::{Form, PackedValues, Value, big_endian, pack, printable, unpack, uuid};
pub use visibility::{Commits, VisibleCommits};
pub use watch::{Digest, Finding, Held, Verdict, WatchedKey};
