//! All that goes into the engine, and all that comes out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Batch, Job, Join, Pass, Question, Queue, ReaderProgress, Resume, StartSweeps, SweepClass};
use crate::error::{Error, Result};
use crate::model::{
    Checkpoint, Claim, Digest, Finding, Held, LeaseNote, LogEnd, Record, RedisCommand, Saved, Shapes, Signatures,
    Topology, UnloggedReplication, Verdict, VisibleCommits, WatchedKey,
};
use crate::plan::{Reasons, RuleFit, Sweeps, Work};
use crate::rules::{KeyShapes, RuleId};

/// Each action that asks for something names the input that answers it. From `Connect` until `Disconnect`, any of them
/// may be answered by [`Input::Failed`] instead.
#[derive(Debug)]
pub enum Action {
    /// Ask MySQL where its log ends: [`Input::LogEnd`].
    AskLogEnd,
    /// Everything committed before this moment has had its first delete. `/sync` waits for it.
    CaughtUp(Instant),
    /// Likewise, for these rules.
    CaughtUpOn(Vec<RuleId>, Instant),
    CountSweeps(Reasons),
    /// So many changed keys are not watched, or not for long enough.
    CountUnwatched(usize),

    /// Connect to Redis, and keep the lease and the checkpoint under this name: [`Input::Connected`].
    Connect {
        name: String,
        checks_access: bool,
    },
    /// End every task of this connection, and drop what they have not delivered: [`Input::Disconnected`].
    Disconnect {
        releases_lease: bool,
    },
    /// The engine takes no input after this.
    Exit(Result<()>),

    /// Take or renew the lease: [`Input::Claimed`]. Another daemon loses it if its last renewal is still `overdue`.
    ClaimLease {
        note: LeaseNote,
        overdue: Option<String>,
    },
    /// [`Input::LeaseRead`].
    ReadLease {
        name: String,
    },
    /// Read a checkpoint without taking it over: [`Input::CheckpointFound`].
    FindCheckpoint {
        name: String,
    },
    /// Read our own checkpoint, in order to go on from it: [`Input::CheckpointLoaded`].
    LoadCheckpoint,
    /// [`Input::Saved`].
    SaveCheckpoint {
        record: Box<Record>,
        shapes: KeyShapes,
        signatures: Arc<Signatures>,
        watches: SavedWatches,
    },
    /// Read the keys that earlier sessions were watching: [`Input::WatchesLoaded`].
    LoadWatches,
    /// Ask Sentinel or the Cluster for changes, and try refused commands again: [`Input::CacheReviewed`].
    ReviewCache {
        refused: Vec<(RuleId, RedisCommand)>,
    },

    /// Keep the schema current until `StartReader`, so that a takeover need not read it. There is no answer.
    FollowSchema,
    /// Validate new rules, read the schema, and open the binlog: [`Input::Started`]. The reader then runs by itself.
    StartReader(Box<Resume>),
    /// Lets the reader go on after an [`Input::Read`].
    ReadMore,
    /// Ask a server which commits its readers see; without a question, only whether it answers: [`Input::Probed`].
    Probe {
        server: usize,
        question: Option<Box<Question>>,
    },
    /// Send the exact keys: [`Input::Deleted`].
    Delete(Batch),
    /// [`Input::JobDone`].
    RunJob {
        queue: Queue,
        job: Job,
        shapes: KeyShapes,
    },

    /// Have Redis name the keys that are written: [`Input::TrackingStarted`], and then [`Input::Written`] until
    /// [`Input::TrackingEnded`].
    StartTracking,
    StopTracking,
    /// [`Input::Inspected`].
    Inspect(Vec<Inspection>),
}

#[derive(Debug)]
pub enum Input {
    /// Nothing has happened but that time has passed.
    Time,
    /// SIGTERM.
    Stop,
    /// A caller of `/sync` has begun to wait, and will until then. It may wait for only some rules.
    Sync {
        until: Instant,
        rules: Option<Vec<RuleId>>,
    },
    LogEnd(Result<LogEnd>),
    /// What the server with this id replicates without logging it. It is asked every few seconds.
    Replication {
        server: Arc<str>,
        unlogged: Option<UnloggedReplication>,
    },

    Connected {
        is_cluster: bool,
    },
    Disconnected,
    /// A task of the connection cannot go on.
    Failed(Error),
    /// The shards that have failed so far. It comes before the answer to any action that has left one out.
    ShardsDown(Vec<String>),

    Claimed(Claim),
    LeaseRead {
        name: String,
        note: LeaseNote,
    },
    /// For each node of Redis, what it holds.
    CheckpointFound {
        name: String,
        nodes: Vec<Vec<Checkpoint>>,
    },
    CheckpointLoaded(Vec<Vec<Checkpoint>>),
    Saved {
        checkpoint: Saved,
        has_watches: bool,
    },
    /// `allowed` are the rules whose refused command now works.
    CacheReviewed {
        topology: Topology,
        allowed: Vec<RuleId>,
    },

