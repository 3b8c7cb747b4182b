//! `tidegate credits`

use clap::{Args, Subcommand, value_parser};
use http::Method;
use serde_json::json;

use super::admin_client::{AdminClient, path};
use super::output::note;
use super::report::Format;

/// Add prepaid units to an account, and show its balances
#[derive(Debug, Args)]
pub(super) struct Credits {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    client: AdminClient,

    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Add credits, once for each idempotency key
    Add {
        account: String,
        quota: String,
        #[arg(value_parser = value_parser!(u64).range(1..))]
        amount: u64,
        /// Names the purchase, such as an order's number, so that it is safe to run this again
        #[arg(long, value_name = "TEXT")]
        idempotency_key: String,
    },
    /// Show an account's balances
    Show { account: String },
    /// List an account's purchases, the oldest first
    History { account: String },
}

impl Credits {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let (format, at) = (self.format, |account| path("accounts", account, "/credits"));
        self.client.with(async |node| match &self.action {
            Action::Add { account, quota, amount, idempotency_key } => {
                let purchase = json!({"quota": quota, "amount": amount, "idempotency_key": idempotency_key});
                let answer = node.tell(Method::POST, &at(account)?, purchase).await?;
                if answer["repeated"] == true {
                    note("this purchase was already recorded, so nothing was added");
                }
                let summary = json!({"quota": quota, "amount": amount, "balance": answer["balance"]});
                format.one(if format.json { &answer } else { &summary }, &["quota", "amount", "balance"])
            }
            Action::Show { account } => {
                format.member(&node.get(&at(account)?).await?, "balances", &["quota", "balance"])
            }
            Action::History { account } => {
                let rows = node.rows(&(at(account)? + "/history"), "credits", &[]);
                format.pages("credits", rows, &["created", "quota", "amount", "idempotency_key"]).await
            }
        })
    }
}
