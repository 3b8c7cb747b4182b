//! Noticing a growing backlog within a few response times.
//!
//! A slower mix of routes, or a slower dependency, raises latency once, and usually only for some requests. A backlog
//! delays nearly all of them, and by more and more.

use super::round::Measure;
use crate::Micros;
use crate::surge::MILLISECOND;

const SHORTEST_STEP: Micros = 25 * MILLISECOND;
const FEWEST_ANSWERS: u32 = 8;
/// Seconds of latency gained each second. Arrivals at n times the capacity give 1 - 1/n.
const LEAST_SLOPE: f64 = 0.2;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Climb {
    step: Step,
    /// The typical latency in the last step, and its answers per microsecond.
    level: f64,
    pace: f64,
    steps: u32,
    /// When the climb began and from what level, and the answers since.
    began: Micros,
    foot: f64,
    answers: u32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Step {
    started: Micros,
    answers: u32,
    no_slower: u32,
    /// For a geometric mean, which a few slow requests hardly move.
    logarithms: f64,
}

impl Climb {
    pub(super) fn starting(now: Micros) -> Self {
        Self { step: Step { started: now, ..Step::default() }, ..Self::default() }
    }

    /// How many times in a row latency has risen.
    pub(super) fn steps(&self) -> u32 {
        self.steps
    }

    /// The latency before the climb.
    pub(super) fn foot(&self) -> Option<f64> {
        (self.foot > 0.0).then_some(self.foot)
    }

    /// Gives the upstream's present state at the end of each step of a climb.
    pub(super) fn note_answer(&mut self, now: Micros, latency: Micros) -> Option<Measure> {
        let (step, latency) = (&mut self.step, latency.max(1) as f64);
        step.answers += 1;
        step.no_slower += u32::from(latency <= self.level);
        step.logarithms += latency.ln();
        let elapsed = now.saturating_sub(step.started);
        if step.answers < FEWEST_ANSWERS || elapsed < SHORTEST_STEP.max((1.5 * self.foot) as Micros) {
            return None;
        }
        let level = (step.logarithms / f64::from(step.answers)).exp();
        // A backlog leaves throughput as it was, while slower work lowers it.
        let pace = f64::from(step.answers) / elapsed as f64;
        let has_kept_pace = pace >= std::mem::replace(&mut self.pace, pace) / 4.0;
        let has_risen = has_kept_pace
            && step.no_slower <= step.answers / 8
            && level - self.level >= LEAST_SLOPE * elapsed as f64;
        if has_risen && self.level > 0.0 {
            self.steps += 1;
            self.answers += step.answers;
        } else {
            (self.steps, self.began, self.foot, self.answers) = (0, now, level, 0);
        }
        (self.level, self.step) = (level, Step { started: now, ..Step::default() });
        (self.steps > 0).then(|| {
            let throughput = f64::from(self.answers) / now.saturating_sub(self.began).max(1) as f64;
            let concurrency = throughput * level;
            Measure { concurrency, useful: concurrency, latency: level, throughput, ..Measure::default() }
        })
    }
}
