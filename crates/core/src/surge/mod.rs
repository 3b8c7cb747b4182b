//! The state machines that keep a service at full speed when more arrives than it can take.
//!
//! | Machine | Decides |
//! |---|---|
//! | [`Turnstile`] | Who gets one of an upstream's slots, who waits and who is shed. It can find the number of slots itself. |
//! | [`Breaker`] | Whether a server is worth sending to |
//! | [`Pressure`] | How far to scale rates down, from a load signal |

mod adaptive;
mod breaker;
mod class;
mod failure_table;
mod load;
mod pressure;
mod queue;
mod terms;
mod turnstile;

pub use breaker::{Breaker, BreakerState, BreakerTerms, Health, Origin, Pass};
pub use pressure::{Pressure, PressureTerms};
pub use terms::{Bounds, Concurrency, QueueTerms, Shed};
pub use turnstile::{Arrival, Occupancy, Slot, Ticket, Turnstile};

use crate::Micros;

const MILLISECOND: Micros = 1000;

/// Who wants a turn, as a fair queue tells clients apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Claimant {
    pub client: u64,
    /// Its plan's, and at least 1. 0 is a caller with no plan.
    pub priority: u32,
}

/// What became of a request that had a slot, as far as it shows the upstream's load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered,
    /// It timed out or broke off, or the upstream said that it has too much to do.
    Overloaded,
    /// Its client left first.
    Abandoned,
    /// It never reached the upstream.
    Unsent,
}