    Started(Box<Started>),
    /// The reader waits for [`Action::ReadMore`] after this one.
    Read(Box<Read>),
    /// The reader has read part of the schema again. The sweeps for the change follow.
    SchemaRead(RuleFit),
    /// The reader has passed all DDL that the schema shows, and these are the shapes that it leaves.
    SchemaSettled(KeyShapes),
    /// Tables have changed outside the log, and need these sweeps of these rules.
    UnloggedDdl {
        rules: Vec<RuleId>,
        sweeps: Box<Work>,
    },
    /// The reader has lost the binlog, and tries to get it back.
    StreamFailed(Error),
    Rejoined(Box<Rejoined>),

    Probed {
        server: usize,
        result: Result<Probed>,
    },
    Deleted {
        pass: Pass,
        refused: Refusals,
        /// For each of the batch's `read_first`.
        before: Vec<Held>,
    },
    JobDone {
        queue: Queue,
        report: Box<JobReport>,
    },

    /// In the order in which they end.
    WatchesLoaded(Vec<LoadedWatches>),
    TrackingStarted,
    /// Redis refuses tracking, if the error is [`Error::Settings`]. Otherwise its connection broke.
    TrackingEnded(Error),
    /// These keys have been written or deleted, by anyone.
    Written(Vec<Vec<u8>>),
    /// One for each inspection.
    Inspected(Vec<Finding>),
}

#[derive(Debug)]
pub struct Inspection {
    pub rule: RuleId,
    pub key: Arc<WatchedKey>,
    pub verdict: Verdict,
    /// Whether the digest leaves out what looks like a time.
    pub masks_times: bool,
}

/// The keys whose watch has begun or been extended since the last save that Redis took.
#[derive(Debug)]
pub struct SavedWatches {
    pub number: u64,
    pub keys: Vec<(RuleId, Arc<WatchedKey>)>,
    /// Saves with a lower number can go.
    pub oldest_needed: u64,
}

/// One save of an earlier session.
#[derive(Debug)]
pub struct LoadedWatches {
    /// Counted from 1 as they are loaded. This session's own saves have higher numbers.
    pub number: u64,
    pub time_left: Duration,
    pub keys: Vec<(RuleId, WatchedKey)>,
}

#[derive(Debug)]
pub struct Refreshed {
    pub key: Vec<u8>,
    pub before: Held,
    /// Of what MySQL gave for it, if it was asked.
    pub stored: Option<Digest>,
}

#[derive(Debug)]
pub struct Started {
    pub position: ReaderProgress,
    pub fit: RuleFit,
    /// Those of `fit`, with those of the checkpoint and of lookups' results.
    pub shapes: KeyShapes,
    pub signatures: Arc<Signatures>,
    pub sweeps: StartSweeps,
}

/// The work of the log from the last position to this one.
#[derive(Debug)]
pub struct Read {
    pub work: Work,
    pub position: ReaderProgress,
    /// The tables as they are once this work is done.
    pub signatures: Arc<Signatures>,
}

#[derive(Debug)]
pub struct Rejoined {
    pub join: Join,
    pub position: ReaderProgress,
    pub signatures: Arc<Signatures>,
}

#[derive(Debug)]
pub struct Probed {
    /// The answer, if there was a question.
    pub visible: Option<Box<VisibleCommits>>,
    /// How long the server worked on it, the network's share aside.
    pub cost: Duration,
}

/// Redis will not serve a rule. When `command` works again, so will the rule.
#[derive(Debug, Clone)]
pub struct Refusal {
    pub code: String,
    pub command: RedisCommand,
}

pub type Refusals = BTreeMap<RuleId, Refusal>;

/// What a job has left undone, and what it has learnt.
#[derive(Debug, Default)]
pub struct JobReport {
    pub refused: Refusals,
    /// Sweeps that ran while a Cluster's slots were moving, and so must run again.
    pub missed: Sweeps,
    /// What a lookup leaves to other jobs: refreshes of the keys that it found, and sweeps for those that it could not.
    pub follow_up: Work,
    /// What a sweep leaves to the queues of other classes.
    pub handed_on: BTreeMap<SweepClass, Sweeps>,
    /// Keys that a lookup or a set has led to, each with whether that was for a change and not a second pass.
    pub found: Vec<(WatchedKey, bool)>,
    /// Every key of a refresh.
    pub refreshed: Vec<Refreshed>,
    /// The shapes of a lookup's result.
    pub shapes: Vec<(RuleId, Shapes)>,
    /// Rules whose sweep has spared a key that may be no cache.
    pub spared: BTreeSet<RuleId>,
    /// Rules that fit no such key any more.
    pub no_longer_spared: BTreeSet<RuleId>,
    /// Whether a daemon of another name keeps this job's Bloom filter too.
    pub is_contested: bool,
}

impl JobReport {
    pub fn note_found(&mut self, key: WatchedKey, is_first_pass: bool) {
        /// More keys than the watch takes at once.
        const MOST_FOUND: usize = 20_000;
        if self.found.len() < MOST_FOUND {
            self.found.push((key, is_first_pass));
        }
    }

    pub fn hand_on(&mut self, class: SweepClass) -> &mut Sweeps {
        self.handed_on.entry(class).or_default()
    }
}
