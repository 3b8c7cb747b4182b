//! Accounts and keys: all in memory, and kept current by asking for rows newer than the last seen.
//!
//! A change takes its version under a lock that it holds until it commits, so versions appear in order.
//! Rows of a version that the directory has yet to reach are staged by an import, and nobody may see them.

mod accounts;
mod import;
mod keys;
mod refresh;
mod revision;
mod table;

use std::fmt;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub use accounts::{Account, AccountChange};
use arc_swap::ArcSwap;
use aws_lc_rs::digest::SHA256;
use hashbrown::{DefaultHashBuilder, HashSet};
pub use import::ImportedKey;
pub use keys::{IssuedKey, Key, KeyOptions};
use parking_lot::Mutex;
use revision::Revision;
use table::{Found, Identity, Table};

use crate::db::{Db, Lock};
use crate::{Clock, Error, Ledger, Payer};

pub(crate) const REFRESH_EVERY: Duration = Duration::from_millis(250);

/// The SHA-256 of a key.
pub type Digest = [u8; 32];

/// What is stored in place of a key.
pub fn digest(secret: &[u8]) -> Digest {
    let mut digest = [0; 32];
    digest.copy_from_slice(aws_lc_rs::digest::digest(&SHA256, secret).as_ref());
    digest
}

/// With the texts id and plan.
#[derive(Clone, Copy, Default)]
struct AccountData {
    billing_day: u8,
    disabled: bool,
}

impl Identity for AccountData {
    fn identity<'a>(&'a self, id: &'a str) -> &'a [u8] {
        id.as_bytes()
    }
}

/// With the texts id, account, plan and scopes. It has a copy of its account, so that a call looks up only the key.
#[derive(Clone, Copy)]
struct KeyData {
    digest: Digest,
    expires: i64,
    account: AccountData,
}

impl Identity for KeyData {
    fn identity<'a>(&'a self, _: &'a str) -> &'a [u8] {
        &self.digest
    }
}

/// In memory, the scopes of a key that is not narrowed. No list of scopes is spelt so.
const ALL_SCOPES: &str = " ";

/// An account as it was when looked up. Hold it briefly: it keeps its part of the directory alive.
pub struct AccountRef(Found<AccountData, 2>);

impl AccountRef {
    pub fn id(&self) -> &str {
        self.0.text(0)
    }

    pub fn plan(&self) -> Option<&str> {
        Some(self.0.text(1)).filter(|plan| !plan.is_empty())
    }

    pub fn billing_day(&self) -> u8 {
        self.0.data().billing_day
    }

    pub fn is_disabled(&self) -> bool {
        self.0.data().disabled
    }
}

impl fmt::Debug for AccountRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("AccountRef").field(&self.id()).finish()
    }
}

/// A key that is neither revoked nor expired, with what its account is now. Hold it briefly too.
pub struct KeyRef(Found<KeyData, 4>);

impl KeyRef {
    pub fn id(&self) -> &str {
        self.0.text(0)
    }

    /// The account, and its billing day.
    pub fn payer(&self) -> Payer<'_> {
        Payer { account: self.0.text(1), billing_day: self.0.data().account.billing_day }
    }

    pub fn plan(&self) -> Option<&str> {
        Some(self.0.text(2)).filter(|plan| !plan.is_empty())
    }

    /// Whether its account is.
    pub fn is_disabled(&self) -> bool {
        self.0.data().account.disabled
    }

    /// The scopes that the key is narrowed to, with spaces between them. `None` leaves it all of its plan's.
    pub fn scopes(&self) -> Option<&str> {
        Some(self.0.text(3)).filter(|scopes| *scopes != ALL_SCOPES)
    }
}

impl fmt::Debug for KeyRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("KeyRef").field(&self.id()).field(&self.payer().account).finish()
    }
}

