//! A rule in its time zone.

use jiff::tz::TimeZone;
use parking_lot::Mutex;
use tidegate_core::{CalendarUnit, Micros, Operation, Rule, Windows};

#[derive(Debug)]
pub(crate) struct ZonedRule {
    pub(crate) rule: Rule,
    calendar: Option<Box<Calendar>>,
}

#[derive(Debug)]
struct Calendar {
    unit: CalendarUnit,
    multiple: u64,
    zone: TimeZone,
    latest: Mutex<Windows>,
}

impl ZonedRule {
    pub(crate) fn new(rule: Rule, zone: &TimeZone) -> Self {
        let calendar =
            |(unit, multiple)| Calendar { unit, multiple, zone: zone.clone(), latest: Mutex::default() };
        Self { rule, calendar: rule.calendar().map(calendar).map(Box::new) }
    }

    pub(crate) fn zone(&self) -> Option<&TimeZone> {
        self.calendar.as_ref().map(|calendar| &calendar.zone)
    }

    #[inline]
    pub(crate) fn plan(&self, cost: u64, now: Micros) -> Operation {
        self.rule.plan(cost, self.calendar.as_ref().map(|calendar| calendar.windows(now)))
    }
}

impl Calendar {
    fn windows(&self, now: Micros) -> Windows {
        let mut latest = self.latest.lock();
        if !latest.is_current(now) {
            *latest = Windows::around(now, self.unit, self.multiple, &self.zone);
        }
        *latest
    }
}

/// Its IANA name, or else its offset, as in `UTC+08`.
pub(crate) fn zone_name(zone: &TimeZone) -> String {
    let offset = || format!("UTC{}", zone.to_offset(jiff::Timestamp::UNIX_EPOCH));
    zone.iana_name().map_or_else(offset, str::to_owned)
}
