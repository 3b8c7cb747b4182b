//! The wall clock, by which tokens expire.

use std::time::{Duration, SystemTime};

use tidegate::{BuildError, RateLimiter, VirtualClock};

/// The time since the Unix epoch.
pub(crate) type Time = Duration;

#[derive(Clone)]
pub(crate) enum Clock {
    System,
    Virtual(VirtualClock),
}

impl Clock {
    pub(crate) fn now(&self) -> Time {
        let now = match self {
            Self::System => SystemTime::now(),
            Self::Virtual(clock) => clock.now(),
        };
        now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }

    /// A token bucket on this clock.
    pub(crate) fn throttle(&self, rate: &str) -> Result<RateLimiter, BuildError> {
        match self {
            Self::System => RateLimiter::new(rate),
            Self::Virtual(clock) => RateLimiter::builder().limit(rate).clock(clock).build(),
        }
    }
}
