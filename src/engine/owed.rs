//! The sweeps that a replay of the log would not bring again. The checkpoint lists their rules until they are done.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::WorkStart;
use super::{Refusal, Refusals};
use crate::model::RedisCommand;
use crate::plan::{Reason, Reasons, Speed, Sweeps, Work};
use crate::rules::{RuleId, Rules};

#[derive(Default)]
pub struct OwedSweeps {
    /// Those that are in the ledger.
    scheduled: BTreeMap<RuleId, Scheduled>,
    /// The sequence number of the latest of them.
    latest: Option<u64>,
    /// Rules that wait for Redis to accept this command again.
    refused: BTreeMap<RuleId, RedisCommand>,
    /// Sweeps that wait for a Cluster's slots to be still.
    missed: Sweeps,
    /// Rules that wait for their table's changes to be logged again. That mostly takes a restart of MySQL.
    blind: BTreeSet<RuleId>,
}

struct Scheduled {
    sequence: u64,
    /// The rule is owed nothing but the slow sweep of a first start.
    is_rising: bool,
}

impl OwedSweeps {
    pub fn schedule(&mut self, rules: &[RuleId], speed: Speed, sequence: u64) {
        for rule in rules {
            let is_rising = speed == Speed::Rising && !self.scheduled.contains_key(rule);
            self.scheduled.insert(*rule, Scheduled { sequence, is_rising });
            self.latest = Some(sequence);
        }
    }

    /// Forgets the sweeps before `oldest`, the oldest work that has not had all its deletes.
    pub fn settle(&mut self, oldest: Option<&WorkStart>) {
        self.scheduled.retain(|_, it| oldest.is_some_and(|oldest| it.sequence >= oldest.sequence));
    }

    /// Whether a sweep is scheduled at or after `start`. It stands for changes at any earlier point of the log.
    pub fn is_scheduled_from(&self, start: &WorkStart) -> bool {
        self.latest >= Some(start.sequence)
    }

    pub fn refuse(&mut self, refusals: Refusals, rules: &Rules) {
        for (rule, Refusal { code, command }) in refusals {
            if self.refused.insert(rule, command).is_none() {
                tracing::error!(rule = %rules[rule], code, "Redis refuses a rule's commands; the rule will be swept once that is fixed. `unstale check` shows how");
            }
        }
    }

    pub fn miss(&mut self, sweeps: &Sweeps) {
        self.missed.merge(sweeps, |_| true);
    }

    /// Returns the rules that are no longer blind. The caller must schedule their sweep.
    pub fn set_blind(&mut self, blind: BTreeSet<RuleId>) -> Vec<RuleId> {
        let cured = self.blind.difference(&blind).copied().collect();
        self.blind = blind;
        cured
    }

    /// Returns the sweeps that can be done now that the slots are still and Redis takes the `allowed` rules, with their
    /// rules. The caller must schedule them.
    pub fn release(&mut self, allowed: &[RuleId], rules: &Rules) -> (Vec<RuleId>, Work) {
        let mut ids: Vec<_> = allowed.iter().copied().filter(|id| self.refused.remove(id).is_some()).collect();
        let mut work = Work::default();
        work.sweep_rules(rules, ids.iter().copied(), Reason::Refused);
        let mut missed = std::mem::take(&mut self.missed);
        if !missed.is_empty() {
            let by_rule = missed.rules().map(|rule| (rule, Reason::Resharding)).collect();
            missed.reasons = Reasons { by_rule, ..Reasons::default() };
            // A rule that is still refused will be swept whole.
            work.sweeps.merge(&missed, |scope| !self.refused.contains_key(&scope.rule));
            ids.extend(missed.rules().filter(|id| !self.refused.contains_key(id)));
        }
        (ids, work)
    }

    /// Whether some delete has not landed, and cannot be made up for yet.
    pub fn is_blocked(&self) -> bool {
        !self.refused.is_empty() || !self.missed.is_empty()
    }

    /// Likewise, for one rule.
    pub fn blocks(&self, rule: RuleId) -> bool {
        self.is_refused(rule) || self.missed.rules().any(|missed| missed == rule)
    }

    pub fn is_refused(&self, rule: RuleId) -> bool {
        self.refused.contains_key(&rule)
    }

    pub fn refused_commands(&self) -> Vec<(RuleId, RedisCommand)> {
        self.refused.iter().map(|(rule, command)| (*rule, command.clone())).collect()
    }

    /// The rules whose sweep waits for an operator.
    pub fn stuck(&self) -> impl Iterator<Item = RuleId> {
        self.refused.keys().chain(&self.blind).copied()
    }

    /// The rules that are owed more than the slow sweep of a first start.
    pub fn at_full_speed(&self) -> impl Iterator<Item = RuleId> {
        let scheduled = self.scheduled.iter().filter(|(_, it)| !it.is_rising).map(|(rule, _)| *rule);
        scheduled.chain(self.stuck()).chain(self.missed.rules())
    }

    pub fn rising(&self) -> impl Iterator<Item = RuleId> {
        self.scheduled.iter().filter(|(_, it)| it.is_rising).map(|(rule, _)| *rule)
    }
}
