//! What a store keeps, what it is asked to do, and what it answers.

use crate::{Hold, Log, Meter, Micros};

/// Debt stops at this level, so that adding any cost to it is still exact in a double.
const DEEPEST_DEBT: u64 = 1 << 52;

/// What one client has *used* of one limit. It holds nothing of the limit's size, so it outlives a change of rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counter {
    /// The last change, or the start of an anchored window. It never moves back.
    pub at: Micros,
    /// Units used as of `at`. Every kind means the same by it, so a change of algorithm keeps it too.
    pub level: u64,
    /// See [`Kind`].
    pub extra: u64,
    pub kind: Kind,
}

/// What last wrote a [`Counter`], and so what its `extra` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// How much of the next unit has drained, in parts of [`Drain::period`](crate::Drain::period).
    #[default]
    Drain,
    /// The level of the previous window.
    Lapse,
    /// Nothing: the amounts that make up the level are in a [`Log`].
    Hold,
}

/// The two ways to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    Meter(Meter),
    Hold(Hold),
}

/// Add `cost` to a counter, if that leaves it within `capacity`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub gauge: Gauge,
    pub capacity: u64,
    pub cost: u64,
}

/// What becomes of an operation's cost. Only the first can be refused: the others settle what has already happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    /// Added if it fits.
    #[default]
    Spend,
    /// Added even if it does not: see [`Operation::overdraft`].
    Overdraw,
    /// Taken off: see [`Operation::credit`].
    Credit,
}

/// A counter as an [`Operation`] found it, before any charge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The store's time, or the counter's if that is later.
    pub now: Micros,
    pub level: u64,
    /// For a meter, as in its [`Counter`]. For a hold that has no room, the time at which it will.
    pub extra: u64,
    /// When the window ends, or when all that is held has expired.
    pub until: Micros,
    pub fits: bool,
}

impl Operation {
    /// Looks at a counter. Only a [`Hold`] changes anything, by forgetting what has expired.
    #[inline(always)]
    pub fn read(&self, counter: &mut Counter, log: &mut Log, now: Micros) -> Reading {
        let now = now.max(counter.at);
        match &self.gauge {
            Gauge::Meter(meter) => meter.read(counter, now, self.capacity, self.cost),
            Gauge::Hold(hold) => hold.read(counter, log, now, self.capacity, self.cost),
        }
    }

    /// The counter once the cost is added to what was just read.
    #[inline(always)]
    pub fn charge(&self, reading: &Reading, log: &mut Log) -> Counter {
        if let Gauge::Hold(hold) = &self.gauge {
            hold.add(log, reading.now, self.cost);
        }
        self.receipt(reading)
    }

    /// What [`charge`](Self::charge) returns, for a caller that has only the reading.
    #[inline(always)]
    pub fn receipt(&self, reading: &Reading) -> Counter {
        let level = reading.level + self.cost;
        match &self.gauge {
            Gauge::Meter(meter) => meter.counter(reading, level),
            Gauge::Hold(_) => Counter { at: reading.now, level, extra: 0, kind: Kind::Hold },
        }
    }

    /// The counter once the cost is taken off what was just read. `receipt` is the counter as the
    /// original charge left it: only what that charge still occupies comes back, since what has drained
    /// or lapsed has already made room for others.
    pub fn refund(&self, reading: &Reading, log: &mut Log, receipt: &Counter) -> Counter {
        match &self.gauge {
            Gauge::Meter(meter) => meter.refund(reading, receipt, self.cost),
            Gauge::Hold(hold) => {
                let level = reading.level - hold.remove(log, reading.now, receipt.at, self.cost);
                Counter { at: reading.now, level, extra: 0, kind: Kind::Hold }
            }
        }
    }

    /// The operation to [`charge`](Self::charge) whether or not this one fits.
    pub fn overdraft(&self, reading: &Reading) -> Self {
        let gauge = match self.gauge {
            // No capacity bounds a log that is in debt, so a long one grows only its newest entry.
            Gauge::Hold(hold) if !reading.fits => Gauge::Hold(Hold { grain: DEEPEST_DEBT, ..hold }),
            gauge => gauge,
        };
        Self { gauge, cost: self.cost.min(DEEPEST_DEBT.saturating_sub(reading.level)), ..*self }
    }

