//! Keeping a service at full speed when more arrives than it can take.
//!
//! | To | Use | As tower middleware |
//! |---|---|---|
//! | Limit the requests in flight, by a number or adaptively, with a fair queue | [`Gate`] | `GateLayer` |
//! | Stop calling a service that keeps failing | [`Breaker`] | `BreakerLayer` |

mod breaker;
mod gate;
mod lanes;
#[cfg(feature = "tower")]
mod layers;
mod target;

use std::time::Duration;

use http::StatusCode;
pub use tidegate_core::surge::{
    Bounds, BreakerState, Claimant, Concurrency, Health, Occupancy, Outcome, Shed,
};

pub use self::breaker::{Attempt, Breaker, BreakerSettings};
pub use self::gate::{Entry, Gate, Permit, Place, Queue};
#[cfg(feature = "tower")]
pub use self::layers::{BreakerLayer, Fused, GateLayer, Gated, PermitBody};
pub use self::target::Target;
use crate::Problem;

/// Why a request was not sent, and when it is worth trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("The service is overloaded.")]
    Shed(Shed, Duration),
    #[error("The service is failing, and is being given time to recover.")]
    BreakerOpen(Duration),
}

impl From<Unavailable> for Problem {
    fn from(unavailable: Unavailable) -> Self {
        let (Unavailable::Shed(_, wait) | Unavailable::BreakerOpen(wait)) = unavailable;
        Self::new(StatusCode::SERVICE_UNAVAILABLE, &unavailable.to_string()).retry_after(wait)
    }
}

/// What a response's status says of the load behind it. A 500 is taken for a bug, which load does not cause.
pub fn outcome_of(status: StatusCode) -> Outcome {
    if matches!(status.as_u16(), 502..=504) { Outcome::Overloaded } else { Outcome::Answered }
}

#[cfg(all(doctest, feature = "tower"))]
#[doc = include_str!("../../docs/surge.md")]
struct Manual;
