//! Lists as a table, JSON or CSV. Nothing is printed until all of it has arrived.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use anyhow::Context;
use clap::Args;
use serde::Serialize;
use serde_json::Value;
use tempfile::SpooledTempFile;
use tidegate::words::printable;
use unicode_width::UnicodeWidthStr;

use super::admin_client::{Rows, STRANGER};
use super::output::{print, written};
use crate::admin::csv_line;

/// A longer report waits in a temporary file.
const IN_MEMORY: usize = 4 << 20;
const NO_ROOM: &str = "cannot keep the report in a temporary file";
const FIGURES: [&str; 8] =
    ["included", "credits", "billed", "amount", "balance", "used", "remaining", "line"];

#[derive(Clone, Copy, Debug, Args)]
pub(super) struct Format {
    /// Print JSON, as the admin API gives it
    #[arg(long, global = true)]
    pub(super) json: bool,

    /// Print CSV
    #[arg(long, global = true, conflicts_with = "json")]
    pub(super) csv: bool,
}

impl Format {
    pub(super) fn is_table(self) -> bool {
        !(self.json || self.csv)
    }

    /// Prints one object.
    pub(super) fn one(self, object: &Value, columns: &[&str]) -> anyhow::Result<()> {
        if self.json { print(&[object.to_string()]) } else { self.all("", [object], columns) }
    }

    /// Prints the list called `name` in an answer.
    pub(super) fn member(self, answer: &Value, name: &str, columns: &[&str]) -> anyhow::Result<()> {
        self.all(name, answer[name].as_array().context(STRANGER)?, columns)
    }

    pub(super) fn all(
        self,
        name: &str,
        objects: impl IntoIterator<Item = impl std::borrow::Borrow<Value>>,
        columns: &[&str],
    ) -> anyhow::Result<()> {
        let mut report = Report::new(self, name, columns)?;
        objects.into_iter().try_for_each(|object| report.add_object(object.borrow(), columns))?;
        report.print()
    }

    pub(super) async fn pages(
        self,
        name: &str,
        mut rows: Rows<Value>,
        columns: &[&str],
    ) -> anyhow::Result<()> {
        let mut report = Report::new(self, name, columns)?;
        while let Some(object) = rows.next().await? {
            report.add_object(&object, columns)?;
        }
        report.print()
    }
}

pub(super) struct Report {
    format: Format,
    spool: BufWriter<SpooledTempFile>,
    /// Each one's width, and whether it holds figures.
    columns: Vec<(usize, bool)>,
    separator: &'static str,
}

impl Report {
    pub(super) fn new(format: Format, name: &str, heading: &[impl AsRef<str>]) -> anyhow::Result<Self> {
        let heading = heading.iter().map(AsRef::as_ref);
        let columns = heading.clone().map(|name| (0, FIGURES.contains(&name))).collect();
        let spool = BufWriter::new(SpooledTempFile::new(IN_MEMORY));
        let mut report = Self { format, spool, columns, separator: "" };
        match format {
            Format { json: true, .. } => write!(report.spool, "{{\"{name}\":[")?,
            Format { csv: true, .. } => report.add_cells(heading.map(str::to_owned).collect())?,
            _ => report.add_cells(heading.map(|name| name.to_uppercase().replace('_', " ")).collect())?,
        }
        Ok(report)
    }

    pub(super) fn add(
        &mut self,
        row: &impl Serialize,
        cells: impl FnOnce() -> Vec<String>,
    ) -> anyhow::Result<()> {
        if !self.format.json {
            return self.add_cells(cells());
        }
        let separator = std::mem::replace(&mut self.separator, ",");
        write!(self.spool, "{separator}{}", printable(&serde_json::to_string(row)?)).context(NO_ROOM)
    }

    fn add_object(&mut self, object: &Value, columns: &[&str]) -> anyhow::Result<()> {
        self.add(object, || columns.iter().map(|name| cell(&object[name])).collect())
    }

    fn add_cells(&mut self, cells: Vec<String>) -> anyhow::Result<()> {
        let cells: Vec<_> = cells.iter().map(|cell| printable(cell)).collect();
        for ((width, _), cell) in self.columns.iter_mut().zip(&cells) {
            *width = cell.width().max(*width);
        }
        let line = if self.format.csv { csv_line(cells) } else { cells.join("\t") + "\n" };
        self.spool.write_all(line.as_bytes()).context(NO_ROOM)
    }

    pub(super) fn print(mut self) -> anyhow::Result<()> {
        if self.format.json {
            self.spool.write_all(b"]}\n").context(NO_ROOM)?;
        }
        self.spool.rewind().context(NO_ROOM)?;
        let (mut spool, mut out) =
            (BufReader::new(self.spool.get_mut()), BufWriter::new(io::stdout().lock()));
        let copied = match self.format.is_table() {
            true => spool.lines().try_for_each(|line| writeln!(out, "{}", aligned(&line?, &self.columns))),
            false => io::copy(&mut spool, &mut out).map(drop),
        };
        written(copied.and_then(|()| out.flush()))
    }
}

fn aligned(line: &str, columns: &[(usize, bool)]) -> String {
    let padded = line.split('\t').zip(columns).map(|(cell, (width, is_figure))| {
        let cell = if cell.is_empty() { "-" } else { cell };
        let padding = " ".repeat(width.saturating_sub(cell.width()));
        if *is_figure { padding + cell } else { cell.to_owned() + &padding }
    });
    padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(values) if values.is_empty() => "(none)".to_owned(),
        Value::Array(values) => values.iter().map(cell).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}
