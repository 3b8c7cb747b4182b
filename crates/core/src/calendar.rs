//! Days, weeks, months and years in a time zone.

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

use crate::{DAY, Micros};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CalendarUnit {
    Day,
    /// From Monday.
    Week,
    Month,
    Year,
}

impl CalendarUnit {
    pub(crate) fn nominal_length(self) -> Micros {
        DAY * match self {
            Self::Day => 1,
            Self::Week => 7,
            Self::Month => 30,
            Self::Year => 365,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }
}

/// The four edges of three consecutive windows. A store picks among them by its own clock, which may
/// be on the other side of an edge from the clock of the node that worked them out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Windows(pub [Micros; 4]);

impl Windows {
    /// The window of `multiple` units that holds `now`, and its neighbours. Multiples count from 1970,
    /// so that three months are a quarter of the year.
    pub fn around(now: Micros, unit: CalendarUnit, multiple: u64, zone: &TimeZone) -> Self {
        let edges = || -> Result<[Micros; 4], jiff::Error> {
            let today = zone.to_datetime(Timestamp::from_microsecond(now as i64)?).date();
            let (origin, step, by_month): (Date, i64, bool) = match unit {
                CalendarUnit::Day => (date(1970, 1, 1), 1, false),
                CalendarUnit::Week => (date(1969, 12, 29), 7, false),
                CalendarUnit::Month => (date(1970, 1, 1), 1, true),
                CalendarUnit::Year => (date(1970, 1, 1), 12, true),
            };
            let step = step * multiple as i64;
            let elapsed = match by_month {
                true => (i64::from(today.year()) - 1970) * 12 + i64::from(today.month()) - 1,
                false => today.since(origin)?.get_days().into(),
            };
            let edge = |index: i64| -> Result<Micros, jiff::Error> {
                let offset = (elapsed.div_euclid(step) + index) * step;
                let offset =
                    if by_month { Span::new().try_months(offset)? } else { Span::new().try_days(offset)? };
                let start = origin.checked_add(offset)?.to_zoned_datetime(zone.clone())?;
                Ok(start.timestamp().as_microsecond().max(0) as Micros)
            };
            // Where clocks go back over midnight, yesterday's date shows again after today has begun.
            let shift = i64::from(now >= edge(1)?);
            Ok([edge(shift - 1)?, edge(shift)?, edge(shift + 1)?, edge(shift + 2)?])
        };
        // Only past the year 9999, where one endless window is the safe answer.
        Self(edges().unwrap_or([0, 0, Micros::MAX, Micros::MAX]))
    }

    /// Whether `now` is in the middle window.
    pub fn is_current(&self, now: Micros) -> bool {
        (self.0[1]..self.0[2]).contains(&now)
    }

    /// The start and end of the window that holds `now`, or of the nearest.
    pub(crate) fn holding(&self, now: Micros) -> (Micros, Micros) {
        let index = usize::from(now >= self.0[1]) + usize::from(now >= self.0[2]);
        (self.0[index], self.0[index + 1])
    }
}

#[cfg(test)]
mod tests {
    use super::CalendarUnit::*;
    use super::*;

    fn at(text: &str) -> Micros {
        text.parse::<Timestamp>().unwrap().as_microsecond() as Micros
    }

    #[test]
    fn windows_follow_the_calendar_of_the_zone() {
        for (zone, unit, multiple, now, start, end) in [
            ("UTC", Month, 1, "2027-01-31T23:59:59Z", "2027-01-01T00:00Z", "2027-02-01T00:00Z"),
            ("UTC", Month, 1, "2028-02-29T12:00Z", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
            ("UTC", Month, 3, "2027-05-10T00:00Z", "2027-04-01T00:00Z", "2027-07-01T00:00Z"),
            ("UTC", Week, 1, "2027-01-03T23:00Z", "2026-12-28T00:00Z", "2027-01-04T00:00Z"),
            ("UTC", Year, 1, "2028-12-31T23:00Z", "2028-01-01T00:00Z", "2029-01-01T00:00Z"),
            ("Asia/Singapore", Day, 1, "2027-01-01T16:00Z", "2027-01-01T16:00Z", "2027-01-02T16:00Z"),
            // 23 and 25 hours.
            ("Europe/Berlin", Day, 1, "2027-03-28T12:00Z", "2027-03-27T23:00Z", "2027-03-28T22:00Z"),
            ("Europe/Berlin", Day, 1, "2027-10-31T12:00Z", "2027-10-30T22:00Z", "2027-10-31T23:00Z"),
            // A day with no midnight, and one whose clocks went back to the day before.
            ("America/Sao_Paulo", Day, 1, "2018-11-04T12:00Z", "2018-11-04T03:00Z", "2018-11-05T02:00Z"),
            ("America/St_Johns", Day, 1, "2010-11-07T03:00Z", "2010-11-07T02:30Z", "2010-11-08T03:30Z"),
        ] {
            let windows = Windows::around(at(now), unit, multiple, &TimeZone::get(zone).unwrap());
            assert!(windows.is_current(at(now)));
            assert_eq!(windows.holding(at(now)), (at(start), at(end)), "{zone} {now}");
            assert_eq!(windows.holding(at(start) - 1).1, at(start));
            assert_eq!(windows.holding(at(end)).0, at(end));
        }
    }
}
