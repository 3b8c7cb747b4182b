//! The open phase: watching for a reason to probe.

use super::evidence::Evidence;
use super::round::Measure;
use super::steadiness::Steadiness;
use super::{Adaptive, HIGH_LATENCY};
use crate::Micros;
use crate::surge::MILLISECOND;
use crate::surge::load::Load;

/// So many probes in a row that give way while things get worse are as good as one that finds a backlog.
const MOST_GIVEN_UP: u32 = 3;
/// A greater rise in latency within one round is a change in the requests.
const MAX_CONTENTION_SLOWDOWN: f64 = 16.0;
/// The time without an answer at the usual latency after which all requests count as slowed.
const MIN_CONTENTION_DURATION: Micros = 250 * MILLISECOND;
/// With fewer in flight, such a gap between fast answers can be chance.
const MIN_CONTENTION_CONCURRENCY: f64 = 16.0;

impl Adaptive {
    pub(super) fn watch(&mut self, measure: Measure, load: Load) {
        self.presume_healthy(&measure, load);
        let tolerated = self.accepted * if measure.has_shed { 1.25 } else { 2.0 };
        let is_slower = measure.may_be_backlog && measure.latency > tolerated;
        let is_failing = self.may_fail_from_overload(&measure);
        let is_suspect = is_failing || (is_slower && self.may_have_backlog(&measure, tolerated));
        self.previous = measure;
        let can_cut = measure.concurrency >= 2.0 * self.bounds.min as f64;
        // A climb, or the end of the ramp, is about to give a better measure.
        let is_climbing = self.climb.steps() > 0 && !self.parallelism.covers(measure.answered_concurrency);
        let is_ramping = load.queued > 0 && measure.latency < 2.0 * self.quickest;
        let is_due = self.is_due(&measure, load) && !is_climbing && !is_ramping;
        if is_suspect && can_cut && (is_due || measure.has_shed) {
            self.suspect(2 * u32::from(measure.has_shed), load);
            self.baseline = None;
            return self.probe(measure, measure.concurrency, load);
        }
        if !is_failing && !is_slower && self.climb.steps() == 0 {
            self.calm = measure.useful;
        }
        if !is_failing && !is_slower && measure.latency <= self.given_up.1 {
            self.given_up = (0, 0.0);
        }
        self.lower_baselines(&measure);
    }

    /// A probe delays healthy traffic, so the first latency is taken on trust unless it may hide a backlog.
    fn presume_healthy(&mut self, measure: &Measure, load: Load) {
        let verdict = self.steadiness.judge(measure.latency);
        self.is_steady = verdict.unwrap_or(self.is_steady);
        if !self.trusts_latency {
            return;
        }
        let is_settled = load.queued == 0 && self.climb.steps() == 0 && !measure.has_shed;
        let is_plausible = measure.latency < 2.0 * self.quickest || !measure.may_be_backlog;
        let is_prompt = is_plausible && Steadiness::is_prompt(measure.latency);
        let is_disproved = self.is_backlog_disproved(measure) && !self.parallelism.is_first_wave_pending();
        if self.is_steady {
            (self.accepted, self.trusts_latency) = (0.0, false);
        } else if self.accepted == 0.0 && is_settled && (is_prompt || is_disproved) {
            // The start itself was anything but steady.
            (self.accepted, self.steadiness) = (measure.latency, Steadiness::default());
        }
    }

    fn is_backlog_disproved(&self, measure: &Measure) -> bool {
        (self.parallelism.covers(measure.answered_concurrency) && !self.may_be_contention(measure))
            || (measure.latency > HIGH_LATENCY
                && self.parallelism.matches_initial_latency(measure.latency) == Some(true))
    }

    pub(super) fn get_usual_latency(&self) -> Option<f64> {
        if self.accepted > 0.0 { Some(self.accepted) } else { self.parallelism.initial_latency() }
    }

    /// An upstream that shares its processors runs every request in parallel, and slows all of them under load.
    fn may_be_contention(&self, measure: &Measure) -> bool {
        let is_gradual =
            |usual: f64| measure.latency < (MAX_CONTENTION_SLOWDOWN * usual).min(3.0 * HIGH_LATENCY);
        self.last_answer.saturating_sub(self.last_fast_answer) >= MIN_CONTENTION_DURATION
            && measure.concurrency >= MIN_CONTENTION_CONCURRENCY
            && self.get_usual_latency().is_some_and(is_gradual)
    }

