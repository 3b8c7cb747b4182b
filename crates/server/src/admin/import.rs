//! `/v1/keys/import`

use std::sync::Arc;

use http::Response;
use http::header::CONTENT_TYPE;
use serde::Deserialize;
use tidegate::Problem;
use tidegate::policy::file::Digest;
use tidegate_ledger::{AccountChange, ImportedKey};

use super::accounts::{Change, refuse_listed};
use super::api::with_header;
use super::billing_day::reject_second_allowance;
use super::call::{Call, failed, invalid, parse_json, scalar, unavailable};
use super::keys::Options;
use super::listing::{Reply, whole};
use crate::gateway::Snapshot;

/// Room for a million keys with their accounts.
const MAX_IMPORT: usize = 256 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Import {
    #[serde(default)]
    accounts: Vec<Change>,
    keys: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    account: String,
    key: Option<String>,
    digest: Option<String>,
    name: Option<String>,
    expires: Option<String>,
    scopes: Option<Vec<String>>,
}

/// The digest of a key that a client can send in a header.
pub(crate) fn digest_of(key: &str) -> Result<Digest, &'static str> {
    if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("a key is one word in ASCII, with no spaces");
    }
    if key.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("sha256:")) {
        return Err("this is a digest, not a key");
    }
    Ok(Digest(tidegate_ledger::digest(key.as_bytes())))
}

impl Entry {
    fn checked(self, snapshot: &Snapshot, index: usize) -> Result<ImportedKey, Problem> {
        let Self { account, key, digest, name, expires, scopes } = self;
        let place = format!("keys[{index}].");
        refuse_listed(snapshot, &account)?;
        let Digest(digest) = match (key, digest) {
            (Some(key), None) => digest_of(&key).map_err(|mend| invalid(format!("`{place}key`: {mend}")))?,
            (None, Some(digest)) => scalar(&format!("{place}digest"), &digest)?,
            _ => return Err(invalid(format!("`keys[{index}]` needs either a `key` or a `digest`."))),
        };
        Ok(ImportedKey {
            account,
            digest,
            options: Options { name, expires, scopes }.checked(snapshot, &place)?,
        })
    }
}

struct Checked {
    accounts: Vec<(String, AccountChange)>,
    keys: Vec<ImportedKey>,
    /// The billing days that accounts are given, with no consent to a new period.
    days: Vec<(String, u8)>,
}

impl Import {
    fn checked(self, snapshot: &Snapshot) -> Result<Checked, Problem> {
        let days = self.accounts.iter().filter_map(|change| {
            let id = change.id.as_ref()?;
            change.unconfirmed_day(snapshot, id).map(|day| (id.clone(), day))
        });
        let days = days.collect();
        let account = |(index, mut change): (usize, Change)| {
            let id = change.id.take().ok_or_else(|| invalid(format!("`accounts[{index}]` has no `id`.")))?;
            change.checked(snapshot, &id).map(|change| (id, change))
        };
        let accounts = self.accounts.into_iter().enumerate().map(account).collect::<Result<_, _>>()?;
        let keys = self.keys.into_iter().enumerate().map(|(index, key)| key.checked(snapshot, index));
        Ok(Checked { accounts, keys: keys.collect::<Result<_, _>>()?, days })
    }
}

pub(super) async fn import(mut call: Call) -> Reply {
    let ledger = call.ledger()?.clone();
    let body = call.bytes(MAX_IMPORT).await?;
    // A large import takes seconds to read, and this thread also answers the health checks.
    let snapshot = Arc::clone(&call.snapshot);
    let reading = tokio::task::spawn_blocking(move || parse_json::<Import>(&body)?.checked(&snapshot));
    let Checked { accounts, keys, days } =
        reading.await.map_err(|_| unavailable("This node is shutting down."))??;
    let days = Vec::from_iter(days.iter().map(|(account, day)| (account.as_str(), *day)));
    reject_second_allowance(&call.snapshot, &ledger, days).await?;
    let ids = ledger.import(accounts, keys).await.map_err(failed)?;
    // Written directly, since a JSON value would hold a million ids twice more.
    let body = format!("{{\"ids\":{}}}\n", serde_json::to_string(&ids).expect("ids are text"));
    Ok(whole(with_header(Response::new(body.into()), CONTENT_TYPE, "application/json")))
}
