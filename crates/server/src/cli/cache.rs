//! `tidegate cache`

use anyhow::Context;
use clap::{Args, Subcommand};
use http::Method;
use serde::Serialize;
use tidegate::words::counted;

use super::admin_client::{AdminClient, STRANGER};
use super::output::print;

/// Empty a running gateway's response cache
#[derive(Debug, Args)]
pub(super) struct Cache {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    client: AdminClient,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Drop stored responses on one node
    Purge(Selection),
}

#[derive(Debug, Args, Serialize)]
#[group(required = true, multiple = false)]
struct Selection {
    /// A URL, or a path on every host. Without a query, it stands for any query
    url: Option<String>,

    /// Every URL or path that begins so
    #[arg(long, value_name = "URL")]
    prefix: Option<String>,

    /// Everything of one route
    #[arg(long, value_name = "NAME")]
    route: Option<String>,

    /// Everything
    #[arg(long)]
    all: bool,
}

impl Cache {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let Action::Purge(selection) = self.action;
        let answer =
            self.client.with(async |node| node.tell(Method::POST, "/v1/cache/purge", selection).await)?;
        let purged = answer["purged"].as_u64().context(STRANGER)?;
        print(&[format!("purged {}", counted(purged, "response"))])
    }
}
