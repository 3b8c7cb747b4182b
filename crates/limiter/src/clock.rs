//! Real time, or time that a test moves by hand.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use tidegate_core::{Micros, SECOND, micros};
use tokio::sync::Notify;

/// Where a limiter gets the time. The default is the system's.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    System(&'static SystemClock),
    Virtual(VirtualClock),
    /// The system's, moved by a number of microseconds that may change.
    #[cfg(feature = "redis")]
    Shifted(&'static SystemClock, Arc<std::sync::atomic::AtomicI64>),
}

impl Default for Clock {
    fn default() -> Self {
        static SYSTEM: LazyLock<SystemClock> = LazyLock::new(SystemClock::new);
        Self(Source::System(&SYSTEM))
    }
}

impl From<&VirtualClock> for Clock {
    fn from(clock: &VirtualClock) -> Self {
        Self(Source::Virtual(clock.clone()))
    }
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> Micros {
        match &self.0 {
            Source::System(clock) => clock.now(),
            Source::Virtual(clock) => clock.micros(),
            #[cfg(feature = "redis")]
            Source::Shifted(clock, shift) => clock.now().saturating_add_signed(shift.load(Relaxed)),
        }
    }

    /// A clock that follows another machine's. A virtual one is not moved: the other machine is told its time.
    #[cfg(feature = "redis")]
    pub(crate) fn shifted(&self, shift: Arc<std::sync::atomic::AtomicI64>) -> Self {
        if let Source::System(clock) = self.0 { Self(Source::Shifted(clock, shift)) } else { self.clone() }
    }

    #[cfg(feature = "redis")]
    pub(crate) fn virtual_time(&self) -> Option<Micros> {
        matches!(self.0, Source::Virtual(_)).then(|| self.now())
    }

    pub(crate) async fn sleep_until(&self, deadline: Micros) {
        if let Source::Virtual(clock) = &self.0 {
            return clock.sleep_until(deadline).await;
        }
        while let left @ 1.. = deadline.saturating_sub(self.now()) {
            tokio::time::sleep(Duration::from_micros(left)).await;
        }
    }
}

/// A clock that moves only when told to. Clones share one time, and moving it wakes whatever waits on it.
///
/// ```
/// # use std::time::Duration;
/// let clock = tidegate::VirtualClock::new();
/// let limiter = tidegate::RateLimiter::builder().limit("1/min").clock(&clock).build()?;
/// assert!(limiter.check("alice").is_allowed());
/// assert!(!limiter.check("alice").is_allowed());
/// clock.advance(Duration::from_secs(60));
/// assert!(limiter.check("alice").is_allowed());
/// # Ok::<(), tidegate::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct VirtualClock(Arc<VirtualTime>);

#[derive(Debug)]
struct VirtualTime {
    now: AtomicU64,
    moved: Notify,
}

impl Default for VirtualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl VirtualClock {
    /// Starts at midnight UTC on Monday 1 January 2024, where a day, week, month and year all begin.
    pub fn new() -> Self {
        Self::starting_at(system_time(1_704_067_200 * SECOND))
    }

    pub fn starting_at(time: SystemTime) -> Self {
        Self(Arc::new(VirtualTime { now: unix_micros(time).into(), moved: Notify::new() }))
    }

    pub fn now(&self) -> SystemTime {
        system_time(self.micros())
    }

    pub fn advance(&self, by: Duration) {
        self.0.now.fetch_add(micros(by), Release);
        self.0.moved.notify_waiters();
    }

    pub fn set(&self, time: SystemTime) {
        self.0.now.store(unix_micros(time), Release);
        self.0.moved.notify_waiters();
    }

    #[inline]
    fn micros(&self) -> Micros {
        self.0.now.load(Acquire)
    }

    async fn sleep_until(&self, deadline: Micros) {
        loop {
            // Made before the time is read, so that it hears of any move after that.
            let moved = self.0.moved.notified();
            if self.micros() >= deadline {
                return;
            }
            moved.await;
        }
    }
}

pub(crate) fn system_time(time: Micros) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(time)
}

fn unix_micros(time: SystemTime) -> Micros {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as Micros
}

/// The processor's cycle counter, which is cheap to read, kept in step with the wall clock.
#[derive(Debug)]
struct SystemClock {
    cycles: quanta::Clock,
    first_cycle: u64,
    /// The Unix time at `first_cycle`.
    origin: AtomicU64,
    /// The uptime at which `origin` was last corrected.
    corrected: AtomicU64,
}

impl SystemClock {
    const CORRECT_EVERY: Micros = SECOND / 10;

    fn new() -> Self {
        let cycles = quanta::Clock::new();
        let origin = unix_micros(SystemTime::now()).into();
        Self { first_cycle: cycles.raw(), cycles, origin, corrected: 0.into() }
    }

    #[inline]
    fn uptime(&self) -> Micros {
        self.cycles.delta_as_nanos(self.first_cycle, self.cycles.raw()) / 1000
    }

    #[inline]
    fn now(&self) -> Micros {
        let uptime = self.uptime();
        if uptime.abs_diff(self.corrected.load(Relaxed)) >= Self::CORRECT_EVERY {
            self.correct();
        }
        self.origin.load(Relaxed) + uptime
    }

    #[cold]
    fn correct(&self) {
        // In this order, a pause between the two readings cannot put the clock ahead.
        let (wall, uptime) = (unix_micros(SystemTime::now()), self.uptime());
        let elapsed = uptime.saturating_sub(self.corrected.swap(uptime, Relaxed));
        self.origin.store(steer(self.origin.load(Relaxed), wall.saturating_sub(uptime), elapsed), Relaxed);
    }
}

/// Follows the wall clock forwards at once, and backwards by running slow: a step back would stop
/// every bucket from refilling until the time was made up.
fn steer(origin: Micros, wanted: Micros, elapsed: Micros) -> Micros {
    let slowing = if origin > wanted + SECOND { elapsed / 10 } else { elapsed / 2000 };
    wanted.max(origin.saturating_sub(slowing))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wall_clock_is_followed_forwards_at_once_and_backwards_gradually() {
        let (origin, hour) = (1_800_000_000 * SECOND, 3600 * SECOND);
        assert_eq!(steer(origin, origin + hour, SECOND), origin + hour);
        assert_eq!(steer(origin, origin - hour, SECOND), origin - SECOND / 10);
        assert_eq!(steer(origin, origin - 30, SECOND), origin - 30);
    }
}
