//! Invalidations as Redis commands, and what to do when Redis refuses one.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::{Cmd, Value, cmd};

use super::sets::Cursor;
use super::slots::SLOTS;
use super::values::{self, Seen};
use super::{Cache, Reply, Request, scripts, since_1970};
use crate::error::Result;
use crate::rules::RuleId;

/// A command of this many keys holds Redis for about 0.2 ms.
const MOST_KEYS: usize = 500;
/// Beyond this many commands, a Cluster's backlog is gathered by slot. That gives up the order within the batch, and
/// is several times faster than a command for each key.
const MOST_IN_ORDER: usize = 2000;
/// Where the key is among the words of a plain command, and of an EVAL.
const COMMAND_KEY: usize = 1;
const SCRIPT_KEY: usize = 3;

pub struct CommandBatch<'a> {
    cache: &'a Cache,
    requests: Vec<Request>,
    /// One for each request.
    on_refusals: Vec<OnRefusal>,
    /// For each slot, the last UNLINK.
    unlinks: Vec<usize>,
    /// For each Bloom filter's rule, the last call that adds to it.
    additions: BTreeMap<RuleId, usize>,
}

/// What to do if Redis refuses a request.
enum OnRefusal {
    /// The rule of each key.
    Unlink(Vec<RuleId>),
    /// If Redis refuses, deleting the key in this argument will do instead.
    DeleteInstead(RuleId, usize),
    /// Nothing can stand in for it.
    Report(RuleId),
}

/// A rule that Redis will not serve, and a command by which to tell when it will again.
pub struct Refused {
    pub rule: RuleId,
    pub code: String,
    pub request: Request,
}

impl<'a> CommandBatch<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { cache, requests: Vec::new(), on_refusals: Vec::new(), unlinks: Vec::new(), additions: BTreeMap::new() }
    }

    fn push(&mut self, key: &[u8], command: Cmd, on_refusal: OnRefusal) {
        self.requests.push(self.cache.request(key, command));
        self.on_refusals.push(on_refusal);
    }

    #[inline]
    pub fn unlink(&mut self, rule: RuleId, key: &[u8]) {
        let (slot, count) = (self.cache.slot(key), self.requests.len());
        let gathers = count > MOST_IN_ORDER && self.cache.is_cluster();
        if gathers {
            self.unlinks.resize(SLOTS, usize::MAX);
        }
        let index = if gathers { self.unlinks[usize::from(slot)] } else { count.wrapping_sub(1) };
        if let (Some(request), Some(OnRefusal::Unlink(rules))) =
            (self.requests.get_mut(index), self.on_refusals.get_mut(index))
            && request.slot == slot
            && rules.len() < MOST_KEYS
        {
            request.command.arg(key);
            return rules.push(rule);
        }
        if gathers {
            self.unlinks[usize::from(slot)] = count;
        }
        let mut command = Cmd::with_capacity(8, 8 * key.len().min(32));
        command.arg("UNLINK").arg(key);
        self.push(key, command, OnRefusal::Unlink(vec![rule]));
    }

    pub fn delete_field(&mut self, rule: RuleId, key: &[u8], field: &[u8]) {
        self.push(key, cmd("HDEL").arg(key).arg(field).take(), OnRefusal::DeleteInstead(rule, COMMAND_KEY));
    }

    /// `cursor` is where they were read.
    pub fn take_off(&mut self, rule: RuleId, set: &[u8], cursor: Cursor, members: &[Vec<u8>]) {
        for some in members.chunks(MOST_KEYS) {
            self.push(set, cmd(cursor.remove_command()).arg(set).arg(some).take(), OnRefusal::Report(rule));
        }
    }

    pub fn bump(&mut self, rule: RuleId, key: &[u8]) {
        let micros = since_1970().as_micros() as u64;
        self.push(key, scripts::call(scripts::BUMP, &[key]).arg(micros).take(), OnRefusal::Report(rule));
    }

    /// It goes to the key's node, so that it follows the key's delete.
    pub fn publish(&mut self, rule: RuleId, channel: &str, key: &[u8]) {
        self.push(key, cmd("PUBLISH").arg(channel).arg(key).take(), OnRefusal::Report(rule));
    }

    pub fn add_to_bloom(&mut self, rule: RuleId, key: &[u8], item: &[u8]) {
        match self.additions.get(&rule).map(|index| &mut self.requests[*index].command) {
            Some(command) if command.args_iter().len() < MOST_KEYS / 10 => drop(command.arg(item)),
            _ => {
                self.additions.insert(rule, self.requests.len());
                self.push(
                    key,
                    scripts::call(scripts::BLOOM_ADD, &[key]).arg(item).take(),
                    OnRefusal::DeleteInstead(rule, SCRIPT_KEY),
                );
            }
        }
    }

    /// If Redis refuses, the key is deleted.
    pub fn refresh(&mut self, rule: RuleId, key: &[u8], seen: &Seen, value: &[u8], ttl: Option<Duration>) {
        self.push(key, values::refresh_call(key, seen, value, ttl), OnRefusal::DeleteInstead(rule, SCRIPT_KEY));
    }

    /// To come before whatever is done to `key`, so that `unstale warm` cannot store an older value after it.
    pub fn revoke_guard(&mut self, rule: RuleId, key: &[u8]) {
        self.unlink(rule, &self.cache.key_beside(key, values::GUARD));
    }

    /// Also returns how many keys the UNLINKs found.
    pub async fn send(mut self) -> Result<(Vec<Refused>, u64)> {
        let (mut refusals, mut unlinked) = (Vec::new(), 0);
        while !self.requests.is_empty() {
            let on_refusals = std::mem::take(&mut self.on_refusals);
            let replies = self.cache.send(std::mem::take(&mut self.requests)).await?;
            for ((request, reply), on_refusal) in replies.into_iter().zip(on_refusals) {
                if let (Reply::Done(Value::Int(count)), OnRefusal::Unlink(_)) = (&reply, &on_refusal) {
                    unlinked += count.unsigned_abs();
                } else if let Reply::Refused(code) = reply
                    && let Some(rule) = self.try_otherwise(&request, on_refusal)
                {
                    refusals.push(Refused { rule, code, request });
                }
            }
        }
        Ok((refusals, unlinked))
    }

    /// Queues what can stand in for a refused request, or else returns its rule.
    fn try_otherwise(&mut self, request: &Request, on_refusal: OnRefusal) -> Option<RuleId> {
        let mut arguments = request.arguments();
        match on_refusal {
            OnRefusal::Report(rule) => return Some(rule),
            OnRefusal::DeleteInstead(rule, index) => self.unlink_alone(rule, arguments.nth(index)?),
            // One key that the ACL bars fails the whole command, and so do keys split by a slot's migration.
            OnRefusal::Unlink(rules) => {
                rules.into_iter().zip(arguments.skip(1)).for_each(|(rule, key)| self.unlink_alone(rule, key))
            }
        }
        None
    }

    fn unlink_alone(&mut self, rule: RuleId, key: &[u8]) {
        self.push(key, cmd("UNLINK").arg(key).take(), OnRefusal::Report(rule));
    }
}
