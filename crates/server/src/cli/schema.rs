//! `tidegate schema`

use clap::Args;
use tidegate::policy::file::PolicyFile;

use super::output::print;

/// Print the policy file's JSON Schema, for editors
#[derive(Debug, Args)]
pub(super) struct Schema {}

impl Schema {
    pub(super) fn run(self) -> anyhow::Result<()> {
        print(&[format!("{:#}", PolicyFile::schema())])
    }
}
