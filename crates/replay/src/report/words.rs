//! Numbers and times for people.

use jiff::{SignedDuration, Timestamp};
use tidegate_core::Micros;

/// Never 0% or 100% unless it is exactly that.
pub(crate) fn share(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        _ if part == 0 => "0%".to_owned(),
        _ if part == whole => "100%".to_owned(),
        ..0.05 => "<0.1%".to_owned(),
        99.95.. => ">99.9%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

pub(super) fn length(micros: Micros) -> String {
    let millis = micros.div_ceil(1000) as i64;
    format!("{:#}", SignedDuration::from_millis(if millis < 60_000 { millis } else { millis / 1000 * 1000 }))
}

/// A moment, which is RFC 3339 in JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moment(pub(crate) Micros);

impl Moment {
    pub(super) fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0 as i64).unwrap_or(Timestamp::MAX)
    }

    pub(super) fn show(self, layout: &str) -> String {
        self.timestamp().strftime(layout).to_string()
    }
}

impl serde::Serialize for Moment {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.timestamp())
    }
}

/// Such as `2026-01-01 10:00:00 to 10:59:59`.
pub(super) fn between(first: Option<Moment>, last: Option<Moment>) -> String {
    let Some((first, last)) = first.zip(last) else { return String::new() };
    match (first.show("%F %T"), last.show("%F %T")) {
        (from, to) if from == to => from,
        (from, _) if first.show("%F") == last.show("%F") => format!("{from} to {}", last.show("%T")),
        (from, to) => format!("{from} to {to}"),
    }
}
