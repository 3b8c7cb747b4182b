//! Keeping a fault that repeats from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const QUIET_PERIOD: Duration = Duration::from_secs(10);

/// Lets one line through every ten seconds.
#[derive(Debug, Default)]
pub(crate) struct LogGate(Mutex<(Option<Instant>, u64)>);

impl LogGate {
    /// If this line may be written, how many were left out before it.
    pub(crate) fn pass(&self) -> Option<u64> {
        let (last, left_out) = &mut *self.0.lock();
        if last.is_some_and(|last| last.elapsed() < QUIET_PERIOD) {
            *left_out += 1;
            return None;
        }
        *last = Some(Instant::now());
        Some(std::mem::take(left_out))
    }
}
