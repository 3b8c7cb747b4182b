//! A calendar month, as a usage report is asked for one.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

/// Its first day.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Month(Date);

impl Month {
    /// Its first moment, and the next month's.
    pub(super) fn edges(self, zone: &TimeZone) -> Option<(Timestamp, Timestamp)> {
        let start_of = |day: Date| zone.to_timestamp(day.into()).ok();
        start_of(self.0).zip(start_of(self.0.checked_add(1.month()).ok()?))
    }
}

impl FromStr for Month {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        format!("{}-01", text.trim()).parse().map(Self).map_err(|_| "expected a month such as 2030-01")
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.strftime("%Y-%m").fmt(f)
    }
}
