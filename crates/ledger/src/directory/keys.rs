//! Issuing, rotating, revoking and listing keys.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;

use super::{Digest, Edit, accounts, digest};
use crate::clock::timestamp;
use crate::db::{Db, Row, values};
use crate::text::{check_name, check_text, random};
use crate::{Error, Ledger};

const MAX_SCOPES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyOptions {
    pub name: Option<String>,
    pub expires: Option<Timestamp>,
    /// Narrows the key to these of its plan's scopes.
    pub scopes: Option<Vec<String>>,
}

impl KeyOptions {
    pub(super) fn check(&self) -> Result<(), Error> {
        check_text("the key's name", self.name.as_deref().unwrap_or_default())?;
        let scopes = self.scopes.as_deref().unwrap_or_default();
        if scopes.len() > MAX_SCOPES || scopes.iter().any(|scope| scope.contains(' ')) {
            return Err(Error::Invalid(format!(
                "a key takes at most {MAX_SCOPES} scopes, with no space in any"
            )));
        }
        scopes.iter().try_for_each(|scope| check_name("a scope", scope))
    }
}

/// All that is known of a key, which is not its secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub id: String,
    pub account: String,
    pub name: Option<String>,
    pub scopes: Option<Vec<String>>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub revoked: Option<Timestamp>,
}

/// A new key, with the only copy of its secret.
#[derive(Clone)]
pub struct IssuedKey {
    pub key: Key,
    pub secret: String,
}

impl fmt::Debug for IssuedKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("IssuedKey").field("key", &self.key).finish_non_exhaustive()
    }
}

/// A key as it is stored.
pub(super) struct NewKey {
    pub(super) id: String,
    pub(super) account: String,
    digest: Digest,
    name: Option<String>,
    scopes: Option<String>,
    expires: Option<i64>,
}

impl NewKey {
    pub(super) fn new(id: String, account: String, digest: Digest, options: KeyOptions) -> Self {
        let scopes = options.scopes.map(|scopes| scopes.join(" "));
        Self {
            id,
            account,
            digest,
            name: options.name,
            scopes,
            expires: options.expires.map(Timestamp::as_microsecond),
        }
    }
}

/// Adds those of the keys that are not there yet, and counts them. They still need [`list`].
pub(super) fn insert<'a>(
    db: &mut Db,
    edit: Edit,
    keys: impl Iterator<Item = &'a NewKey>,
) -> Result<u64, Error> {
    let rows = keys.map(|key| {
        values![
            &key.id,
            &key.digest[..],
            &key.account,
            &key.name,
            &key.scopes,
            edit.now,
            key.expires,
            edit.version
        ]
    });
    let sql =
        "INSERT INTO tg_keys (id, digest, account, name, scopes, created, expires, version) VALUES {rows}
        ON CONFLICT (id) DO NOTHING";
    db.bulk(sql, rows)
}

/// Enters keys under their accounts.
pub(super) fn list<'a>(db: &mut Db, edit: Edit, keys: impl Iterator<Item = &'a NewKey>) -> Result<(), Error> {
    let rows = keys.map(|key| values![&key.account, &key.id, edit.version]);
    db.bulk("INSERT INTO tg_account_keys (holder, key_id, version) VALUES {rows}", rows).map(drop)
}

fn issue(db: &mut Db, edit: Edit, account: String, options: KeyOptions) -> Result<IssuedKey, Error> {
    if options.expires.is_some_and(|at| at.as_microsecond() <= edit.now) {
        return Err(Error::Invalid("the key's expiry has passed".into()));
    }
    accounts::get(db, &account)?;
    let secret = format!("tg_{}", hex::encode(random::<24>()));
    let digest = digest(secret.as_bytes());
    let key = NewKey::new(edit.directory.key_id(&digest), account, digest, options);
    insert(db, edit, [&key].into_iter())?;
    list(db, edit, [&key].into_iter())?;
    Ok(IssuedKey { key: get(db, &key.id)?, secret })
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT id, account, name, scopes, created, expires, revoked FROM tg_keys
            WHERE +version <= (SELECT version FROM tg_directory) AND ",
            $rest
        )
    };
}

fn read(row: Row) -> Result<Key, Error> {
    Ok(Key {
        id: row.text(0)?.into(),
        account: row.text(1)?.into(),
        name: row.maybe_text(2)?.map(String::from),
        scopes: row.maybe_text(3)?.map(|scopes| scopes.split_terminator(' ').map(String::from).collect()),
        created: timestamp(row.int(4)?),
        expires: row.maybe_int(5)?.map(timestamp),
        revoked: row.maybe_int(6)?.map(timestamp),
    })
}

fn get(db: &mut Db, id: &str) -> Result<Key, Error> {
    check_name("the key's id", id)?;
    // The id is not quoted, since people paste the secret in its place.
    db.all(select!("id = ?1"), &values![id], read)?.pop().ok_or(Error::NotFound("no key has that id".into()))
}

impl Ledger {
    /// Issues a key to an account that is in the directory.
    pub async fn create_key(&self, account: &str, options: KeyOptions) -> Result<IssuedKey, Error> {
        options.check()?;
        let account = account.to_owned();
        self.edit(move |db, edit| issue(db, edit, account, options)).await
    }

    /// Issues a key with the same name, scopes and expiry, and lets the old one expire after `overlap`.
    pub async fn rotate_key(&self, id: &str, overlap: Duration) -> Result<IssuedKey, Error> {
        let id = id.to_owned();
        self.edit(move |db, edit| {
            let Key { account, name, scopes, expires, revoked, .. } = get(db, &id)?;
            let ends = expires.map_or(i64::MAX, Timestamp::as_microsecond);
            if revoked.is_some() || ends <= edit.now {
                return Err(Error::Conflict("the key is revoked or expired; make a new one".into()));
            }
            let ends = ends.min(edit.now + tidegate_core::micros(overlap) as i64);
            db.execute(
                "UPDATE tg_keys SET expires = ?2, version = ?3 WHERE id = ?1",
                &values![&id, ends, edit.version],
            )?;
            issue(db, edit, account, KeyOptions { name, expires, scopes })
        })
        .await
    }

    /// Revokes a key for good. Doing so again changes nothing.
    pub async fn revoke_key(&self, id: &str) -> Result<Key, Error> {
        check_name("the key's id", id)?;
        let id = id.to_owned();
        self.edit(move |db, edit| {
            let sql = "UPDATE tg_keys SET revoked = ?2, version = ?3 WHERE id = ?1 AND revoked IS NULL";
            db.execute(sql, &values![&id, edit.now, edit.version])?;
            get(db, &id)
        })
        .await
    }

    pub async fn get_key(&self, id: &str) -> Result<Key, Error> {
        let id = id.to_owned();
        self.0.reader.run(move |db| get(db, &id)).await
    }

    /// Up to `limit` of an account's keys, revoked ones too, in order of id. `after` is the last id of the
    /// page before.
    pub async fn keys(&self, account: &str, after: Option<&str>, limit: usize) -> Result<Vec<Key>, Error> {
        let (account, after) = (account.to_owned(), after.unwrap_or_default().to_owned());
        check_name("the account's id", &account).and(check_text("the cursor", &after))?;
        let sql = select!(
            "id IN (SELECT key_id FROM tg_account_keys WHERE holder = ?1 AND key_id > ?2
                AND version <= (SELECT version FROM tg_directory) ORDER BY key_id LIMIT ?3) ORDER BY id"
        );
        self.0.reader.run(move |db| db.all(sql, &values![&account, &after, limit as u64], read)).await
    }
}
