//! Redis: cached keys, the checkpoint and the lease, and the ways in which a delete can fail to land.

use std::collections::BTreeMap;

use unstale::engine::{Refusal, Refusals};
use unstale::model::{Checkpoint, Claim, Digest, LEASE_LIFETIME, LeaseNote, RedisCommand, Slots};
use unstale::rules::RuleId;

use crate::mysql::TransactionId;
use crate::world::{Key, Time};

/// When some watches end, the connection that saved them, and the number of its save.
pub type SaveId = (Time, u64, u64);

/// What a snapshot holds, and so what a rewind takes back.
#[derive(Clone, Default)]
pub struct Data {
    pub cache: BTreeMap<Key, Cached>,
    /// When each key was last deleted, whether or not it was cached.
    pub deleted_at: BTreeMap<Key, Time>,
    /// Both by the daemon's name.
    pub checkpoints: BTreeMap<String, Checkpoint>,
    pub leases: BTreeMap<String, Lease>,
    pub watched: BTreeMap<SaveId, Vec<Key>>,
}

#[derive(Clone, Copy)]
pub struct Cached {
    pub version: Option<TransactionId>,
    pub digest: Digest,
}

#[derive(Clone)]
pub struct Lease {
    holder: u64,
    expires_at: Time,
    standby_called: bool,
    pub note: LeaseNote,
}

#[derive(Default)]
pub struct Redis {
    pub data: Data,
    /// As `data.deleted_at`, but no rewind takes it back.
    pub ever_deleted_at: BTreeMap<Key, Time>,
    /// Rises when it drops its connections.
    pub restarts: u64,
    pub down_until: Time,
    /// The second shard holds the odd rows.
    pub shard_down_until: Time,
    /// An ACL bars this rule's keys until then.
    pub barred: Option<(RuleId, Time)>,
    pub moves: u64,
    pub moving_until: Time,
    pub refuses_tracking_until: Time,
}

impl Redis {
    /// `lacks_shard` is for a connection that has given the second shard up.
    pub fn delete(&mut self, key: Key, lacks_shard: bool, refused: &mut Refusals, now: Time) {
        if self.is_barred(key.rule, now) {
            refused.insert(key.rule, Refusal { code: "NOPERM".into(), command: RedisCommand::default() });
        } else if !lacks_shard || key.row.is_multiple_of(2) {
            self.data.cache.remove(&key);
            self.data.deleted_at.insert(key, now);
            self.ever_deleted_at.insert(key, now);
        }
    }

    pub fn is_barred(&self, rule: RuleId, now: Time) -> bool {
        self.barred.is_some_and(|(barred, until)| barred == rule && now < until)
    }

    pub fn slots(&self, now: Time) -> Slots {
        if now < self.moving_until { Slots::Moving } else { Slots::Still { moves: self.moves } }
    }

    pub fn claim(&mut self, name: &str, holder: u64, note: LeaseNote, overdue: Option<String>, now: Time) -> Claim {
        let mut standby_called = false;
        if let Some(lease) = self.data.leases.get_mut(name).filter(|lease| now < lease.expires_at) {
            let renewal = lease.expires_at.to_string();
            if lease.holder != holder && overdue.as_ref() != Some(&renewal) {
                lease.standby_called = true;
                return Claim::Taken { server: lease.note.server.clone(), renewal };
            }
            standby_called = lease.standby_called;
        }
        let expires_at = now + LEASE_LIFETIME.as_micros() as Time;
        self.data.leases.insert(name.into(), Lease { holder, expires_at, standby_called: false, note });
        Claim::Ours { standby_called }
    }

    pub fn release(&mut self, name: &str, holder: u64) {
        self.data.leases.retain(|known, lease| known != name || lease.holder != holder);
    }

    pub fn checkpoints(&self, name: &str) -> Vec<Vec<Checkpoint>> {
        vec![self.data.checkpoints.get(name).into_iter().cloned().collect()]
    }
}
