//! Where the ledger gets the time.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;
use tidegate_core::Micros;

/// The system's clock by default.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<dyn Fn() -> Micros + Send + Sync>>);

impl Clock {
    /// A clock that asks `now` for the microseconds since the Unix epoch.
    pub fn from_fn(now: impl Fn() -> Micros + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(now)))
    }

    #[inline]
    pub(crate) fn now(&self) -> Micros {
        match &self.0 {
            Some(now) => now(),
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Micros,
        }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.now()).finish()
    }
}

pub(crate) fn timestamp(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
}

/// Whether `length` has passed. A clock that was set far back counts too, so that nothing waits for it.
pub(crate) fn has_passed(length: Micros, since: Micros, now: Micros) -> bool {
    now.abs_diff(since) >= length
}
