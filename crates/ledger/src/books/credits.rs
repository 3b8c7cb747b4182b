//! Prepaid units, which carry over from period to period.

use jiff::Timestamp;
use tidegate_core::{MAX_UNITS, Micros};

use super::write_balances;
use crate::clock::timestamp;
use crate::db::{Db, Row, values};
use crate::text::check_name;
use crate::{Error, Ledger};

/// One purchase.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credit {
    /// Rises with time.
    pub id: u64,
    pub quota: String,
    pub amount: u64,
    pub idempotency_key: String,
    pub created: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credited {
    pub credit: Credit,
    /// The account's credits for the quota now.
    pub balance: u64,
    /// The key had been used for the same purchase, so nothing was added.
    pub repeated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Balance {
    pub quota: String,
    pub balance: u64,
}

macro_rules! columns {
    ($before:literal, $after:literal) => {
        concat!($before, " id, quota, amount, idempotency_key, created ", $after)
    };
}

fn read(row: Row) -> Result<Credit, Error> {
    Ok(Credit {
        id: row.int(0)? as u64,
        quota: row.text(1)?.into(),
        amount: row.int(2)? as u64,
        idempotency_key: row.text(3)?.into(),
        created: timestamp(row.int(4)?),
    })
}

fn add(
    db: &mut Db,
    account: &str,
    quota: &str,
    amount: u64,
    key: &str,
    now: Micros,
) -> Result<Credited, Error> {
    let sql = "SELECT balance FROM tg_balances WHERE account = ?1 AND quota = ?2";
    let balance = db.number(sql, &values![account, quota])? as u64;
    let sql = columns!("SELECT", "FROM tg_credits WHERE account = ?1 AND idempotency_key = ?2");
    if let Some(credit) = db.all(sql, &values![account, key], read)?.pop() {
        if (&*credit.quota, credit.amount) != (quota, amount) {
            let Credit { amount, quota, .. } = credit;
            return Err(Error::Conflict(format!(
                "the idempotency key was used for {amount} credits of {quota:?}"
            )));
        }
        return Ok(Credited { credit, balance, repeated: true });
    }
    let balance = balance.saturating_add(amount);
    if amount == 0 || balance > MAX_UNITS {
        return Err(Error::Invalid(format!(
            "the amount must be at least 1, and the balance at most {MAX_UNITS}"
        )));
    }
    write_balances(db, [(account, quota, balance as i64)].into_iter())?;
    let sql = columns!(
        "INSERT INTO tg_credits (account, idempotency_key, quota, amount, created)
        VALUES (?1, ?2, ?3, ?4, ?5) RETURNING",
        ""
    );
    let credit = db.all(sql, &values![account, key, quota, amount, now], read)?.pop();
    Ok(Credited {
        credit: credit.ok_or_else(|| Error::damaged("a credit was not stored"))?,
        balance,
        repeated: false,
    })
}

impl Ledger {
    /// Adds credits, once for each `idempotency_key` of the account. They never pay for earlier usage.
    pub async fn add_credits(
        &self,
        account: &str,
        quota: &str,
        amount: u64,
        idempotency_key: &str,
    ) -> Result<Credited, Error> {
        check_name("the account's id", account)?;
        check_name("the quota's name", quota)?;
        check_name("the idempotency key", idempotency_key)?;
        let [account, quota, key] = [account, quota, idempotency_key].map(String::from);
        let job = self.0.quotas.run(move |writer| {
            writer.quotas.distrust(&account, &quota);
            writer.amend(|db, now| add(db, &account, &quota, amount, &key, now))
        });
        job.await
    }

    /// An account's credits, after all usage recorded so far.
    pub async fn balances(&self, account: &str) -> Result<Vec<Balance>, Error> {
        check_name("the account's id", account)?;
        self.0.quotas.roll_up().await?;
        let account = account.to_owned();
        let sql = "SELECT quota, balance FROM tg_balances WHERE account = ?1 ORDER BY quota";
        let read = |row: Row| Ok(Balance { quota: row.text(0)?.into(), balance: row.int(1)? as u64 });
        self.0.reader.run(move |db| db.all(sql, &values![&account], read)).await
    }

    /// Up to `limit` of an account's purchases, the oldest first. `after` is the last id of the page before.
    pub async fn credit_history(
        &self,
        account: &str,
        after: Option<u64>,
        limit: usize,
    ) -> Result<Vec<Credit>, Error> {
        check_name("the account's id", account)?;
        let (account, after) = (account.to_owned(), after.unwrap_or(0));
        let sql = columns!("SELECT", "FROM tg_credits WHERE account = ?1 AND id > ?2 ORDER BY id LIMIT ?3");
        self.0.reader.run(move |db| db.all(sql, &values![&account, after, limit as u64], read)).await
    }
}
