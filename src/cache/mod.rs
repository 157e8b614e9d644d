//! Everything that is known about Redis: the client, its topology, batches of invalidations, scans, and what the daemon
//! stores there. It knows nothing of binlogs.

pub mod access;
mod address;
mod batch;
pub mod bloom;
mod checkpoint;
mod client;
mod colons;
mod endpoint;
mod greeting;
pub mod inspect;
pub mod key_types;
pub mod late_writes;
mod lease;
mod scan;
pub mod scripts;
mod sentinel;
pub mod sets;
mod slots;
pub mod topology;
pub mod tracking;
pub mod values;
mod watch_store;

pub use address::Address;
pub use batch::{CommandBatch, Refused};
pub use checkpoint::{CheckpointStore, all_checkpoints};
pub use client::{Cache, Reply, Request};
pub use colons::ColonSet;
pub use endpoint::Endpoint;
pub use inspect::{Content, Lifetime};
pub use key_types::KeyType;
pub use lease::Lease;
pub use scan::Scan;
pub use watch_store::WatchStore;

/// The wall clock, for times that are stored in Redis.
pub fn since_1970() -> std::time::Duration {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
