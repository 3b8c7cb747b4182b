//! `/v1/usage`

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tidegate::policy::Limit;
use tidegate::{Policy, Problem};
use tidegate_ledger::{Error, GroupBy, Ledger, UsageQuery};

use super::call::{Call, Query, invalid, scalar, unknown};
use super::listing::{self, Page, Reply, Source};
use super::month::Month;
use super::usage_row::{Usage, csv_line};

pub(super) async fn report(call: Call) -> Reply {
    let report = Report {
        query: selection(&call.query, call.snapshot.limiter.policy())?,
        ledger: call.ledger()?.clone(),
    };
    match call.query.get("format").unwrap_or("json") {
        "json" => listing::as_json(&call, "usage", report).await,
        "csv" => {
            let heading = csv_line(Usage::heading(report.query.group_by));
            listing::as_csv(&call, report, heading, |row| csv_line(row.cells())).await
        }
        other => Err(unknown("format", other, &["json", "csv"])),
    }
}

/// A month begins where the quotas' periods do, or an invoice east of UTC would get the next month's.
fn edges_of_month(
    text: &str,
    quota: Option<&str>,
    policy: &Policy,
) -> Result<(Timestamp, Timestamp), Problem> {
    let month: Month = text.parse().map_err(|mend| invalid(format!("`month`: {mend}")))?;
    let quotas = policy.limits().iter().filter(|limit| quota.is_none_or(|name| name == limit.name()));
    let mut edges = quotas.flat_map(Limit::sold).map(|terms| month.edges(&terms.zone));
    let otherwise =
        || month.edges(policy.file().timezone.as_ref().map_or(&TimeZone::UTC, |zone| &zone.value));
    let first = edges.next().unwrap_or_else(otherwise);
    if edges.any(|other| other != first) {
        return Err(invalid(
            "The quotas are in several time zones. Name one `quota`, or give `from` and `to`.",
        ));
    }
    first.ok_or_else(|| invalid("`month` is out of range."))
}

fn selection(query: &Query, policy: &Policy) -> Result<UsageQuery, Problem> {
    let (from, to) = match (query.get("month"), query.time("from")?, query.time("to")?) {
        (None, from, to) => (from, to),
        (Some(month), None, None) => Some(edges_of_month(month, query.get("quota"), policy)?).unzip(),
        _ => return Err(invalid("Give either `month`, or `from` and `to`.")),
    };
    if from.zip(to).is_some_and(|(from, to)| from >= to) {
        return Err(invalid("`from` must be before `to`, which is not included."));
    }
    let mut group_by = GroupBy::default();
    for label in query.get("by").into_iter().flat_map(|labels| labels.split(',')) {
        match label.trim() {
            "key" => group_by.key = true,
            "route" => group_by.route = true,
            "region" => group_by.region = true,
            other => return Err(unknown("label", other, &["key", "route", "region"])),
        }
    }
    let is_current = query.get("current").map_or(Ok(false), |text| scalar("current", text))?;
    let [account, quota] = ["account", "quota"].map(|name| query.get(name).map(str::to_owned));
    let ends_after = is_current.then(Timestamp::now);
    Ok(UsageQuery { account, quota, from, to, ends_after, group_by, ..UsageQuery::default() })
}

struct Report {
    ledger: Ledger,
    query: UsageQuery,
}

impl Source for Report {
    type Row = Usage;

    async fn page(&self, after: Option<String>, limit: usize) -> Result<Page<Usage>, Error> {
        let after = after.map(|cursor| cursor.parse()).transpose()?;
        let page = self.ledger.usage(UsageQuery { after, limit, ..self.query.clone() }).await?;
        let next = page.next.map(|cursor| cursor.to_string());
        Ok(Page { rows: page.rows.into_iter().map(Usage::from).collect(), next })
    }
}