    /// What the counter reads once an overdraft that did not fit is charged. For a hold the wait errs high.
    pub(crate) fn in_debt(&self, reading: &Reading) -> Reading {
        let level = reading.level + self.overdraft(reading).cost;
        match &self.gauge {
            Gauge::Meter(_) => Reading { level, ..*reading },
            Gauge::Hold(hold) => {
                let until = reading.now + hold.lifetime;
                Reading { level, extra: until, until, ..*reading }
            }
        }
    }

    /// The counter once the cost is taken off what was just read, on the caller's word and never below zero.
    /// The newest spending goes first.
    pub fn credit(&self, reading: &Reading, log: &mut Log) -> Counter {
        if let Gauge::Hold(_) = self.gauge {
            Hold::remove_newest(log, self.cost);
        }
        Self { cost: 0, ..*self }.receipt(&self.credited(reading))
    }

    /// What a look would read just after [`credit`](Self::credit), except that it always fits.
    pub fn credited(&self, reading: &Reading) -> Reading {
        let level = reading.level.saturating_sub(self.cost);
        let extra = match self.gauge {
            Gauge::Meter(Meter::Drain(_)) if level > 0 => reading.extra,
            Gauge::Meter(Meter::Lapse(_)) => {
                reading.extra.saturating_sub(self.cost.saturating_sub(reading.level))
            }
            _ => 0,
        };
        Reading { level, extra, fits: true, ..*reading }
    }

    /// The units that a reading has room for.
    #[inline(always)]
    pub fn room(&self, reading: &Reading) -> u64 {
        let (capacity, used) = match &self.gauge {
            Gauge::Meter(meter) => meter.capacity_and_use(reading, self.capacity),
            Gauge::Hold(_) => (self.capacity, reading.level),
        };
        capacity.saturating_sub(used)
    }

    /// When a counter written after `reading` will equal a new client's, and so can be forgotten.
    #[inline(always)]
    pub fn whole_at(&self, reading: &Reading, counter: &Counter) -> Micros {
        match &self.gauge {
            Gauge::Meter(meter) => meter.whole_at(reading, counter.level, counter.extra),
            Gauge::Hold(_) if counter.level == 0 => reading.now,
            Gauge::Hold(hold) if counter.level > reading.level => reading.now + hold.lifetime,
            Gauge::Hold(_) => reading.until,
        }
    }

    /// A counter that stands for a reading and the units then spent, for a node that has no more than
    /// those. For a hold it errs high: everything lasts as long as the newest amount.
    #[inline(always)]
    pub fn copy(&self, reading: &Reading, spent: u64) -> Counter {
        let counter = Self { cost: spent, ..*self }.receipt(reading);
        match &self.gauge {
            Gauge::Meter(_) => counter,
            Gauge::Hold(_) if spent > 0 => Counter { kind: Kind::Lapse, ..counter },
            Gauge::Hold(hold) => {
                Counter { at: reading.until.saturating_sub(hold.lifetime), kind: Kind::Lapse, ..counter }
            }
        }
    }

    /// What this operation would read at `now`, if nothing has been spent since it read `reading`.
    /// A hold's level is not lowered, since the reading does not say how.
    pub fn later(&self, reading: &Reading, now: Micros) -> Reading {
        let now = now.max(reading.now);
        match &self.gauge {
            Gauge::Meter(meter) => {
                meter.read(&meter.counter(reading, reading.level), now, self.capacity, self.cost)
            }
            Gauge::Hold(_) => {
                let fits = reading.fits || (self.cost <= self.capacity && now >= reading.extra);
                Reading { now, until: reading.until.max(now), fits, ..*reading }
            }
        }
    }

    /// How long until the cost fits, for a reading where it does not yet.
    pub(crate) fn time_to_fit(&self, reading: &Reading) -> Micros {
        let room = self.capacity - self.cost;
        match &self.gauge {
            Gauge::Meter(Meter::Drain(drain)) => {
                let part = reading.extra + drain.slack;
                let excess = reading.level.saturating_sub(room + part / drain.period);
                drain.time_to_drain(excess, part % drain.period)
            }
            Gauge::Meter(Meter::Lapse(window)) => {
                window.time_at_level(reading, room).saturating_sub(reading.now)
            }
            Gauge::Hold(_) => reading.extra.saturating_sub(reading.now),
        }
    }
}
