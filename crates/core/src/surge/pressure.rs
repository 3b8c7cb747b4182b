//! Turning a load signal into how far rates should be scaled down.

use crate::{Micros, SECOND};

/// Load between this share of the target and the target changes nothing, so that the level can come to rest.
const COMFORT: f64 = 0.9;
/// The share of what is still let through that a second of overload can take away.
const STEEPEST_CUT: f64 = 0.5;
/// What is let through grows from at least this much, so that a level of 1 does not last.
const LEAST_BASE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PressureTerms {
    /// The load to stay under, in the signal's own unit.
    pub target: f64,
    /// The shortest time in which the level falls from 1 to 0.
    pub recovery: Micros,
    /// How long a reading holds. After that the level falls as if there were no load.
    pub stale_after: Micros,
}

impl PressureTerms {
    pub fn with_target(target: f64) -> Self {
        Self { target, recovery: 30 * SECOND, stale_after: 15 * SECOND }
    }
}

/// A level from 0, for full rates, to 1, for the lowest. It is tuned for load that is roughly in proportion to
/// one minus the level, and that shows a change within a few seconds.
#[derive(Clone, Copy, Debug)]
pub struct Pressure {
    pub terms: PressureTerms,
    level: f64,
    last_reading: Option<Micros>,
}

impl Pressure {
    pub fn new(terms: PressureTerms) -> Self {
        Self { terms, level: 0.0, last_reading: None }
    }

    /// A reading that is not a finite number is ignored. Readings may come at any pace.
    pub fn note(&mut self, now: Micros, load: f64) {
        let ratio = load.max(0.0) / self.terms.target;
        if !load.is_finite() || ratio.is_nan() {
            return;
        }
        let elapsed = self.age(now).filter(|_| !self.is_stale(now)).unwrap_or(SECOND);
        let (seconds, passing) = (elapsed as f64 / SECOND as f64, 1.0 - self.level(now));
        // The signal lags, so each second makes only part of the correction that it calls for.
        let passing = if ratio > 1.0 {
            passing * (1.0 / ratio).max(STEEPEST_CUT).powf((0.6 * seconds).min(1.0))
        } else if ratio < COMFORT {
            let wanted = passing.max(LEAST_BASE) * (COMFORT / ratio - 1.0) * (0.15 * seconds).min(0.5);
            passing + wanted.min(self.recovered_in(elapsed))
        } else {
            passing
        };
        (self.level, self.last_reading) = ((1.0 - passing).clamp(0.0, 1.0), Some(now));
    }

    pub fn level(&self, now: Micros) -> f64 {
        let stale_for = self.age(now).unwrap_or(0).saturating_sub(self.terms.stale_after);
        (self.level - self.recovered_in(stale_for)).max(0.0)
    }

    pub fn is_stale(&self, now: Micros) -> bool {
        self.age(now).is_none_or(|age| age > self.terms.stale_after)
    }

    fn age(&self, now: Micros) -> Option<Micros> {
        self.last_reading.map(|then| now.saturating_sub(then))
    }

    fn recovered_in(&self, time: Micros) -> f64 {
        time as f64 / self.terms.recovery.max(1) as f64
    }
}
