//! Logs, on stderr. Stdout is for a command's results and a dry run's keys.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{Environment, variables};
use crate::error::Result;

pub fn start(environment: &Environment) -> Result<()> {
    subscriber(environment)?.init();
    environment.unknown_name_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(())
}

pub fn subscriber(environment: &Environment) -> Result<impl SubscriberInitExt> {
    let filter = environment.parse(&variables::LOG, |text| {
        // A bare word is a filter for a module of that name, so a misspelt level would silence everything.
        let is_sound = |directive: &str| {
            directive.contains('=') || directive.starts_with("unstale") || directive.parse::<LevelFilter>().is_ok()
        };
        let directives: Vec<_> = text.split(',').map(str::trim).collect();
        let filter = EnvFilter::try_new(directives.join(",")).ok().filter(|_| directives.iter().all(|it| is_sound(it)));
        filter.ok_or(format!("\"{text}\" is not a valid log level. Use error, warn, info or debug"))
    })?;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = environment.parse(&variables::LOG_FORMAT, |text| match text.to_lowercase().as_str() {
        "text" => Ok(lines.with_ansi(std::io::stderr().is_terminal()).boxed()),
        "json" => Ok(lines.json().flatten_event(true).boxed()),
        _ => Err(format!("\"{text}\" is not a valid log format. Use text or json")),
    })?;
    // What libraries trace may hold commands and packets, and so passwords and row values.
    let ours = filter_fn(|event| event.target().starts_with("unstale"));
    Ok(tracing_subscriber::registry().with(lines.with_filter(filter).with_filter(ours)))
}
