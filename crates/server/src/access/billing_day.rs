//! Detects a billing day that would leave a running period's usage behind, and so grant a second allowance.

use std::collections::HashMap;

use jiff::Timestamp;
use tidegate::policy::Limit;
use tidegate::{Policy, PolicyError};
use tidegate_core::CalendarUnit;
use tidegate_ledger::{Error, Ledger, Terms, UsageQuery, UsageRow};
use tracing::warn;

/// For more accounts than this, one scan of all running periods replaces a query for each.
const MAX_QUERIED_ACCOUNTS: usize = 64;

/// A running period with usage, whose bounds follow from a billing day.
pub(crate) struct RunningPeriod {
    row: UsageRow,
    /// The billing days that give these bounds: several if a month is too short for some of them.
    billing_days: Vec<u8>,
}

impl RunningPeriod {
    pub(crate) fn account(&self) -> &str {
        &self.row.account
    }

    pub(crate) fn has_billing_day(&self, day: u8) -> bool {
        self.billing_days.contains(&day)
    }

    /// States why the account cannot be given the billing day `day` without consent.
    pub(crate) fn describe_conflict(&self, day: u8) -> String {
        let UsageRow { account, quota, period_end, .. } = &self.row;
        format!(
            "`{account}` has used {} of `{quota}` in the period that ends at {period_end}, under billing day {}. \
             Billing day {day} starts an overlapping period at once, with a full allowance.",
            sum_units(&self.row),
            self.billing_days[self.billing_days.len() - 1],
        )
    }
}

fn sum_units(row: &UsageRow) -> u64 {
    row.included + row.credits + row.billed
}

/// The policy's quota tiers whose periods start on the billing day.
fn list_billing_day_terms(policy: &Policy) -> Vec<Terms> {
    let tiers = policy.limits().iter().flat_map(Limit::sold);
    tiers
        .filter(|tier| matches!(tier.period.calendar(), Some((CalendarUnit::Month | CalendarUnit::Year, _))))
        .map(|tier| Terms {
            zone: tier.zone.clone(),
            from_billing_day: true,
            ..Terms::new(&tier.counter_name, None, tier.period)
        })
        .collect()
}

/// Returns the running periods of the accounts that are keys of `days`, ordered by quota within each account.
pub(crate) async fn find_running_periods(
    policy: &Policy,
    ledger: &Ledger,
    days: &HashMap<&str, u8>,
) -> Result<Vec<RunningPeriod>, Error> {
    let (terms, now, mut periods) = (list_billing_day_terms(policy), Timestamp::now(), Vec::new());
    let account_filters = match days.len() {
        _ if terms.is_empty() => Vec::new(),
        0..=MAX_QUERIED_ACCOUNTS => days.keys().map(|account| Some((*account).to_owned())).collect(),
        _ => vec![None],
    };
    for account in account_filters {
        let mut query = UsageQuery { account, ends_after: Some(now), ..UsageQuery::default() };
        loop {
            let page = ledger.usage(query.clone()).await?;
            for row in
                page.rows.into_iter().filter(|row| days.contains_key(&*row.account) && sum_units(row) > 0)
            {
                let tiers = terms.iter().filter(|terms| terms.quota == row.quota);
                let gives_period = |day: &u8| {
                    tiers.clone().any(|terms| terms.has_period(*day, now, row.period_start, row.period_end))
                };
                let billing_days = Vec::from_iter((1..=31).filter(gives_period));
                periods.extend((!billing_days.is_empty()).then_some(RunningPeriod { row, billing_days }));
            }
            query.after = page.next;
            if query.after.is_none() {
                break;
            }
        }
    }
    Ok(periods)
}

/// Rejects a policy that changes a listed account's billing day during a period with usage, without `new_period`.
pub(super) async fn check_listed_accounts(policy: &Policy, ledger: &Ledger) -> Result<(), PolicyError> {
    let accounts =
        || policy.file().accounts.iter().filter(|(_, it)| it.new_period.is_none_or(|flag| !flag.value));
    let days = HashMap::from_iter(
        accounts().map(|(id, it)| (id.as_str(), it.billing_day.map_or(1, |day| day.0 as u8))),
    );
    // An unavailable database must not prevent a start or a reload.
    let periods = find_running_periods(policy, ledger, &days).await.unwrap_or_else(|error| {
        warn!(%error, "cannot compare the `billing_day` of listed accounts with their usage");
        Vec::new()
    });
    for quota_periods in periods.chunk_by(|a, b| (a.account(), &a.row.quota) == (b.account(), &b.row.quota)) {
        let (period, day) = (&quota_periods[0], days[quota_periods[0].account()]);
        // With usage under this billing day too, the new period has already started.
        if !quota_periods.iter().any(|period| period.has_billing_day(day))
            && let Some((id, account)) = accounts().find(|(id, _)| id.as_str() == period.account())
        {
            let message = period.describe_conflict(day)
                + "\nrestore its `billing_day`, or set `new_period: true` on the account";
            return Err(policy.error_at(account.billing_day.map_or(id.place, |day| day.place), message));
        }
    }
    Ok(())
}
