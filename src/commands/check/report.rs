//! What `check` has found, and its text form, which stays short however many tables there are.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use crate::commands::output::count;
use crate::error::Error;

pub const MOST_RULES: usize = 40;
const MOST_OF_A_TOPIC: usize = 12;

#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub mysql: Option<String>,
    pub redis: Option<String>,
    /// `None` if Redis could not be scanned.
    pub sampled_keys: Option<u64>,
    pub sampled_all_keys: bool,
    pub rules: Vec<RuleReport>,
    pub problems: Vec<Finding>,
    pub warnings: Vec<Finding>,
    #[serde(skip)]
    said: HashSet<String>,
}

#[derive(Default, Serialize)]
pub struct RuleReport {
    pub rule: String,
    pub tables: Option<usize>,
    /// From a real row.
    pub example: Option<String>,
    #[serde(skip)]
    pub example_key: Option<Vec<u8>>,
    pub fitting_keys: Option<u64>,
    /// Among the first that fit.
    pub keys_without_ttl: usize,
}

#[derive(Serialize)]
pub struct Finding {
    topic: &'static str,
    message: String,
}

impl Report {
    pub fn problem(&mut self, topic: &'static str, message: impl Into<String>) {
        let finding = self.new_finding(topic, message.into());
        self.problems.extend(finding);
    }

    pub fn warning(&mut self, topic: &'static str, message: impl Into<String>) {
        let finding = self.new_finding(topic, message.into());
        self.warnings.extend(finding);
    }

    /// For an error that has ended the checks of the server that `variable` names.
    pub fn failure(&mut self, topic: &'static str, variable: &str, error: Error) {
        match error {
            Error::Settings(problem) => self.problem(topic, problem),
            error => self.problem(topic, format!("{error}. Check {variable}, and that the server is up and in reach")),
        }
    }

    fn new_finding(&mut self, topic: &'static str, message: String) -> Option<Finding> {
        self.said.insert(message.clone()).then_some(Finding { topic, message })
    }

    pub fn show(&self) {
        say!("MySQL  {}", self.mysql.as_deref().unwrap_or("not reached"));
        let sampled = self.sampled_keys.map(|keys| {
            format!(", {} {}", count(keys, "key"), if self.sampled_all_keys { "in all" } else { "sampled" })
        });
        say!("Redis  {}{}", self.redis.as_deref().unwrap_or("not reached"), sampled.unwrap_or_default());
        if !self.rules.is_empty() {
            say!();
        }
        for rule in self.rules.iter().take(MOST_RULES) {
            let facts = [
                rule.tables.filter(|tables| *tables > 1).map(|tables| count(tables, "table")),
                rule.example.as_ref().map(|key| format!("such as {key}")),
                rule.fitting_keys.map(|keys| format!("fits {}", count(keys, "cached key"))),
            ];
            let facts: Vec<_> = facts.into_iter().flatten().collect();
            say!("{}{}{}", rule.rule, if facts.is_empty() { "" } else { ": " }, facts.join(", "));
        }
        if self.rules.len() > MOST_RULES {
            say!("and {}; --json lists all", count(self.rules.len() - MOST_RULES, "more rule"));
        }
        list("warning", &self.warnings);
        list("PROBLEM", &self.problems);
        say!("\n{}, {}.", count(self.problems.len(), "problem"), count(self.warnings.len(), "warning"));
    }
}

fn list(level: &str, findings: &[Finding]) {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    findings.iter().for_each(|finding| by_topic.entry(finding.topic).or_default().push(&finding.message));
    if !findings.is_empty() {
        say!();
    }
    for (topic, messages) in by_topic {
        messages.iter().take(MOST_OF_A_TOPIC).for_each(|message| say!("{level}: {message}"));
        if messages.len() > MOST_OF_A_TOPIC {
            say!("{level}: and {} more about {topic}; --json lists all", messages.len() - MOST_OF_A_TOPIC);
        }
    }
}