    /// For a round whose latency is above `tolerated`. With independent arrivals a backlog keeps growing, so a
    /// latency that has risen and then stays level is only slower work.
    fn may_have_backlog(&self, measure: &Measure, tolerated: f64) -> bool {
        let previous = &self.previous;
        let is_growing = previous.latency > tolerated
            && measure.latency > 1.1 * previous.latency
            && measure.concurrency > previous.concurrency + 3.0 * previous.concurrency.sqrt()
            && measure.useful < 0.92 * measure.concurrency;
        let differs_from_start =
            self.accepted == 0.0 && self.parallelism.matches_initial_latency(measure.latency) == Some(false);
        // More connections raise latency and then leave it level, long before `is_steady` shows it.
        let may_follow_load = measure.latency < MAX_CONTENTION_SLOWDOWN * self.accepted
            && (measure.latency <= 3.0 * HIGH_LATENCY
                || measure.throughput * self.accepted > 1.3 * self.calm);
        let is_probe_cheap = measure.latency <= HIGH_LATENCY;
        measure.has_shed
            || (!self.is_backlog_disproved(measure)
                && (is_probe_cheap || may_follow_load || is_growing || self.is_steady || differs_from_start))
    }

    /// Where a probe would delay requests by seconds, failures need two rounds in which they depend on concurrency.
    /// Those that do not are recorded as usual.
    fn may_fail_from_overload(&mut self, measure: &Measure) -> bool {
        if !measure.is_failing || measure.latency.max(measure.failure_latency) <= HIGH_LATENCY {
            return measure.is_failing;
        }
        // A request that times out in a backlog takes longer than those that are answered.
        let may_be_backlog_timeouts = measure.failure_latency > 0.8 * measure.latency
            && !self.parallelism.covers(measure.answered_concurrency);
        if may_be_backlog_timeouts
            && self.get_usual_latency().is_some_and(|usual| measure.latency > 2.0 * usual)
        {
            return true;
        }
        let is_independent_of_load = self.failure_onset.is_far_below(measure.answered_concurrency)
            || (measure.fails_at_low_concurrency && !may_be_backlog_timeouts);
        if is_independent_of_load {
            self.usual_failures = measure.failure_share;
        }
        !is_independent_of_load && self.previous.is_failing
    }

    pub(super) fn stop_drift(&mut self, measure: Measure, load: Load) {
        self.suspect(1, load);
        self.baseline = None;
        self.probe(measure, (measure.concurrency / 5.0).max(self.calm), load);
    }

    /// Returns whether a probe has begun.
    pub(super) fn stop_climb(&mut self, measure: Measure, load: Load) -> bool {
        // A burst climbs too, and a small one is not worth a probe.
        let room = load.room(measure.throughput.max(self.throughput));
        let is_due = self.is_due(&measure, load) || load.total() - self.released >= room;
        let steps = if self.accepted > 0.0 && measure.latency > 4.0 * self.accepted { 2 } else { 3 };
        if self.climb.steps() < steps || load.total() < 0.1 * room || !is_due {
            return false;
        }
        if self.parallelism.covers(measure.concurrency.min(load.unanswered as f64))
            && !self.may_be_contention(&measure)
        {
            return false;
        }
        self.suspect(1, load);
        let guess = self.baseline.take().unwrap_or(0.0).max(self.climb.foot().unwrap_or(0.0));
        self.probe(measure, measure.needed_at(guess.max(measure.latency / 5.0)).max(self.calm), load);
        true
    }

    fn suspect(&mut self, signs: u32, load: Load) {
        let signs = if self.given_up.0 >= MOST_GIVEN_UP { 2 } else { signs };
        self.evidence = Evidence::starting(load, load.total() - self.released.max(self.calm), signs);
    }

    fn is_due(&self, measure: &Measure, load: Load) -> bool {
        load.now >= self.next_probe || measure.latency > 4.0 * self.accepted
    }
}
