//! A level with a capacity, that either drains steadily or lapses with its window.

use crate::{Counter, Kind, LONGEST_WAIT, Micros, Reading, Windows, mul_add_div};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meter {
    Drain(Drain),
    Lapse(Window),
}

/// `units` drain every `period`. The exact level is a counter's `level - extra / period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Drain {
    /// At least 1.
    pub units: u64,
    pub period: Micros,
    /// A part of a unit, over `period`, that adds to the capacity.
    pub slack: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// Multiples of this length from the Unix epoch.
    Fixed(Micros),
    /// The same, and the previous window still counts for the share of this one that is left.
    Carrying(Micros),
    /// This long from the first charge.
    Anchored(Micros),
    Calendar(Windows),
}

impl Meter {
    #[inline(always)]
    pub(crate) fn read(&self, counter: &Counter, now: Micros, capacity: u64, cost: u64) -> Reading {
        let (level, extra, until) = match self {
            Self::Drain(drain) => drain.advance(counter, now),
            Self::Lapse(window) => window.advance(counter, now),
        };
        let reading = Reading { now, level, extra, until, fits: false };
        let (capacity, used) = self.capacity_and_use(&reading, capacity);
        Reading { fits: used + cost <= capacity, ..reading }
    }

    /// Both in whole units, so that comparing them is exact.
    #[inline(always)]
    pub(crate) fn capacity_and_use(&self, reading: &Reading, capacity: u64) -> (u64, u64) {
        match self {
            Self::Drain(drain) => {
                (capacity + u64::from(reading.extra + drain.slack >= drain.period), reading.level)
            }
            Self::Lapse(window) => (capacity, reading.level + window.carried(reading)),
        }
    }

    #[inline(always)]
    pub(crate) fn counter(&self, reading: &Reading, level: u64) -> Counter {
        let (at, kind) = match self {
            Self::Drain(_) => (reading.now, Kind::Drain),
            Self::Lapse(Window::Anchored(length)) => (reading.until.saturating_sub(*length), Kind::Lapse),
            Self::Lapse(_) => (reading.now, Kind::Lapse),
        };
        Counter { at, level, extra: reading.extra, kind }
    }

    pub(crate) fn refund(&self, reading: &Reading, receipt: &Counter, amount: u64) -> Counter {
        let mut counter = self.counter(reading, reading.level);
        // The receipt, left alone until now, shows how much of the charge can still be in the level.
        let left = self.read(receipt, reading.now, 0, 0);
        match self {
            Self::Drain(drain) => {
                let (units, part) = if left.level > amount { (amount, 0) } else { (left.level, left.extra) };
                let borrow = u64::from(counter.extra < part);
                counter.level = (counter.level + borrow).saturating_sub(units);
                counter.extra =
                    if counter.level == 0 { 0 } else { counter.extra + borrow * drain.period - part };
            }
            Self::Lapse(_) if left.level > 0 => counter.level = counter.level.saturating_sub(amount),
            Self::Lapse(_) => counter.extra = counter.extra.saturating_sub(amount.min(left.extra)),
        }
        counter
    }

    #[inline(always)]
    pub(crate) fn whole_at(&self, reading: &Reading, level: u64, extra: u64) -> Micros {
        match self {
            Self::Drain(drain) => reading.now + drain.time_to_drain(level, extra),
            Self::Lapse(Window::Carrying(length)) if level > 0 => reading.until + length,
            Self::Lapse(_) if level > 0 || extra > 0 => reading.until,
            Self::Lapse(_) => reading.now,
        }
    }
}

impl Drain {
    #[inline(always)]
    fn advance(&self, counter: &Counter, now: Micros) -> (u64, u64, Micros) {
        // A part left by another rate may not be a part of this one's unit.
        let part = if counter.kind == Kind::Drain && counter.extra < self.period { counter.extra } else { 0 };
        let elapsed = now.saturating_sub(counter.at);
        // A division is the slowest step of a decision, and a busy or an idle client needs none.
        let progress = u128::from(elapsed) * u128::from(self.units) + u128::from(part);
        if progress >= u128::from(counter.level) * u128::from(self.period) {
            (0, 0, now)
        } else if progress < self.period.into() {
            (counter.level, progress as u64, now)
        } else {
            let (drained, part) = mul_add_div(elapsed, self.units, part, self.period);
            (counter.level - drained, part, now)
        }
    }

    /// How long `units` take to drain when `part` of the first already has, rounded up.
    #[inline(always)]
    pub(crate) fn time_to_drain(&self, units: u64, part: u64) -> Micros {
        let Some(others) = units.checked_sub(1) else { return 0 };
        let first = self.period.saturating_sub(part);
        mul_add_div(others, self.period, first + self.units - 1, self.units).0.min(LONGEST_WAIT)
    }
}

impl Window {
    /// The levels of this window and the one before, and this one's end.
    #[inline(always)]
    fn advance(&self, counter: &Counter, now: Micros) -> (u64, u64, Micros) {
        let (start, end) = match *self {
            Self::Fixed(length) | Self::Carrying(length) => (now - now % length, now - now % length + length),
            Self::Anchored(length) if counter.level > 0 && now < counter.at + length => {
                (counter.at, counter.at + length)
            }
            Self::Anchored(length) => return (0, 0, now + length),
            Self::Calendar(windows) => windows.holding(now),
        };
        let (level, previous) = match *self {
            Self::Carrying(_) if counter.at >= start && counter.kind == Kind::Lapse => {
                (counter.level, counter.extra)
            }
            _ if counter.at >= start => (counter.level, 0),
            Self::Carrying(length) if counter.at + length >= start => (0, counter.level),
            _ => (0, 0),
        };
        (level, previous, end.max(now + 1))
    }

    /// What still counts of the previous window, rounded up. The other terms are whole, so that is exact.
    #[inline(always)]
    fn carried(&self, reading: &Reading) -> u64 {
        match *self {
            Self::Carrying(length) => {
                // The reading may be a store's, whose word on the window's end is not relied on.
                let left = reading.until.saturating_sub(reading.now).min(length);
                mul_add_div(reading.extra, left, length - 1, length).0
            }
            _ => 0,
        }
    }

    /// When the level will be down to `room`, which it now exceeds.
    pub(crate) fn time_at_level(&self, reading: &Reading, room: u64) -> Micros {
        let Self::Carrying(length) = *self else { return reading.until };
        let (fading, room, end) = match room.checked_sub(reading.level) {
            Some(room) => (reading.extra, room, reading.until),
            None => (reading.level, room, reading.until + length),
        };
        end.saturating_sub(mul_add_div(room, length, 0, fading.max(1)).0.min(length))
    }
}
