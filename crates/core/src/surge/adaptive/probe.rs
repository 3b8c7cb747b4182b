//! An experiment with a lower limit, and what it has cost.

use super::round::Measure;
use crate::Micros;
use crate::surge::load::Load;

/// A probe's limit as a share of the likely capacity, and the most that it is of the requests in flight before.
const OF_CAPACITY: f64 = 0.8;
const OF_BEFORE: f64 = 0.55;

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    pub(super) before: Measure,
    /// Whether the limit was open before it.
    pub(super) is_first: bool,
    pub(super) since: Micros,
    /// What the upstream had shown that it can answer, per microsecond.
    throughput: f64,
    /// The requests in flight or queued when it began, and the arrivals since.
    total: f64,
    arrivals: f64,
}

impl Probe {
    pub(super) fn starting(load: Load, before: Measure, throughput: f64, is_first: bool) -> Self {
        Self { before, is_first, since: load.now, throughput, total: load.total(), arrivals: 0.0 }
    }

    /// Rounding leans upwards, since one slot is much of a small upstream.
    pub(super) fn limit_for(&self, capacity: f64) -> f64 {
        (OF_CAPACITY * capacity + 0.25).round().min((OF_BEFORE * self.before.concurrency).ceil())
    }

    pub(super) fn note_arrival(&mut self) {
        self.arrivals += 1.0;
    }

    /// Until the excess has drained the upstream is as busy as ever, so the probe has cost nothing.
    pub(super) fn note_drained(&mut self, load: Load) {
        self.total = self.total.max(load.total() - self.inevitable(load.now));
    }

    /// The arrivals as a multiple of what the upstream could have answered.
    pub(super) fn demand(&self, now: Micros) -> f64 {
        self.arrivals / self.answerable(now)
    }

    /// Whether it has itself added more to the backlog than `allowance`, or this share of the queue if that is less.
    pub(super) fn has_cost(&self, load: Load, allowance: f64, share: f64) -> bool {
        let room = load.room(self.throughput);
        let chance = (4.0 * self.total.max(self.arrivals / 2.0).sqrt()).min(room / 2.0);
        load.total() - self.total - self.inevitable(load.now) > allowance.min(share * room).max(chance)
    }

    /// Whether the upstream still had a backlog during it, which shows as no loss of throughput.
    pub(super) fn has_left_backlog(&self, after: &Measure, likely_baseline: f64) -> bool {
        let needed = self.before.needed_at(after.latency);
        let kept = (after.concurrency / needed).max(after.throughput / self.before.throughput);
        // Far below the guess, it shows that the guess had a backlog in it too.
        let is_near = (0.5..=1.5).contains(&(after.latency / likely_baseline));
        let is_likely = after.concurrency >= 7.0 && !is_near;
        after.may_be_backlog && kept > if is_likely { 0.8 } else { 0.9 }
    }

    /// Whether the backlog was still growing when it began, which leaves nothing to compare with.
    pub(super) fn began_too_soon(&self, after: &Measure) -> bool {
        let before = &self.before;
        let was_growing = before.useful < 0.9 * before.concurrency || after.latency > 1.25 * before.latency;
        // A backlog would have kept the throughput up.
        let has_kept_pace = after.throughput > 0.7 * before.throughput;
        self.is_first && !before.is_failing && was_growing && has_kept_pace
    }

    /// What the backlog would have gained without it.
    fn inevitable(&self, now: Micros) -> f64 {
        (self.arrivals - self.answerable(now)).max(0.0)
    }

    fn answerable(&self, now: Micros) -> f64 {
        self.throughput * now.saturating_sub(self.since) as f64
    }
}
