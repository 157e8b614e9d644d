//! What `check` has found, and its text form, which stays short however many tables there are.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;

use serde::Serialize;

use crate::commands::output::{count, some_of};
use crate::error::Error;
use crate::rules::Rule;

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
    /// Of the keys that fit, how many were looked for in the tables, and for how many a row was found.
    pub tried_keys: usize,
    pub keys_with_row: usize,
    /// Among those tried.
    pub keys_without_ttl: usize,
}

#[derive(Serialize)]
pub struct Finding {
    topic: &'static str,
    message: String,
    /// Set where the same may be found of many rules, which the text then gives as one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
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

    pub fn rule_problem(&mut self, topic: &'static str, rule: &Rule, message: impl Display) {
        let finding = self.rule_finding(topic, rule, message);
        self.problems.extend(finding);
    }

    pub fn rule_warning(&mut self, topic: &'static str, rule: &Rule, message: impl Display) {
        let finding = self.rule_finding(topic, rule, message);
        self.warnings.extend(finding);
    }

    fn rule_finding(&mut self, topic: &'static str, rule: &Rule, message: impl Display) -> Option<Finding> {
        Some(Finding {
            rule: Some(rule.to_string()),
            ..self.new_finding(topic, format!("the rule {rule}: {message}"))?
        })
    }

    /// For an error that has ended the checks of the server that `variable` names.
    pub fn failure(&mut self, topic: &'static str, variable: &str, error: Error) {
        match error {
            Error::Settings(problem) => self.problem(topic, problem),
            error => self.problem(topic, format!("{error}. Check {variable}, and that the server is up and reachable")),
        }
    }

    fn new_finding(&mut self, topic: &'static str, message: String) -> Option<Finding> {
        self.said.insert(message.clone()).then_some(Finding { topic, message, rule: None })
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
                (rule.tried_keys > 0)
                    .then(|| format!("found a row for {} of {} keys tried", rule.keys_with_row, rule.tried_keys)),
            ];
            let facts: Vec<_> = facts.into_iter().flatten().collect();
            say!("{}{}{}", rule.rule, if facts.is_empty() { "" } else { ": " }, facts.join(", "));
        }
        if self.rules.len() > MOST_RULES {
            say!("and {}; --json lists all", count(self.rules.len() - MOST_RULES, "more rule"));
        }
        let (warnings, problems) = (list("warning", &self.warnings), list("PROBLEM", &self.problems));
        say!("\n{}, {}.", count(problems, "problem"), count(warnings, "warning"));
    }
}

/// Returns how many there are, with those of one kind as one.
fn list(level: &str, findings: &[Finding]) -> usize {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    findings.iter().for_each(|it| by_topic.entry((it.topic, it.rule.is_some())).or_default().push(it));
    if !findings.is_empty() {
        say!();
    }
    let mut total = 0;
    for ((topic, is_of_one_kind), findings) in by_topic {
        if is_of_one_kind && findings.len() > 1 {
            let others = some_of(findings[1..].iter().flat_map(|it| &it.rule), MOST_OF_A_TOPIC);
            say!("{level}: {}. The same goes for {others}", findings[0].message);
            total += 1;
            continue;
        }
        findings.iter().take(MOST_OF_A_TOPIC).for_each(|it| say!("{level}: {}", it.message));
        if findings.len() > MOST_OF_A_TOPIC {
            say!("{level}: and {} more about {topic}; --json lists all", findings.len() - MOST_OF_A_TOPIC);
        }
        total += findings.len();
    }
    total
}
