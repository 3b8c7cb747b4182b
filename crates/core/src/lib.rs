//! The arithmetic of Tidegate's rate limits. Nothing here reads a clock or does I/O: time is an argument.
//!
//! A decision has three steps:
//!
//! 1. [`Rule::plan`] turns one of the six algorithms and a cost into an [`Operation`].
//! 2. A store runs the operation on its [`Counter`]. It knows only two kinds, [`Meter`] and [`Hold`].
//! 3. [`Rule::verdict`] turns the store's [`Reading`] into a [`Verdict`].
//!
//! All of it is exact integer arithmetic, and every stored number stays below 2^53, so that a store
//! which only has doubles gets the same answers.

mod calendar;
mod hold;
mod lease;
mod meter;
mod operation;
mod quantity;
mod rate;
mod rule;
pub mod surge;
mod verdict;

pub use calendar::{CalendarUnit, Windows};
pub use hold::{Hold, Log};
pub use lease::{Draw, Lease, LeaseTerms, REFUSAL_MEMORY};
pub use meter::{Drain, Meter, Window};
pub use operation::{Counter, Effect, Gauge, Kind, Operation, Reading};
pub use quantity::{ParseError, Percent, parse_count, parse_duration};
pub use rate::{Period, Rate};
pub use rule::{Algorithm, Rule, RuleError};
pub use verdict::{Admission, Verdict};

/// A length of time in microseconds, or a moment as microseconds since the Unix epoch.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;
pub const DAY: Micros = 86_400 * SECOND;

/// Longer waits are cut to this century, which keeps every moment below 2^53.
pub const LONGEST_WAIT: Micros = 36_500 * DAY;

/// The largest count, burst or queue: above 100 million a second for a year, and below 2^52.
pub const MAX_UNITS: u64 = 4_000_000_000_000_000;

/// A duration in whole microseconds, rounded up and cut to [`LONGEST_WAIT`].
pub fn micros(duration: std::time::Duration) -> Micros {
    duration.as_nanos().div_ceil(1000).min(LONGEST_WAIT.into()) as Micros
}

/// The quotient and remainder of `(a * b + add) / divisor`. The quotient saturates.
#[inline]
fn mul_add_div(a: u64, b: u64, add: u64, divisor: u64) -> (u64, u64) {
    let sum = u128::from(a) * u128::from(b) + u128::from(add);
    match u64::try_from(sum) {
        Ok(sum) => (sum / divisor, sum % divisor),
        Err(_) => {
            let divisor = u128::from(divisor);
            (u64::try_from(sum / divisor).unwrap_or(u64::MAX), (sum % divisor) as u64)
        }
    }
}
