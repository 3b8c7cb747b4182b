//! What accounts have used and owe.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::Tally;
use crate::clock::timestamp;
use crate::db::{Db, values};
use crate::text::{after_all, check_text, is_storable};
use crate::{Error, Ledger};

/// Which usage to report. The default is all of it, by account, quota and period.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageQuery {
    pub account: Option<String>,
    pub quota: Option<String>,
    /// Periods that start at or after this. With `to`, ranges that meet never share a period.
    pub from: Option<Timestamp>,
    /// Periods that start before this.
    pub to: Option<Timestamp>,
    /// Periods that end after this: the present gives those still running.
    pub ends_after: Option<Timestamp>,
    pub group_by: GroupBy,
    /// The `next` of the page before.
    pub after: Option<UsageCursor>,
    /// The most periods in a page. Grouping may give each several rows.
    pub limit: usize,
}

impl Default for UsageQuery {
    fn default() -> Self {
        let group_by = GroupBy::default();
        Self {
            account: None,
            quota: None,
            from: None,
            to: None,
            ends_after: None,
            group_by,
            after: None,
            limit: 1000,
        }
    }
}

/// Which labels get rows of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupBy {
    pub key: bool,
    pub route: bool,
    pub region: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsageRow {
    pub account: String,
    pub quota: String,
    pub period_start: Timestamp,
    pub period_end: Timestamp,
    /// A label is `None` unless grouped by, and empty for calls that had none.
    pub key: Option<String>,
    pub route: Option<String>,
    pub region: Option<String>,
    pub included: u64,
    pub credits: u64,
    pub billed: u64,
    /// Each billed unit at the price that it was spent at, with no trailing zeros.
    pub amount: Decimal,
}

/// Rows in order of account, quota, period and labels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsagePage {
    pub rows: Vec<UsageRow>,
    /// Where to go on, unless this is the end.
    pub next: Option<UsageCursor>,
}

/// A place in a report. As text it is safe in a URL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UsageCursor {
    account: String,
    quota: String,
    start: i64,
    end: i64,
}

impl fmt::Display for UsageCursor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(postcard::to_vec(self).map_err(|_| fmt::Error)?))
    }
}

impl FromStr for UsageCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok();
        let cursor = bytes.and_then(|bytes| postcard::from_bytes::<Self>(&bytes).ok());
        let cursor = cursor.filter(|cursor| is_storable(&cursor.account) && is_storable(&cursor.quota));
        cursor.ok_or(Error::Invalid("the cursor is not one that a page gave".into()))
    }
}

/// `sum + price × units`. A decimal's own arithmetic would round where this fails.
fn add_exactly(sum: Decimal, price: Decimal, units: i64) -> Option<Decimal> {
    let scale = sum.scale().max(price.scale());
    let digits = |number: Decimal| number.mantissa().checked_mul(10i128.pow(scale - number.scale()));
    let total = digits(price)?.checked_mul(units.into())?.checked_add(digits(sum)?)?;
    Decimal::try_from_i128_with_scale(total, scale).ok().map(|total| total.normalize())
}

fn page(db: &mut Db, query: UsageQuery) -> Result<UsagePage, Error> {
    let sql = "SELECT p.account, p.quota, p.starts, p.ends, u.key_id, u.route, u.region, u.price,
            u.included, u.credits, u.billed
        FROM (SELECT account, quota, starts, ends FROM tg_periods
            WHERE (account, quota, starts, ends) > (?1, ?2, ?3, ?4) AND account <= ?5
                AND (?6 IS NULL OR quota = ?6) AND starts >= ?7 AND starts < ?8 AND ends > ?9
            ORDER BY account, quota, starts, ends LIMIT ?10) p
        CROSS JOIN tg_usage u
        WHERE u.account = p.account AND u.quota = p.quota AND u.starts = p.starts AND u.ends = p.ends";
    let first = UsageCursor { account: query.account.clone().unwrap_or_default(), ..UsageCursor::default() };
    let UsageCursor { account, quota, start, end } = first.max(query.after.unwrap_or_default());
    let (last, limit) = (query.account.unwrap_or_else(|| after_all("")), query.limit.max(1));
    let micros = |time: Option<Timestamp>, or: i64| time.map_or(or, Timestamp::as_microsecond);
    let (from, to, ends_after) =
        (micros(query.from, 0), micros(query.to, i64::MAX), micros(query.ends_after, 0));
    let values =
        values![&account, &quota, start, end, &last, &query.quota, from, to, ends_after, limit as u64];

    let mut periods = BTreeMap::<UsageCursor, BTreeMap<[Option<String>; 3], (Tally, Decimal)>>::new();
    let GroupBy { key, route, region } = query.group_by;
    db.for_each(sql, &values, |row| {
        let (account, quota) = (row.text(0)?.into(), row.text(1)?.into());
        let groups =
            periods.entry(UsageCursor { account, quota, start: row.int(2)?, end: row.int(3)? }).or_default();
        let label = |wanted: bool, column| row.text(column).map(|text| wanted.then(|| text.to_owned()));
        let (tally, amount) =
            groups.entry([label(key, 4)?, label(route, 5)?, label(region, 6)?]).or_default();
        let (price, units) = (row.text(7)?.parse().map_err(Error::damaged)?, Tally::read(row, 8)?);
        tally.add(units);
        *amount = add_exactly(*amount, price, units.billed)
            .ok_or_else(|| Error::Database("an amount has more than 28 digits".into()))?;
        Ok(())
    })?;

    let next = periods.keys().next_back().filter(|_| periods.len() == limit).cloned();
    let mut rows = Vec::new();
    for (period, groups) in periods {
        let used = groups.into_iter().filter(|(_, (tally, _))| tally.total() > 0);
        rows.extend(used.map(|([key, route, region], (tally, amount))| UsageRow {
            account: period.account.clone(),
            quota: period.quota.clone(),
            period_start: timestamp(period.start),
            period_end: timestamp(period.end),
            key,
            route,
            region,
            included: tally.included as u64,
            credits: tally.credits as u64,
            billed: tally.billed as u64,
            amount,
        }));
    }
    Ok(UsagePage { rows, next })
}

impl Ledger {
    /// One page of usage. It includes all that any node had recorded when the first page was asked for.
    pub async fn usage(&self, query: UsageQuery) -> Result<UsagePage, Error> {
        check_text("the account's id", query.account.as_deref().unwrap_or_default())?;
        check_text("the quota's name", query.quota.as_deref().unwrap_or_default())?;
        if query.after.is_none() {
            self.0.quotas.roll_up().await?;
        }
        self.0.reader.run(move |db| page(db, query)).await
    }
}
