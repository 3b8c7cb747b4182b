//! The six algorithms: each plans an operation, and turns its reading into a verdict.

use std::time::Duration;

use crate::{
    Admission, CalendarUnit, DAY, Drain, Effect, Gauge, Hold, LONGEST_WAIT, MAX_UNITS, Meter, Micros,
    Operation, Percent, Rate, Reading, SECOND, Verdict, Window, Windows, micros, mul_add_div,
};

/// Above every capacity, and small enough that adding a level keeps it below 2^53.
const NEVER_FITS: u64 = 1 << 52;

/// A sliding log up to this size is exact.
const LARGEST_EXACT_LOG: u64 = 10_000;

const SLOTS: Gauge = Gauge::Hold(Hold { lifetime: LONGEST_WAIT, grain: 0 });

/// For a rate of N per period P.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Algorithm {
    /// A bucket that starts full, holds `burst` (by default N) and refills continuously.
    /// A request that would fit within `wait` is held instead of refused.
    TokenBucket { burst: Option<u64>, wait: Duration },
    /// A queue of `queue` waiting units (by default N), from which one leaves every P/N.
    LeakyBucket { queue: Option<u64> },
    /// N in each multiple of P from the Unix epoch, or in each calendar period.
    FixedWindow,
    /// N in the P that follows the first admitted request.
    AnchoredWindow,
    /// Fixed windows, where the previous one counts for the share of the current one that is left.
    SlidingWindow,
    /// N in any stretch of P.
    SlidingLog,
}

impl Algorithm {
    /// With the default burst and no wait.
    pub const TOKEN_BUCKET: Self = Self::TokenBucket { burst: None, wait: Duration::ZERO };

    pub fn default_for(rate: Rate) -> Self {
        if rate.period().length() >= DAY { Self::FixedWindow } else { Self::TOKEN_BUCKET }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RuleError {
    #[error("`burst` is the size of the bucket, so 0 would refuse everything; 1 allows no bursts")]
    EmptyBucket,
    #[error("a burst or queue can be at most 4,000,000,000,000,000")]
    TooLarge,
    #[error("a request can be held for a day at most")]
    WaitTooLong,
}

/// A rate and the algorithm that enforces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    rate: Rate,
    algorithm: Algorithm,
    /// The largest cost that can fit, which is also the limit that clients are told.
    size: u64,
    capacity: u64,
    gauge: Gauge,
}

impl Rule {
    pub fn new(rate: Rate, algorithm: Algorithm) -> Result<Self, RuleError> {
        let (count, period) = (rate.count(), rate.period().length());
        let common = greatest_common_divisor(count, period);
        let drain = |slack| {
            Gauge::Meter(Meter::Drain(Drain { units: count / common, period: period / common, slack }))
        };
        let window = |window| (count, count, Gauge::Meter(Meter::Lapse(window)));

        let (size, capacity, gauge) = match algorithm {
            _ if count == 0 => window(Window::Fixed(period)),
            Algorithm::TokenBucket { burst: Some(0), .. } => return Err(RuleError::EmptyBucket),
            Algorithm::TokenBucket { wait, .. } if micros(wait) > DAY => return Err(RuleError::WaitTooLong),
            Algorithm::TokenBucket { burst, wait } => {
                // To fit within `wait` is to fit now in a bucket that is larger by what drains in that time.
                let (more, slack) = mul_add_div(micros(wait), count / common, 0, period / common);
                let burst = burst.unwrap_or(count);
                (burst, burst.saturating_add(more), drain(slack))
            }
            Algorithm::LeakyBucket { queue } => {
                // The level also holds the unit that has just left, until the next one may.
                let queue = queue.unwrap_or(count);
                (queue.max(1), queue.saturating_add(1), drain(0))
            }
            Algorithm::FixedWindow => window(Window::Fixed(period)),
            Algorithm::AnchoredWindow => window(Window::Anchored(period)),
            Algorithm::SlidingWindow => window(Window::Carrying(period)),
            Algorithm::SlidingLog => {
                let grain = if count > LARGEST_EXACT_LOG { count / 2000 } else { 0 };
                (count, count, Gauge::Hold(Hold { lifetime: period, grain }))
            }
        };
        if size > MAX_UNITS || capacity >= NEVER_FITS {
            return Err(RuleError::TooLarge);
        }
        Ok(Self { rate, algorithm, size, capacity, gauge })
    }

    /// Room for `count` units that stay until they are refunded. Of its rate, only the count has a meaning.
    pub fn slots(count: u64) -> Self {
        let size = count.min(MAX_UNITS);
        let rate = Rate::new(size, Duration::from_micros(SECOND)).expect("a second is a period");
        Self { rate, algorithm: Algorithm::SlidingLog, size, capacity: size, gauge: SLOTS }
    }

    /// Whether it was made by [`slots`](Self::slots).
    pub fn is_slots(&self) -> bool {
        self.gauge == SLOTS
    }

    /// The same rule with its count and burst larger by `grace`, rounded down.
    pub fn with_grace(&self, grace: Percent) -> Result<Self, RuleError> {
        self.resized(|units| units + grace.of(units))
    }

    /// The same rule with this many millionths of its count and burst, rounded to the nearest but never to 0.
    pub fn lowered(&self, millionths: u64) -> Self {
        let lower = |units| mul_add_div(units, millionths, 500_000, 1_000_000).0.max(1).min(units);
        self.resized(lower).expect("a smaller rule is within the same bounds")
    }

