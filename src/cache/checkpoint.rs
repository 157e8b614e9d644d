//! The checkpoint: a hash on each node, with a record for each set of rules that has run under this name.
//!
//! It lives beside the keys that it describes, so a Redis that goes back in time takes its checkpoint with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use redis::cmd;
use serde::Serialize;

use super::{Cache, Lease, Reply, Scan, scripts, since_1970};
use crate::error::{Error, Result};
use crate::model::{Checkpoint, Record, Saved, Signature, Signatures, TableName};
use crate::rules::{KeyShapes, Rules};

const FORMAT: u32 = 1;
/// The record of a rule set that has not run for this long is removed.
const FORGOTTEN: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct CheckpointStore {
    name: String,
    rules: Arc<Rules>,
    rule_set: String,
    /// Our record under each key, as last read or written.
    held: BTreeMap<String, String>,
    /// The shapes and the tables of the last write. They are large and seldom change, so they are sent only if they do.
    described: Option<(KeyShapes, Arc<Signatures>)>,
    /// The keys that have those.
    keys_described: BTreeSet<String>,
}

impl CheckpointStore {
    pub fn new(name: &str, rules: &Arc<Rules>) -> Self {
        Self {
            name: name.into(),
            rules: rules.clone(),
            rule_set: rules.fingerprint(),
            held: BTreeMap::new(),
            described: None,
            keys_described: BTreeSet::new(),
        }
    }

    fn keys(&self, cache: &Cache) -> Vec<String> {
        cache.key_on_each_node(&format!("{}:checkpoint", self.name))
    }

    /// All records on each node that is up. With `tidy`, long unused ones are removed.
    pub async fn load(&mut self, cache: &Cache, tidy: bool) -> Result<Vec<Vec<Checkpoint>>> {
        let mut nodes = Vec::new();
        for key in self.keys(cache) {
            let fields = match cache.call(&key, cmd("HGETALL").arg(&key)).await? {
                Reply::Lost => continue,
                reply => reply.expect::<BTreeMap<String, String>>("HGETALL")?,
            };
            self.held
                .insert(key.clone(), fields.get(&format!("{}:record", self.rule_set)).cloned().unwrap_or_default());
            let mut all = decode(&fields).map_err(|format| {
                Error::Settings(format!("the checkpoint {key} has format {format}, from a later release. Upgrade, or set another UNSTALE_NAME"))
            })?;
            let is_forgotten = |set: &String, stored: &mut Checkpoint| {
                tidy && *set != self.rule_set && Duration::from_millis(stored.record.written) + FORGOTTEN < since_1970()
            };
            for set in all.extract_if(.., is_forgotten).map(|(set, _)| set).collect::<Vec<_>>() {
                remove(cache, &key, &set).await?;
                Lease::new(&self.name, &set).remove(cache).await?;
            }
            nodes.push(all.into_values().collect());
        }
        Ok(nodes)
    }

    pub async fn write(
        &mut self,
        cache: &Cache,
        record: Record,
        shapes: &KeyShapes,
        tables: &Arc<Signatures>,
    ) -> Result<Saved> {
        if !self.described.as_ref().is_some_and(|last| last.0.is_same_as(shapes) && Arc::ptr_eq(&last.1, tables)) {
            self.described = Some((shapes.clone(), tables.clone()));
            self.keys_described.clear();
        }
        let record = encode(&Record { written: since_1970().as_millis() as u64, ..record });
        let keys = self.keys(cache);
        let mut outcome = Saved::Everywhere;
        for key in &keys {
            match self.write_one(cache, key, &record).await? {
                Saved::Everywhere => {}
                Saved::NotTaken => outcome = Saved::NotTaken,
                Saved::Conflict => return Ok(Saved::Conflict),
            }
        }
        if outcome == Saved::Everywhere {
            // A record left in a slot that has moved would one day be taken for that node's.
            let moved: Vec<_> = self.held.extract_if(.., |key, _| !keys.contains(key)).collect();
            for (key, _) in moved {
                self.keys_described.remove(&key);
                remove(cache, &key, &self.rule_set).await?;
            }
        }
        Ok(outcome)
    }

