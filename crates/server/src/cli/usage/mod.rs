//! `tidegate usage`

mod databases;
mod merge;

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use tidegate::policy::file::Scalar;
use tidegate_ledger::GroupBy;

use self::merge::Merged;
use super::admin_client::{AdminClient, Node};
use super::output::note;
use super::report::{Format, Report};
use crate::admin::{Month, Usage as Row};
use crate::runtime;

/// Show what accounts have used and owe. Several --admin addresses are added together
#[derive(Debug, Args)]
pub(super) struct Usage {
    /// Only this account
    #[arg(long, value_name = "ID")]
    account: Option<String>,

    /// Only this quota
    #[arg(long, value_name = "NAME")]
    quota: Option<String>,

    /// Periods that start in this month, in the quotas' time zone
    #[arg(long, value_name = "YYYY-MM", conflicts_with_all = ["from", "to"])]
    month: Option<Month>,

    /// Periods that start at or after this date or time
    #[arg(long, value_name = "TIME", value_parser = Timestamp::parse)]
    from: Option<Timestamp>,

    /// Periods that start before this date or time
    #[arg(long, value_name = "TIME", value_parser = Timestamp::parse)]
    to: Option<Timestamp>,

    /// Only periods that are still running
    #[arg(long)]
    current: bool,

    /// Give each of these rows of its own
    #[arg(long, value_name = "LABELS", value_delimiter = ',')]
    by: Vec<Label>,

    /// The addresses have a database each, even where one began as a copy of another
    #[arg(long)]
    separate: bool,

    #[command(flatten)]
    client: AdminClient,

    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Label {
    Key,
    Route,
    Region,
}

impl Usage {
    pub(super) fn run(self) -> anyhow::Result<()> {
        runtime::block_on(self.report(self.client.nodes()?))?
    }

    async fn report(&self, nodes: Vec<Node>) -> anyhow::Result<()> {
        let nodes = databases::one_node_each(nodes, self.separate).await?;
        let [from, to] = [self.from, self.to].map(|time| time.map(|time| time.to_string()));
        let month = self.month.map(|month| month.to_string());
        let labels: Vec<_> = self.by.iter().filter_map(Label::to_possible_value).collect();
        let labels = labels.iter().map(clap::builder::PossibleValue::get_name).collect::<Vec<_>>().join(",");
        let query = [
            ("account", self.account.as_deref()),
            ("quota", self.quota.as_deref()),
            ("month", month.as_deref()),
            ("from", from.as_deref()),
            ("to", to.as_deref()),
            ("current", self.current.then_some("true")),
            ("by", Some(&*labels).filter(|labels| !labels.is_empty())),
        ];
        let mut rows = Merged::open(nodes.iter().map(|node| node.rows("/v1/usage", "usage", &query))).await?;

        let [key, route, region] = [Label::Key, Label::Route, Label::Region].map(|it| self.by.contains(&it));
        let mut report = Report::new(self.format, "usage", &Row::heading(GroupBy { key, route, region }))?;
        let mut is_empty = true;
        while let Some(row) = rows.next().await? {
            report.add(&row, || row.cells())?;
            is_empty = false;
        }
        if is_empty {
            note("no usage matches");
        }
        report.print()
    }
}
