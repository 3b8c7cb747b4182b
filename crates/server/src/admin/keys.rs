//! `/v1/keys`, and an account's keys.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tidegate::Problem;
use tidegate::policy::file::{self, Scope};
use tidegate_ledger::{Error, IssuedKey, Key, KeyOptions};

use super::accounts::{self, Origin};
use super::call::{Call, conflict, failed, scalar, unknown};
use super::listing::{self, Page, Reply, Source, reply};
use crate::gateway::Snapshot;

/// Long enough to deploy the new key.
const DEFAULT_OVERLAP: Duration = Duration::from_hours(24);

#[derive(Serialize)]
struct Shown {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    account: String,
    name: Option<String>,
    scopes: Option<Vec<String>>,
    status: &'static str,
    created: Option<String>,
    expires: Option<String>,
    revoked: Option<String>,
    source: Origin,
}

impl From<Key> for Shown {
    fn from(Key { id, account, name, scopes, created, expires, revoked }: Key) -> Self {
        let status = match (revoked, expires) {
            (Some(_), _) => "revoked",
            (_, Some(expiry)) if expiry <= Timestamp::now() => "expired",
            _ => "active",
        };
        let [created, expires, revoked] = [Some(created), expires, revoked].map(|at| Some(at?.to_string()));
        let source = Origin::Database;
        Self { id, key: None, account, name, scopes, status, created, expires, revoked, source }
    }
}

fn listed(account: &str, key: &file::Key) -> Shown {
    let key = Key {
        id: key.id_or_default(),
        account: account.to_owned(),
        name: None,
        scopes: key.scopes.as_ref().map(|all| all.values().map(|scope| scope.as_str().to_owned()).collect()),
        created: Timestamp::UNIX_EPOCH,
        expires: key.expires.map(|time| *time),
        revoked: None,
    };
    Shown { created: None, source: Origin::Policy, ..key.into() }
}

/// The policy file's keys, of one account or of all.
fn all_listed<'a>(snapshot: &'a Snapshot, only: Option<&'a str>) -> impl Iterator<Item = Shown> {
    let accounts = snapshot.limiter.policy().file().accounts.iter();
    let accounts = accounts.filter(move |(id, _)| only.is_none_or(|only| only == id.as_str()));
    accounts.flat_map(|(id, account)| account.keys.iter().map(|key| listed(id.as_str(), key)))
}

fn find_listed(call: &Call) -> Option<Shown> {
    all_listed(&call.snapshot, None).find(|key| key.id == call.id)
}

fn refuse_listed(call: &Call) -> Result<(), Problem> {
    find_listed(call)
        .map_or(Ok(()), |_| Err(conflict("The key is listed in the policy file; change it there.")))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    pub(super) name: Option<String>,
    pub(super) expires: Option<String>,
    pub(super) scopes: Option<Vec<String>>,
}

impl Options {
    /// `place` comes before a field's name in an error.
    pub(super) fn checked(self, snapshot: &Snapshot, place: &str) -> Result<KeyOptions, Problem> {
        let scope = |text: &String| {
            let scope: Scope = scalar(&format!("{place}scopes"), text)?;
            refuse_unknown_scope(snapshot.limiter.policy().file(), scope.as_str())?;
            Ok::<_, Problem>(scope.as_str().to_owned())
        };
        Ok(KeyOptions {
            name: self.name,
            expires: self.expires.map(|text| scalar(&format!("{place}expires"), &text)).transpose()?,
            scopes: self.scopes.map(|scopes| scopes.iter().map(scope).collect()).transpose()?,
        })
    }
}

/// A misspelt scope would grant nothing. Unless every plan lists its own, one may be for the upstream alone to read.
fn refuse_unknown_scope(file: &file::PolicyFile, scope: &str) -> Result<(), Problem> {
    let of_plans = file.plans.values().map(|plan| plan.as_ref()?.scopes.as_ref());
    let are_all_listed = !file.plans.is_empty() && of_plans.clone().all(|scopes| scopes.is_some());
    let lists = of_plans.chain(file.routes.iter().map(|route| route.scopes.as_ref())).flatten();
    let known = lists.flat_map(|list| list.iter()).map(|scope| scope.as_str());
    if known.clone().any(|it| it == scope)
        || !(are_all_listed || known.clone().any(|it| it.eq_ignore_ascii_case(scope)))
    {
        return Ok(());
    }
    Err(unknown("scope", scope, &Vec::from_iter(BTreeSet::from_iter(known))))
}

fn issued(IssuedKey { key, secret }: IssuedKey) -> Reply {
    let mut response = reply(Shown { key: Some(secret), ..key.into() })?;
    *response.status_mut() = StatusCode::CREATED;
    Ok(response)
}

pub(super) async fn create(mut call: Call) -> Reply {
    let options = call.json::<Options>().await?.checked(&call.snapshot, "")?;
    accounts::refuse_listed(&call.snapshot, &call.id)?;
    issued(call.ledger()?.create_key(&call.id, options).await.map_err(failed)?)
}

pub(super) async fn rotate(mut call: Call) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Rotation {
        overlap: Option<String>,
    }
    let Rotation { overlap } = call.json().await?;
    let overlap = overlap.map_or(Ok(DEFAULT_OVERLAP), |text| scalar("overlap", &text))?;
    refuse_listed(&call)?;
    issued(call.ledger()?.rotate_key(&call.id, overlap).await.map_err(failed)?)
}

pub(super) async fn revoke(call: Call) -> Reply {
    refuse_listed(&call)?;
    reply(Shown::from(call.ledger()?.revoke_key(&call.id).await.map_err(failed)?))
}

pub(super) async fn get(call: Call) -> Reply {
    match find_listed(&call) {
        Some(key) => reply(key),
        None => reply(Shown::from(call.ledger()?.get_key(&call.id).await.map_err(failed)?)),
    }
}

pub(super) async fn list(call: Call) -> Reply {
    accounts::require(&call).await?;
    let keys = Keys { snapshot: Arc::clone(&call.snapshot), account: call.id.clone() };
    listing::as_json(&call, "keys", keys).await
}

struct Keys {
    snapshot: Arc<Snapshot>,
    account: String,
}

impl Source for Keys {
    type Row = Shown;

    async fn page(&self, after: Option<String>, limit: usize) -> Result<Page<Shown>, Error> {
        let listed = all_listed(&self.snapshot, Some(&self.account));
        let mut rows: Vec<_> = listed.filter(|key| Some(&key.id) > after.as_ref()).collect();
        if let Some(ledger) = self.snapshot.access.ledger() {
            let stored = ledger.keys(&self.account, after.as_deref(), limit + 1).await?;
            rows.extend(stored.into_iter().map(Shown::from));
        }
        rows.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(Page::cut(rows, limit, |key| key.id.clone()))
    }
}
