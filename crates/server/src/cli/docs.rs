//! `tidegate docs`

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};
use tidegate::Policy;

use super::{WrongUsage, output};
use crate::publish::Page;

/// Write the page that tells API consumers their limits
#[derive(Debug, Args)]
pub(super) struct Docs {
    /// The policy file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// The default is markdown for a file that ends in .md, and otherwise html
    #[arg(short, long, ignore_case = true)]
    format: Option<Format>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
}

impl Docs {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let page = Page::of(&Policy::from_file_without_secrets(&self.config)?);
        let extension = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        let text = match self.format.or_else(|| Format::from_str(extension?, true).ok()) {
            Some(Format::Markdown) => page.markdown(),
            Some(Format::Html) | None => page.html()?,
        };
        let Some(path) = self.output else { return output::written(io::stdout().write_all(text.as_bytes())) };
        if path.canonicalize().is_ok_and(|path| self.config.canonicalize().is_ok_and(|policy| policy == path))
        {
            return Err(WrongUsage("--output names the policy itself; choose another file".to_owned()).into());
        }
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    }
}
