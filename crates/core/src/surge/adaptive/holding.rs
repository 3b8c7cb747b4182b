//! The holding phase: following the capacity between probes.

use super::round::Measure;
use super::{Adaptive, Phase};
use crate::surge::load::Load;

/// The limit as a multiple of the capacity. The excess keeps the upstream busy, and shows when it has grown.
const HEADROOM: f64 = 1.4;
const ROUNDS_BETWEEN_PROBES: u32 = 14;

impl Adaptive {
    pub(super) fn hold(&mut self, rounds: u32, first_limit: f64, measure: Measure, load: Load) {
        if !self.is_full(&measure) {
            return self.open(load);
        }
        self.full_throughput = measure.throughput;
        let has_backlog = self.baseline.is_some_and(|baseline| measure.latency > 1.2 * baseline);
        // A limit set by failures is the capacity only if it has stopped them.
        if has_backlog || (self.failing_above.is_finite() && measure.failure_share < 0.1) {
            self.evidence.note_full_speed(&measure);
        } else {
            self.evidence.note_spare_capacity();
        }
        self.lower_baselines(&measure);
        // Until a backlog is seen, all that is known is that the capacity is higher.
        let reach = if self.evidence.has_seen_full_speed { 1.0 } else { 1.25 };
        let capacity = reach * measure.needed_at(self.baseline.unwrap_or(measure.latency));
        // The upstream has lost workers, or its work has become slower. Only a probe can tell which.
        let has_slowed = self.limit_for(capacity) < 0.7 * first_limit.max(measure.concurrency);
        let is_due = rounds >= ROUNDS_BETWEEN_PROBES || self.evidence.needs_confirming();
        if is_due || has_slowed || measure.is_failing {
            self.probe(measure, capacity.max(measure.concurrency / 2.0), load);
        } else {
            // One low reading may be chance.
            let limit = self.limit_for(capacity).max(self.limit_for(capacity).midpoint(measure.concurrency));
            self.enter(Phase::Holding { rounds: rounds + 1, first_limit }, limit, load.now);
        }
    }

    pub(super) fn limit_for(&self, capacity: f64) -> f64 {
        (HEADROOM * capacity).ceil().min(self.failing_above)
    }
}
