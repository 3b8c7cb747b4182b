//! Parses the `expires` column. No error quotes the value, which might be a key in the wrong column.

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::strtime;
use tidegate::policy::file::Scalar;

const EXPECTED: &str = "expected a date such as `2030-03-04` or `4 Mar 2030`, or a time with its offset such as \
    `2030-03-04T12:00:00Z`";

/// Formats whose order is unambiguous, with one space between fields.
const DATE_FORMATS: [&str; 7] =
    ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d"];
const TIME_FORMATS: [&str; 4] = ["%I:%M:%S %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M"];

/// The order of a numeric date that ends with its year.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(super) enum DateOrder {
    /// Day, month, year
    Dmy,
    /// Month, day, year
    Mdy,
}

/// A date without a time means its first moment in UTC.
pub(super) fn parse_expiry(text: &str, order: Option<DateOrder>) -> anyhow::Result<Timestamp> {
    if let Ok(timestamp) = Timestamp::parse(text) {
        return Ok(timestamp);
    }
    ensure!(
        !text.chars().all(|character| character.is_ascii_digit()),
        "a number could be a spreadsheet's serial date or a Unix time; export the column as YYYY-MM-DD"
    );
    let Some(colon) = text.find(':') else { return build_timestamp(parse_date(text, order)?, "00:00 UTC") };
    let date_text = text[..colon].trim_end_matches(|character: char| character.is_ascii_digit());
    build_timestamp(parse_date(date_text.trim_end_matches('T'), order)?, &text[date_text.len()..])
}

fn parse_date(text: &str, order: Option<DateOrder>) -> anyhow::Result<Date> {
    let is_weekday = |field: &&str| ["%a", "%A"].iter().any(|format| strtime::parse(format, field).is_ok());
    let fields = text.split(|character: char| character.is_whitespace() || "/-.,".contains(character));
    let fields = fields.filter(|field| !field.is_empty()).skip_while(is_weekday);
    let fields = Vec::from_iter(fields.map(normalize_field));
    ensure!(fields.len() == 3, EXPECTED);
    let is_year = |field: &str| field.len() == 4 && field.parse::<u16>().is_ok();
    let year_index = fields.iter().position(|field| is_year(field));
    let year_index =
        year_index.context("the date has no four-digit year; export the column as YYYY-MM-DD")?;

    let normalized = fields.join(" ");
    let parse_as = |format: &str| Date::strptime(format, &normalized).ok();
    let mut formats = DATE_FORMATS.into_iter().filter(|format| format.starts_with("%Y") == (year_index == 0));
    if let Some(date) = formats.find_map(parse_as) {
        return Ok(date);
    }
    let date = match (order, parse_as("%d %m %Y"), parse_as("%m %d %Y")) {
        _ if year_index != 2 => None,
        (Some(DateOrder::Dmy), date, _) | (Some(DateOrder::Mdy), _, date) => date,
        (None, Some(day_first), Some(month_first)) if day_first != month_first => bail!(
            "the date is ambiguous: it could be {day_first} or {month_first}; add `--date-order dmy` or \
             `--date-order mdy`"
        ),
        (None, day_first, month_first) => day_first.or(month_first),
    };
    date.with_context(|| format!("the day or the month is not valid; {EXPECTED}"))
}

/// Removes an ordinal suffix, and shortens the one common abbreviation of a month that has four letters.
fn normalize_field(field: &str) -> &str {
    let number = ["st", "nd", "rd", "th"].iter().find_map(|suffix| field.strip_suffix(suffix));
    match number.filter(|number| number.parse::<u8>().is_ok()) {
        Some(number) => number,
        None if field.eq_ignore_ascii_case("sept") => "Sep",
        None => field,
    }
}

fn build_timestamp(date: Date, time_text: &str) -> anyhow::Result<Timestamp> {
    let parse_as = |format: &str| {
        let (fields, length) = strtime::BrokenDownTime::parse_prefix(format, time_text).ok()?;
        Some((fields.to_time().ok()?, time_text.get(length..)?.trim()))
    };
    let (time, zone) = TIME_FORMATS.into_iter().find_map(parse_as).context(EXPECTED)?;
    ensure!(
        !zone.is_empty(),
        "the time has no offset, so it is ambiguous; add `Z` for UTC, or one such as `+02:00`"
    );
    let offset = zone.trim_start_matches("UTC").trim_start_matches("GMT").trim_end_matches("UTC").trim();
    let offset = if offset.is_empty() { "Z" } else { offset };
    format!("{date}T{time}{offset}")
        .parse()
        .ok()
        .context("the time zone must be `UTC` or an offset such as `+02:00`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_unambiguous_dates_and_times() {
        for (text, expected) in [
            ("2030/3/4", "2030-03-04T00:00:00Z"),
            ("2030.03.04", "2030-03-04T00:00:00Z"),
            ("20300304", "2030-03-04T00:00:00Z"),
            ("04-MAR-2030", "2030-03-04T00:00:00Z"),
            ("Monday, March 4th, 2030", "2030-03-04T00:00:00Z"),
            ("Sept. 4, 2030", "2030-09-04T00:00:00Z"),
            ("25.03.2030", "2030-03-25T00:00:00Z"),
            ("3/25/2030", "2030-03-25T00:00:00Z"),
            ("1/1/2030", "2030-01-01T00:00:00Z"),
            ("2030-03-04 12:00:00 UTC", "2030-03-04T12:00:00Z"),
            ("2030/03/04 1:30 PM +02:00", "2030-03-04T11:30:00Z"),
            ("Mon, 04 Mar 2030 12:00:00 GMT", "2030-03-04T12:00:00Z"),
        ] {
            assert_eq!(parse_expiry(text, None).unwrap().to_string(), expected, "{text}");
        }
    }

    #[test]
    fn date_order_decides_a_numeric_date() {
        let parse_in = |order| parse_expiry("04/03/2030", Some(order)).unwrap().to_string();
        assert_eq!(parse_in(DateOrder::Dmy), "2030-03-04T00:00:00Z");
        assert_eq!(parse_in(DateOrder::Mdy), "2030-04-03T00:00:00Z");
        assert!(parse_expiry("03/25/2030", Some(DateOrder::Dmy)).is_err());
    }

    #[test]
    fn an_error_names_the_cause() {
        for (text, expected) in [
            ("04/03/2030", "could be 2030-03-04 or 2030-04-03"),
            ("4-Mar-30", "four-digit year"),
            ("47546", "serial date"),
            ("2030-03-04 12:00", "no offset"),
            ("2030-03-04T12:00:00", "no offset"),
            ("4 Mar 2030 12:00 CST", "time zone"),
            ("2030/02/30", "not valid"),
            ("2030/25/03", "not valid"),
            ("March 2030", "expected a date"),
        ] {
            let error = parse_expiry(text, None).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
