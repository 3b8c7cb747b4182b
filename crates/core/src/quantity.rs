//! Counts and lengths of time, as people type them.

use std::time::Duration;

use jiff::Span;

use crate::{DAY, LONGEST_WAIT, MAX_UNITS, Micros, SECOND};

/// Text that is not a count, duration or rate. The message says how to mend it, and never repeats it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    #[error("expected a whole number, such as `100`, `1,000` or `10k`")]
    Count,
    #[error(
        "a point before three digits could be a decimal point or a thousands mark; write `1000` or `1,000`"
    )]
    AmbiguousPoint,
    #[error("a count is a whole number; for half a request a second, write `1/2s`")]
    Fraction,
    #[error("a count can be at most 4,000,000,000,000,000")]
    TooLarge,
    #[error("expected a length of time with its unit, such as `500ms`, `2s` or `10min`")]
    Duration,
    #[error("a rate is a count and a period, such as `100/min` or `5/10s`")]
    Rate,
    #[error("expected a period such as `s`, `10s`, `min`, `hour`, `day`, `week`, `month` or `year`")]
    Period,
    #[error("a period is from a millisecond to a year")]
    PeriodRange,
    #[error("expected a percentage from 0 to 100 with its sign, such as `5%`")]
    Percent,
}

/// A share from 0% to 100%, exact to a millionth.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Percent(u32);

impl Percent {
    /// Rounded down.
    pub fn of(self, units: u64) -> u64 {
        crate::mul_add_div(units, self.0.into(), 0, 1_000_000).0
    }
}

impl std::str::FromStr for Percent {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let number = text.trim().strip_suffix('%').or((text.trim() == "0").then_some("0"));
        let percent = number.and_then(|number| number.trim_end().parse::<f64>().ok());
        let percent = percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or(ParseError::Percent)?;
        Ok(Self((percent * 10_000.0).round() as u32))
    }
}

impl std::fmt::Display for Percent {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 10_000.0)
    }
}

/// Reads `1000`, `1,000`, `1_000`, `1 000`, `1k`, `1.5k` or `2 million`.
pub fn parse_count(text: &str) -> Result<u64, ParseError> {
    let text = text.trim().to_ascii_lowercase();
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let zeros = match suffix {
        "" => 0,
        "k" | "thousand" => 3,
        "m" | "million" => 6,
        "b" | "bn" | "billion" => 9,
        _ => return Err(ParseError::Count),
    };
    let number = number.trim_end();
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));

    let groups: Vec<_> = whole.split(|c: char| matches!(c, ',' | '_' | '\'') || c.is_whitespace()).collect();
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    // `1,5` is one and a half in much of the world, so a separator must be followed by three digits.
    let well_grouped = groups[1..].iter().all(|group| group.len() == 3);
    if groups[0].is_empty() || !well_grouped || !groups.iter().all(|group| digits(group)) {
        return Err(ParseError::Count);
    }
    if zeros == 0 && fraction.split('.').all(|group| group.len() == 3) {
        return Err(ParseError::AmbiguousPoint);
    }
    if !digits(fraction) {
        return Err(ParseError::Count);
    }
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > zeros {
        return Err(ParseError::Fraction);
    }
    format!("{}{fraction:0<zeros$}", groups.concat())
        .parse()
        .ok()
        .filter(|count| *count <= MAX_UNITS)
        .ok_or(ParseError::TooLarge)
}

/// Reads `500ms`, `1.5s`, `10 minutes` or `1h30m`, in any letter case. A month is 30 days and a year 365.
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    if text.trim() == "0" {
        return Ok(Duration::ZERO);
    }
    let span = parse_span(text).ok_or(ParseError::Duration)?;
    Ok(Duration::from_micros(nominal_length(&span)))
}

pub(crate) fn parse_span(text: &str) -> Option<Span> {
    text.trim().to_ascii_lowercase().parse().ok().filter(|span: &Span| !span.is_negative())
}

pub(crate) fn nominal_length(span: &Span) -> Micros {
    let parts = [
        (span.get_years().into(), 365 * DAY),
        (span.get_months().into(), 30 * DAY),
        (span.get_weeks().into(), 7 * DAY),
        (span.get_days().into(), DAY),
        (span.get_hours().into(), 3600 * SECOND),
        (span.get_minutes(), 60 * SECOND),
        (span.get_seconds(), SECOND),
        (span.get_milliseconds(), 1000),
        (span.get_microseconds(), 1),
    ];
    let length = |(count, unit): (i64, Micros)| count.unsigned_abs().saturating_mul(unit).min(LONGEST_WAIT);
    parts.into_iter().map(length).sum::<Micros>().min(LONGEST_WAIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_read_as_people_type_them() {
        for text in ["1500", " 1,500 ", "1_500", "1 500", "1\u{a0}500", "1'500", "1.5k", "1.50 K", "1500.0"] {
            assert_eq!(parse_count(text), Ok(1500), "{text}");
        }
        assert_eq!(parse_count("2 million"), Ok(2_000_000));
        assert_eq!(parse_count("0"), Ok(0));
    }

    #[test]
    fn doubtful_counts_are_refused_with_their_cause() {
        for (text, error) in [
            ("1.000", ParseError::AmbiguousPoint),
            ("1.000.000", ParseError::AmbiguousPoint),
            ("1,5", ParseError::Count),
            ("1,5k", ParseError::Count),
            ("0.5", ParseError::Fraction),
            ("-1", ParseError::Count),
            ("", ParseError::Count),
            ("1e6", ParseError::Count),
            ("4000000000000001", ParseError::TooLarge),
            ("99999999999999999999999", ParseError::TooLarge),
        ] {
            assert_eq!(parse_count(text), Err(error), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        for (text, millis) in
            [("500ms", 500), ("1.5s", 1500), ("10 Minutes", 600_000), ("1h30m", 5_400_000), ("0", 0)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["30", "-1s", "soon", ""] {
            assert_eq!(parse_duration(text), Err(ParseError::Duration), "{text}");
        }
    }
}
