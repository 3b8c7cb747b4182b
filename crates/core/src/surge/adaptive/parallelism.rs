//! Evidence, without a probe, that the upstream has no backlog.
//!
//! A backlog is served in order. So when a request is answered, every older request that is still unanswered is being
//! worked on, and their count is a lower bound on the upstream's parallelism. If latency varies widely and there is no
//! backlog, that bound is close to the number in flight. If latency varies little, the first requests are the
//! evidence: they were sent before any backlog could build.

use super::send_order::SendOrder;
use crate::{Micros, SECOND};

/// With this share of the requests in flight shown to run in parallel, a backlog can at most about double latency.
const MIN_PARALLEL_SHARE: f64 = 0.45;
/// A bound is kept for at least this long, or for 4 times the latency of the request that showed it.
const MIN_BOUND_LIFETIME: Micros = 10 * SECOND;
/// An answer this many times faster than the mean may be from a route that bypasses the backlog, such as a health
/// check. Such answers are evidence only if they are at least this share of all.
const FAST_ANSWER_RATIO: f64 = 10.0;
const MIN_FAST_SHARE: f64 = 0.04;
const INITIAL_REQUEST_COUNT: u64 = 8;

/// The state when a request was sent to the upstream.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::surge) struct Dispatch {
    /// The number of requests that were sent before it.
    sequence: u64,
    /// The number of those that were unanswered.
    pub(super) unanswered: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Parallelism {
    order: SendOrder,
    /// Moving averages over the answers.
    pub(super) mean_latency: f64,
    fast_share: f64,
    /// The greatest lower bounds of the previous and the current window.
    bounds: [usize; 2],
    window_end: Micros,
    /// The number of requests that were sent before the first answer, once there is one.
    first_wave_size: Option<u64>,
    /// The latency of the initial requests, and of the second half of those sent before the first answer.
    initial_latency: Mean,
    first_wave_latency: Mean,
}

#[derive(Clone, Copy, Debug, Default)]
struct Mean {
    count: u64,
    sum: f64,
    sum_of_squares: f64,
}

impl Mean {
    fn add(&mut self, value: Micros) {
        self.count += 1;
        self.sum += value as f64;
        self.sum_of_squares += (value as f64).powi(2);
    }

    fn get(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    fn compute_standard_error(self) -> f64 {
        let count = self.count.max(2) as f64;
        ((self.sum_of_squares / count - (self.sum / count).powi(2)).max(0.0) / (count - 1.0)).sqrt()
    }
}

impl Parallelism {
    pub(super) fn record_dispatch(&mut self, unanswered: usize) -> Dispatch {
        Dispatch { sequence: self.order.insert(), unanswered }
    }

    pub(super) fn record_no_answer(&mut self, dispatch: Dispatch) {
        self.order.remove(dispatch.sequence);
    }

    /// `unanswered` does not count this request.
    pub(super) fn record_answer(
        &mut self,
        now: Micros,
        dispatch: Dispatch,
        latency: Micros,
        unanswered: usize,
    ) {
        if now >= self.window_end {
            self.bounds = [self.bounds[1], 0];
            self.window_end = now + MIN_BOUND_LIFETIME.max(4 * latency);
        }
        let older_count = unanswered.saturating_sub(self.order.remove(dispatch.sequence));
        let is_fast = FAST_ANSWER_RATIO * (latency as f64) < self.mean_latency;
        self.mean_latency += (latency as f64 - self.mean_latency) / 16.0;
        self.fast_share += (f64::from(is_fast) - self.fast_share) / 128.0;
        if !is_fast || self.fast_share >= MIN_FAST_SHARE {
            self.bounds[1] = self.bounds[1].max(older_count);
        }
        let first_wave_size = *self.first_wave_size.get_or_insert(self.order.sent_count);
        if dispatch.sequence < INITIAL_REQUEST_COUNT {
            self.initial_latency.add(latency);
        } else if (first_wave_size / 2..first_wave_size).contains(&dispatch.sequence) {
            self.first_wave_latency.add(latency);
        }
    }

    /// Whether most of `concurrency` requests are known to run in parallel.
    pub(super) fn covers(&self, concurrency: f64) -> bool {
        self.lower_bound() >= MIN_PARALLEL_SHARE * concurrency
    }

    pub(super) fn lower_bound(&self) -> f64 {
        self.bounds[0].max(self.bounds[1]) as f64
    }

    /// The mean latency of the initial requests that have been answered.
    pub(super) fn initial_latency(&self) -> Option<f64> {
        self.initial_latency.get()
    }

    /// Whether the second half of the first wave has no answer yet.
    pub(super) fn is_first_wave_pending(&self) -> bool {
        self.first_wave_size
            .is_none_or(|size| size > INITIAL_REQUEST_COUNT && self.first_wave_latency.count == 0)
    }

    /// Whether `latency` is that of the initial requests, or `None` if too few of them were answered. If they waited
    /// in a backlog from another source, the rest of the first wave took longer still.
    pub(super) fn matches_initial_latency(&self, latency: f64) -> Option<bool> {
        let initial =
            self.initial_latency().filter(|_| self.initial_latency.count > INITIAL_REQUEST_COUNT / 2)?;
        let tolerance =
            (0.08 * initial + 3.0 * self.initial_latency.compute_standard_error()).min(0.5 * initial);
        let is_near = |latency: f64| (latency - initial).abs() <= tolerance;
        Some(is_near(latency) && self.first_wave_latency.get().is_none_or(is_near))
    }
}
