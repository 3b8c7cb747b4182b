//! The command line.

mod accounts;
mod admin_client;
mod cache;
mod check;
mod completions;
mod counters;
mod credits;
mod database;
mod demo;
mod docs;
mod explain;
mod keys;
mod output;
mod report;
mod schema;
mod serve;
mod usage;
mod words;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing::Level;

use crate::observe::Diagnostics;

/// API throttling: a gateway that keeps every client within its limits.
#[derive(Debug, Parser)]
#[command(name = "tidegate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// The least severe lines to log: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "TIDEGATE_LOG",
        default_value = "info",
        value_name = "LEVEL",
        display_order = 100
    )]
    log: Level,
}

#[derive(Debug, Subcommand)]
enum Command {
    Demo(demo::Demo),
    Serve(serve::Serve),
    Check(check::Check),
    Explain(explain::Explain),
    Replay(tidegate_replay::Replay),
    Simulate(tidegate_replay::Simulate),
    Docs(docs::Docs),
    Accounts(accounts::Accounts),
    Keys(keys::Keys),
    Credits(credits::Credits),
    Usage(usage::Usage),
    Database(database::Database),
    Counters(counters::Counters),
    Cache(cache::Cache),
    Schema(schema::Schema),
    Completions(completions::Completions),
}

/// A mistake on the command line that only shows after it has been parsed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUsage(String);

/// A tool may wait for the reader of its log. A server may not.
fn as_server(run: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    Diagnostics::detach()?;
    let outcome = run();
    Diagnostics::finish();
    outcome
}

pub(crate) fn run() -> ExitCode {
    let cli = Cli::parse();
    // A closed standard error must lose log lines, not panic the thread that writes them.
    let logger = tracing_subscriber::fmt().log_internal_errors(false);
    logger.with_writer(|| Diagnostics).with_target(false).with_max_level(cli.log).init();
    let outcome = match cli.command {
        Command::Demo(demo) => as_server(|| demo.run()),
        Command::Serve(serve) => as_server(|| serve.run()),
        Command::Check(check) => check.run(),
        Command::Explain(explain) => explain.run(),
        Command::Replay(replay) => replay.run(),
        Command::Simulate(simulate) => simulate.run(),
        Command::Docs(docs) => docs.run(),
        Command::Counters(counters) => counters.run(),
        Command::Accounts(accounts) => accounts.run(),
        Command::Keys(keys) => keys.run(),
        Command::Credits(credits) => credits.run(),
        Command::Usage(usage) => usage.run(),
        Command::Database(database) => database.run(),
        Command::Cache(cache) => cache.run(),
        Command::Schema(schema) => schema.run(),
        Command::Completions(completions) => completions.run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            ExitCode::from(if error.is::<WrongUsage>() { 2 } else { 1 })
        }
    }
}
