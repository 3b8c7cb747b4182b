//! The probing phase: starting a probe, ending one that costs too much, and learning from one.

use super::probe::Probe;
use super::round::Measure;
use super::{Adaptive, Phase};
use crate::Micros;
use crate::surge::MILLISECOND;
use crate::surge::load::Load;

impl Adaptive {
    pub(super) fn probe(&mut self, before: Measure, capacity: f64, load: Load) {
        self.trusts_latency = false;
        // While overload is in doubt, a probe spares a small upstream.
        let least = if self.is_firm() { 0.0 } else { 3.0 };
        self.full_throughput = before.throughput.max(self.throughput);
        let probe = Probe::starting(load, before, self.full_throughput, self.is_open());
        self.enter(Phase::Probing(probe), probe.limit_for(capacity).max(least), load.now);
    }

    /// Weighs the evidence of overload, and ends a probe that is filling the queue itself.
    pub(in crate::surge) fn note_arrival(&mut self, load: Load) {
        if self.is_open() {
            return;
        }
        let now = load.now;
        self.round.arrivals += 1.0;
        self.evidence.note_arrival(load, self.full_throughput.max(self.throughput));
        let Phase::Probing(probe) = &mut self.phase else { return };
        probe.note_arrival();
        let (probe, before) = (*probe, probe.before);
        let is_stuck = self.drained.is_none()
            && now.saturating_sub(self.last_result) > (250 * MILLISECOND).max(2 * before.latency as Micros);
        let is_costly = if self.evidence.is_suspected() {
            probe.has_cost(load, f64::INFINITY, if probe.demand(now) < 1.0 { 0.25 } else { 0.5 })
        } else {
            probe.has_cost(load, before.concurrency, 0.25)
        };
        let doubled = 2.0 * self.limit() as f64;
        let has_cut_deep = self.baseline.is_none() && doubled <= probe.limit_for(before.concurrency);
        if has_cut_deep && self.drained.is_some() && probe.has_cost(load, 2.0 * before.concurrency, 0.25) {
            // The guess at the capacity was too low.
            let probe = Probe::starting(load, before, self.full_throughput, probe.is_first);
            self.enter(Phase::Probing(probe), doubled, now);
        } else if (is_costly || is_stuck) && !self.is_firm() {
            self.accepted = before.latency;
            let failures = self.round.failure_share().filter(|share| *share > before.failure_share / 2.0);
            self.usual_failures = failures.unwrap_or(self.usual_failures);
            let is_worse =
                before.latency > 1.5 * self.given_up.1 || (before.is_failing && probe.demand(now) >= 2.0);
            self.give_up(is_worse, &before, load);
        } else if is_stuck {
            // Requests that take very long, such as long polls, fill the lowered limit by themselves.
            (self.limit, self.last_result) = (load.unanswered + self.bounds.min, now);
        }
    }

    pub(super) fn give_up(&mut self, is_worse: bool, before: &Measure, load: Load) {
        self.given_up = (if is_worse { self.given_up.0 + 1 } else { 0 }, before.latency);
        self.open(load);
    }

    pub(super) fn learn(&mut self, probe: Probe, after: Measure, load: Load) {
        let before = probe.before;
        let fails_less = before.is_failing && after.failure_share < before.failure_share / 4.0;
        // With requests being shed there is no time to begin again, and an undiminished throughput must do.
        let is_urgent = after.has_shed && probe.began_too_soon(&after);
        let is_faster = after.latency * 1.25 < before.latency
            || (is_urgent && probe.has_left_backlog(&after, self.quickest));
        let is_full = self.is_full(&after);
        self.given_up = (0, 0.0);
        self.evidence.note_probe(fails_less || is_faster);
        let is_news = self.baseline.is_none_or(|baseline| after.latency < 0.75 * baseline);
        if is_full && self.limit() > self.bounds.min.max(3) {
            if is_faster && is_news && probe.has_left_backlog(&after, self.quickest) {
                // A guess that is too low costs throughput, so only a large backlog is worth one.
                let least = after.latency * (16.0 / after.concurrency).max(0.125);
                return self.probe(after, after.needed_at(self.quickest.max(least)), load);
            }
            // The capacity may have fallen during the probe, which leaves a backlog in `after`.
            if let Some(baseline) = self.baseline.filter(|baseline| after.latency > 1.3 * baseline)
                && !is_faster
                && after.may_be_backlog
            {
                self.baseline = Some(after.latency);
                return self.probe(after, after.needed_at(baseline).max(after.concurrency / 2.0), load);
            }
            if !is_faster && probe.began_too_soon(&after) {
                return self.probe(after, after.concurrency, load);
            }
        }
        let agrees = |old: &f64| (0.8..1.25).contains(&(after.latency / old));
        let agreed = self.baseline.filter(agrees);
        self.evidence.note_baseline(agreed.is_some() && (is_faster || fails_less));
        self.accepted = agreed.map_or(after.latency, |old| old.midpoint(after.latency));
        (self.baseline, self.quickest) = (Some(self.accepted), self.accepted);
        if fails_less {
            self.failing_above = before.useful.max(after.concurrency).round();
        } else {
            self.usual_failures = after.failure_share;
            self.failing_above = 1.2 * self.failing_above + 1.0;
        }
        if is_full && self.evidence.is_suspected() {
            let capacity = before.needed_at(self.accepted).max(after.concurrency);
            let limit = self.limit_for(capacity);
            self.enter(Phase::Holding { rounds: 0, first_limit: limit }, limit, load.now);
        } else {
            self.open(load);
        }
    }
}
