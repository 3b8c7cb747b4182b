//! An account's prepaid units.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidegate::policy::Limit;
use tidegate_ledger::{Balance, Credit, Credited, Error, Ledger};

use super::accounts;
use super::call::{Call, failed, unknown};
use super::listing::{self, Page, Reply, Source, reply};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Purchase {
    quota: String,
    amount: u64,
    idempotency_key: String,
}

#[derive(Serialize)]
struct Shown {
    id: u64,
    quota: String,
    amount: u64,
    idempotency_key: String,
    created: String,
}

impl From<Credit> for Shown {
    fn from(Credit { id, quota, amount, idempotency_key, created }: Credit) -> Self {
        Self { id, quota, amount, idempotency_key, created: created.to_string() }
    }
}

pub(super) async fn add(mut call: Call) -> Reply {
    let Purchase { quota, amount, idempotency_key } = call.json().await?;
    let ledger = call.ledger()?;
    let sold = call.snapshot.limiter.policy().limits().iter().flat_map(Limit::sold);
    let quotas = Vec::from_iter(BTreeSet::from_iter(sold.map(|terms| terms.counter_name.as_str())));
    if !quotas.contains(&&*quota) {
        return Err(unknown("quota", &quota, &quotas));
    }
    accounts::require(&call).await?;
    let Credited { credit, balance, repeated } =
        ledger.add_credits(&call.id, &quota, amount, &idempotency_key).await.map_err(failed)?;
    reply(json!({"credit": Shown::from(credit), "balance": balance, "repeated": repeated}))
}

/// A deleted account still shows what it had left.
pub(super) async fn balances(call: Call) -> Reply {
    let balances = call.ledger()?.balances(&call.id).await.map_err(failed)?;
    if balances.is_empty() {
        accounts::require(&call).await?;
    }
    let shown = |Balance { quota, balance }| json!({"quota": quota, "balance": balance});
    reply(json!({"balances": balances.into_iter().map(shown).collect::<Vec<_>>()}))
}

pub(super) async fn history(call: Call) -> Reply {
    let history = History { ledger: call.ledger()?.clone(), account: call.id.clone() };
    if history.page(None, 1).await.map_err(failed)?.rows.is_empty() {
        accounts::require(&call).await?;
    }
    listing::as_json(&call, "credits", history).await
}

struct History {
    ledger: Ledger,
    account: String,
}

impl Source for History {
    type Row = Shown;

    async fn page(&self, after: Option<String>, limit: usize) -> Result<Page<Shown>, Error> {
        let after = after.map(|id| id.parse()).transpose();
        let after = after.map_err(|_| Error::Invalid("the cursor is not one that a page gave".into()))?;
        let credits = self.ledger.credit_history(&self.account, after, limit + 1).await?;
        Ok(Page::cut(credits.into_iter().map(Shown::from).collect(), limit, |credit| credit.id.to_string()))
    }
}