pub(crate) struct Directory {
    accounts: Table<AccountData, 2>,
    /// Their tokens may still be about.
    deleted: Table<AccountData, 1>,
    keys: Table<KeyData, 4>,
    hasher: DefaultHashBuilder,
    salt: ArcSwap<Vec<u8>>,
    /// The state that the tables hold. `None` before the first refresh, and after one that failed midway.
    revision: Mutex<Option<Revision>>,
    refreshed: AtomicU64,
    /// Accounts whose terms may have changed since this was last taken.
    changed: Mutex<HashSet<String>>,
    clock: Clock,
}

/// One change to the directory, inside its transaction.
#[derive(Clone, Copy)]
struct Edit<'a> {
    directory: &'a Directory,
    version: i64,
    now: i64,
}

impl Directory {
    pub(crate) fn load(db: &mut Db, clock: Clock) -> Result<Self, Error> {
        let directory = Self {
            accounts: Table::new(),
            deleted: Table::new(),
            keys: Table::new(),
            hasher: DefaultHashBuilder::default(),
            salt: ArcSwap::default(),
            revision: Mutex::default(),
            refreshed: AtomicU64::new(0),
            changed: Mutex::default(),
            clock,
        };
        // On a full disk the staged rows stay until the next change, and no refresh reads them.
        import::discard_staged(db)
            .or_else(|error| if db.has_disk_failure() { Ok(()) } else { Err(error) })?;
        directory.refresh(db)?;
        Ok(directory)
    }

    pub(crate) fn take_changed(&self) -> HashSet<String> {
        std::mem::take(&mut self.changed.lock())
    }

    /// Gives the change the next version, and with it whatever is staged.
    fn edit<T>(
        &self,
        db: &mut Db,
        change: impl FnOnce(&mut Db, Edit) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let value = db.transaction(Lock::Directory, |db| {
            let version = revision::allocate_version(db)?;
            change(db, Edit { directory: self, version, now: self.clock.now() as i64 })
        })?;
        self.refresh(db).map(|()| value)
    }

    fn account(&self, id: &str) -> Option<AccountRef> {
        self.accounts.find(self.hasher.hash_one(id), id.as_bytes()).map(AccountRef)
    }

    fn is_deleted(&self, id: &str) -> bool {
        self.deleted.find(self.hasher.hash_one(id), id.as_bytes()).is_some()
    }

    /// The salt keeps a public id from helping anyone guess a weak imported key.
    fn key_id(&self, of: &Digest) -> String {
        format!("key_{}", hex::encode(&digest(&[&self.salt.load()[..], &of[..]].concat())[..10]))
    }

    pub(crate) fn age(&self) -> Duration {
        Duration::from_micros(self.clock.now().saturating_sub(self.refreshed.load(Relaxed)))
    }

    pub(crate) fn counts(&self) -> (u64, u64) {
        (self.accounts.len(), self.keys.len())
    }
}

impl Ledger {
    /// The same for all nodes that share a database, and for its copies.
    pub fn database_id(&self) -> String {
        hex::encode(&digest(&self.0.directory.salt.load())[..16])
    }

    /// Looks a key up in memory.
    pub fn find_key(&self, secret: &[u8]) -> Option<KeyRef> {
        self.find_digest(&digest(secret))
    }

    /// The same, for a caller that has the key's [`digest`] already.
    pub fn find_digest(&self, digest: &Digest) -> Option<KeyRef> {
        let directory = &self.0.directory;
        let key = directory.keys.find(directory.hasher.hash_one(digest), digest)?;
        let expires = key.data().expires;
        if expires != i64::MAX && expires <= directory.clock.now() as i64 {
            return None;
        }
        Some(KeyRef(key))
    }

    /// Looks an account up in memory.
    pub fn account(&self, id: &str) -> Option<AccountRef> {
        self.0.directory.account(id)
    }

    /// Whether an account was deleted, and has not been made again.
    pub fn is_deleted(&self, id: &str) -> bool {
        self.0.directory.is_deleted(id)
    }

    /// Makes a change, and has it in memory before returning.
    async fn edit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Db, Edit) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let directory = self.0.directory.clone();
        self.0
            .registrar
            .run(move |db| import::discard_staged(db).and_then(|()| directory.edit(db, change)))
            .await
    }
}
