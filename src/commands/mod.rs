//! The command line. Results go to stdout; progress and logs to stderr.

#[macro_use]
mod output;

mod adopt;
mod audit;
mod caches;
mod census;
mod check;
mod compare;
mod explain;
mod families;
mod keys;
mod migration;
mod proof;
mod row;
mod run;
mod sample;
mod servers;
mod status;
mod sweep;
mod warm;
mod why;

use std::io::Write;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, Parser, Subcommand};

use caches::on_each;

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
    /// Where UNSTALE_REDIS_URL lists several caches, use only this one
    #[arg(long, global = true, value_name = "HOST:PORT/DB")]
    cache: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon (the default)
    Run,
    /// List the key families (such as user:*) in Redis, with the rule or the likely column for each. Needs no rules
    Keys(keys::Options),
    /// Test both servers and every rule, and say how to fix each problem. Changes nothing
    Check {
        /// Print the whole report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show the keys that a row maps to; or with --sql, what a migration would sweep
    Explain(explain::Options),
    /// Show whether a key is cached and fresh, and each change in the binlog that touched it
    Why(why::Options),
    /// Show the role, position, lag and pending work of the daemon at UNSTALE_LISTEN
    Status {
        /// Print the JSON from /status
        #[arg(long)]
        json: bool,
    },
    /// Mark the existing cache as up to date, so that the first start does not delete its keys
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
    /// Print a Lua script for the application to use when it reads the cache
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
    let result = tokio::task::LocalSet::new().block_on(&runtime, execute(command, environment, arguments.cache));
    runtime.shutdown_background();
    result.unwrap_or_else(|error| {
        note!("unstale: {error}");
        ExitCode::from(if matches!(error, Error::Settings(_)) { 2 } else { 1 })
    })
}

async fn execute(command: Command, environment: Environment, cache: Option<String>) -> Result<ExitCode> {
    let (environment, cache) = (&environment, cache.as_deref());
    let settings_without = |optional| logging::start(environment).and_then(|()| Settings::read(environment, optional));
    let caches_without = async |optional| caches::chosen(&settings_without(optional)?, cache).await;
    let all = || caches_without(&[]);
    let is_well = match command {
        Command::Run => {
            let mut settings = settings_without(&[])?;
            if cache.is_some() {
                settings.caches = caches::chosen(&settings, cache).await?.into_iter().map(|it| it.redis).collect();
            }
            run::run(environment, settings).await.map(|()| true)?
        }
        Command::Check { json } => {
            let (settings, problems) = Settings::read_what_works(environment);
            let check = async |it| Ok(check::run(environment, it, problems.clone(), json).await);
            on_each(caches::chosen(&settings, cache).await?, json, check).await?
        }
        Command::Keys(options) => {
            let mut caches = caches_without(&[&variables::RULES]).await?;
            // One rules file serves them all.
            caches.truncate(if options.suggest { 1 } else { usize::MAX });
            on_each(caches, options.json, async |it| keys::run(environment, it, options.clone()).await).await?
        }
        Command::Explain(options) => {
            let caches = caches_without(&[&variables::REDIS_URL]).await?;
            match options.sql.as_deref().map(migration::read).transpose()? {
                Some(sql) => {
                    on_each(caches, options.json, async |it| migration::run(it, &sql, options.json).await).await?
                }
                None => {
                    on_each(caches, options.json, async |it| explain::run(it, options.clone()).await.map(|()| true))
                        .await?
                }
            }
        }
        Command::Why(options) => {
            on_each(all().await?, options.json, async |it| why::run(environment, it, &options).await).await?
        }
        Command::Status { json } => status::run(environment, json).await?,
        Command::Adopt => on_each(all().await?, false, async |it| adopt::run(it).await.map(|()| true)).await?,
        Command::Sweep { tables } => on_each(all().await?, false, async |it| sweep::run(it, &tables).await).await?,
        Command::Warm(options) => on_each(all().await?, false, async |it| warm::run(it, options.clone()).await).await?,
        Command::Audit(options) => {
            on_each(all().await?, options.json, async |it| audit::run(it, options.clone()).await).await?
        }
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