    async fn write_one(&mut self, cache: &Cache, key: &str, record: &str) -> Result<Saved> {
        loop {
            let description = match &self.described {
                Some((shapes, tables)) if !self.keys_described.contains(key) => {
                    (encode(&shapes.by_fingerprint(&self.rules)), encode_signatures(tables))
                }
                _ => Default::default(),
            };
            let expected = self.held.get(key).map_or("*", String::as_str);
            let mut call = scripts::call(scripts::CHECKPOINT, &[key.as_bytes()]);
            call.arg(FORMAT).arg(&self.rule_set).arg(expected).arg(record).arg(description);
            match cache.call(key, &mut call).await?.read::<String>().as_deref() {
                Some("conflict") => return Ok(Saved::Conflict),
                // On an unbroken connection it was evicted or flushed, and no delete was lost with it.
                Some("gone") => drop(self.keys_described.remove(key)),
                Some(_) => break,
                None => return Ok(Saved::NotTaken),
            }
        }
        self.held.insert(key.into(), record.into());
        self.keys_described.insert(key.into());
        Ok(Saved::Everywhere)
    }
}

/// Every daemon's that can be read, each with its name and its set of rules. It takes a whole scan.
pub async fn all_checkpoints(cache: &Cache) -> Result<Vec<(String, String, Checkpoint)>> {
    let mut all = Vec::new();
    let mut scan = Scan::new(cache, "unstale:*:checkpoint".into());
    while let Some(keys) = scan.next().await? {
        for key in keys.iter().filter_map(|key| str::from_utf8(key).ok()) {
            let tagged = key.strip_prefix("unstale:").and_then(|rest| rest.strip_suffix(":checkpoint")).unwrap_or(key);
            let name = tagged.split_once("}:").filter(|_| cache.is_cluster()).map_or(tagged, |(_, name)| name);
            let fields = cache.call(key, cmd("HGETALL").arg(key)).await?.read().unwrap_or_default();
            all.extend(decode(&fields).unwrap_or_default().into_iter().map(|(set, stored)| (name.into(), set, stored)));
        }
    }
    Ok(all)
}

async fn remove(cache: &Cache, key: &str, set: &str) -> Result<()> {
    let fields = ["record", "rules", "tables"].map(|field| format!("{set}:{field}"));
    cache.call(key, cmd("HDEL").arg(key).arg(&fields[..])).await.map(drop)
}

fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records have only string keys")
}

/// By rule set. A record that cannot be read is as good as none, and its rules are swept.
fn decode(fields: &BTreeMap<String, String>) -> Result<BTreeMap<String, Checkpoint>, u32> {
    if let Some(later) = fields.get("format").and_then(|format| format.parse().ok()).filter(|format| *format > FORMAT) {
        return Err(later);
    }
    let stored = |(field, record): (&String, &String)| {
        let set = field.strip_suffix(":record")?;
        let rules = serde_json::from_str(fields.get(&format!("{set}:rules"))?).ok()?;
        let tables = fields.get(&format!("{set}:tables")).and_then(|json| decode_signatures(json));
        Some((set.to_owned(), Checkpoint { record: serde_json::from_str(record).ok()?, rules, tables }))
    };
    Ok(fields.iter().filter_map(stored).collect())
}

fn encode_signatures(signatures: &Signatures) -> String {
    let entries: Vec<_> = signatures.iter().map(|(name, signature)| (&name.database, &name.table, signature)).collect();
    encode(&entries)
}

fn decode_signatures(json: &str) -> Option<Signatures> {
    let entries: Vec<(String, String, Signature)> = serde_json::from_str(json).ok()?;
    Some(entries.into_iter().map(|(database, table, signature)| (TableName::new(database, table), signature)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the first release stores. Every later one must open it.
    #[test]
    fn format_1_opens_whole() {
        let record = r#"{"position":{"server":"7","file":"binlog.000042","offset":157,"created":1798871339,"gtids":"0-7-12"},"owed":["ab"],"written":1798871340000}"#;
        let rules = r#"{"ab":[["integer","decimal","year","date","date_time","time","uuid","inet",{"hex":32},{"bytes":16},{"one_of":["a"]},{"some_of":["b"]},"text","anything"]]}"#;
        let mut fields: BTreeMap<_, _> = [("format", "1"), ("set:record", record), ("set:rules", rules)]
            .map(|(field, value)| (field.into(), value.into()))
            .into();
        let stored = decode(&fields).unwrap().remove("set").unwrap();
        assert_eq!((encode(&stored.record).as_str(), encode(&stored.rules).as_str()), (record, rules));
        fields.insert("format".into(), "2".into());
        assert_eq!(decode(&fields), Err(2));
    }

    /// Every later release must open this.
    #[test]
    fn stored_signatures_open_whole() {
        let stored = r#"[["app","t",{"created":1798871339,"columns":7,"is_filtered":false}]]"#;
        assert_eq!(encode_signatures(&decode_signatures(stored).unwrap()), stored);
    }
}
