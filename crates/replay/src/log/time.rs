//! Times as logs write them.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use tidegate_core::{Micros, SECOND};

use crate::record::whole_number;

/// The year 2200. The limiter's arithmetic holds until then.
const LATEST: Micros = 7_258_118_400 * SECOND;

/// The length of `10/Oct/2000:13:55:36 -0700`.
const COMMON_LENGTH: usize = 26;
/// The length of `10/Oct/2000:13:55:36`.
const CIVIL_LENGTH: usize = 20;

/// Formats other than RFC 3339, without their offset.
const CIVIL_FORMATS: [&str; 3] = ["%d/%b/%Y:%H:%M:%S%.f", "%d/%b/%Y %H:%M:%S%.f", "%Y/%m/%d %H:%M:%S%.f"];

/// The index after the offset of the Common Log Format time that starts `text`. `None` if it has no offset.
#[inline]
pub(super) fn find_offset_end(text: &[u8]) -> Option<usize> {
    let fraction = text.get(CIVIL_LENGTH..)?.iter().take_while(|byte| matches!(byte, b'.' | b'0'..=b'9'));
    let start = CIVIL_LENGTH + fraction.count();
    matches!(text[start..], [b' ', b'+' | b'-', b'0'..=b'9', _, _, _, ..]).then_some(start + 6)
}

#[derive(Debug, Default)]
pub(crate) struct Times {
    /// For times that have no offset.
    zone: Option<TimeZone>,
    /// The last date and offset in the Common Log Format, and that day's start. Nearly every line repeats them.
    day: Option<([u8; 12], [u8; 6], i64)>,
    /// The last whole time in that format. A busy log's lines share their second too.
    second: Option<([u8; COMMON_LENGTH], i64)>,
}

impl Times {
    pub(crate) fn new(zone: Option<TimeZone>) -> Self {
        Self { zone, ..Self::default() }
    }

    #[inline]
    pub(crate) fn parse(&mut self, text: &[u8]) -> Option<Micros> {
        let micros = match text {
            [_, _, b'/', ..] if text.len() == COMMON_LENGTH && text[CIVIL_LENGTH] == b' ' => {
                self.common(text)?
            }
            _ => self.other(str::from_utf8(text).ok()?)?,
        };
        u64::try_from(micros).ok().filter(|micros| *micros < LATEST)
    }

    #[inline]
    fn common(&mut self, text: &[u8]) -> Option<i64> {
        let text = text.first_chunk()?;
        match &self.second {
            Some((known, micros)) if known == text => Some(*micros),
            _ => self.new_second(text).map(|micros| self.second.insert((*text, micros)).1),
        }
    }

    fn new_second(&mut self, text: &[u8; COMMON_LENGTH]) -> Option<i64> {
        let (date, offset) = (*text.first_chunk()?, *text.last_chunk()?);
        let midnight = match self.day {
            Some((known_date, known_offset, midnight)) if (known_date, known_offset) == (date, offset) => {
                midnight
            }
            _ => {
                let start = [&date[..], b"00:00:00", &offset].concat();
                let midnight = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", start).ok()?.as_second();
                self.day.insert((date, offset, midnight)).2
            }
        };
        let part = |at: usize, most: u64| whole_number(&text[at..at + 2]).filter(|number| *number <= most);
        let seconds = part(12, 23)? * 3600 + part(15, 59)? * 60 + part(18, 60)?;
        Some((midnight + seconds as i64) * SECOND as i64)
    }

    fn other(&self, text: &str) -> Option<i64> {
        if text.as_bytes().get(4) == Some(&b'-') {
            let local = || self.zone.as_ref()?.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
            return text.parse::<Timestamp>().ok().or_else(local).map(Timestamp::as_microsecond);
        }
        if text.contains('/') {
            let parse_with = |format| {
                let (parsed, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
                let zone = match text[length..].trim_start() {
                    "" => self.zone.clone()?,
                    "UTC" | "GMT" | "Z" => TimeZone::UTC,
                    offset => {
                        let offset =
                            ["%z", "%:z"].iter().find_map(|it| BrokenDownTime::parse(it, offset).ok());
                        TimeZone::fixed(offset?.offset()?)
                    }
                };
                zone.to_timestamp(parsed.to_datetime().ok()?).ok()
            };
            return CIVIL_FORMATS.into_iter().find_map(parse_with).map(Timestamp::as_microsecond);
        }
        // Any time from 1973 on has more digits in a smaller unit than any before 2200 has in a larger.
        let number: f64 = text.parse().ok().filter(|number| *number >= 1e8)?;
        let micros = match number {
            ..1e11 => number * 1e6,
            ..1e14 => number * 1e3,
            ..1e17 => number,
            _ => return text.parse::<i64>().ok().map(|nanos| nanos / 1000),
        };
        Some(micros.round() as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_moment_is_read_from_every_spelling() {
        let mut times = Times::new(TimeZone::get("Europe/Berlin").ok());
        for text in [
            "01/Jan/2026:00:00:05 +0000",
            "01/Jan/2026:05:30:05 +0530",
            "31/Dec/2025:16:00:05 -0800",
            "01/Jan/2026:00:00:05.000 +0000",
            "01/Jan/2026:01:00:05",
            "01/Jan/2026:01:00:05.00000",
            "01/Jan/2026:02:00:05 +02:00",
            "01/Jan/2026:00:00:05 UTC",
            "01/Jan/2026 01:00:05",
            "2026/01/01 01:00:05",
            "2026-01-01T00:00:05Z",
            "2026-01-01T01:00:05.000+01:00",
            "2026-01-01 01:00:05",
            "1767225605",
            "1.767225605e9",
            "1767225605000",
            "1767225605000000",
            "1767225605000000999",
        ] {
            assert_eq!(times.parse(text.as_bytes()), Some(1_767_225_605 * SECOND), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_or_has_no_offset_is_not_guessed_at() {
        for text in
            ["30/Feb/2026:00:00:05 +0000", "01/Jan/2026:24:00:05 +0000", "2026-01-01 01:00:05", "200", "inf"]
        {
            assert_eq!(Times::default().parse(text.as_bytes()), None, "{text}");
        }
    }
}
