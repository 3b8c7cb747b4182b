//! Bringing in accounts and keys that exist elsewhere.

use std::sync::Arc;

use super::keys::{self, NewKey};
use super::revision::Revision;
use super::{AccountChange, Digest, Directory, Edit, KeyOptions, accounts};
use crate::db::{Db, Lock, Row, values};
use crate::text::check_name;
use crate::{Error, Ledger};

/// The most rows that an import writes to SQLite while usage waits for its turn.
const STEP: usize = 10_000;

#[derive(Clone, Debug)]
pub struct ImportedKey {
    pub account: String,
    /// From [`digest`](crate::digest), or from a system that kept SHA-256 too.
    pub digest: Digest,
    pub options: KeyOptions,
}

/// An import that is checked and sorted, since an index is built fastest in order.
struct Import {
    accounts: Vec<(String, AccountChange)>,
    /// Each with its place in the input, from 1.
    keys: Vec<(NewKey, usize)>,
    /// Positions in `keys`, in order of account.
    by_account: Vec<usize>,
    /// The accounts that keys name and the import does not.
    assumed: Vec<String>,
}

impl Import {
    fn prepare(
        directory: &Directory,
        mut accounts: Vec<(String, AccountChange)>,
        imported: Vec<ImportedKey>,
    ) -> Result<Self, Error> {
        for (place, (id, change)) in (1..).zip(&accounts) {
            change.check(id).map_err(|error| Error::Invalid(format!("account {place}: {error}")))?;
        }
        accounts.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        accounts.dedup();
        if let Some([(id, _), _]) = accounts.array_windows().find(|[a, b]| a.0 == b.0) {
            return Err(Error::Invalid(format!(
                "the account {id:?} is given twice, with different settings"
            )));
        }
        let mut keys = Vec::with_capacity(imported.len());
        for (place, ImportedKey { account, digest, options }) in (1..).zip(imported) {
            let checked = check_name("the account's id", &account).and_then(|()| options.check());
            checked.map_err(|error| Error::Invalid(format!("key {place}: {error}")))?;
            keys.push((NewKey::new(directory.key_id(&digest), account, digest, options), place));
        }
        keys.sort_unstable_by(|a, b| (&a.0.id, a.1).cmp(&(&b.0.id, b.1)));
        if let Some([(_, first), (_, second)]) = keys.array_windows().find(|[a, b]| a.0.id == b.0.id) {
            return Err(Error::Invalid(format!("key {second} is the same as key {first}")));
        }
        let mut holders = Vec::from_iter(keys.iter().map(|(key, _)| key.account.as_str()).zip(0..));
        holders.sort_unstable();
        let by_account = holders.iter().map(|(_, position)| *position).collect();
        holders.dedup_by_key(|(account, _)| *account);
        holders.retain(|(account, _)| accounts.binary_search_by(|(id, _)| id.as_str().cmp(account)).is_err());
        let assumed = holders.into_iter().map(|(account, _)| account.to_owned()).collect();
        Ok(Self { accounts, keys, by_account, assumed })
    }

    fn store(&self, db: &mut Db, directory: &Directory) -> Result<(), Error> {
        discard_staged(db)?;
        if db.is_shared() || self.accounts.len() + self.keys.len() <= STEP {
            return directory.edit(db, |db, edit| {
                check_exist(db, &self.assumed)?;
                accounts::put(db, edit, &self.accounts)?;
                add_keys(db, edit, &self.keys)?;
                self.list_keys(db, edit, &self.by_account)
            });
        }
        let staged = self.stage(db, directory);
        let stored = staged.and_then(|known| directory.edit(db, |db, edit| accounts::put(db, edit, &known)));
        // If this fails too, the next change does it.
        stored.inspect_err(|_| drop(discard_staged(db)))
    }

    /// SQLite has one writer at a time, so new rows go in by steps, under the next version. No other change
    /// can come between, since this thread makes them all. Returns the changes to accounts that have a row.
    fn stage(&self, db: &mut Db, directory: &Directory) -> Result<Vec<(String, AccountChange)>, Error> {
        directory.refresh(db)?;
        for ids in self.assumed.chunks(STEP) {
            db.transaction(Lock::Directory, |db| check_exist(db, ids))?;
        }
        let (version, now) = (Revision::read(db)?.version + 1, directory.clock.now() as i64);
        let (edit, mut known) = (Edit { directory, version, now }, Vec::new());
        let mut step = |write: &mut dyn FnMut(&mut Db) -> Result<(), Error>| {
            db.transaction(Lock::Directory, write)?;
            // It finds nothing new, and keeps the node from reporting a stale directory.
            directory.refresh(db)
        };
        for accounts in self.accounts.chunks(STEP) {
            step(&mut |db| add_new_accounts(db, edit, accounts, &mut known))?;
        }
        for keys in self.keys.chunks(STEP) {
            step(&mut |db| add_keys(db, edit, keys))?;
        }
        for positions in self.by_account.chunks(STEP) {
            step(&mut |db| self.list_keys(db, edit, positions))?;
        }
        Ok(known)
    }

