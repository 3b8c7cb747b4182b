//! Writing a `RateLimitResponse` straight into its buffer.

use http::HeaderMap;
use http::header::{CONTENT_TYPE, LINK};
use prost::encoding::{WireType, encode_key, encode_varint};
use tidegate::{DescriptorStatus, Rate, Ruling};

use super::question::Question;

const DAY: u64 = 86_400;

/// The protocol's number for each unit, and its seconds. The shortest is first.
pub(super) const UNITS: [(u64, u64); 7] =
    [(1, 1), (2, 60), (3, 3600), (4, DAY), (7, 7 * DAY), (5, 30 * DAY), (6, 365 * DAY)];

const OK: u64 = 1;
const OVER_LIMIT: u64 = 2;

/// A rate in the protocol's form: `count` per `unit_multiplier` units.
#[derive(Clone, Copy)]
pub(super) struct WireRate {
    pub(super) count: u32,
    pub(super) unit: u64,
    pub(super) unit_multiplier: Option<u32>,
}

pub(super) fn write(ruling: &Ruling, question: &Question, scratch: &mut HeaderMap, reply: &mut Vec<u8>) {
    let mut out = Writer(reply);
    out.number(1, if ruling.is_allowed() { OK } else { OVER_LIMIT });
    for index in 0..question.descriptor_count() {
        let status = ruling.status(index);
        let rate = status
            .rate
            .and_then(|rate| question.find_multiplied_limit(index, rate).or_else(|| encode_rate(rate)));
        out.message(2, |out| write_status(&status, rate, out));
    }
    scratch.clear();
    let mut refusal = ruling.refusal();
    match refusal.as_mut().map(http::Response::headers_mut) {
        // Under `filter_enforced`, Envoy may forward the request anyway and append the headers to the upstream's
        // response. These two describe the problem document, and would corrupt the upstream's own.
        Some(headers) => drop((headers.remove(CONTENT_TYPE), headers.remove(LINK))),
        None => ruling.write_headers(scratch),
    }
    for (name, value) in refusal.as_ref().map_or(&*scratch, |refusal| refusal.headers()) {
        out.message(3, |out| {
            out.bytes(1, name.as_str().as_bytes());
            out.bytes(2, value.as_bytes());
        });
    }
    if let Some(refusal) = refusal {
        out.bytes(5, refusal.body());
    }
    out.number(8, question.quota_mode as u64);
}

fn write_status(status: &DescriptorStatus, rate: Option<WireRate>, out: &mut Writer) {
    out.number(1, if status.is_over { OVER_LIMIT } else { OK });
    if let Some(WireRate { count, unit, unit_multiplier }) = rate {
        out.message(2, |out| {
            out.number(1, count.into());
            out.number(2, unit);
            out.bytes(3, status.name.as_bytes());
            if let Some(multiplier) = unit_multiplier {
                out.message(4, |out| out.number(1, multiplier.into()));
            }
        });
    }
    out.number(3, status.remaining.min(u32::MAX.into()));
    // Envoy drops the nanoseconds, which would send a client back too early.
    if let Some(wait) = status.reset_after {
        out.message(4, |out| out.number(1, wait.as_secs() + u64::from(wait.subsec_nanos() > 0)));
    }
    out.number(6, status.is_shadow_over.into());
}

/// Uses `unit_multiplier` only for a rate that has no other form, because Envoy ignores that field before 1.40.
fn encode_rate(rate: Rate) -> Option<WireRate> {
    if let Some((count, unit)) = per_unit(rate) {
        return Some(WireRate { count, unit, unit_multiplier: None });
    }
    let period = rate.period().length();
    let (unit, seconds) =
        UNITS.into_iter().rfind(|(_, seconds)| period.is_multiple_of(seconds * 1_000_000))?;
    let unit_multiplier = u32::try_from(period / (seconds * 1_000_000)).ok();
    Some(WireRate { count: rate.count().try_into().ok()?, unit, unit_multiplier })
}

/// The rate in the shortest unit that is a whole number of its periods: 100 per 10 seconds is 600 a minute.
fn per_unit(rate: Rate) -> Option<(u32, u64)> {
    let period = rate.period().length();
    let (unit, length) = UNITS
        .into_iter()
        .map(|(unit, seconds)| (unit, seconds * 1_000_000))
        .find(|(_, length)| length.is_multiple_of(period))?;
    Some((rate.count().checked_mul(length / period)?.try_into().ok()?, unit))
}

/// Leaves out zeros and empty texts, as proto3 does.
struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    #[inline]
    fn number(&mut self, tag: u32, number: u64) {
        if number != 0 {
            encode_key(tag, WireType::Varint, self.0);
            encode_varint(number, self.0);
        }
    }

    #[inline]
    fn bytes(&mut self, tag: u32, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.message(tag, |out| out.0.extend_from_slice(bytes));
        }
    }

    /// Nearly every length fits the one byte that is kept for it.
    #[inline]
    fn message(&mut self, tag: u32, write: impl FnOnce(&mut Self)) {
        encode_key(tag, WireType::LengthDelimited, self.0);
        self.0.push(0);
        let start = self.0.len();
        write(self);
        match self.0.len() - start {
            length @ ..0x80 => self.0[start - 1] = length as u8,
            length => {
                let mut prefix = Vec::new();
                encode_varint(length as u64, &mut prefix);
                self.0.splice(start - 1..start, prefix);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_told_exactly_or_not_at_all() {
        for (rate, told) in [
            ("5/min", Some((5, 2))),
            ("100/10s", Some((600, 2))),
            ("5/100ms", Some((50, 1))),
            ("5/15min", Some((20, 3))),
            ("9/week", Some((9, 7))),
            ("9/month", Some((9, 5))),
            ("0/s", Some((0, 1))),
            ("1/11s", None),
            ("5000000000/day", None),
        ] {
            assert_eq!(per_unit(rate.parse().unwrap()), told, "{rate}");
        }
    }
}