    fn resized(&self, resize: impl Fn(u64) -> u64 + Copy) -> Result<Self, RuleError> {
        if self.is_slots() {
            return Ok(Self::slots(resize(self.size)));
        }
        let algorithm = match self.algorithm {
            Algorithm::TokenBucket { burst, wait } => {
                Algorithm::TokenBucket { burst: burst.map(resize), wait }
            }
            Algorithm::LeakyBucket { queue } => Algorithm::LeakyBucket { queue: queue.map(resize) },
            other => other,
        };
        let rate =
            Rate::per(resize(self.rate.count()), self.rate.period()).map_err(|_| RuleError::TooLarge)?;
        Self::new(rate, algorithm)
    }

    pub fn rate(&self) -> Rate {
        self.rate
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// The bucket's burst, the queue's length or the window's count: the largest cost that can fit.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether an admitted request may have to wait.
    #[inline]
    pub fn holds_requests(&self) -> bool {
        match self.algorithm {
            Algorithm::TokenBucket { wait, .. } => !wait.is_zero(),
            other => matches!(other, Algorithm::LeakyBucket { .. }),
        }
    }

    /// The unit and multiple, if this rule's windows are the calendar's.
    #[inline]
    pub fn calendar(&self) -> Option<(CalendarUnit, u64)> {
        if self.algorithm == Algorithm::FixedWindow { self.rate.period().calendar() } else { None }
    }

    /// The time that `units` take to pass at this rule's rate, rounded down.
    pub fn time_for(&self, units: u64) -> Micros {
        mul_add_div(units, self.rate.period().length(), 0, self.rate.count().max(1)).0
    }

    /// `windows` are the ones around the present if the rule has a [`calendar`](Self::calendar), and otherwise `None`.
    #[inline(always)]
    pub fn plan(&self, cost: u64, windows: Option<Windows>) -> Operation {
        Operation {
            gauge: windows
                .map_or(self.gauge, |windows| Gauge::Meter(Meter::Lapse(Window::Calendar(windows)))),
            capacity: self.capacity,
            cost: if cost > self.size || self.size == 0 { NEVER_FITS } else { cost },
        }
    }

    /// The planned operation for a request that cannot be held: it fits only where it would not be delayed.
    /// A token bucket loses its `wait`, and a leaky bucket admits only when it is idle.
    #[inline]
    pub fn without_delay(&self, operation: &Operation) -> Operation {
        let Gauge::Meter(Meter::Drain(drain)) = operation.gauge else { return *operation };
        let capacity = match self.algorithm {
            // The first is never delayed, and the second never admitted.
            _ if matches!(operation.cost, 0 | NEVER_FITS) => return *operation,
            Algorithm::LeakyBucket { .. } => operation.cost,
            _ => self.size,
        };
        Operation { gauge: Gauge::Meter(Meter::Drain(Drain { slack: 0, ..drain })), capacity, ..*operation }
    }

    /// The planned operation for an effect that needs the real cost, even one that can never fit.
    #[inline]
    pub fn with_effect(&self, operation: &Operation, effect: Effect, cost: u64) -> Operation {
        let capacity = match effect {
            Effect::Spend => return *operation,
            Effect::Overdraw if cost > self.size => 0,
            Effect::Overdraw => operation.capacity,
            Effect::Credit => self.capacity,
        };
        Operation { capacity, cost: cost.min(NEVER_FITS), ..*operation }
    }

    /// What one of `nodes` runs on its own copy of a shared counter while it cannot reach the store. It
    /// pays for all of them, and so admits its share, which is never less than one request.
    pub fn share(&self, operation: &Operation, nodes: u64) -> Operation {
        let cost = operation.cost.saturating_mul(nodes).min(self.size).max(operation.cost);
        // Without delay, a leaky bucket's capacity is only the cost.
        Operation { cost, capacity: operation.capacity.max(cost.min(self.size)), ..*operation }
    }

    /// `charged` is false if the cost was not taken, as when another limit refused the request.
    #[inline(always)]
    pub fn verdict(&self, operation: &Operation, reading: &Reading, charged: bool) -> Verdict {
        let spent = if charged { operation.cost } else { 0 };
        let after = Operation { cost: spent, ..*operation }.receipt(reading);
        let admission = if reading.fits {
            Admission::Admitted { delay: self.delay(operation, reading) }
        } else if operation.cost > self.size {
            Admission::Never
        } else {
            Admission::NotYet { retry_after: operation.time_to_fit(reading) }
        };
        let remaining = match self.algorithm {
            Algorithm::TokenBucket { .. } => self.size.saturating_sub(after.level),
            _ => operation.room(reading).saturating_sub(spent),
        };
        Verdict { admission, remaining, whole_at: operation.whole_at(reading, &after) }
    }

    /// For a cost that was charged whatever the reading said. The wait includes paying off that debt.
    pub fn verdict_overdrawn(&self, operation: &Operation, reading: &Reading) -> Verdict {
        let after = if reading.fits { *reading } else { operation.in_debt(reading) };
        self.verdict(operation, &after, reading.fits)
    }

    #[inline(always)]
    fn delay(&self, operation: &Operation, reading: &Reading) -> Micros {
        let Gauge::Meter(Meter::Drain(drain)) = &operation.gauge else { return 0 };
        let ahead = match self.algorithm {
            _ if operation.cost == 0 => 0,
            Algorithm::LeakyBucket { .. } => reading.level,
            _ => (reading.level + operation.cost).saturating_sub(self.size),
        };
        drain.time_to_drain(ahead, reading.extra)
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
