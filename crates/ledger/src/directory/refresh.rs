//! Bringing the directory in memory up to the database's version.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::revision::Revision;
use super::table::Changes;
use super::{ALL_SCOPES, AccountData, Digest, Directory, KeyData};
use crate::Error;
use crate::db::{Db, Row, values};

macro_rules! accounts {
    ($filter:literal) => {
        concat!("SELECT id, plan, billing_day, disabled, deleted FROM tg_accounts WHERE ", $filter)
    };
}

macro_rules! keys {
    ($before:literal, $rest:literal) => {
        concat!($before, " SELECT id, account, scopes, digest, expires, revoked FROM ", $rest)
    };
}

impl Directory {
    pub(crate) fn refresh(&self, db: &mut Db) -> Result<(), Error> {
        let now = self.clock.now();
        let current = Revision::read(db)?;
        if self.revision.lock().as_ref() != Some(&current) {
            db.read_snapshot(|db| self.read_changes(db))?;
        }
        self.refreshed.store(now, Relaxed);
        Ok(())
    }

    fn read_changes(&self, db: &mut Db) -> Result<(), Error> {
        let (current, previous) = (Revision::read(db)?, self.revision.lock().clone());
        let seen = match previous {
            Some(previous) if previous.is_ancestor_of(&current, db)? => Some(previous.version),
            _ => None,
        };
        *self.revision.lock() = None;
        self.read_rows(db, seen, current.version)?;
        self.salt.store(Arc::new(current.salt.clone()));
        *self.revision.lock() = Some(current);
        Ok(())
    }

    /// Applies the rows that are newer than the version `seen`. With none, it replaces all that is in memory.
    fn read_rows(&self, db: &mut Db, seen: Option<i64>, version: i64) -> Result<(), Error> {
        // For all rows, a plain scan is several times quicker than going through the index.
        let (of_accounts, of_keys) = match seen {
            None => {
                (accounts!("+version <= ?1"), keys!("", "tg_keys WHERE +version <= ?1 AND revoked IS NULL"))
            }
            Some(_) => (accounts!("version > ?1"), keys!("", "tg_keys WHERE version > ?1")),
        };
        let (since, replaces_all) = (&values![seen.unwrap_or(version)], seen.is_none());
        let (mut accounts, mut deleted, mut changed) = (Changes::new(), Changes::new(), Vec::new());
        db.for_each(of_accounts, since, |row| {
            // Only an account that was here can have keys that have been read before.
            changed.extend(self.account(row.text(0)?).map(|account| account.id().to_owned()));
            self.read_account(row, &mut accounts, &mut deleted)
        })?;
        self.deleted.apply(deleted, replaces_all);
        self.accounts.apply(accounts, replaces_all);

        let mut keys = Changes::new();
        db.for_each(of_keys, since, |row| self.read_key(row, &mut keys))?;
        let of_changed = keys!(
            "WITH v (holder, seen) AS (VALUES {rows})",
            "v CROSS JOIN tg_account_keys a CROSS JOIN tg_keys k
                WHERE a.holder = v.holder AND k.id = a.key_id AND +k.version <= v.seen AND revoked IS NULL"
        );
        let holders = changed.iter().filter_map(|id| Some(values![id, seen?]));
        db.bulk_query(of_changed, holders, |row| self.read_key(row, &mut keys))?;
        self.keys.apply(self.with_accounts(keys), replaces_all);
        self.changed.lock().extend(changed);
        Ok(())
    }

    fn read_account(
        &self,
        row: Row,
        accounts: &mut Changes<AccountData, 2>,
        deleted: &mut Changes<AccountData, 1>,
    ) -> Result<(), Error> {
        let id = row.text(0)?;
        let data = AccountData { billing_day: row.int(2)?.clamp(1, 31) as u8, disabled: row.int(3)? != 0 };
        let (hash, is_deleted) = (self.hasher.hash_one(id), row.maybe_int(4)?.is_some());
        accounts.push(hash, data, [id, row.text(1)?], is_deleted);
        if is_deleted || self.is_deleted(id) {
            deleted.push(hash, data, [id], !is_deleted);
        }
        Ok(())
    }

    /// Files the key by its account, of which it has no copy yet.
    fn read_key(&self, row: Row, by_account: &mut Changes<KeyData, 3>) -> Result<(), Error> {
        let digest: Digest = row.bytes(3)?.try_into().map_err(Error::damaged)?;
        let expires = row.maybe_int(4)?.unwrap_or(i64::MAX);
        let data = KeyData { digest, expires, account: AccountData::default() };
        let texts = [row.text(0)?, row.text(1)?, row.maybe_text(2)?.unwrap_or(ALL_SCOPES)];
        by_account.push(self.hasher.hash_one(texts[1]), data, texts, row.maybe_int(5)?.is_some());
        Ok(())
    }

    fn with_accounts(&self, by_account: Changes<KeyData, 3>) -> Changes<KeyData, 4> {
        let mut keys = Changes::new();
        by_account.for_each(|key, [id, account_id, scopes], is_revoked| {
            let holder = self.account(account_id);
            let (account, plan) =
                holder.as_ref().map(|holder| (*holder.0.data(), holder.0.text(1))).unwrap_or_default();
            let (hash, is_gone) = (self.hasher.hash_one(key.digest), is_revoked || holder.is_none());
            keys.push(hash, KeyData { account, ..key }, [id, account_id, plan, scopes], is_gone);
        });
        keys
    }
}
