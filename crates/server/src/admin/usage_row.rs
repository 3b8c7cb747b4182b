//! A row of a usage report, as the admin API and the command line write it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidegate_ledger::{Decimal, GroupBy, UsageRow};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Usage {
    pub(crate) account: String,
    pub(crate) quota: String,
    pub(crate) period_start: Timestamp,
    pub(crate) period_end: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) route: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) region: Option<String>,
    pub(crate) included: u64,
    pub(crate) credits: u64,
    pub(crate) billed: u64,
    pub(crate) amount: Decimal,
}

impl From<UsageRow> for Usage {
    fn from(row: UsageRow) -> Self {
        let UsageRow { account, quota, period_start, period_end, key, route, region, .. } = row;
        let UsageRow { included, credits, billed, amount, .. } = row;
        Self {
            account,
            quota,
            period_start,
            period_end,
            key,
            route,
            region,
            included,
            credits,
            billed,
            amount,
        }
    }
}

impl Usage {
    pub(crate) fn heading(by: GroupBy) -> Vec<String> {
        let labels = [("key", by.key), ("route", by.route), ("region", by.region)];
        let labels = labels.into_iter().filter_map(|(name, is_wanted)| is_wanted.then_some(name));
        let names = ["account", "quota", "period_start", "period_end"].into_iter().chain(labels);
        names.chain(["included", "credits", "billed", "amount"]).map(str::to_owned).collect()
    }

    pub(crate) fn cells(&self) -> Vec<String> {
        let mut cells = vec![self.account.clone(), self.quota.clone()];
        cells.extend([self.period_start, self.period_end].map(|time| time.to_string()));
        cells.extend([&self.key, &self.route, &self.region].into_iter().flatten().cloned());
        cells.extend([self.included, self.credits, self.billed].map(|units| units.to_string()));
        cells.push(self.amount.to_string());
        cells
    }
}

/// One line of CSV, with its ending.
pub(crate) fn csv_line(cells: Vec<String>) -> String {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
    writer.write_record(cells.iter().map(|cell| inert(cell))).expect("memory takes any write");
    String::from_utf8_lossy(&writer.into_inner().expect("memory takes any write")).into_owned()
}

/// Puts an apostrophe wherever a spreadsheet would start a formula. In much of Europe it also splits at `;`.
fn inert(cell: &str) -> String {
    let is_formula = |part: &str| {
        part.trim_start_matches(|c: char| c == '"' || c.is_whitespace()).starts_with(['=', '+', '-', '@'])
    };
    let parts = cell.split_inclusive([';', '\t']);
    parts.flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]).collect()
}
