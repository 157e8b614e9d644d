//! `unstale why`: whether a key is right, and what has touched it. The binlog is the history, so nothing is stored.

mod history;
mod subject;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::audit;
use super::output::{count, say_json};
use crate::cache::{ColonSet, topology};
use crate::config::{self, Environment, Settings};
use crate::engine::Resume;
use crate::error::Result;
use crate::jobs::startup::{self, Tables};
use crate::model::printable;
use crate::mysql::Connection;
use crate::rules::Rule;
use history::History;
use subject::Subject;

#[derive(clap::Args)]
pub struct Options {
    /// The key, as Redis has it
    key: OsString,
    /// How far back to read the binlog
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = span)]
    since: Duration,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

fn span(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(&text.to_lowercase()).or(Err("say how far back to look, such as 30m, 6h or 2d"))
}

#[derive(Default, Serialize)]
struct Report {
    key: String,
    /// Those that the key fits.
    rules: Vec<String>,
    state: Option<String>,
    checkpoint: Option<String>,
    #[serde(flatten)]
    history: History,
    notes: Vec<String>,
}

/// Whether a rule fits the key.
pub async fn run(environment: &Environment, settings: Settings, options: &Options) -> Result<bool> {
    let key = options.key.as_encoded_bytes();
    let (mut mysql, cache) =
        tokio::try_join!(Connection::open(&settings.mysql), topology::connect(&settings.redis, false))?;
    let colons = ColonSet::new(&settings.name).load(&cache).await?;
    let mut read = async |settings: &Settings| -> Result<_> {
        let (mut tables, resume) =
            (Tables::read(settings, &mut mysql).await?, startup::read_checkpoint(settings, &cache).await?);
        resume.add_shapes_to(&mut tables.shapes);
        Ok((Subject::new(key, &settings.rules, &tables.shapes, &colons), tables.schema, resume))
    };
    let fitting = settings.rules.fingerprints(read(&settings).await?.0.rules());
    let mut report = Report { key: printable(key), ..Report::default() };
    if fitting.is_empty() {
        report
            .notes
            .push("No rule fits this key, so nothing deletes it. `unstale keys --suggest` may find one.".into());
        let listed = "If a set of a \"members\" rule lists it, ask about that set.";
        report.notes.extend(settings.rules.iter().any(Rule::lists_keys).then(|| listed.into()));
    } else {
        // The rows of all other tables are then passed over unread.
        let rules = config::rules(environment, settings.mysql.database.as_deref())?;
        let narrow =
            Settings { rules: Arc::new(rules.only(|rule| fitting.contains(&rule.fingerprint))), ..settings.clone() };
        let (subject, schema, resume) = read(&narrow).await?;
        let history = History::read(&narrow, &mut mysql, schema, &subject, options.since);
        let (state, history) = tokio::try_join!(audit::state_of(settings.clone(), &options.key), history)?;
        report =
            Report { state: Some(state), history, rules: narrow.rules.iter().map(Rule::to_string).collect(), ..report };
        report.add_checkpoint(&resume);
        report.notes.extend(report.history.altered.iter().map(|table| {
            format!(
                "{table} had other columns earlier. Those rows were read as if the key's columns had not moved; if \
                 they did, the changes before the ALTER are wrong or missing."
            )
        }));
        if settings.protect.matches(key) {
            report.notes.push("UNSTALE_PROTECT covers this key, so the daemon never deletes it.".into());
        }
    }
    mysql.close().await;
    if options.json {
        say_json(&report)
    } else {
        report.show()
    }
    Ok(!fitting.is_empty())
}

impl Report {
    fn add_checkpoint(&mut self, resume: &Resume) {
        let checkpoint = resume.from.as_ref().map(|position| &position.point);
        self.checkpoint = checkpoint.map(ToString::to_string);
        for change in &mut self.history.changes {
            let order = checkpoint.and_then(|it| it.partial_cmp(&change.point));
            change.handled = order.map(|order| order.is_ge() && resume.new.is_empty());
        }
        if !resume.new.is_empty() {
            self.notes.push("No daemon has run with this rule on this cache. Check its rules and UNSTALE_NAME.".into());
        } else if !resume.owed.is_empty() || !resume.rising.is_empty() {
            self.notes.push("The daemon has yet to finish a sweep of this rule. See `unstale status`.".into());
        } else if self.history.changes.iter().any(|change| change.handled == Some(false)) {
            let note = "The checkpoint normally trails the deletes by a few seconds. For an older change, the daemon is \
                        down or behind: run `unstale status`.";
            self.notes.push(note.into());
        } else if self.state.as_ref().is_some_and(|state| state.starts_with(audit::STALE)) {
            let note = "No logged change is pending. Suspect a write that is not in the binlog, a lagging replica or a \
                        slow reader. `unstale audit --key KEY --fix` deletes the key.";
            self.notes.push(note.into());
        }
    }

    fn show(&self) {
        say!("key         {}", self.key);
        self.rules.iter().for_each(|rule| say!("rule        {rule}"));
        if let Some(state) = &self.state {
            say!("now         {state}");
            say!("checkpoint  {}", self.checkpoint.as_deref().unwrap_or("none"));
            let History { since, reaches_back, changes, left_out, .. } = &self.history;
            let limit = if *reaches_back { "" } else { ", where MySQL's oldest binlog begins" };
            say!("\n{} since {since}{limit}", count(changes.len() + left_out, "change"));
            for change in changes {
                let handled = match change.handled {
                    Some(true) => "; the daemon is past it",
                    Some(false) => "; the checkpoint is NOT past it yet",
                    None => "",
                };
                say!(
                    "{}  {}  {} on {}: {}{handled}",
                    change.time,
                    change.position,
                    change.operation,
                    change.table,
                    change.effect
                );
            }
            if *left_out > 0 {
                say!("{} not shown. Narrow it with --since.", count(*left_out, "earlier change"));
            }
        }
        self.notes.iter().for_each(|note| say!("\n{note}"));
    }
}
