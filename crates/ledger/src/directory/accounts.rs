//! Making, changing, listing and deleting accounts.

use jiff::Timestamp;

use super::Edit;
use crate::clock::timestamp;
use crate::db::{Db, values};
use crate::text::{after_all, check_name, check_text};
use crate::{Error, Ledger};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub id: String,
    pub name: Option<String>,
    pub plan: Option<String>,
    /// From 1 to 31. A shorter month uses its last day.
    pub billing_day: u8,
    pub disabled: bool,
    pub created: Timestamp,
}

/// What to set on an account. `None` leaves a field as it is, and an empty text clears it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccountChange {
    pub name: Option<String>,
    pub plan: Option<String>,
    /// 1 on a new account.
    pub billing_day: Option<u8>,
    pub disabled: Option<bool>,
}

impl AccountChange {
    pub(super) fn check(&self, id: &str) -> Result<(), Error> {
        check_name("the account's id", id)?;
        check_text("the account's name", self.name.as_deref().unwrap_or_default())?;
        check_text("the plan", self.plan.as_deref().unwrap_or_default())?;
        match self.billing_day {
            None | Some(1..=31) => Ok(()),
            Some(day) => Err(Error::Invalid(format!("the billing day must be from 1 to 31, not {day}"))),
        }
    }
}

pub(super) fn put(db: &mut Db, edit: Edit, accounts: &[(String, AccountChange)]) -> Result<(), Error> {
    let rows = accounts.iter().map(|(id, change)| {
        let (day, disabled) = (change.billing_day.map(i64::from), change.disabled.map(i64::from));
        values![id, &change.name, &change.plan, day, disabled, edit.now, edit.version]
    });
    let sql = "INSERT INTO tg_accounts AS a (id, name, plan, billing_day, disabled, created, version) VALUES {rows}
        ON CONFLICT (id) DO UPDATE SET name = COALESCE(excluded.name, a.name), plan = COALESCE(excluded.plan, a.plan),
            billing_day = COALESCE(excluded.billing_day, a.billing_day),
            disabled = COALESCE(excluded.disabled, a.disabled),
            created = CASE WHEN a.deleted IS NULL THEN a.created ELSE excluded.created END,
            deleted = NULL, version = excluded.version";
    db.bulk(sql, rows).map(drop)
}

/// The accounts from `first` to `last`, leaving out `after`.
fn range(db: &mut Db, first: &str, last: &str, after: &str, limit: usize) -> Result<Vec<Account>, Error> {
    let sql = "SELECT id, name, plan, billing_day, disabled, created FROM tg_accounts
        WHERE id >= ?1 AND id <= ?2 AND id <> ?3 AND deleted IS NULL
            AND +version <= (SELECT version FROM tg_directory) ORDER BY id LIMIT ?4";
    db.all(sql, &values![first, last, after, limit as u64], |row| {
        let text = |column| Ok(Some(row.text(column)?).filter(|text| !text.is_empty()).map(String::from));
        Ok(Account {
            id: row.text(0)?.into(),
            name: text(1)?,
            plan: text(2)?,
            billing_day: row.int(3)?.clamp(1, 31) as u8,
            disabled: row.int(4)? != 0,
            created: timestamp(row.int(5)?),
        })
    })
}

pub(super) fn get(db: &mut Db, id: &str) -> Result<Account, Error> {
    check_name("the account's id", id)?;
    range(db, id, id, "", 1)?.pop().ok_or_else(|| missing(id))
}

pub(super) fn missing(id: &str) -> Error {
    Error::NotFound(format!("there is no account {id:?}"))
}

impl Ledger {
    /// Makes the account or changes it.
    pub async fn put_account(&self, id: &str, change: AccountChange) -> Result<Account, Error> {
        change.check(id)?;
        let account = [(id.to_owned(), change)];
        self.edit(move |db, edit| put(db, edit, &account).and_then(|()| get(db, &account[0].0))).await
    }

    /// Reads all of an account from the database.
    pub async fn get_account(&self, id: &str) -> Result<Account, Error> {
        let id = id.to_owned();
        self.0.reader.run(move |db| get(db, &id)).await
    }

    /// Up to `limit` accounts whose ids start with `prefix`, in order of id. `after` is the last id of the
    /// page before.
    pub async fn accounts(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Account>, Error> {
        let after = after.unwrap_or_default().to_owned();
        check_text("the prefix", prefix).and(check_text("the cursor", &after))?;
        let (first, last) = (prefix.max(&after).to_owned(), after_all(prefix));
        self.0.reader.run(move |db| range(db, &first, &last, &after, limit)).await
    }

    /// Deletes an account and revokes its keys. Its usage and credits stay under its id, to be invoiced.
    pub async fn delete_account(&self, id: &str) -> Result<(), Error> {
        let id = id.to_owned();
        self.edit(move |db, edit| {
            get(db, &id)?;
            for sql in [
                "UPDATE tg_accounts SET name = NULL, plan = NULL, billing_day = NULL, disabled = NULL,
                    deleted = ?2, version = ?3 WHERE id = ?1",
                "UPDATE tg_keys SET revoked = ?2, version = ?3
                    WHERE id IN (SELECT key_id FROM tg_account_keys WHERE holder = ?1) AND revoked IS NULL",
            ] {
                db.execute(sql, &values![&id, edit.now, edit.version])?;
            }
            Ok(())
        })
        .await
    }
}
