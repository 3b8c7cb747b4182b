//! The accounts and keys that the policy file lists.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use tidegate::policy::file;
use tidegate::{Identity, Policy, PolicyError, Request};
use tidegate_ledger::Digest;

use super::credentials::{Credentials, Places};
use super::identify::Holder;

#[derive(Debug, Default)]
pub(crate) struct Listed {
    accounts: HashMap<String, ListedAccount>,
    keys: HashMap<Digest, ListedKey>,
}

#[derive(Debug)]
pub(crate) struct ListedAccount {
    pub(crate) plan: Option<String>,
    pub(crate) billing_day: Option<u8>,
}

#[derive(Debug)]
pub(super) struct ListedKey {
    holder: Holder,
    expires: Option<Timestamp>,
}

impl Listed {
    pub(super) fn read(policy: &Policy) -> Result<Self, PolicyError> {
        let mut listed = Self::default();
        for (name, written) in &policy.file().accounts {
            if let Some(day) = written.billing_day.filter(|day| day.0 > 31) {
                return Err(policy.error_at(day.place, "a day of the month is from 1 to 31"));
            }
            let account = ListedAccount {
                plan: written.plan.as_ref().map(|plan| plan.as_str().to_owned()),
                billing_day: written.billing_day.map(|day| day.0 as u8),
            };
            for key in written.keys.iter() {
                if listed.keys.insert(key.digest.0, ListedKey::new(name.as_str(), &account, key)).is_some() {
                    return Err(policy.error_at(key.digest.place, "this key is listed twice"));
                }
            }
            listed.accounts.insert(name.as_str().to_owned(), account);
        }
        Ok(listed)
    }

    pub(crate) fn account(&self, id: &str) -> Option<&ListedAccount> {
        self.accounts.get(id)
    }

    pub(super) fn key(&self, digest: &Digest) -> Option<&ListedKey> {
        self.keys.get(digest)
    }
}

/// Whose the request's API key is, if the policy itself lists it. It asks no database or provider.
pub(crate) fn listed_holder(policy: &Policy, request: &Request) -> Result<Option<Identity>, PolicyError> {
    let (listed, Some(places)) = (Listed::read(policy)?, Places::of(policy.file())) else { return Ok(None) };
    let Credentials { key, bearer } = places.find(request.headers(), request.query()).unwrap_or_default();
    let sent = key.as_deref().or(bearer.filter(|bearer| places.may_be_key(bearer)));
    let holder = sent.and_then(|sent| listed.key(&tidegate_ledger::digest(sent))?.holder());
    Ok(holder.map(|holder| Identity::clone(&holder.identity)))
}

impl ListedKey {
    /// `None` once it has expired.
    pub(super) fn holder(&self) -> Option<&Holder> {
        self.expires.is_none_or(|expiry| Timestamp::now() < expiry).then_some(&self.holder)
    }

    fn new(name: &str, account: &ListedAccount, key: &file::Key) -> Self {
        let scopes = key.scopes.iter().flat_map(file::List::values);
        let mut identity = Identity::default();
        identity.account = Some(name.to_owned());
        identity.plan = account.plan.clone();
        identity.api_key = Some(key.id_or_default());
        identity.scopes = scopes.map(|scope| scope.as_str().to_owned()).collect();
        identity.has_plans_scopes = key.scopes.is_none();
        let holder = Holder { identity: Arc::new(identity), billing_day: account.billing_day };
        Self { holder, expires: key.expires.map(|time| *time) }
    }
}
