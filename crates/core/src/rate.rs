//! A count per period.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::quantity::{nominal_length, parse_span};
use crate::{CalendarUnit, DAY, MAX_UNITS, Micros, ParseError, SECOND, micros, parse_count};

/// A count per period, such as `100/min`, `5/10s` or `1,000 per hour`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    count: u64,
    period: Period,
}

impl Rate {
    pub fn new(count: u64, period: Duration) -> Result<Self, ParseError> {
        Self::per(count, Period::new(micros(period), None)?)
    }

    pub fn per(count: u64, period: Period) -> Result<Self, ParseError> {
        if count > MAX_UNITS { Err(ParseError::TooLarge) } else { Ok(Self { count, period }) }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn period(&self) -> Period {
        self.period
    }
}

impl FromStr for Rate {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const ABBREVIATIONS: [(&str, &str); 13] = [
            ("rps", "s"),
            ("qps", "s"),
            ("tps", "s"),
            ("rpm", "min"),
            ("qpm", "min"),
            ("tpm", "min"),
            ("rph", "hour"),
            ("rpd", "day"),
            (" hourly", "hour"),
            (" daily", "day"),
            (" weekly", "week"),
            (" monthly", "month"),
            (" yearly", "year"),
        ];
        const SEPARATORS: [&str; 7] = ["/", " per ", " every ", " each ", " in ", " an ", " a "];
        const NOUNS: [&str; 11] =
            ["requests", "request", "reqs", "req", "calls", "call", "hits", "times", "tokens", "units", "r"];

        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
        let (count, period) = ABBREVIATIONS
            .iter()
            .find_map(|(suffix, period)| Some((text.strip_suffix(suffix)?, *period)))
            .or_else(|| SEPARATORS.iter().find_map(|separator| text.split_once(separator)))
            .ok_or(ParseError::Rate)?;
        let count = count.trim_end();
        let count = NOUNS.iter().find_map(|noun| count.strip_suffix(noun)).unwrap_or(count);
        Self::per(parse_count(count)?, period.parse()?)
    }
}

impl TryFrom<&str> for Rate {
    type Error = ParseError;

    fn try_from(text: &str) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} per {}", self.count, self.period)
    }
}

/// A length of time that remembers whether it was written in the calendar's units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Period {
    length: Micros,
    calendar: Option<CalendarUnit>,
}

impl Period {
    fn new(length: Micros, calendar: Option<CalendarUnit>) -> Result<Self, ParseError> {
        if (1000..=366 * DAY).contains(&length) {
            Ok(Self { length, calendar })
        } else {
            Err(ParseError::PeriodRange)
        }
    }

    /// A month counts as 30 days and a year as 365.
    pub fn length(&self) -> Micros {
        self.length
    }

    /// For `3 months`, the month and 3. `24h` has none.
    pub fn calendar(&self) -> Option<(CalendarUnit, u64)> {
        self.calendar.map(|unit| (unit, self.length / unit.nominal_length()))
    }
}

impl FromStr for Period {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        let one = if text.starts_with(char::is_alphabetic) { "1" } else { "" };
        let span = parse_span(&format!("{one}{text}")).ok_or(ParseError::Period)?;
        let length = nominal_length(&span);
        let counts = [
            (CalendarUnit::Day, span.get_days()),
            (CalendarUnit::Week, span.get_weeks()),
            (CalendarUnit::Month, span.get_months()),
            (CalendarUnit::Year, span.get_years().into()),
        ];
        let is_all = |(unit, count): &(CalendarUnit, i32)| *count as u64 * unit.nominal_length() == length;
        Self::new(length, counts.into_iter().find(is_all).map(|(unit, _)| unit))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const UNITS: [(&str, Micros); 4] =
            [("hour", 3600 * SECOND), ("minute", 60 * SECOND), ("second", SECOND), ("millisecond", 1000)];
        let (name, unit) = match self.calendar {
            Some(unit) => (unit.name(), unit.nominal_length()),
            None => UNITS
                .into_iter()
                .find(|(_, unit)| self.length.is_multiple_of(*unit))
                .unwrap_or(("microsecond", 1)),
        };
        match self.length / unit {
            1 => f.write_str(name),
            count => write!(f, "{count} {name}s"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_type_them() {
        for (text, words) in [
            ("100/min", "100 per minute"),
            ("100 per minute", "100 per minute"),
            ("100r/m", "100 per minute"),
            ("100/M", "100 per minute"),
            (" 100 Requests / Minute ", "100 per minute"),
            ("100 RPM", "100 per minute"),
            ("100 a minute", "100 per minute"),
            ("100 times a minute", "100 per minute"),
            ("90k TPM", "90000 per minute"),
            ("500 requests daily", "500 per day"),
            ("100/60s", "100 per minute"),
            ("10k/h", "10000 per hour"),
            ("1,000/hour", "1000 per hour"),
            ("5/10s", "5 per 10 seconds"),
            ("5 req every 10 seconds", "5 per 10 seconds"),
            ("1/1.5s", "1 per 1500 milliseconds"),
            ("1M/month", "1000000 per month"),
            ("7/2 weeks", "7 per 2 weeks"),
            ("7/24h", "7 per 24 hours"),
            ("1/year", "1 per year"),
            ("0/s", "0 per second"),
        ] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!(rate.to_string(), words, "{text}");
            assert_eq!(words.parse(), Ok(rate));
        }
    }

    #[test]
    fn bad_rates_name_their_cause() {
        for (text, error) in [
            ("100", ParseError::Rate),
            ("100/", ParseError::Period),
            ("100/10", ParseError::Period),
            ("100/fortnight", ParseError::Period),
            ("100/0s", ParseError::PeriodRange),
            ("1/2 years", ParseError::PeriodRange),
            ("/min", ParseError::Count),
            ("0.5/s", ParseError::Fraction),
            ("1.000/hour", ParseError::AmbiguousPoint),
        ] {
            assert_eq!(text.parse::<Rate>(), Err(error), "{text}");
        }
    }
}
