//! What `keys` has found, as a table or as a rules file. It names patterns, never a whole key or a value.

use std::collections::BTreeMap;

use indicatif::HumanCount;
use serde::Serialize;
use serde_json::Value as Json;

use super::specimens::Specimens;
use super::suggest::{Outcome, Suggestion};
use crate::commands::output::{count, some_of};
use crate::rules::without_comments;

const MOST_SHOWN: usize = 100;
const WIDEST_PATTERN: usize = 60;

#[derive(Serialize)]
pub struct Report {
    /// In Redis. If the scan met fewer, each family's count is scaled up to match.
    pub keys: u64,
    pub sampled_keys: u64,
    pub sampled_all_keys: bool,
    pub families: Vec<Line>,
}

#[derive(Default, Serialize)]
pub struct Line {
    pub pattern: String,
    pub count: u64,
    pub r#type: Option<String>,
    /// From 0 to 1.
    pub ttl_share: Option<f64>,
    pub encoding: Option<String>,
    pub rule: Option<String>,
    pub protected: bool,
    /// It looks like sessions, locks or a queue.
    pub no_cache: bool,
    pub column: Option<String>,
    pub suggestions: Vec<Suggestion>,
}

impl Line {
    pub fn new(pattern: String, count: u64, Specimens { kind, encoding, ttl_share, .. }: &Specimens) -> Self {
        Self {
            pattern,
            count,
            r#type: kind.clone(),
            ttl_share: *ttl_share,
            encoding: encoding.clone(),
            ..Self::default()
        }
    }

    pub fn take(&mut self, Outcome { suggestions, column, is_no_cache }: Outcome) {
        (self.suggestions, self.column, self.no_cache) = (suggestions, column, is_no_cache);
    }

    fn is_uncovered(&self) -> bool {
        self.rule.is_none() && !self.protected
    }

    fn cover(&self) -> String {
        match (&self.rule, &self.column) {
            (Some(rule), _) => rule.clone(),
            _ if self.protected => "protected".into(),
            _ if self.no_cache => "none; does not look like cached data".into(),
            (_, Some(column)) if self.suggestions.is_empty() => format!("none; perhaps {column}"),
            (_, Some(column)) => format!("none; probably {column}"),
            _ => "none".into(),
        }
    }
}

impl Report {
    pub fn add(&mut self, line: Line) {
        let count = (line.count as f64 * self.keys.max(1) as f64 / self.sampled_keys.max(1) as f64).round() as u64;
        self.families.push(Line { count, ..line });
    }

    pub fn show(&self) {
        let shown = &self.families[..self.families.len().min(MOST_SHOWN)];
        let width = shown.iter().map(|line| line.pattern.chars().count()).max().unwrap_or(0).clamp(7, WIDEST_PATTERN);
        say!("{:width$}  {:>10}  {:6}  {:>4}  {:13}  RULE", "PATTERN", "KEYS", "TYPE", "TTL", "ENCODING");
        for line in shown {
            let ttl = line.ttl_share.map_or("-".into(), |share| format!("{:.0}%", 100.0 * share));
            let [kind, encoding] = [&line.r#type, &line.encoding].map(|it| it.as_deref().unwrap_or("-"));
            let keys = HumanCount(line.count).to_string();
            let is_long = line.pattern.chars().count() > width;
            let pattern = if is_long { format!("{}\n{:width$}", line.pattern, "") } else { line.pattern.clone() };
            say!("{pattern:width$}  {keys:>10}  {kind:6}  {ttl:>4}  {encoding:13}  {}", line.cover());
        }
        if self.families.len() > shown.len() {
            say!("and {} more; --json lists all", self.families.len() - shown.len());
        }
        let uncovered = self.families.iter().filter(|line| line.is_uncovered()).count();
        say!("\n{}. Families: {}, of which {uncovered} without a rule.", count(self.keys, "key"), self.families.len());
        if !self.sampled_all_keys {
            say!("The counts are estimates, from {}.", count(self.sampled_keys, "key"));
        }
        if self.families.iter().any(|line| !line.suggestions.is_empty()) {
            say!("`unstale keys --suggest` prints rules for those marked \"probably\".");
        }
    }

    /// Prints the suggested rules, and then the `present` ones as they were written. Returns whether there are any.
    pub fn show_rules(&self, present: &str) -> bool {
        let mut by_table = BTreeMap::<_, BTreeMap<_, _>>::new();
        for line in &self.families {
            for Suggestion { table, rule, evidence } in &line.suggestions {
                let comment = format!("{}: {evidence}", count(line.count, "cached key")).replace(char::is_control, " ");
                by_table.entry(table).or_default().entry(written(rule)).or_insert(comment);
            }
        }
        let left = |no_cache| {
            self.families
                .iter()
                .filter(move |it| it.is_uncovered() && it.suggestions.is_empty() && it.no_cache == no_cache)
        };
        for (no_cache, heading) in [
            (false, "No rule was found for"),
            (true, "These do not look like cached data, and belong in UNSTALE_PROTECT:"),
        ] {
            if left(no_cache).next().is_some() {
                note!("{heading} {}", some_of(left(no_cache).map(|line| &line.pattern), 20));
            }
        }
        if by_table.is_empty() && present.is_empty() {
            note!("No cached key could be matched to a row. Warm the cache, and check the database in both URLs.");
            return false;
        }
        // The present rules go on from their opening brace.
        let opening = without_comments(present).ok().and_then(|json| json.find('{'));
        let (head, rest) = opening.map_or(("", "\n}"), |at| (&present[..at], &present[at + 1..]));
        let mut text = format!("{head}{{");
        for (table, rules) in by_table {
            text += &format!("\n  {}: [", Json::from(table.as_str()));
            text.extend(rules.iter().map(|(rule, comment)| format!("\n    // {comment}\n    {rule},")));
            text += "\n  ],";
        }
        say!("{text}{}{rest}", if rest.starts_with(['\r', '\n']) { "" } else { "\n  " });
        true
    }
}

/// A rule with nothing but a key is just its template.
fn written(rule: &Json) -> String {
    match rule.as_object().filter(|members| members.len() > 1 || !members.contains_key("key")) {
        None => rule["key"].to_string(),
        Some(members) => {
            let mut members: Vec<_> = members.iter().collect();
            members.sort_by_key(|(name, _)| ["let", "lookup"].contains(&name.as_str()));
            format!(
                "{{{}}}",
                members.iter().map(|(name, value)| format!("\"{name}\": {value}")).collect::<Vec<_>>().join(", ")
            )
        }
    }
}
