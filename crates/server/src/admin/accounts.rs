//! `/v1/accounts`

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};
use serde::{Deserialize, Deserializer, Serialize};
use tidegate::Problem;
use tidegate_ledger::{Account, AccountChange, Error};

use super::billing_day::{get_new_billing_day, reject_second_allowance};
use super::call::{Call, conflict, failed, invalid, unknown};
use super::listing::{self, Page, Reply, Source, reply, whole};
use crate::gateway::Snapshot;

/// Where an account or a key is kept. What the policy file lists is changed only there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Origin {
    Policy,
    Database,
}

#[derive(Serialize)]
struct Shown {
    id: String,
    name: Option<String>,
    plan: Option<String>,
    billing_day: u8,
    disabled: bool,
    created: Option<String>,
    source: Origin,
}

impl From<Account> for Shown {
    fn from(Account { id, name, plan, billing_day, disabled, created }: Account) -> Self {
        let created = Some(created.to_string());
        Self { id, name, plan, billing_day, disabled, created, source: Origin::Database }
    }
}

fn listed(snapshot: &Snapshot, id: &str) -> Option<Shown> {
    snapshot.access.listed.account(id).map(|account| Shown {
        id: id.to_owned(),
        name: None,
        plan: account.plan.clone(),
        billing_day: account.billing_day.unwrap_or(1),
        disabled: false,
        created: None,
        source: Origin::Policy,
    })
}

/// An account's plan and billing day. One that only tokens name has no record.
pub(super) fn on_record(snapshot: &Snapshot, id: &str) -> (Option<String>, u8) {
    let stored = || snapshot.access.ledger()?.account(id);
    (listed(snapshot, id).map(|listed| (listed.plan, listed.billing_day)))
        .or_else(|| stored().map(|stored| (stored.plan().map(str::to_owned), stored.billing_day())))
        .unwrap_or((None, 1))
}

/// What is left out stays as it is.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Change {
    pub(super) id: Option<String>,
    #[serde(default, deserialize_with = "null_clears")]
    name: Option<String>,
    #[serde(default, deserialize_with = "null_clears")]
    plan: Option<String>,
    billing_day: Option<u8>,
    /// Consents to what a new billing day does to a running period.
    new_period: Option<bool>,
    disabled: Option<bool>,
}

fn null_clears<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    Option::deserialize(from).map(|text| Some(text.unwrap_or_default()))
}

impl Change {
    /// The account's new billing day, unless the caller has said that it may begin a new period.
    pub(super) fn unconfirmed_day(&self, snapshot: &Snapshot, id: &str) -> Option<u8> {
        get_new_billing_day(snapshot, id, self.billing_day).filter(|_| self.new_period != Some(true))
    }

    pub(super) fn checked(self, snapshot: &Snapshot, id: &str) -> Result<AccountChange, Problem> {
        refuse_listed(snapshot, id)?;
        // URLs lose the dots, and headers the spaces.
        if matches!(id, "." | "..") || id.trim() != id {
            return Err(invalid("An account's id cannot be `.` or `..`, nor begin or end with a space."));
        }
        if self.id.is_some_and(|given| given != id) {
            return Err(invalid("An account's `id` cannot be changed."));
        }
        let plans = &snapshot.limiter.policy().file().plans;
        let plans: Vec<_> = plans.keys().map(|name| name.as_str()).collect();
        let plan = self.plan.as_deref().unwrap_or_default();
        if !(plan.is_empty() || plans.is_empty() || plans.contains(&plan)) {
            return Err(unknown("plan", plan, &plans));
        }
        let Self { name, plan, billing_day, disabled, .. } = self;
        Ok(AccountChange { name, plan, billing_day, disabled })
    }
}

pub(super) fn refuse_listed(snapshot: &Snapshot, id: &str) -> Result<(), Problem> {
    match snapshot.access.listed.account(id) {
        Some(_) => {
            Err(conflict(format!("The account `{id}` is listed in the policy file; change it there.")))
        }
        None => Ok(()),
    }
}

/// Fails for an account that no request can come from. A token may name one that is on no record.
pub(super) async fn require(call: &Call) -> Result<(), Problem> {
    if call.file().takes_tokens() { Ok(()) } else { find(call).await.map(drop) }
}

async fn find(call: &Call) -> Result<Shown, Problem> {
    match listed(&call.snapshot, &call.id) {
        Some(account) => Ok(account),
        None => call.ledger()?.get_account(&call.id).await.map(Shown::from).map_err(failed),
    }
}

pub(super) async fn get(call: Call) -> Reply {
    reply(find(&call).await?)
}

pub(super) async fn put(mut call: Call) -> Reply {
    let change = call.json::<Change>().await?;
    let (day, change) =
        (change.unconfirmed_day(&call.snapshot, &call.id), change.checked(&call.snapshot, &call.id)?);
    if let Some(day) = day {
        reject_second_allowance(&call.snapshot, call.ledger()?, [(&*call.id, day)]).await?;
    }
    reply(Shown::from(call.ledger()?.put_account(&call.id, change).await.map_err(failed)?))
}

pub(super) async fn delete(call: Call) -> Reply {
    refuse_listed(&call.snapshot, &call.id)?;
    call.ledger()?.delete_account(&call.id).await.map_err(failed)?;
    let mut response = Response::new(Bytes::new());
    *response.status_mut() = StatusCode::NO_CONTENT;
    Ok(whole(response))
}

pub(super) async fn list(call: Call) -> Reply {
    if call.file().accounts.is_empty() {
        call.ledger()?;
    }
    let prefix = call.query.get("prefix").unwrap_or_default().to_owned();
    listing::as_json(&call, "accounts", Accounts { snapshot: Arc::clone(&call.snapshot), prefix }).await
}

struct Accounts {
    snapshot: Arc<Snapshot>,
    prefix: String,
}

impl Source for Accounts {
    type Row = Shown;

    async fn page(&self, after: Option<String>, limit: usize) -> Result<Page<Shown>, Error> {
        let stored = match self.snapshot.access.ledger() {
            Some(ledger) => ledger.accounts(&self.prefix, after.as_deref(), limit + 1).await?,
            None => Vec::new(),
        };
        let ids = self.snapshot.limiter.policy().file().accounts.keys().map(|id| id.as_str());
        let ids = ids.filter(|id| id.starts_with(&self.prefix) && Some(*id) > after.as_deref());
        let mut ids = Vec::from_iter(ids);
        ids.sort_unstable();
        let mut rows = Vec::from_iter(ids.iter().take(limit + 1).filter_map(|id| listed(&self.snapshot, id)));
        rows.extend(stored.into_iter().map(Shown::from));
        rows.sort_by(|a, b| (&a.id, a.source).cmp(&(&b.id, b.source)));
        rows.dedup_by(|a, b| a.id == b.id);
        Ok(Page::cut(rows, limit, |account| account.id.clone()))
    }
}
