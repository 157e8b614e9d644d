//! Every decision about when: which work is due, what is owed, how far the checkpoint may go, and who is active.
//!
//! It is a state machine. [`Engine::step`] takes an [`Input`] and the time, and returns [`Action`]s. It has no socket,
//! clock, lock or metric, so a simulation can drive it through millions of schedules. `pipeline` drives it for real.

mod bloom_upkeep;
mod catch_up;
mod checkpointer;
mod health;
mod job_queue;
mod ledger;
mod log_end;
mod messages;
mod outbox;
mod owed;
mod resume;
mod role;
mod session;
mod standby;
mod start;
mod status;
mod syncs;
mod visibility_probe;
mod watch;

use std::sync::Arc;
use std::time::Duration;

pub use job_queue::{Job, Queue, SweepClass};
pub use ledger::{Batch, Pass, Question, ReaderProgress};
pub use messages::{
    Action, Input, Inspection, JobReport, LoadedWatches, Probed, Read, Refreshed, Refusal, Refusals, Rejoined,
    SavedWatches, Started,
};
pub use outbox::Outbox;
pub use resume::Resume;
pub use role::Engine;
pub use start::{Circumstances, Join, StartSweeps, StreamRequest};
pub use status::{ReplicaStatus, Status, SweepStatus};
pub use watch::watched_key;

use crate::rules::Rules;

/// Servers are numbered: the primary, and then the read replicas in the order listed.
pub const PRIMARY: usize = 0;

pub struct Config {
    pub name: String,
    pub rules: Arc<Rules>,
    /// Of second deletes, in rising order.
    pub delays: Vec<Duration>,
    pub replicas: usize,
    /// The most bytes that work may take while it waits for its deletes.
    pub memory: usize,
    /// How long each changed key is watched for late writes. Zero for not at all.
    pub watch_for: Duration,
    /// The most bytes that those watches may take.
    pub watch_memory: usize,
    /// How long a stopping daemon waits for second deletes that no standby would take over.
    pub longest_drain: Duration,
}
