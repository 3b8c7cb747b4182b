//! `tidegate counters`

use std::time::Duration;

use anyhow::Context;
use clap::{ArgGroup, Args, Subcommand};
use http::Method;
use tidegate::Attribute;
use tidegate::policy::file::Scalar;
use tidegate::words::{duration, number};

use super::WrongUsage;
use super::admin_client::{AdminClient, STRANGER};
use super::output::print;
use crate::admin::{Counter, CounterList};

/// Read, reset or block one client's counters on a running gateway
#[derive(Debug, Args)]
pub(super) struct Counters {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    client: AdminClient,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Show what a client has left
    Show(Selection),
    /// Forget what a client has used, and lift its blocks
    Reset(Selection),
    /// Refuse a client for a time
    Block {
        #[command(flatten)]
        selection: Selection,

        /// For how long, such as 10m
        #[arg(long = "for", value_name = "DURATION", value_parser = Duration::parse)]
        length: Duration,
    },
    /// Lift a client's blocks, and keep what it has used
    Unblock(Selection),
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("counter").required(true).multiple(true))]
struct Selection {
    /// What names the client, such as ip=203.0.113.7 or header:x-api-key=abc
    #[arg(value_name = "ATTRIBUTE=VALUE", group = "counter")]
    values: Vec<String>,

    /// Only this limit. A global limit is reached only this way
    #[arg(long, value_name = "NAME", group = "counter")]
    limit: Option<String>,

    /// Print the admin API's answer
    #[arg(long)]
    json: bool,
}

impl Counters {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let (method, start, selection) = match self.action {
            Action::Show(selection) => (Method::GET, "?".to_owned(), selection),
            Action::Reset(selection) => (Method::DELETE, "?".to_owned(), selection),
            Action::Block { selection, length } => {
                (Method::PUT, format!("/block?for={}ms&", length.as_millis()), selection)
            }
            Action::Unblock(selection) => (Method::DELETE, "/block?".to_owned(), selection),
        };
        let body = self.client.call(method, &format!("/v1/counters{start}{}", selection.query()?))?;
        let list: CounterList = serde_json::from_slice(&body).context(STRANGER)?;
        print(&if selection.json { vec![serde_json::to_string(&list)?] } else { table(&list.counters) })
    }
}

impl Selection {
    fn query(&self) -> Result<String, WrongUsage> {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for pair in &self.values {
            let wrong = || WrongUsage("name a client as ATTRIBUTE=VALUE, such as ip=203.0.113.7".to_owned());
            let (attribute, value) = pair.split_once('=').ok_or_else(wrong)?;
            query.append_pair(&attribute.parse::<Attribute>().map_err(WrongUsage)?.to_string(), value);
        }
        Ok(query.extend_pairs(self.limit.iter().map(|name| ("limit", name))).finish())
    }
}

fn table(counters: &[Counter]) -> Vec<String> {
    let row = |counter: &Counter| {
        let seconds = |millis: u64| duration(Duration::from_secs(millis.div_ceil(1000)));
        let whole = if counter.concurrent { "-".to_owned() } else { seconds(counter.reset_ms) };
        let block = counter.blocked_ms.map(|millis| format!(" (blocked for {})", seconds(millis)));
        let scope = counter.scope.as_ref().map(|label| format!("[{label}]")).unwrap_or_default();
        [
            format!("{}{scope}{}", counter.name, if counter.shadow { " (shadow)" } else { "" }),
            format!("{} of {}", number(counter.remaining), number(counter.limit)),
            whole + &block.unwrap_or_default(),
        ]
    };
    let heading = ["LIMIT", "REMAINING", "WHOLE IN"].map(str::to_owned);
    let rows: Vec<_> = [heading].into_iter().chain(counters.iter().map(row)).collect();
    let [first, second] = [0, 1].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    rows.iter().map(|[name, left, whole]| format!("{name:first$}  {left:second$}  {whole}")).collect()
}
