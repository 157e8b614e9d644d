//! Invalidations as Redis commands, and what to do when Redis refuses one.

use std::collections::BTreeMap;
use std::time::SystemTime;

use redis::{Arg, Cmd, cmd};

use super::slots::SLOTS;
use super::{Cache, Order, Reply, scripts};
use crate::error::Result;
use crate::rules::RuleId;

/// A command of this many keys holds Redis for about 0.2 ms.
const MOST_KEYS: usize = 500;
/// Beyond this many commands, a Cluster's backlog is gathered by slot. That gives up the order within the batch, and
/// is several times faster than a command for each key.
const MOST_IN_ORDER: usize = 2000;

pub struct Batch<'a> {
    cache: &'a Cache,
    orders: Vec<Order>,
    /// One for each order.
    notes: Vec<Note>,
    /// For each slot, the last UNLINK.
    unlinks: Vec<usize>,
    /// For each Bloom filter's rule, the last call that adds to it.
    additions: BTreeMap<RuleId, usize>,
}

enum Note {
    /// The rule of each key.
    Unlink(Vec<RuleId>),
    /// If Redis refuses, deleting the key in this argument will do instead.
    OrDelete(RuleId, usize),
    Final(RuleId),
}

/// A rule that Redis will not serve, and a command by which to tell when it will again.
pub struct Refusal {
    pub rule: RuleId,
    pub code: String,
    pub order: Option<Order>,
}

impl<'a> Batch<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { cache, orders: Vec::new(), notes: Vec::new(), unlinks: Vec::new(), additions: BTreeMap::new() }
    }

    fn push(&mut self, key: &[u8], command: Cmd, note: Note) {
        self.orders.push(self.cache.order(key, command));
        self.notes.push(note);
    }

    #[inline]
    pub fn unlink(&mut self, rule: RuleId, key: &[u8]) {
        let (slot, count) = (self.cache.slot(key), self.orders.len());
        let gathers = count > MOST_IN_ORDER && self.cache.is_cluster();
        if gathers {
            self.unlinks.resize(SLOTS, usize::MAX);
        }
        let index = if gathers { self.unlinks[usize::from(slot)] } else { count.wrapping_sub(1) };
        if let (Some(order), Some(Note::Unlink(rules))) = (self.orders.get_mut(index), self.notes.get_mut(index))
            && order.slot == slot
            && rules.len() < MOST_KEYS
        {
            order.command.arg(key);
            return rules.push(rule);
        }
        if gathers {
            self.unlinks[usize::from(slot)] = count;
        }
        let mut command = Cmd::with_capacity(8, 8 * key.len().min(32));
        command.arg("UNLINK").arg(key);
        self.push(key, command, Note::Unlink(vec![rule]));
    }

    pub fn delete_field(&mut self, rule: RuleId, key: &[u8], field: &[u8]) {
        self.push(key, cmd("HDEL").arg(key).arg(field).take(), Note::OrDelete(rule, 1));
    }

    pub fn bump(&mut self, rule: RuleId, key: &[u8]) {
        let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        self.push(key, scripts::call(scripts::BUMP, &[key]).arg(micros).take(), Note::Final(rule));
    }

    /// It goes to the key's node, so that it follows the key's delete.
    pub fn publish(&mut self, rule: RuleId, channel: &str, key: &[u8]) {
        self.push(key, cmd("PUBLISH").arg(channel).arg(key).take(), Note::Final(rule));
    }

    pub fn add_to_bloom(&mut self, rule: RuleId, key: &[u8], item: &[u8]) {
        match self.additions.get(&rule).map(|index| &mut self.orders[*index].command) {
            Some(command) if command.args_iter().len() < MOST_KEYS / 10 => drop(command.arg(item)),
            _ => {
                self.additions.insert(rule, self.orders.len());
                self.push(key, scripts::call(scripts::BLOOM_ADD, &[key]).arg(item).take(), Note::OrDelete(rule, 3));
            }
        }
    }

    /// A script on `key`; if it fails, the key is deleted.
    pub(super) fn run_or_delete(&mut self, rule: RuleId, key: &[u8], script: Cmd) {
        self.push(key, script, Note::OrDelete(rule, 3));
    }

    pub(super) fn cache(&self) -> &Cache {
        self.cache
    }

    pub async fn send(mut self) -> Result<Vec<Refusal>> {
        let mut refusals = Vec::new();
        while !self.orders.is_empty() {
            let notes = std::mem::take(&mut self.notes);
            let replies = self.cache.send(std::mem::take(&mut self.orders)).await?;
            for ((order, reply), note) in replies.into_iter().zip(notes) {
                if let Reply::Refused(code) = reply {
                    refusals.extend(self.try_otherwise(&order, note).map(|rule| Refusal {
                        rule,
                        code,
                        order: Some(order),
                    }));
                }
            }
        }
        Ok(refusals)
    }

    /// Queues what can stand in for a refused order, or else returns its rule.
    fn try_otherwise(&mut self, order: &Order, note: Note) -> Option<RuleId> {
        let mut arguments =
            order.command.args_iter().filter_map(|it| if let Arg::Simple(bytes) = it { Some(bytes) } else { None });
        match note {
            Note::Final(rule) => return Some(rule),
            Note::OrDelete(rule, index) => self.unlink_alone(rule, arguments.nth(index)?),
            // One key that the ACL bars fails the whole command, and so do keys split by a slot's migration.
            Note::Unlink(rules) => {
                rules.into_iter().zip(arguments.skip(1)).for_each(|(rule, key)| self.unlink_alone(rule, key))
            }
        }
        None
    }

    fn unlink_alone(&mut self, rule: RuleId, key: &[u8]) {
        self.push(key, cmd("UNLINK").arg(key).take(), Note::Final(rule));
    }
}
