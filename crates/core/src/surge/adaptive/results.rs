//! Gathering results into rounds, and handing each round to the present phase.

use super::evidence::Evidence;
use super::failure_onset::FailureOnset;
use super::round::{FAILURE_MARGIN, Measure, Round};
use super::{Adaptive, Dispatch, Phase};
use crate::surge::Outcome;
use crate::surge::load::Load;
use crate::{Micros, SECOND};

/// The upstream is down after this many mean intervals between answers have passed without one, up to the maximum.
const SILENT_INTERVAL_COUNT: f64 = 12.0;
const MAX_SILENCE: Micros = 30 * SECOND;

impl Adaptive {
    /// `load` no longer counts this request.
    pub(in crate::surge) fn note(
        &mut self,
        load: Load,
        dispatch: Dispatch,
        latency: Micros,
        outcome: Outcome,
    ) {
        let now = load.now;
        let share = 1.0 / load.queue_wait.max(SECOND) as f64;
        self.throughput *= (1.0 - share * now.saturating_sub(self.last_result) as f64).max(0.0);
        self.throughput += share * f64::from(outcome == Outcome::Answered);
        self.last_result = now;
        if outcome == Outcome::Answered {
            self.parallelism.record_answer(now, dispatch, latency, load.unanswered);
            let interval = now.saturating_sub(std::mem::replace(&mut self.last_answer, now));
            self.answer_interval += (interval.min(MAX_SILENCE) as f64 - self.answer_interval) / 16.0;
            if self.get_usual_latency().is_none_or(|usual| latency as f64 <= 1.25 * usual) {
                self.last_fast_answer = now;
            }
        } else {
            self.parallelism.record_no_answer(dispatch);
        }
        if outcome == Outcome::Overloaded {
            self.failure_onset.record_failure(dispatch.unanswered);
        }
        if self.is_open() {
            self.ramp.note_answer(load);
        }
        let Some(drained) = self.drained.filter(|_| self.unsettled == 0) else {
            return self.settle(load);
        };
        let patience = SECOND.max(4 * self.baseline.unwrap_or(0.0) as Micros);
        match (outcome, self.phase) {
            (Outcome::Answered, Phase::Down) => return self.recover(load),
            (Outcome::Answered, Phase::Open) => {
                self.round.note_answer(latency, dispatch);
                self.released = self.released.min(load.total());
                let climb = self.climb.note_answer(now, latency);
                if let Some(foot) = self.climb.foot().filter(|_| self.accepted == 0.0) {
                    self.quickest = self.quickest.min(1.25 * foot);
                }
                if climb.is_some_and(|measure| self.stop_climb(measure, load)) {
                    return;
                }
                if let Some(measure) = self.drift.record_answer(now, latency) {
                    return self.stop_drift(measure, load);
                }
            }
            // What it waited under the old limit says nothing of the new one.
            (Outcome::Answered, _) => {
                self.round.note_answer(latency.min(now.saturating_sub(drained)), dispatch)
            }
            (Outcome::Overloaded, _) => self.round.note_failure(latency, dispatch),
            (Outcome::Abandoned, _) if latency >= patience => self.round.note_failure(latency, dispatch),
            (Outcome::Abandoned | Outcome::Unsent, _) => return,
        }
        let Some(measure) = self.round.result(now, self.usual_failures, self.is_open()) else { return };
        self.round = Round::starting(now);
        if measure.failure_share < FAILURE_MARGIN {
            self.failure_onset = FailureOnset::default();
        }
        match self.phase {
            Phase::Open if measure.throughput == 0.0 && !self.is_silent(now) => {}
            _ if measure.throughput == 0.0 => {
                if !matches!(self.phase, Phase::Down) {
                    self.collapse = self.detect_collapse(&measure);
                }
                self.enter(Phase::Down, 0.0, now);
                (self.drained, self.unsettled) = (Some(now), 0);
            }
            Phase::Open => self.watch(measure, load),
            Phase::Probing(probe) => self.learn(probe, measure, load),
            Phase::Holding { rounds, first_limit } => self.hold(rounds, first_limit, measure, load),
            Phase::Down => {}
        }
    }

    /// Whether the last answers had slowed to near the time at which requests now fail, and if so their measure.
    fn detect_collapse(&self, failures: &Measure) -> Option<Measure> {
        let (latency, throughput) = (self.parallelism.mean_latency, 1.0 / self.answer_interval.max(1.0));
        let concurrency = throughput * latency;
        let has_collapsed = latency > 2.0 * self.get_usual_latency()?
            && latency > failures.failure_latency / 2.0
            && !self.parallelism.covers(failures.concurrency);
        has_collapsed.then(|| Measure {
            concurrency,
            useful: concurrency,
            latency,
            throughput,
            ..Measure::default()
        })
    }

    /// After a collapse, an open limit would rebuild the backlog before it could be measured.
    fn recover(&mut self, load: Load) {
        let Some(before) = self.collapse.take() else { return self.open(load) };
        let usual_latency = self.get_usual_latency().unwrap_or(before.latency);
        self.evidence = Evidence::starting(load, load.total(), 2);
        (self.baseline, self.usual_failures) = (None, 0.0);
        self.probe(before, before.needed_at(usual_latency), load);
    }

    /// Healthy requests may be a small share of the traffic, so one round without an answer is not enough.
    fn is_silent(&self, now: Micros) -> bool {
        let min_silence = ((SILENT_INTERVAL_COUNT * self.answer_interval) as Micros).min(MAX_SILENCE);
        now.saturating_sub(self.last_answer) >= min_silence
    }

    /// Passes over a result that still shows the old limit.
    fn settle(&mut self, load: Load) {
        if self.drained.is_some() {
            self.unsettled -= 1;
        } else if load.unanswered <= self.limit() {
            self.drained = Some(load.now);
            if let Phase::Probing(probe) = &mut self.phase {
                probe.note_drained(load);
            }
        }
        self.round = Round::starting(load.now);
    }
}
