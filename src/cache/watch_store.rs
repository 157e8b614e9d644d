//! Keeps the watched keys in Redis, so that the watch holds across a crash or a takeover.
//!
//! They are in one hash. Each save adds a field with the keys that are new, and removes the fields whose watches are over.
//! A field's name is `END:RULES:SESSION:NUMBER`, with when its watches end in milliseconds since 1970, and the
//! fingerprint of the rule set.
//! A field's value is a run of parts, each with its length in four bytes: for each key, its rule's fingerprint, the key,
//! and nothing or `=` and a hash's field.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use foldhash::HashMap;
use redis::cmd;

use super::{Cache, Reply, since_1970};
use crate::engine::{LoadedWatches, SavedWatches};
use crate::error::Result;
use crate::model::{WatchedKey, pack, unpack};
use crate::rules::{Pattern, Rule, RuleId, Rules};

pub struct WatchStore {
    key: String,
    rule_set: String,
    watch_for: Duration,
    /// Tells our fields from those of other sessions.
    session: u64,
    /// The fields that we answer for, oldest first, each with the number of its save.
    fields: VecDeque<(u64, String)>,
}

impl WatchStore {
    pub fn new(name: &str, rules: &Rules, watch_for: Duration) -> Self {
        Self {
            rule_set: rules.fingerprint(),
            watch_for,
            key: format!("unstale:{name}:watched"),
            session: fastrand::u64(..),
            fields: VecDeque::new(),
        }
    }

    /// Takes over what earlier sessions have left. Keys that fit no rule any more are left out.
    pub async fn load(&mut self, cache: &Cache, rules: &Rules) -> Result<Vec<LoadedWatches>> {
        let reply = cache.call(&self.key, cmd("HGETALL").arg(&self.key)).await?;
        let stored: BTreeMap<String, Vec<u8>> = reply.read().unwrap_or_default();
        let mut heirs = Heirs::new(rules);
        let mut saves = Vec::new();
        for (number, (field, value)) in (1..).zip(stored) {
            let mut parts = field.split(':');
            let end = Duration::from_millis(parts.next().and_then(|end| end.parse().ok()).unwrap_or(0));
            let time_left = end.saturating_sub(since_1970());
            // A daemon with other rules may still be running, and need it.
            if parts.next() == Some(&self.rule_set) || time_left.is_zero() {
                self.fields.push_back((number, field));
            }
            saves.push(LoadedWatches { number, time_left, keys: decode(&value, &mut heirs) });
        }
        Ok(saves)
    }

    /// Returns whether Redis took it.
    pub async fn save(&mut self, cache: &Cache, rules: &Rules, watches: &SavedWatches) -> Result<bool> {
        if !watches.keys.is_empty() {
            let end = (since_1970() + self.watch_for).as_millis();
            let field = format!("{end}:{}:{:x}:{}", self.rule_set, self.session, watches.number);
            let reply =
                cache.call(&self.key, cmd("HSET").arg(&self.key).arg(&field).arg(encode(watches, rules))).await?;
            if !matches!(reply, Reply::Done(_)) {
                return Ok(false);
            }
            self.fields.push_back((watches.number, field));
        }
        let over = self.fields.partition_point(|(number, _)| *number < watches.oldest_needed);
        if over > 0 {
            let fields: Vec<_> = self.fields.drain(..over).map(|(_, field)| field).collect();
            cache.call(&self.key, cmd("HDEL").arg(&self.key).arg(fields)).await?;
        }
        Ok(true)
    }
}

fn encode(watches: &SavedWatches, rules: &Rules) -> Vec<u8> {
    let mut value = Vec::new();
    for (rule, key) in &watches.keys {
        pack(&mut value, |out| out.extend_from_slice(rules[*rule].fingerprint.as_bytes()));
        pack(&mut value, |out| out.extend_from_slice(&key.key));
        pack(&mut value, |out| {
            if let Some(field) = &key.field {
                out.push(b'=');
                out.extend_from_slice(field);
            }
        });
    }
    value
}

/// Finds today's rule for a stored key.
struct Heirs<'a> {
    rules: &'a Rules,
    known: HashMap<&'a [u8], RuleId>,
    /// For each rule that is gone, one that fits its keys, since it may only have been changed.
    alike: HashMap<Vec<u8>, Option<(RuleId, Pattern)>>,
}

impl<'a> Heirs<'a> {
    fn new(rules: &'a Rules) -> Self {
        let former = rules.ids().flat_map(|id| rules[id].predecessors.iter().map(move |it| (it.as_bytes(), id)));
        // A rule that still has the fingerprint comes later, and wins.
        let known = former.chain(rules.iter().map(|rule| rule.fingerprint.as_bytes()).zip(0..)).collect();
        Self { rules, known, alike: HashMap::default() }
    }

    fn of(&mut self, fingerprint: &[u8], key: &WatchedKey) -> Option<RuleId> {
        if let Some(id) = self.known.get(fingerprint) {
            return Some(*id);
        }
        let fitting = |(id, rule): (RuleId, &Rule)| {
            let is_alike = rule.kind.caches_rows() && rule.kind.detail().is_some() == key.field.is_some();
            let pattern = is_alike.then(|| Pattern::of_rule(rule, &Vec::new(), Default::default()))?;
            pattern.matches(&key.key).then_some((id, pattern))
        };
        let heir =
            self.alike.entry(fingerprint.into()).or_insert_with(|| self.rules.iter().enumerate().find_map(fitting));
        heir.as_ref().filter(|(_, pattern)| pattern.matches(&key.key)).map(|(id, _)| *id)
    }
}

fn decode(value: &[u8], heirs: &mut Heirs) -> Vec<(RuleId, WatchedKey)> {
    let mut parts = unpack(value);
    let mut keys = Vec::new();
    while let (Some(fingerprint), Some(key), Some(field)) = (parts.next(), parts.next(), parts.next()) {
        let key = WatchedKey { key: key.to_vec(), field: field.strip_prefix(b"=").map(Vec::from) };
        keys.extend(heirs.of(fingerprint, &key).map(|rule| (rule, key)));
    }
    keys
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    /// Every later release must open this.
    #[test]
    fn stored_watches_open_whole() {
        let rules = Rules::parse(r#"{"app.t": ["a:{id}", {"key": "b", "field": "{id}"}]}"#, None).unwrap();
        let [plain, field] = [0, 1].map(|id| rules[id].fingerprint.as_bytes());
        let stored =
            [b"\x10\0\0\0", plain, b"\x03\0\0\0a:1\0\0\0\0\x10\0\0\0", field, b"\x01\0\0\0b\x02\0\0\0=7"].concat();
        let keys = decode(&stored, &mut Heirs::new(&rules));
        assert_eq!(keys[1], (1, WatchedKey { key: b"b".into(), field: Some(b"7".into()) }));
        let keys = keys.into_iter().map(|(rule, key)| (rule, Arc::new(key))).collect();
        assert_eq!(encode(&SavedWatches { number: 1, keys, oldest_needed: 0 }, &rules), stored);
    }
}
