//! `tidegate database`

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use tidegate::Policy;
use tidegate::words::counted;

use super::output::note;
use crate::access::Access;

/// Move accounts, keys, credits and usage from SQLite to PostgreSQL
#[derive(Debug, Args)]
pub(super) struct Database {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Copy a stopped node's SQLite file into the policy's `database`, which must be empty
    Copy {
        /// The SQLite file, such as tidegate.db
        file: PathBuf,

        /// The policy whose `database` is the PostgreSQL to fill
        #[arg(short, long, value_name = "FILE")]
        config: PathBuf,
    },
}

impl Database {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let Action::Copy { file, config } = self.action;
        let wanted = Access::database_for(&Policy::from_file(&config)?)?;
        let Some(database @ tidegate_ledger::Database::Postgres(_)) = wanted else {
            bail!("{} names no PostgreSQL to copy into; set `database: postgres://...`", config.display());
        };
        let rows = database.copy_from(&file).with_context(|| format!("cannot copy {}", file.display()))?;
        note(&format!("copied {}; the nodes can start now", counted(rows as usize, "row")));
        Ok(())
    }
}
