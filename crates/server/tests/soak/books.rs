//! The accounts, and the ledger against what their clients received.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::call::{Call, Owed};
use crate::fleet::Fleet;
use crate::now;
use crate::report::Check;

/// With their plans. `prepaid` keeps running out, and buying more.
pub(crate) const ACCOUNTS: [(&str, &str); 6] = [
    ("free", "free"),
    ("prepaid", "free"),
    ("ann", "pro"),
    ("bob", "pro"),
    ("cat", "pro"),
    ("impatient", "pro"),
];
/// Only this one leaves on purpose, so that its doubtful calls hide nothing in the others' books.
pub(crate) const IMPATIENT: usize = ACCOUNTS.len() - 1;
const ALLOWANCE: usize = 300;
const PURCHASE: usize = 100;
const PRICE_IN_THOUSANDTHS: usize = 2;

pub(crate) struct Books {
    keys: Vec<String>,
}

impl Books {
    pub(crate) async fn open(fleet: &Fleet) -> Self {
        let mut keys = Vec::new();
        for (name, plan) in ACCOUNTS {
            fleet.manage(&format!("PUT /v1/accounts/{name}"), &json!({"plan": plan})).await;
            let made = fleet.manage(&format!("POST /v1/accounts/{name}/keys"), &Value::Null).await;
            keys.push(made["key"].as_str().unwrap().to_owned());
        }
        // Keys reach the other nodes within this time.
        sleep(Duration::from_secs(2)).await;
        Self { keys }
    }

    pub(crate) fn keys(&self) -> Vec<String> {
        self.keys.clone()
    }

    /// Returns how many were bought.
    pub(crate) async fn keep_buying_credits(&self, fleet: &Fleet, end: Duration) -> usize {
        let mut bought = 0;
        while now() < end {
            let order = json!({"quota": "calls", "amount": PURCHASE, "idempotency_key": bought.to_string()});
            fleet.manage("POST /v1/accounts/prepaid/credits", &order).await;
            bought += PURCHASE;
            sleep(Duration::from_secs(7)).await;
        }
        bought
    }

    pub(crate) async fn checks(&self, fleet: &Fleet, calls: &[Call], bought: usize) -> Vec<Check> {
        let report = fleet.manage("GET /v1/usage", &Value::Null).await;
        let rows = report["usage"].as_array().unwrap();
        let units = |row: &Value, source: &str| row[source].as_u64().unwrap() as usize;
        let used = |account: &str, quota: &str, sources: &[&str]| -> usize {
            let own = rows.iter().filter(|row| row["account"] == account && row["quota"] == quota);
            own.flat_map(|row| sources.iter().map(|source| units(row, source))).sum()
        };
        let mut checks = Vec::new();
        for (index, (account, _)) in ACCOUNTS.into_iter().enumerate() {
            let own = calls.iter().filter(|call| call.account == Some(index));
            let mut reconcile = |quota, part: fn(&Owed) -> &RangeInclusive<u64>| {
                let sum = |end: fn(&RangeInclusive<u64>) -> &u64| {
                    own.clone().map(|call| *end(part(&call.owed)) as usize).sum()
                };
                let (recorded, owed) = (
                    used(account, quota, &["included", "credits", "billed"]),
                    sum(RangeInclusive::start)..=sum(RangeInclusive::end),
                );
                checks.push(Check::within(format!("Ledger: {quota} of {account}"), recorded, owed));
            };
            reconcile("calls", |owed| &owed.calls);
            reconcile("tokens", |owed| &owed.tokens);
        }

        let balances = fleet.manage("GET /v1/accounts/prepaid/credits", &Value::Null).await;
        let credits = used("prepaid", "calls", &["credits"]) + units(&balances["balances"][0], "balance");
        let included = rows.iter().filter(|row| row["quota"] == "calls").map(|row| units(row, "included"));
        let is_mispriced = |row: &&Value| {
            let amount: f64 = row["amount"].as_str().unwrap().parse().unwrap();
            (amount * 1000.0).round() as usize != units(row, "billed") * PRICE_IN_THOUSANDTHS
        };
        let billed_to_free = used("free", "calls", &["billed"]) + used("prepaid", "calls", &["billed"]);
        checks.extend([
            Check::within("Credits spent and left", credits, bought..=bought),
            Check::at_most("Most included calls in a period", included.max().unwrap_or(0), ALLOWANCE),
            Check::at_most("Calls billed on the free plan", billed_to_free, 0),
            Check::at_most("Rows with a wrong amount", rows.iter().filter(is_mispriced).count(), 0),
        ]);
        checks
    }
}
