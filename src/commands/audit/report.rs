//! What `audit` has found, and its text form. It names keys and columns, never their values.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Verdict;
use crate::commands::output::count;

const MOST_RULES: usize = 40;
const MOST_STALE: usize = 100;

#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub sampled_all_keys: bool,
    pub rules: Vec<Tally>,
    pub stale: Vec<Stale>,
}

#[derive(Default, Serialize)]
pub struct Tally {
    /// Rules with the same form of key.
    pub rules: Vec<String>,
    pub fresh: u64,
    pub stale: u64,
    /// Keys without a row here, of rules that another primary's daemon has too.
    pub elsewhere: u64,
    /// Keys that were gone when they were read.
    pub not_cached: u64,
    /// By cause.
    pub not_compared: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub struct Stale {
    pub key: String,
    /// A hash's field or a Bloom filter's item.
    pub part: Option<String>,
    pub rule: String,
    pub reason: String,
    /// What `--fix` did.
    pub fix: Option<&'static str>,
}

impl Tally {
    pub(super) fn add(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Fresh => self.fresh += 1,
            Verdict::Stale(_) => self.stale += 1,
            Verdict::NotCompared(cause) => *self.not_compared.entry(cause).or_default() += 1,
            Verdict::NotCached => self.not_cached += 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fresh + self.stale + self.elsewhere + self.not_cached + self.uncompared() == 0
    }

    fn uncompared(&self) -> u64 {
        self.not_compared.values().sum()
    }
}

impl Report {
    /// Whether it found keys, and knows nothing of any.
    pub fn compared_none(&self) -> bool {
        self.rules.iter().all(|tally| tally.fresh + tally.stale == 0) && self.rules.iter().any(|it| it.uncompared() > 0)
    }

    pub fn show(&self) {
        let mut shown: Vec<_> = self.rules.iter().collect();
        if shown.len() > MOST_RULES {
            shown.sort_by_key(|tally| std::cmp::Reverse((tally.stale, tally.uncompared(), tally.fresh)));
        }
        for tally in shown.into_iter().take(MOST_RULES) {
            let others = if tally.rules.len() > 1 {
                format!(" and {} like it", count(tally.rules.len() - 1, "rule"))
            } else {
                String::new()
            };
            say!(
                "{}{others}: {} fresh, {} stale, {} not compared",
                tally.rules[0],
                tally.fresh,
                tally.stale,
                tally.uncompared()
            );
            if tally.not_cached > 0 {
                say!("  {} not cached", tally.not_cached);
            }
            if tally.elsewhere > 0 {
                say!(
                    "  {} may belong to another MySQL primary: there is no row here, and that primary's daemon has this rule too",
                    tally.elsewhere
                );
            }
            tally.not_compared.iter().for_each(|(cause, keys)| say!("  {keys} not compared: {cause}"));
        }
        if self.rules.len() > MOST_RULES {
            say!("and {}; --json lists all", count(self.rules.len() - MOST_RULES, "more rule"));
        }
        if !self.stale.is_empty() {
            say!();
        }
        for Stale { key, part, reason, fix, .. } in self.stale.iter().take(MOST_STALE) {
            let part = part.as_ref().map(|part| format!(" [{part}]")).unwrap_or_default();
            say!("stale: {key}{part}: {reason}{}", fix.map(|fix| format!(" ({fix})")).unwrap_or_default());
        }
        if self.stale.len() > MOST_STALE {
            say!("and {} more; --json lists all", self.stale.len() - MOST_STALE);
        }
        let compared: u64 = self.rules.iter().map(|tally| tally.fresh + tally.stale).sum();
        let uncompared: u64 = self.rules.iter().map(Tally::uncompared).sum();
        say!("\n{} stale of {} compared; {uncompared} not compared.", self.stale.len(), count(compared, "key"));
        let elsewhere: u64 = self.rules.iter().map(|tally| tally.elsewhere).sum();
        if elsewhere > 0 {
            say!(
                "{} without a row here may belong to another MySQL primary. Audit that one too.",
                count(elsewhere, "key")
            );
        }
        if self.compared_none() {
            say!(
                "Nothing was compared, so this shows nothing. Give each rule a \"value\" query that returns the cached \
                 bytes, or cache rows as objects or hashes whose members are named like the columns."
            );
        } else if !self.sampled_all_keys {
            let advice =
                if self.stale.is_empty() { "" } else { " Others may be stale too; `unstale sweep` clears all." };
            say!("This was a sample; raise --sample to compare more keys.{advice}");
        }
    }
}
