//! Measuring an upstream for just long enough to trust the result.

use super::Dispatch;
use crate::surge::MILLISECOND;
use crate::surge::load::Load;
use crate::{Micros, SECOND};

const SHORTEST: Micros = 100 * MILLISECOND;
const FEWEST_ANSWERS: f64 = 20.0;
const FEWEST_FAILURES: f64 = 10.0;
/// How far above the usual share failures must be to count.
pub(super) const FAILURE_MARGIN: f64 = 0.05;
/// The standard error of the mean latency, as a share of it, at which a round may end.
const PRECISION: f64 = 0.07;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Round {
    started: Micros,
    /// The requests in flight, summed over time.
    occupancy: f64,
    /// The time for which requests were waiting.
    congested: f64,
    pub(super) arrivals: f64,
    answers: f64,
    latencies: f64,
    squared_latencies: f64,
    /// Answers that took less than half the mean.
    quick: f64,
    failures: f64,
    failed_time: f64,
    /// The sum, over the answers, of the number in flight when each request was sent.
    answered_concurrency: f64,
    /// Failures of requests that were sent with fewer in flight than the mean of that.
    low_concurrency_failures: f64,
    pub(super) has_shed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Measure {
    /// The mean number in flight.
    pub(super) concurrency: f64,
    /// The part of that which was answered.
    pub(super) useful: f64,
    /// The mean, in microseconds. It is 0 if nothing was answered.
    pub(super) latency: f64,
    /// Answers per microsecond.
    pub(super) throughput: f64,
    pub(super) arrivals: f64,
    /// Answers and failures.
    pub(super) results: f64,
    pub(super) failure_share: f64,
    /// Whether that is more than usual, and not by chance.
    pub(super) is_failing: bool,
    /// The mean number that were in flight when the answered requests were sent.
    pub(super) answered_concurrency: f64,
    /// The mean time to a failure, in microseconds.
    pub(super) failure_latency: f64,
    /// Whether requests also fail when few are in flight. An upstream that rejects its excess fails none of those.
    pub(super) fails_at_low_concurrency: bool,
    /// A backlog that matters leaves few requests much quicker than the mean.
    pub(super) may_be_backlog: bool,
    /// Whether requests were waiting nearly all the time.
    pub(super) is_congested: bool,
    pub(super) has_shed: bool,
}

impl Measure {
    /// By Little's law, the concurrency that would keep this throughput up if requests took `latency`.
    pub(super) fn needed_at(&self, latency: f64) -> f64 {
        self.concurrency * latency / self.latency.max(1.0)
    }
}

impl Round {
    pub(super) fn starting(now: Micros) -> Self {
        Self { started: now, ..Self::default() }
    }

    pub(super) fn note_time(&mut self, elapsed: Micros, load: Load) {
        self.occupancy += elapsed as f64 * load.unanswered as f64;
        self.congested += elapsed as f64 * f64::from(load.queued > 0);
    }

    pub(super) fn note_answer(&mut self, latency: Micros, dispatch: Dispatch) {
        self.answered_concurrency += dispatch.unanswered as f64;
        let latency = latency.max(1) as f64;
        self.quick += f64::from(2.0 * latency * self.answers < self.latencies);
        self.answers += 1.0;
        self.latencies += latency;
        self.squared_latencies += latency * latency;
    }

    pub(super) fn note_failure(&mut self, latency: Micros, dispatch: Dispatch) {
        self.low_concurrency_failures +=
            f64::from(dispatch.unanswered as f64 * self.answers <= self.answered_concurrency);
        self.failed_time += latency as f64;
        self.failures += 1.0;
    }

    /// The share of failures so far, once there are enough to tell.
    pub(super) fn failure_share(&self) -> Option<f64> {
        (self.failures >= FEWEST_FAILURES).then(|| self.failures / (self.failures + self.answers))
    }

    /// A `rough` result will do if a precise one is slow to come.
    pub(super) fn result(&self, now: Micros, usual_failures: f64, rough: bool) -> Option<Measure> {
        let elapsed = now.saturating_sub(self.started);
        if elapsed < SHORTEST {
            return None;
        }
        let results = (self.failures + self.answers).max(1.0);
        let chance = 3.0 * (usual_failures * (1.0 - usual_failures) / results).sqrt();
        let measure = Measure {
            concurrency: self.occupancy / elapsed as f64,
            useful: self.latencies / elapsed as f64,
            latency: self.latencies / self.answers.max(1.0),
            throughput: self.answers / elapsed as f64,
            arrivals: self.arrivals,
            results,
            failure_share: self.failures / results,
            is_failing: self.failures >= FEWEST_FAILURES
                && (self.answers == 0.0
                    || self.failures / results > usual_failures + chance + FAILURE_MARGIN),
            answered_concurrency: self.answered_concurrency / self.answers.max(1.0),
            failure_latency: self.failed_time / self.failures.max(1.0),
            fails_at_low_concurrency: self.low_concurrency_failures >= 0.15 * self.failures,
            may_be_backlog: self.quick < self.answers / 3.0,
            is_congested: self.congested >= 0.95 * elapsed as f64,
            has_shed: self.has_shed,
        };
        // Weighted by time, so that this is the latency of the slow routes if there are any.
        let slow = self.squared_latencies / self.latencies.max(1.0);
        let has_turned_over = elapsed as f64 >= 2.0 * measure.latency + 4.0 * (slow - measure.latency);
        let is_over = if measure.is_failing {
            if self.answers == 0.0 { elapsed >= SECOND } else { has_turned_over }
        } else if self.answers >= FEWEST_ANSWERS {
            let variance = self.squared_latencies / self.answers - measure.latency.powi(2);
            let is_precise = variance / self.answers <= (PRECISION * measure.latency).powi(2);
            // Fast answers come first, so a mean is too low while much of the time spent is still unanswered.
            let is_whole = self.latencies + self.failed_time >= 0.8 * self.occupancy;
            let is_long = elapsed >= 2 * SECOND && (rough || elapsed as f64 >= 10.0 * slow);
            (has_turned_over && is_precise && is_whole) || (is_long && self.answers >= 100.0)
        } else {
            false
        };
        is_over.then_some(measure)
    }
}
