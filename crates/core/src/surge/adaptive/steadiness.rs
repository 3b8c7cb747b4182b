//! Telling clients that wait for each answer from requests that arrive by themselves.
//!
//! Independent arrivals make the number in flight vary, by at least its square root. If they overload the upstream
//! its latency keeps rising, so no probe is needed to find that out. A fixed set of connections keeps the number
//! steady, and can hide a backlog behind a latency that never changes.

use crate::{Micros, SECOND};

/// The variance, as a share of the mean, below which the number is steady. Independent arrivals give 1 or more.
const MOST_VARIANCE: f64 = 0.3;
const SHORTEST: Micros = SECOND;
const LONGEST_TRUST: Micros = 4 * SECOND;
const FEWEST_RESPONSE_TIMES: f64 = 8.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Steadiness {
    time: f64,
    /// The number in flight and its square, summed over that time.
    sum: f64,
    squares: f64,
}

impl Steadiness {
    /// Whether a verdict comes soon enough to wait for, if it should turn out to be an overload.
    pub(super) fn is_prompt(latency: f64) -> bool {
        FEWEST_RESPONSE_TIMES * latency <= LONGEST_TRUST as f64
    }

    pub(super) fn note_time(&mut self, elapsed: Micros, unanswered: usize) {
        let (elapsed, count) = (elapsed as f64, unanswered as f64);
        self.time += elapsed;
        self.sum += elapsed * count;
        self.squares += elapsed * count * count;
    }

    /// Whether the count has been steady, or `None` if it is too soon to tell. Each verdict resets the sums.
    pub(super) fn judge(&mut self, latency: f64) -> Option<bool> {
        if self.time < (FEWEST_RESPONSE_TIMES * latency).max(SHORTEST as f64) {
            return None;
        }
        let Self { time, sum, squares } = std::mem::take(self);
        let mean = sum / time;
        Some(squares / time - mean * mean < MOST_VARIANCE * mean)
    }
}
