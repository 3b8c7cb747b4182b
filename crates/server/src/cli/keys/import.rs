//! `tidegate keys import`

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use http::Method;
use serde::Serialize;
use serde_json::json;
use tidegate::words::counted;

use super::expiry::DateOrder;
use super::sheet::{self, Row};
use crate::cli::admin_client::{AdminClient, Node, STRANGER};
use crate::cli::output::note;
use crate::cli::report::Format;

const TIME_TO_IMPORT: Duration = Duration::from_mins(30);
const LARGEST_SHEET: u64 = 256 << 20;

/// Add keys that exist elsewhere, all of them or none. Only their digests leave this machine
///
/// The file is CSV with the columns `account` and `key` or `digest`, and optionally `plan`, `name`, `expires` and
/// `scopes`. Accounts that do not exist are made.
#[derive(Debug, Args)]
pub(super) struct Import {
    /// The CSV file, or - for standard input
    file: PathBuf,

    /// Columns to leave out
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    ignore: Vec<String>,

    /// The order of dates such as 04/03/2030
    #[arg(long, value_name = "ORDER")]
    date_order: Option<DateOrder>,

    /// Show how the file is read, and send nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Body<'a> {
    accounts: Vec<Account<'a>>,
    keys: &'a [Row],
}

#[derive(Serialize)]
struct Account<'a> {
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<&'a str>,
}

impl Import {
    pub(super) fn run(&self, client: &AdminClient, format: Format) -> anyhow::Result<()> {
        let in_file = || format!("cannot import {}", self.file.display());
        let rows = sheet::read(&self.bytes().with_context(in_file)?, &self.ignore, self.date_order)
            .with_context(in_file)?;
        let body = Body { accounts: accounts(&rows).with_context(in_file)?, keys: &rows };
        if self.dry_run {
            let shown = rows.iter().map(|row| {
                let mut shown = json!(row);
                shown["plan"] = json!(row.plan);
                shown
            });
            return format.all("keys", shown, &["account", "plan", "name", "scopes", "expires", "digest"]);
        }
        let summary =
            format!("{} of {}", counted(rows.len(), "key"), counted(body.accounts.len(), "account"));
        let answer = client.with(async |node: &Node| {
            let mut node = node.clone();
            node.patience = TIME_TO_IMPORT;
            node.tell(Method::POST, "/v1/keys/import", body).await.map_err(|error| by_line(error, &rows))
        })?;
        let ids = answer["ids"].as_array().context(STRANGER)?;
        note(&format!("imported {summary}"));
        let shown =
            rows.iter().zip(ids).map(|(row, id)| json!({"line": row.line, "account": row.account, "id": id}));
        format.all("keys", shown, &["line", "account", "id"])
    }

    fn bytes(&self) -> anyhow::Result<Vec<u8>> {
        let source: Box<dyn Read> = if self.file.as_os_str() == "-" {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&self.file)?)
        };
        let mut bytes = Vec::new();
        let length = source.take(LARGEST_SHEET + 1).read_to_end(&mut bytes)? as u64;
        ensure!(length <= LARGEST_SHEET, "it is larger than {} MiB; import it in parts", LARGEST_SHEET >> 20);
        Ok(bytes)
    }
}

fn accounts(rows: &[Row]) -> anyhow::Result<Vec<Account<'_>>> {
    let mut deciding = BTreeMap::new();
    for row in rows {
        let first: &mut &Row = deciding.entry(&*row.account).or_insert(row);
        if first.plan.is_none() {
            *first = row;
        }
        let agrees = row.plan.is_none() || row.plan == first.plan;
        ensure!(agrees, "lines {} and {} give one account different plans", first.line, row.line);
    }
    Ok(deciding.into_iter().map(|(id, row)| Account { id, plan: row.plan.as_deref() }).collect())
}

/// The admin API names a key by its place in the import, as `key 3`.
fn by_line(error: anyhow::Error, rows: &[Row]) -> anyhow::Error {
    let message = error.to_string();
    if !message.contains(" key ") {
        return error;
    }
    let on_line = |rest: &str| {
        let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let row = rows.get(digits.parse::<usize>().ok()?.checked_sub(1)?)?;
        Some(format!(" the key on line {}{rest}", row.line))
    };
    let mut parts = message.split(" key ");
    let start = parts.next().unwrap_or_default().to_owned();
    anyhow!(parts.fold(start, |text, rest| text + &on_line(rest).unwrap_or_else(|| format!(" key {rest}"))))
}
