//! `tidegate accounts`

use clap::{Args, Subcommand, value_parser};
use http::Method;
use serde::Serialize;
use serde_json::json;
use tidegate::words::printable;

use super::admin_client::{AdminClient, Node, path};
use super::output::note;
use super::report::Format;

const COLUMNS: &[&str] = &["id", "name", "plan", "billing_day", "disabled", "source"];

/// Make, change and list the accounts of a running gateway
#[derive(Debug, Args)]
pub(super) struct Accounts {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    client: AdminClient,

    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Make an account, or change what is given of one
    #[command(visible_alias = "create")]
    Set {
        account: String,
        #[command(flatten)]
        change: Change,
    },
    /// Show one account
    Show { account: String },
    /// List accounts in order of id
    List {
        /// Only those whose id begins so
        #[arg(long)]
        prefix: Option<String>,
    },
    /// Show what an account has left of each quota
    Quotas { account: String },
    /// Refuse an account's keys and tokens until it is enabled
    Disable { account: String },
    /// Accept a disabled account again
    Enable { account: String },
    /// Delete an account and revoke its keys. Its usage and credits stay
    Delete { account: String },
}

#[derive(Debug, Args, Serialize)]
struct Change {
    /// One of the policy's plans. An empty one clears it
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<String>,

    /// A name for people to read
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,

    /// The day of the month on which its monthly quotas renew
    #[arg(long, value_name = "DAY", value_parser = value_parser!(u8).range(1..=31))]
    billing_day: Option<u8>,

    /// Change the billing day though the running period has usage. A new one begins, with a whole allowance
    #[arg(long, requires = "billing_day")]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    new_period: bool,
}

impl Accounts {
    pub(super) fn run(self) -> anyhow::Result<()> {
        self.client.with(async |node| self.action.run(node, self.format).await)
    }
}

impl Action {
    async fn run(&self, node: &Node, format: Format) -> anyhow::Result<()> {
        let at = |account| path("accounts", account, "");
        let shown = match self {
            Self::Set { account, change } => node.tell(Method::PUT, &at(account)?, change).await?,
            Self::Show { account } => node.get(&at(account)?).await?,
            Self::Disable { account } | Self::Enable { account } => {
                // A misspelt id must fail, and not make a new account.
                node.get(&at(account)?).await?;
                let change = json!({"disabled": matches!(self, Self::Disable { .. })});
                node.tell(Method::PUT, &at(account)?, change).await?
            }
            Self::List { prefix } => {
                let rows = node.rows("/v1/accounts", "accounts", &[("prefix", prefix.as_deref())]);
                return format.pages("accounts", rows, COLUMNS).await;
            }
            Self::Quotas { account } => {
                let columns = ["quota", "included", "used", "credits", "remaining", "then", "period_end"];
                return format.member(&node.get(&(at(account)? + "/quotas")).await?, "quotas", &columns);
            }
            Self::Delete { account } => {
                node.send(Method::DELETE, &at(account)?, None).await?;
                note(&format!("deleted {}, and revoked its keys", printable(account)));
                return Ok(());
            }
        };
        format.one(&shown, COLUMNS)
    }
}
