//! Writing results.

use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use tidegate::words::printable_keeping;

const LAYOUT: &[char] = &['\n', '\t'];

pub(super) fn print(lines: &[String]) -> anyhow::Result<()> {
    written(writeln!(io::stdout().lock(), "{}", printable_keeping(&lines.join("\n"), LAYOUT)))
}

/// A reader that has gone, such as `head`, is no failure.
pub(super) fn written(outcome: io::Result<()>) -> anyhow::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Progress and warnings, which are not worth failing for.
pub(super) fn note(line: &str) {
    writeln!(io::stderr(), "{}", printable_keeping(line, LAYOUT)).ok();
}
