//! Which source each unit comes from. Nodes and roll-ups share this arithmetic, so that they agree.

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::db::Row;

/// Stands for no limit, and is the most that a period counts. A few of these still add up in an `i64`.
pub(crate) const UNBOUNDED: i64 = 1 << 60;

/// The numbers of a quota's terms. Denying is billing with a cap of 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) included: i64,
    pub(crate) cap: i64,
}

impl Limits {
    pub(crate) fn are_bounded(self) -> bool {
        self.included < UNBOUNDED && self.cap < UNBOUNDED
    }
}

/// Units by source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) included: i64,
    pub(crate) credits: i64,
    pub(crate) billed: i64,
}

impl Tally {
    /// From three columns, starting at `first`.
    pub(crate) fn read(row: Row, first: usize) -> Result<Self, Error> {
        Ok(Self { included: row.int(first)?, credits: row.int(first + 1)?, billed: row.int(first + 2)? })
    }

    pub(crate) fn total(self) -> i64 {
        self.included + self.credits + self.billed
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.included += other.included;
        self.credits += other.credits;
        self.billed += other.billed;
    }

    pub(crate) fn sources(&mut self) -> [&mut i64; 3] {
        [&mut self.included, &mut self.credits, &mut self.billed]
    }

    pub(crate) fn included_left(self, allowance: i64) -> i64 {
        (allowance - self.included).max(0)
    }

    /// How many more units fit.
    pub(crate) fn room(self, limits: Limits, balance: i64) -> i64 {
        self.included_left(limits.included) + balance + (limits.cap - self.billed).max(0)
    }

    /// Charges a period with `units`, or refunds them if negative, and returns the change.
    pub(crate) fn charge(&mut self, units: i64, limits: Limits, balance: &mut i64) -> Self {
        let change = match units {
            0.. => self.draw(units.min(UNBOUNDED - self.total()), limits, *balance),
            _ => self.refund(-units, limits),
        };
        self.add(change);
        *balance -= change.credits;
        change
    }

    /// What fits nowhere counts as included: it was served, but nobody agreed to pay for it.
    fn draw(self, units: i64, limits: Limits, balance: i64) -> Self {
        let beyond = (units - self.included_left(limits.included)).max(0);
        let credits = beyond.min(balance);
        let billed = (beyond - credits).min((limits.cap - self.billed).max(0));
        Self { included: units - credits - billed, credits, billed }
    }

    /// Undoes the last units drawn, so that the period ends up as if the estimate had been right.
    fn refund(self, units: i64, limits: Limits) -> Self {
        // With allowance left, whatever was paid for was paid under earlier terms.
        let first = if self.included < limits.included { units.min(self.included) } else { 0 };
        let billed = (units - first).min(self.billed);
        let credits = (units - first - billed).min(self.credits);
        let included = (units - billed - credits).min(self.included);
        Self { included: -included, credits: -credits, billed: -billed }
    }
}
