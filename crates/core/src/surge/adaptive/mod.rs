//! Finding how many requests an upstream can work on at once.
//!
//! High latency alone proves nothing: the requests may be slower ones. What tells a backlog from slow work is an
//! experiment. Send fewer at once, and a backlog's latency falls while throughput stays, whereas slow work's
//! latency stays while throughput falls. Such a *probe* also measures the *baseline*, the latency with no backlog.
//! By Little's law the upstream's capacity is then its full throughput times the baseline.
//!
//! | Phase | Limit | Ends when |
//! |---|---|---|
//! | Open | Ahead of demand | Latency keeps climbing, or has doubled for most requests, or failures rise, or it may hide a backlog |
//! | Probing | Below the capacity | The baseline is measured |
//! | Holding | A little above the capacity | Demand falls below the limit, or the next probe is due |
//! | Down | The floor | Something is answered |
//!
//! A probe delays requests by about one response time, so none starts while [`Parallelism`] shows that there is no
//! backlog. [`Drift`] detects the backlogs that this evidence hides.
//!
//! Only a probe raises the baseline, so a lasting overload never becomes it. What the limit may do to a request
//! depends on the [`Evidence`]. Until that is firm, it gives way rather than have one shed.

mod climb;
mod drift;
mod evidence;
mod exemptions;
mod failure_onset;
mod holding;
mod parallelism;
mod probe;
mod probing;
mod ramp;
mod results;
mod round;
mod send_order;
mod sparing;
mod steadiness;
mod watching;

use self::climb::Climb;
use self::drift::Drift;
use self::evidence::Evidence;
use self::exemptions::Exemptions;
use self::failure_onset::FailureOnset;
pub(super) use self::parallelism::Dispatch;
use self::parallelism::Parallelism;
use self::probe::Probe;
use self::ramp::Ramp;
use self::round::{Measure, Round};
use self::steadiness::Steadiness;
use super::load::Load;
use super::{Bounds, MILLISECOND};
use crate::{Micros, SECOND};

/// Above this latency, in microseconds, a probe delays requests by seconds, so it needs more evidence.
const HIGH_LATENCY: f64 = 300.0 * MILLISECOND as f64;

#[derive(Clone, Copy, Debug)]
enum Phase {
    Open,
    Probing(Probe),
    Holding { rounds: u32, first_limit: f64 },
    Down,
}

#[derive(Debug)]
pub(super) struct Adaptive {
    pub(super) bounds: Bounds,
    phase: Phase,
    /// The limit while open, and at other times.
    ramp: Ramp,
    limit: usize,
    evidence: Evidence,
    baseline: Option<f64>,
    /// A guess at the baseline: the last one, or at first the lowest latency seen.
    quickest: f64,
    /// The concurrency last seen while open with no backlog.
    calm: f64,
    /// The latency that has already been looked into.
    accepted: f64,
    /// The share of requests that fail however few are sent.
    usual_failures: f64,
    /// The concurrency above which the upstream was seen to fail requests instead of queueing them.
    failing_above: f64,
    /// Probes in a row that gave way while things got worse, and the latency before the last.
    given_up: (u32, f64),
    next_probe: Micros,
    /// The requests that were held back when the limit last opened, while they may still be a backlog.
    released: f64,
    /// The throughput when the limit was last not holding it down.
    full_throughput: f64,
    /// Answers per microsecond, over about as long as a request may wait.
    throughput: f64,
    round: Round,
    climb: Climb,
    drift: Drift,
    parallelism: Parallelism,
    exemptions: Exemptions,
    failure_onset: FailureOnset,
    steadiness: Steadiness,
    /// The last verdict of `steadiness`.
    is_steady: bool,
    /// Whether `accepted` may be set without a probe, which holds until the first one.
    trusts_latency: bool,
    /// The previous round of the open phase.
    previous: Measure,
    /// The time of the last answer, and the moving average of the interval between answers.
    last_answer: Micros,
    answer_interval: f64,
    /// The time of the last answer that took no more than about the usual latency.
    last_fast_answer: Micros,
    /// While down because a backlog has outgrown the timeout: the upstream's state at its last answers.
    collapse: Option<Measure>,
    /// After a change of limit: when the excess had drained, and how many more results still show the old limit.
    drained: Option<Micros>,
    unsettled: usize,
    clock: Micros,
    last_result: Micros,
}

impl Adaptive {
    pub(super) fn new(bounds: Bounds, now: Micros) -> Self {
        Self {
            bounds,
            phase: Phase::Open,
            ramp: Ramp::starting(now, 0.0),
            limit: 0,
            evidence: Evidence::default(),
            baseline: None,
            quickest: f64::INFINITY,
            calm: 0.0,
            accepted: 0.0,
            usual_failures: 0.0,
            failing_above: f64::INFINITY,
            given_up: (0, 0.0),
            next_probe: now,
            released: 0.0,
            full_throughput: 0.0,
            throughput: 0.0,
            round: Round::starting(now),
            climb: Climb::starting(now),
            drift: Drift::new(now),
            parallelism: Parallelism::default(),
            exemptions: Exemptions::default(),
            failure_onset: FailureOnset::default(),
            steadiness: Steadiness::default(),
            is_steady: false,
            trusts_latency: true,
            previous: Measure::default(),
            last_answer: now,
            answer_interval: 0.0,
            last_fast_answer: now,
            collapse: None,
            drained: Some(0),
            unsettled: 0,
            clock: now,
            last_result: now,
        }
    }

