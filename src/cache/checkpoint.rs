//! The checkpoint: a hash on each node, with a record for each set of rules that has run under this name.
//!
//! It lives beside the keys that it describes, so a Redis that goes back in time takes its checkpoint with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use redis::cmd;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Cache, Lease, Reply, scripts};
use crate::error::{Error, Result};
use crate::rules::Shapes;

const FORMAT: u32 = 1;
/// The record of a rule set that has not run for this long is removed.
const FORGOTTEN: Duration = Duration::from_secs(30 * 24 * 3600);

/// By fingerprint.
pub type RuleShapes = BTreeMap<String, Shapes>;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record<P> {
    /// Everything before it has had all its deletes.
    pub position: P,
    /// Sorted fingerprints of rules that are owed a sweep which a replay of the log would not bring.
    pub owed: Vec<String>,
    /// Milliseconds since 1970. It ranks records, and makes each write differ from the last.
    pub written: u64,
    /// Those of them that are owed only the slow sweep of a first start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rising: Vec<String>,
    /// Likewise, rules whose gentle sweep has not finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gentle: Vec<String>,
    /// Likewise, rules whose sweep has spared a key that may be no cache.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spared: Vec<String>,
    /// How far a server that does not log what it replicates had got. If it has got further, changes were missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicated: Option<String>,
}

impl<P> Record<P> {
    pub fn new(position: P, owed: Vec<String>) -> Self {
        let written = now().as_millis() as u64;
        Self { position, owed, written, rising: Vec::new(), gentle: Vec::new(), spared: Vec::new(), replicated: None }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Stored<P> {
    pub record: Record<P>,
    pub rules: RuleShapes,
    /// The tables' signatures, as JSON.
    pub tables: Option<String>,
}

pub struct Checkpoint {
    name: String,
    rule_set: String,
    /// Our record under each key, as last read or written.
    held: BTreeMap<String, String>,
    rules: RuleShapes,
    tables: String,
    /// The keys that have `rules` and `tables`, which are large and seldom change.
    told: BTreeSet<String>,
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Checkpoint {
    pub fn new(name: &str, rule_set: &str) -> Self {
        Self {
            name: name.into(),
            rule_set: rule_set.into(),
            held: BTreeMap::new(),
            rules: RuleShapes::new(),
            tables: String::new(),
            told: BTreeSet::new(),
        }
    }

    fn keys(&self, cache: &Cache) -> Vec<String> {
        cache.key_on_each_node(&format!("{}:checkpoint", self.name))
    }

    /// All records on each node that is up. With `tidy`, long unused ones are removed.
    pub async fn load<P: DeserializeOwned>(&mut self, cache: &Cache, tidy: bool) -> Result<Vec<Vec<Stored<P>>>> {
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
            let is_forgotten = |set: &String, stored: &mut Stored<P>| {
                tidy && *set != self.rule_set && Duration::from_millis(stored.record.written) + FORGOTTEN < now()
            };
            for set in all.extract_if(.., is_forgotten).map(|(set, _)| set).collect::<Vec<_>>() {
                remove(cache, &key, &set).await?;
                Lease::new(&self.name, &set).remove(cache).await?;
            }
            nodes.push(all.into_values().collect());
        }
        Ok(nodes)
    }

    /// Sets the rules and the tables that the next write stores.
    pub fn describe(&mut self, rules: RuleShapes, tables: String) {
        if rules != self.rules || tables != self.tables {
            (self.rules, self.tables) = (rules, tables);
            self.told.clear();
        }
    }

    /// Whether it is now stored everywhere. Fails if Redis holds a record other than the last one written: it has gone
    /// back in time, or another daemon has been at work.
    pub async fn write<P: Serialize>(&mut self, cache: &Cache, record: &Record<P>) -> Result<bool> {
        let record = encode(record);
        let keys = self.keys(cache);
        let mut is_everywhere = true;
        for key in &keys {
            is_everywhere &= self.write_one(cache, key, &record).await?;
        }
        // A record left in a slot that has moved would one day be taken for that node's.
        for key in self
            .held
            .extract_if(.., |key, _| is_everywhere && !keys.contains(key))
            .map(|(key, _)| key)
            .collect::<Vec<_>>()
        {
            self.told.remove(&key);
            remove(cache, &key, &self.rule_set).await?;
        }
        Ok(is_everywhere)
    }

    async fn write_one(&mut self, cache: &Cache, key: &str, record: &str) -> Result<bool> {
        loop {
            let description =
                if self.told.contains(key) { Default::default() } else { (encode(&self.rules), &*self.tables) };
            let mut call = scripts::call(scripts::CHECKPOINT, &[key.as_bytes()]);
            call.arg(FORMAT)
                .arg(&self.rule_set)
                .arg(self.held.get(key).map_or("*", String::as_str))
                .arg(record)
                .arg(description);
            match cache.call(key, &mut call).await?.read::<String>().as_deref() {
                Some("conflict") => {
                    return Err(Error::Redis("it holds another checkpoint than the one last written".into()));
                }
                // On an unbroken connection it was evicted or flushed, and no delete was lost with it.
                Some("gone") => drop(self.told.remove(key)),
                Some(_) => break,
                None => return Ok(false),
            }
        }
        self.held.insert(key.into(), record.into());
        self.told.insert(key.into());
        Ok(true)
    }
}

async fn remove(cache: &Cache, key: &str, set: &str) -> Result<()> {
    let fields = ["record", "rules", "tables"].map(|field| format!("{set}:{field}"));
    cache.call(key, cmd("HDEL").arg(key).arg(&fields[..])).await.map(drop)
}

fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records have only string keys")
}

/// By rule set. A record that cannot be read is as good as none, and its rules are swept.
fn decode<P: DeserializeOwned>(fields: &BTreeMap<String, String>) -> Result<BTreeMap<String, Stored<P>>, u32> {
    if let Some(later) = fields.get("format").and_then(|format| format.parse().ok()).filter(|format| *format > FORMAT) {
        return Err(later);
    }
    let stored = |(field, record): (&String, &String)| {
        let set = field.strip_suffix(":record")?;
        let rules = serde_json::from_str(fields.get(&format!("{set}:rules"))?).ok()?;
        let tables = fields.get(&format!("{set}:tables")).cloned();
        Some((set.to_owned(), Stored { record: serde_json::from_str(record).ok()?, rules, tables }))
    };
    Ok(fields.iter().filter_map(stored).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::Position;

    /// What the first release stores. Every later one must open it.
    #[test]
    fn format_1_opens_whole() {
        let record = r#"{"position":{"server":"7","file":"binlog.000042","offset":157,"created":1798871339,"gtids":"0-7-12"},"owed":["ab"],"written":1798871340000}"#;
        let rules = r#"{"ab":[["integer","decimal","year","date","date_time","time","uuid","inet",{"hex":32},{"bytes":16},{"one_of":["a"]},{"some_of":["b"]},"text","anything"]]}"#;
        let mut fields: BTreeMap<_, _> = [("format", "1"), ("set:record", record), ("set:rules", rules)]
            .map(|(field, value)| (field.into(), value.into()))
            .into();
        let stored = decode::<Position>(&fields).unwrap().remove("set").unwrap();
        assert_eq!((encode(&stored.record).as_str(), encode(&stored.rules).as_str()), (record, rules));
        fields.insert("format".into(), "2".into());
        assert_eq!(decode::<Position>(&fields), Err(2));
    }
}
