//! The command line. Results go to stdout; progress and logs to stderr.

#[macro_use]
mod output;

mod adopt;
mod audit;
mod census;
mod check;
mod compare;
mod explain;
mod families;
mod keys;
mod proof;
mod row;
mod run;
mod sample;
mod servers;
mod status;
mod sweep;
mod warm;

use std::io::Write;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, Parser, Subcommand};

use crate::cache::scripts;
use crate::config::{Environment, Settings, variables};
use crate::error::{Error, Result};
use crate::observe::logging;

/// Tails a MySQL binlog and deletes from Redis every key that a changed row makes stale.
#[derive(Parser)]
#[command(version, after_help = settings_help())]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the keys that would be deleted, and write nothing to Redis
    #[arg(long, global = true)]
    dry_run: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon (the default)
    Run,
    /// List the families of keys in Redis, and the rule or the column behind each. Needs no rules
    Keys(keys::Options),
    /// Test both servers and every rule, and say how to mend each problem. Changes nothing
    Check {
        /// Print the whole report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the keys that a row maps to, and whether each is cached now
    Explain(explain::Options),
    /// Show the role, position, lag and pending work of the daemon at UNSTALE_LISTEN
    Status {
        /// Print what /status answers
        #[arg(long)]
        json: bool,
    },
    /// Declare the cache right as it is, so that the first start need not sweep it
    Adopt,
    /// Delete now every key that fits the rules
    Sweep {
        /// Only the rules on these tables
        #[arg(value_name = "TABLE")]
        tables: Vec<String>,
    },
    /// Cache the rows that the rules' "warm" queries list
    Warm(warm::Options),
    /// Compare a sample of the cached keys with MySQL, and list those that stay stale
    Audit(audit::Options),
    /// Print a Lua script for the application's readers
    Lua {
        #[arg(value_parser = PossibleValuesParser::new(scripts::FOR_READERS.map(|(name, _)| name)))]
        name: String,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

fn settings_help() -> String {
    let entry = |variable: &variables::Variable| {
        let default = variable.default.map(|default| format!(" [default: {default}]")).unwrap_or_default();
        format!("  {}{default}\n          {}\n", variable.name, variable.meaning.replace('`', ""))
    };
    let entries: String = variables::ALL.iter().map(entry).collect();
    format!(
        "Settings (environment variables; each also has a _FILE form that names a file holding the value):\n{entries}"
    )
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let mut environment = Environment::of_process();
    if arguments.dry_run {
        environment.set(&variables::DRY_RUN, "true");
    }
    let command = arguments.command.unwrap_or(Command::Run);
    // A task that has panicked must not leave a process that looks alive.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("the system can poll sockets");
    let result = tokio::task::LocalSet::new().block_on(&runtime, execute(command, environment));
    runtime.shutdown_background();
    result.unwrap_or_else(|error| {
        note!("unstale: {error}");
        ExitCode::from(if matches!(error, Error::Settings(_)) { 2 } else { 1 })
    })
}

async fn execute(command: Command, environment: Environment) -> Result<ExitCode> {
    let settings_without =
        |optional| logging::start(&environment).and_then(|()| Settings::read(&environment, optional));
    let settings = || settings_without(&[]);
    let is_well = match command {
        Command::Run => run::run(settings()?).await.map(|()| true)?,
        Command::Check { json } => check::run(&environment, json).await,
        Command::Keys(options) => keys::run(&environment, settings_without(&[&variables::RULES])?, options).await?,
        Command::Explain(options) => {
            explain::run(settings_without(&[&variables::REDIS_URL])?, options).await.map(|()| true)?
        }
        Command::Status { json } => status::run(&environment, json).await?,
        Command::Adopt => adopt::run(settings()?).await.map(|()| true)?,
        Command::Sweep { tables } => sweep::run(settings()?, &tables).await?,
        Command::Warm(options) => warm::run(settings()?, options).await?,
        Command::Audit(options) => audit::run(settings()?, options).await?,
        Command::Lua { name } => {
            let script = scripts::FOR_READERS.iter().find(|(known, _)| *known == name);
            write_whole(script.map_or(&[], |(_, lua)| lua.as_bytes()))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "unstale", &mut script);
            write_whole(&script)
        }
    };
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Whether it went well. A reader that has seen enough is no failure; a full disk is.
fn write_whole(script: &[u8]) -> bool {
    let failure = std::io::stdout().write_all(script).err().filter(|it| it.kind() != std::io::ErrorKind::BrokenPipe);
    failure.inspect(|error| note!("unstale: cannot write: {error}")).is_none()
}