    pub(super) fn limit(&self) -> usize {
        let limit = if self.is_open() { self.ramp.limit() } else { self.limit };
        limit.max(self.bounds.min).min(self.bounds.max)
    }

    /// Whether a request that was sent at `sent` met a backlog that is not there to stay.
    pub(super) fn met_backlog(&self, sent: Micros) -> bool {
        self.drained.is_none_or(|drained| sent < drained) || self.climb.steps() > 0 || self.is_descending()
    }

    /// Whether it is still looking for a first baseline, with a backlog in the upstream.
    pub(super) fn is_descending(&self) -> bool {
        matches!(self.phase, Phase::Probing(_)) && self.evidence.is_suspected() && self.baseline.is_none()
    }

    /// To be called before the number of unanswered requests changes.
    pub(super) fn advance(&mut self, load: Load) {
        let elapsed = load.now.saturating_sub(self.clock);
        self.round.note_time(elapsed, load);
        self.steadiness.note_time(elapsed, load.unanswered);
        self.clock = self.clock.max(load.now);
        if self.is_open() {
            self.ramp.note_time(load, self.climb.steps() > 0);
            self.ramp.follow_parallelism(load, self.parallelism.lower_bound());
        }
    }

    pub(super) fn record_dispatch(&mut self, unanswered: usize) -> Dispatch {
        self.parallelism.record_dispatch(unanswered)
    }

    /// Whether a request may exceed the limit. `client` is that of an arriving request, or `None` for a queued one.
    pub(super) fn acquire_exemption(&mut self, now: Micros, client: Option<u64>) -> bool {
        match (self.phase, client) {
            // A backlog that makes every request time out must drain.
            (Phase::Down, _) if self.evidence.is_suspected() || self.collapse.is_some() => false,
            (Phase::Down, Some(client)) => self.exemptions.acquire_for_client(now, client),
            (Phase::Down, None) => self.exemptions.acquire_for_queued(now),
            _ => false,
        }
    }

    pub(super) fn note_shed(&mut self) {
        self.round.has_shed = true;
    }

    /// Whether the limit is known well enough to say how long a request will wait.
    pub(super) fn can_predict(&self) -> bool {
        matches!(self.phase, Phase::Down) || (self.evidence.is_proven() && self.baseline.is_some())
    }

    pub(super) fn is_holding(&self) -> bool {
        matches!(self.phase, Phase::Holding { .. })
    }

    fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    fn is_firm(&self) -> bool {
        matches!(self.phase, Phase::Down) || self.evidence.is_firm()
    }

    fn lower_baselines(&mut self, measure: &Measure) {
        let toward = |old: f64, new: f64| old.min(old.midpoint(new));
        self.baseline = self.baseline.map(|baseline| toward(baseline, measure.latency));
        self.accepted = toward(self.accepted, measure.latency);
        if measure.failure_share < self.usual_failures / 2.0 {
            self.usual_failures = toward(self.usual_failures, measure.failure_share);
        }
    }

    /// Whether the limit, and not demand, decided how many were in flight.
    fn is_full(&self, measure: &Measure) -> bool {
        measure.has_shed || measure.is_congested || measure.concurrency >= 0.95 * self.limit() as f64
    }

    fn open(&mut self, load: Load) {
        let now = load.now;
        self.ramp = Ramp::starting(now, 2.0 * self.limit().max(load.unanswered) as f64);
        // A probe delays healthy traffic, so it gets a small share of the time.
        if let Phase::Probing(probe) = self.phase {
            self.next_probe = now + (10 * now.saturating_sub(probe.since)).min(60 * SECOND);
        }
        self.enter(Phase::Open, f64::INFINITY, now);
        (self.evidence, self.failing_above) = (Evidence::default(), f64::INFINITY);
        (self.drift, self.exemptions) = (Drift::new(now), Exemptions::default());
        (self.steadiness, self.is_steady) = (Steadiness::default(), false);
        (self.released, self.drained, self.unsettled) = (load.queued as f64, Some(0), 0);
    }

    fn enter(&mut self, phase: Phase, limit: f64, now: Micros) {
        let is_small_step = matches!((self.phase, phase), (Phase::Holding { .. }, Phase::Holding { .. }))
            && (0.8..1.25).contains(&(limit / self.limit() as f64));
        (self.phase, self.limit) = (phase, limit as usize);
        (self.round, self.climb) = (Round::starting(now), Climb::starting(now));
        if !is_small_step {
            (self.drained, self.unsettled) = (None, self.limit());
        }
    }
}