    fn list_keys(&self, db: &mut Db, edit: Edit, positions: &[usize]) -> Result<(), Error> {
        keys::list(db, edit, positions.iter().map(|position| &self.keys[*position].0))
    }

    fn into_ids(self) -> Vec<String> {
        let mut ids = vec![String::new(); self.keys.len()];
        self.keys.into_iter().for_each(|(key, place)| ids[place - 1] = key.id);
        ids
    }
}

fn check_exist(db: &mut Db, accounts: &[String]) -> Result<(), Error> {
    let sql = "WITH v (id) AS (VALUES {rows}) SELECT v.id FROM v
        LEFT JOIN tg_accounts a ON a.id = v.id AND a.deleted IS NULL WHERE a.id IS NULL";
    let rows = accounts.iter().map(|id| values![id]);
    db.bulk_query(sql, rows, |row| Err(accounts::missing(row.text(0)?))).map(drop)
}

/// Leaves those that have a row in `known`.
fn add_new_accounts(
    db: &mut Db,
    edit: Edit,
    accounts: &[(String, AccountChange)],
    known: &mut Vec<(String, AccountChange)>,
) -> Result<(), Error> {
    let mut has_row = vec![false; accounts.len()];
    let sql = "WITH v (place, id) AS (VALUES {rows}) SELECT v.place FROM v CROSS JOIN tg_accounts a WHERE a.id = v.id";
    let rows = (0u64..).zip(accounts).map(|(place, (id, _))| values![place, id]);
    db.bulk_query(sql, rows, |row| row.int(0).map(|place| has_row[place as usize] = true))?;
    let mut new = Vec::new();
    for (account, has_row) in accounts.iter().cloned().zip(has_row) {
        if has_row { known.push(account) } else { new.push(account) }
    }
    accounts::put(db, edit, &new)
}

fn add_keys(db: &mut Db, edit: Edit, keys: &[(NewKey, usize)]) -> Result<(), Error> {
    if keys::insert(db, edit, keys.iter().map(|(key, _)| key))? == keys.len() as u64 {
        return Ok(());
    }
    let sql = "WITH v (id, place, version) AS (VALUES {rows}) SELECT v.place FROM v CROSS JOIN tg_keys k
        WHERE k.id = v.id AND k.version <> v.version";
    let rows = keys.iter().map(|(key, place)| values![&key.id, *place as u64, edit.version]);
    db.bulk_query(sql, rows, |row| Err(Error::Conflict(format!("key {} is already known", row.int(0)?))))?;
    Err(Error::Conflict("a key is already known".into()))
}

/// Removes what a failed or killed import left, which the next change would otherwise make count.
pub(super) fn discard_staged(db: &mut Db) -> Result<(), Error> {
    macro_rules! from {
        ($table:literal, $rest:literal) => {
            concat!(
                "DELETE FROM ",
                $table,
                " WHERE id IN (SELECT id FROM ",
                $table,
                " WHERE version > (SELECT version FROM tg_directory) LIMIT ?1)",
                $rest
            )
        };
    }
    let limit = values![STEP as u64];
    let discard_keys = |db: &mut Db| {
        let read = |row: Row| Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned()));
        let keys = db.all(from!("tg_keys", " RETURNING account, id"), &limit, read)?;
        let unlist = "DELETE FROM tg_account_keys WHERE (holder, key_id) = (VALUES {rows})";
        db.bulk(unlist, keys.iter().map(|(account, id)| values![account, id])).map(|_| keys.len())
    };
    while !db.is_shared() && db.transaction(Lock::Directory, discard_keys)? > 0 {}
    while !db.is_shared() && db.execute_alone(from!("tg_accounts", ""), &limit)? > 0 {}
    Ok(())
}

impl Ledger {
    /// Makes or changes the accounts and adds the keys, all or nothing. Returns the keys' ids, in order.
    ///
    /// A key's account must exist or be among `accounts`. A key that is already known, even a revoked one, is
    /// a conflict.
    pub async fn import(
        &self,
        accounts: Vec<(String, AccountChange)>,
        keys: Vec<ImportedKey>,
    ) -> Result<Vec<String>, Error> {
        let directory = self.0.directory.clone();
        let import = Arc::new(self.0.reader.run(move |_| Import::prepare(&directory, accounts, keys)).await?);
        let (stored, directory) = (import.clone(), self.0.directory.clone());
        self.0.registrar.run(move |db| stored.store(db, &directory)).await?;
        self.0.reader.run(move |_| Arc::into_inner(import).map(Import::into_ids).ok_or(Error::Closed)).await
    }
}
