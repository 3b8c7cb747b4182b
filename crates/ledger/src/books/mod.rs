//! What the database holds about usage: the journal, its roll-up, credits, and the queries over them.

mod credits;
#[cfg(test)]
mod fuzz;
pub(crate) mod journal;
mod rollup;
mod sheet;
mod tally;
mod thresholds;
mod usage;

pub use credits::{Balance, Credit, Credited};
pub(crate) use rollup::roll_up;
pub(crate) use tally::{Limits, Tally, UNBOUNDED};
pub(crate) use thresholds::HELD;
pub use usage::{GroupBy, UsageCursor, UsagePage, UsageQuery, UsageRow};

use crate::Error;
use crate::db::{Db, values};
use crate::quota::Span;

/// Reads the credits of each account and quota that has any, and gives them with its place in `wanted`.
pub(crate) fn read_balances<'a>(
    db: &mut Db,
    wanted: impl Iterator<Item = (&'a str, &'a str)>,
    mut found: impl FnMut(usize, i64),
) -> Result<(), Error> {
    let sql = "WITH v (place, account, quota) AS (VALUES {rows}) SELECT v.place, b.balance
        FROM v CROSS JOIN tg_balances b WHERE b.account = v.account AND b.quota = v.quota";
    let rows = (0i64..).zip(wanted).map(|(place, (account, quota))| values![place, account, quota]);
    let read = db.bulk_query(sql, rows, |row| {
        found(row.int(0)? as usize, row.int(1)?);
        Ok(())
    });
    read.map(drop)
}

/// The same for the tallies of periods.
pub(crate) fn read_tallies<'a>(
    db: &mut Db,
    wanted: impl Iterator<Item = (&'a str, &'a str, Span)>,
    mut found: impl FnMut(usize, Tally),
) -> Result<(), Error> {
    let sql = "WITH v (place, account, quota, starts, ends) AS (VALUES {rows})
        SELECT v.place, p.included, p.credits, p.billed FROM v CROSS JOIN tg_periods p
        WHERE p.account = v.account AND p.quota = v.quota AND p.starts = v.starts AND p.ends = v.ends";
    let rows = (0i64..).zip(wanted);
    let rows =
        rows.map(|(place, (account, quota, span))| values![place, account, quota, span.start, span.end]);
    let read = db.bulk_query(sql, rows, |row| {
        found(row.int(0)? as usize, Tally::read(row, 1)?);
        Ok(())
    });
    read.map(drop)
}

/// Each is given by its account, quota, period and node.
pub(crate) fn remove_blocks<'a>(
    db: &mut Db,
    blocks: impl IntoIterator<Item = (&'a str, &'a str, Span, i64)>,
) -> Result<(), Error> {
    let sql = "WITH v (account, quota, starts, ends, node) AS (VALUES {rows})
        DELETE FROM tg_blocks b USING v WHERE b.account = v.account
        AND b.quota = v.quota AND b.starts = v.starts AND b.ends = v.ends AND b.node = v.node";
    let rows = blocks
        .into_iter()
        .map(|(account, quota, span, node)| values![account, quota, span.start, span.end, node]);
    db.bulk(sql, rows).map(drop)
}

fn write_balances<'a>(
    db: &mut Db,
    balances: impl Iterator<Item = (&'a str, &'a str, i64)>,
) -> Result<(), Error> {
    let sql = "INSERT INTO tg_balances (account, quota, balance) VALUES {rows}
        ON CONFLICT (account, quota) DO UPDATE SET balance = excluded.balance";
    db.bulk(sql, balances.map(|(account, quota, balance)| values![account, quota, balance])).map(drop)
}
