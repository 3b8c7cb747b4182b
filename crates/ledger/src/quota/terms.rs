//! What an account is allowed, and for how long.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span as Length, Timestamp};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use tidegate_core::{CalendarUnit, Micros, Period, Windows};

use crate::books::{Limits, UNBOUNDED};

/// A quota as it applies to one call. Make each once and share it: calls with the same `Arc` are quickest.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub quota: String,
    /// Units in each period. `None` is unlimited, but metered.
    pub included: Option<u64>,
    pub period: Period,
    /// Where days, weeks, months and years begin.
    pub zone: TimeZone,
    /// Whether periods of months or years begin on the account's billing day instead of the 1st.
    pub from_billing_day: bool,
    pub then: Overage,
    /// Percentages of `included` at which an event is raised for the webhook.
    pub thresholds: Vec<u32>,
    /// Whether a recorded cost is an estimate. It counts towards `thresholds` once its receipt is dropped.
    pub is_estimated: bool,
}

/// What happens after the included units and the credits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overage {
    Deny,
    /// At `price` a unit, for at most `cap` units in a period.
    Bill {
        price: Decimal,
        cap: Option<u64>,
    },
}

/// Who pays. The account need not be in the directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payer<'a> {
    pub account: &'a str,
    pub billing_day: u8,
}

impl<'a> From<&'a str> for Payer<'a> {
    fn from(account: &'a str) -> Self {
        Self { account, billing_day: 1 }
    }
}

/// One period. Terms whose periods have the same edges share their usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) start: Micros,
    pub(crate) end: Micros,
}

impl Span {
    pub(crate) fn holds(self, now: Micros) -> bool {
        (self.start..self.end).contains(&now)
    }
}

impl Terms {
    /// Terms that deny, by the calendar in UTC, with no thresholds.
    pub fn new(quota: impl Into<String>, included: Option<u64>, period: Period) -> Self {
        let (zone, then) = (TimeZone::UTC, Overage::Deny);
        Self {
            quota: quota.into(),
            included,
            period,
            zone,
            from_billing_day: false,
            then,
            thresholds: Vec::new(),
            is_estimated: false,
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        let bounded =
            |units: Option<u64>| units.map_or(UNBOUNDED, |units| units.min(UNBOUNDED as u64) as i64);
        let cap = match self.then {
            Overage::Deny => 0,
            Overage::Bill { cap, .. } => bounded(cap),
        };
        Limits { included: bounded(self.included), cap }
    }

    pub(crate) fn price(&self) -> Decimal {
        match self.then {
            Overage::Deny => Decimal::ZERO,
            Overage::Bill { price, .. } => price,
        }
    }

    pub(super) fn has_periods_of(&self, other: &Self) -> bool {
        (self.period, self.from_billing_day, &self.zone)
            == (other.period, other.from_billing_day, &other.zone)
    }

    /// Whether the period that is running at `now` has these bounds for an account with `billing_day`.
    pub fn has_period(&self, billing_day: u8, now: Timestamp, start: Timestamp, end: Timestamp) -> bool {
        let [now, start, end] = [now, start, end].map(|time| time.as_microsecond() as Micros);
        self.span(now, billing_day) == Span { start, end }
    }

    pub(super) fn span(&self, now: Micros, billing_day: u8) -> Span {
        let Some((unit, multiple)) = self.period.calendar() else {
            let start = now - now % self.period.length();
            return Span { start, end: start + self.period.length() };
        };
        let mut edges = Windows::around(now, unit, multiple, &self.zone).0;
        if self.from_billing_day && matches!(unit, CalendarUnit::Month | CalendarUnit::Year) {
            edges = edges.map(|edge| self.on_day(edge, billing_day).unwrap_or(edge));
        }
        let first = usize::from(now >= edges[1]);
        Span { start: edges[first], end: edges[first + 1] }
    }

    /// Moves the start of a month to the start of its billing day.
    fn on_day(&self, edge: Micros, day: u8) -> Result<Micros, jiff::Error> {
        let first: Date = self.zone.to_datetime(Timestamp::from_microsecond(edge as i64)?).date();
        let days = i64::from(day).clamp(1, first.days_in_month().into()) - 1;
        let start = first.checked_add(Length::new().try_days(days)?)?.to_zoned_datetime(self.zone.clone())?;
        Ok(start.timestamp().as_microsecond() as Micros)
    }
}
