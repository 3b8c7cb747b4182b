//! `tidegate keys`

mod expiry;
#[cfg(test)]
mod fuzz;
mod import;
mod sheet;

use std::io::{self, IsTerminal, Read};

use anyhow::{Context, anyhow};
use clap::{Args, Subcommand};
use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use tidegate::words::printable;

use super::admin_client::{AdminClient, STRANGER, path};
use super::output::{note, print};
use super::report::Format;
use crate::admin::{digest_of, new_token};

const COLUMNS: &[&str] = &["id", "account", "name", "status", "scopes", "expires", "created"];
/// Far more than a header can carry.
const LONGEST_KEY: u64 = 1 << 20;

/// Issue, rotate, revoke and import API keys
#[derive(Debug, Args)]
pub(super) struct Keys {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    client: AdminClient,

    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Issue a key and print it. It cannot be shown again
    Create {
        account: String,
        #[command(flatten)]
        options: Options,
    },
    /// List an account's keys, revoked ones too
    List {
        account: String,
    },
    /// Revoke a key for good
    Revoke {
        id: String,
    },
    /// Issue a key in place of another, and print it
    Rotate {
        id: String,
        /// How long the old key goes on working, such as 1h or 0s [default: 24h]
        #[arg(long, value_name = "DURATION")]
        overlap: Option<String>,
    },
    Import(import::Import),
    /// Read a key from standard input, and print its digest for the policy file
    Digest,
    /// Make a key and its digest for the policy file, with no gateway running
    Generate,
}

#[derive(Debug, Args, Serialize)]
struct Options {
    /// A name for people to read
    #[arg(long)]
    name: Option<String>,

    /// A date, or a time with its offset such as 2030-01-01T12:00:00Z
    #[arg(long, value_name = "TIME")]
    expires: Option<String>,

    /// Narrow the key to these of its plan's scopes
    #[arg(long, visible_alias = "scope", value_name = "A,B", value_delimiter = ',')]
    scopes: Option<Vec<String>>,
}

impl Keys {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let Self { action, client, format } = self;
        let issue = |target: String, body: Value| {
            show_issued(&client.with(async |node| node.tell(Method::POST, &target, body).await)?, format)
        };
        match action {
            Action::Create { account, options } => {
                issue(path("accounts", &account, "/keys")?, json!(options))
            }
            Action::Rotate { id, overlap } => {
                issue(path("keys", &id, "/rotate")?, json!({"overlap": overlap}))
            }
            Action::List { account } => client.with(async |node| {
                format
                    .pages("keys", node.rows(&path("accounts", &account, "/keys")?, "keys", &[]), COLUMNS)
                    .await
            }),
            Action::Revoke { id } => client.with(async |node| {
                format.one(&node.ask(Method::DELETE, &path("keys", &id, "")?).await?, COLUMNS)
            }),
            Action::Import(import) => import.run(&client, format),
            Action::Digest => {
                let digest = digest(&read_key()?)?;
                if format.is_table() {
                    print(&[digest])
                } else {
                    format.one(&json!({"digest": digest}), &["digest"])
                }
            }
            Action::Generate => {
                let key = format!("tg_{}{}", new_token()?, &new_token()?[..16]);
                let digest = digest(&key)?;
                match format.is_table() {
                    true => print(&[format!("key: {key}"), format!("digest: {digest}")]),
                    false => format.one(&json!({"key": key, "digest": digest}), &["key", "digest"]),
                }
            }
        }
    }
}

/// The key stands alone on standard output, for `KEY=$(tidegate keys create ...)`.
fn show_issued(issued: &Value, format: Format) -> anyhow::Result<()> {
    if !format.is_table() {
        return format.one(issued, &["id", "account", "key"]);
    }
    let text = |name| issued[name].as_str().map(printable).context(STRANGER);
    note(&format!("issued {} to {}; the key is shown only now", text("id")?, text("account")?));
    print(&[text("key")?])
}

fn digest(key: &str) -> anyhow::Result<String> {
    digest_of(key).map(|digest| digest.to_string()).map_err(|mend| anyhow!(mend))
}

fn read_key() -> anyhow::Result<String> {
    let (input, mut bytes) = (io::stdin(), Vec::new());
    if input.is_terminal() {
        note("paste the key, and press Enter");
        bytes = input.lines().next().transpose()?.unwrap_or_default().into_bytes();
    } else {
        input.take(LONGEST_KEY).read_to_end(&mut bytes).context("cannot read standard input")?;
    }
    anyhow::ensure!((bytes.len() as u64) < LONGEST_KEY, "this is too long to be a key");
    Ok(encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned())
}
