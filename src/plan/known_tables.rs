//! What the log has told of each table, to hold against what the server says now. A difference is DDL that no log
//! holds: `sql_log_bin=0`, a restored dump, or a binlog filter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::mysql::schema::{Schema, Signature, Signatures};
use crate::rules::TableName;

/// What the server said at one moment.
pub struct Observation {
    pub signatures: Signatures,
    /// A TRUNCATE leaves the signature as it was, so it shows only here.
    pub have_rows: BTreeMap<TableName, bool>,
}

#[derive(Default)]
pub struct KnownTables {
    /// Every change up to these has been planned for.
    pub signatures: Arc<Signatures>,
    /// Tables with DDL in the log since the observation under way began. It cannot be held against them.
    redefined: BTreeSet<TableName>,
    /// Tables that had rows at the last observation.
    had_rows: BTreeSet<TableName>,
    /// Tables from which the log has removed rows since then.
    lost_rows: foldhash::HashSet<TableName>,
}

impl KnownTables {
    pub fn replace(&mut self, signatures: Signatures) {
        self.redefined.extend(self.signatures.keys().chain(signatures.keys()).cloned());
        self.signatures = Arc::new(signatures);
    }

    /// Takes up logged DDL that explains any change. `None` stands for a table that is gone.
    pub fn redefine(&mut self, name: &TableName, signature: Option<Signature>) {
        self.set(name, signature);
        self.redefined.insert(name.clone());
    }

    /// Takes up logged DDL that explains a new creation time, but not other columns.
    pub fn rebuild(&mut self, name: &TableName, signature: Option<Signature>) {
        if let Some((known, now)) = self.signatures.get(name).zip(signature) {
            self.redefine(name, Some(Signature { created: now.created, ..*known }));
        }
    }

    fn set(&mut self, name: &TableName, signature: Option<Signature>) {
        let signatures = Arc::make_mut(&mut self.signatures);
        match signature {
            Some(signature) => signatures.insert(name.clone(), signature),
            None => signatures.remove(name),
        };
    }

    #[inline]
    pub fn lose_rows(&mut self, name: &TableName) {
        if !self.lost_rows.contains(name) {
            self.lost_rows.insert(name.clone());
        }
    }

    /// For a change that may have emptied any table.
    pub fn forget_rows(&mut self) {
        self.lost_rows.extend(self.signatures.keys().cloned());
    }

    pub fn note_rows(&mut self, have_rows: BTreeMap<TableName, bool>) {
        for (name, has_rows) in have_rows {
            if has_rows {
                self.had_rows.insert(name)
            } else {
                self.had_rows.remove(&name)
            };
        }
    }

    pub fn begin_observation(&mut self) {
        self.redefined.clear();
    }

    /// The tables that have changed outside the log, which must have been read up to after the observation.
    pub fn unexplained(&self, observation: &Observation, schema: &Schema) -> BTreeSet<TableName> {
        let names = self.signatures.keys().chain(observation.signatures.keys());
        let differs = |name: &&TableName| self.signatures.get(*name) != observation.signatures.get(*name);
        let shrunk = schema.with_descendants(self.lost_rows.iter().cloned());
        let is_emptied =
            |name: &&TableName| observation.have_rows.get(*name) == Some(&false) && !shrunk.contains(*name);
        let changed = names.filter(differs).chain(self.had_rows.iter().filter(is_emptied));
        changed.filter(|name| !self.redefined.contains(*name)).cloned().collect()
    }

    /// Ends the observation, once the `unexplained` tables have their sweeps.
    pub fn accept(&mut self, observation: Observation, unexplained: &BTreeSet<TableName>, schema: &Schema) {
        for name in unexplained {
            self.set(name, observation.signatures.get(name).copied());
        }
        self.note_rows(observation.have_rows);
        // Those rows may have gone only after the server was asked.
        let shrunk = schema.with_descendants(self.lost_rows.drain());
        self.had_rows.retain(|name| !shrunk.contains(name) && self.signatures.contains_key(name));
    }
}

/// Signatures as the checkpoint stores them.
pub fn encode_signatures(signatures: &Signatures) -> String {
    let entries: Vec<_> = signatures.iter().map(|(name, signature)| (&name.database, &name.table, signature)).collect();
    serde_json::to_string(&entries).expect("it has no map")
}

pub fn decode_signatures(json: &str) -> Option<Signatures> {
    let entries: Vec<(String, String, Signature)> = serde_json::from_str(json).ok()?;
    Some(entries.into_iter().map(|(database, table, signature)| (TableName::new(database, table), signature)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release must open this.
    #[test]
    fn stored_signatures_open_whole() {
        let stored = r#"[["app","t",{"created":1798871339,"columns":7,"is_filtered":false}]]"#;
        assert_eq!(encode_signatures(&decode_signatures(stored).unwrap()), stored);
    }
}
