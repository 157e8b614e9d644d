//! What the log has told of each table, to hold against what the server says now. A difference is DDL that no log
//! holds: `sql_log_bin=0`, a restored dump, or a binlog filter.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::model::{Signature, Signatures, TableName};
use crate::mysql::schema::{Contents, Schema};

/// What the server said at one moment.
pub struct Observation {
    pub signatures: Signatures,
    /// A TRUNCATE leaves the signature as it was, so it shows only here.
    pub contents: BTreeMap<TableName, Contents>,
    /// 5.7 and MariaDB give the time at which a table's file last changed, as each open handle of it has cached that.
    pub times_may_lag: bool,
}

#[derive(Default)]
pub struct KnownTables {
    /// Every change up to these has been planned for.
    pub signatures: Arc<Signatures>,
    /// Tables with DDL in the log since the observation under way began. It cannot be held against them.
    redefined: BTreeSet<TableName>,
    /// As at the last observation.
    contents: BTreeMap<TableName, Contents>,
    /// Tables from which the log has removed rows since then.
    lost_rows: foldhash::HashSet<TableName>,
}

impl KnownTables {
    pub fn replace(&mut self, signatures: Signatures) {
        self.redefined.extend(self.signatures.keys().chain(signatures.keys()).cloned());
        self.signatures = Arc::new(signatures);
        self.contents.clear();
    }

    /// Takes up logged DDL that explains any change. `None` stands for a table that is gone.
    pub fn redefine(&mut self, name: &TableName, signature: Option<Signature>) {
        self.set(name, signature);
        self.redefined.insert(name.clone());
        self.contents.remove(name);
    }

    /// Takes up logged DDL that sweeps nothing. It explains a creation time only from while it `ran`, so that a restore
    /// just before or after it still shows.
    pub fn explain(&mut self, name: &TableName, now: Signature, ran: &RangeInclusive<u64>, changes_columns: bool) {
        let mut known = self.signatures.get(name).copied().unwrap_or(Signature { created: 0, ..now });
        if ran.contains(&now.created) {
            known.created = now.created;
        }
        if changes_columns {
            known.columns = now.columns;
        }
        self.redefine(name, Some(known));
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

    /// For a restart, after which AUTO_INCREMENT may count from lower down.
    pub fn forget_contents(&mut self) {
        self.replace(Signatures::clone(&self.signatures));
    }

    pub fn note_contents(&mut self, contents: BTreeMap<TableName, Contents>) {
        self.contents.extend(contents);
    }

    pub fn begin_observation(&mut self) {
        self.redefined.clear();
    }

    /// The tables that have changed outside the log, which must have been read up to after the observation.
    pub fn unexplained(&self, observation: &Observation, schema: &Schema) -> BTreeSet<TableName> {
        let names = self.signatures.keys().chain(observation.signatures.keys());
        let differs = |name: &&TableName| match (self.signatures.get(*name), observation.signatures.get(*name)) {
            (Some(known), Some(now)) if observation.times_may_lag => {
                *known != Signature { created: now.created.max(known.created), ..*now }
            }
            (known, now) => known != now,
        };
        let shrunk = schema.with_descendants(self.lost_rows.iter().cloned());
        let is_truncated = |name: &&TableName| {
            self.contents.get(*name).zip(observation.contents.get(*name)).is_some_and(|(before, now)| {
                let is_emptied = before.has_rows && !now.has_rows && !shrunk.contains(*name);
                is_emptied || now.next_id.is_some() && now.next_id < before.next_id
            })
        };
        let changed = names.filter(differs).chain(self.contents.keys().filter(is_truncated));
        changed.filter(|name| !self.redefined.contains(*name)).cloned().collect()
    }

    /// Ends the observation, once the `unexplained` tables have their sweeps.
    pub fn accept(&mut self, observation: Observation, unexplained: &BTreeSet<TableName>, schema: &Schema) {
        for name in unexplained {
            self.set(name, observation.signatures.get(name).copied());
        }
        self.note_contents(observation.contents);
        self.contents.retain(|name, _| !self.redefined.contains(name) && self.signatures.contains_key(name));
        // Those rows may have gone only after the server was asked.
        for name in schema.with_descendants(self.lost_rows.drain()) {
            self.contents.entry(name).and_modify(|contents| contents.has_rows = false);
        }
    }
}
