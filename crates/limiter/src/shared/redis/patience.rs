//! A deadline that runs only while this thread does.
//!
//! A node that is starved of CPU or paused finds any deadline past when it next runs, with the answer unread or
//! the question unsent. To take that for an outage would admit too much. So the time is waited in parts, each
//! from the end of the last, and a stall of any length uses up one.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

const PARTS: u32 = 5;

pub(super) struct Patience {
    part: Duration,
    parts_left: u32,
    part_ends: Instant,
}

impl Patience {
    pub(super) fn new(timeout: Duration) -> Self {
        let part = timeout / PARTS;
        Self { part, parts_left: PARTS, part_ends: Instant::now() + part }
    }

    /// `None` once this and the earlier waits have taken all the time.
    pub(super) async fn wait<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        while self.parts_left > 0 {
            if let Ok(output) = timeout_at(self.part_ends, &mut work).await {
                return Some(output);
            }
            (self.parts_left, self.part_ends) = (self.parts_left - 1, Instant::now() + self.part);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, sleep};

    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(250);

    #[tokio::test(start_paused = true)]
    async fn waits_share_the_timeout() {
        let (mut patience, start) = (Patience::new(TIMEOUT), Instant::now());
        assert_eq!(patience.wait(sleep(Duration::from_millis(180))).await, Some(()));
        assert_eq!(patience.wait(sleep(Duration::from_millis(180))).await, None);
        assert_eq!(start.elapsed(), TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_leaves_time_for_an_answer() {
        let mut patience = Patience::new(TIMEOUT);
        advance(10 * TIMEOUT).await;
        assert_eq!(patience.wait(sleep(TIMEOUT / 2)).await, Some(()));
    }
}
