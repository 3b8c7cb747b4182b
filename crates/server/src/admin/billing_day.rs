//! A new billing day starts new periods, each with a full allowance, so it requires `new_period`.

use tidegate::Problem;
use tidegate_ledger::Ledger;

use super::call::{conflict, failed};
use crate::access::find_running_periods;
use crate::gateway::Snapshot;

/// The billing day that a change gives an account, unless it has that day on record already.
///
/// An account that is new, deleted or named only by tokens can have usage too, and gets day 1 by default.
pub(super) fn get_new_billing_day(snapshot: &Snapshot, account: &str, requested: Option<u8>) -> Option<u8> {
    let recorded = snapshot.access.ledger()?.account(account).map(|account| account.billing_day());
    requested.or(recorded).or(Some(1)).filter(|day| (1..=31).contains(day) && Some(*day) != recorded)
}

/// Fails if any account's new billing day would leave behind its usage in a running period.
pub(super) async fn reject_second_allowance(
    snapshot: &Snapshot,
    ledger: &Ledger,
    new_days: impl IntoIterator<Item = (&str, u8)>,
) -> Result<(), Problem> {
    let days = new_days.into_iter().collect();
    let periods = find_running_periods(snapshot.limiter.policy(), ledger, &days).await.map_err(failed)?;
    match periods.iter().find(|period| !period.has_billing_day(days[period.account()])) {
        None => Ok(()),
        Some(period) => Err(conflict(format!(
            "{} Give the account that earlier `billing_day` (`accounts set --billing-day`), or send \
             `\"new_period\": true` (--new-period).",
            period.describe_conflict(days[period.account()])
        ))),
    }
}
