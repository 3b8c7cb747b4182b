//! How sure it is that the upstream is overloaded, and so what the limit may do.
//!
//! | Evidence | Means | The limit may |
//! |---|---|---|
//! | None | | Delay requests a little, for a probe |
//! | *Suspected* | Latency has shown a backlog in the upstream | Hold that backlog in the queue |
//! | *Firm* | It has done so twice, and demand has built more of one than bursts explain | Keep the queue within the bounds chosen for it |
//! | *Proven* | The queue has also failed to shrink with the upstream at full speed, by a baseline that is confirmed | Refuse after the default wait |
//!
//! The last step is there because a probe, or a limit that is too low, builds a queue by itself.
//!
//! Demand is judged by cumulative sums of the arrivals, less most of what the upstream can answer. A flood adds to
//! them at once, a queue that merely stands does slowly, and a load that can be borne empties them.

use super::round::Measure;
use crate::Micros;
use crate::surge::load::Load;

/// Demand below this share of the throughput clears a queue soon enough.
const BEARABLE: f64 = 0.9;
const MOST_SIGNS: u32 = 3;
/// The least surplus at full speed that is proof, as a multiple of the limit: about 14 response times of work.
const LEAST_PROOF: f64 = 10.0;
/// So many rounds in a row without relief are proof too. Clients that wait for each answer add little to the sum.
const STEADY_ROUNDS: u32 = 8;
/// A round can show a backlog by chance, so proof takes this many in a row.
const FULL_ROUNDS: u32 = 3;
/// Arrivals at this multiple of the throughput, in each of those rounds, are more than a wrong baseline explains.
const FLOOD: f64 = 3.0;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Evidence {
    /// Recent signs of a backlog, less the probes that found none.
    signs: u32,
    /// One sign can be chance, but a short queue leaves no time for a second.
    is_hurried: bool,
    /// The sum since the limit was last open, and what it must reach.
    surplus: f64,
    enough: f64,
    last_arrival: Micros,
    /// The sum over the rounds in which the upstream was at full speed.
    standing: f64,
    pub(super) has_seen_full_speed: bool,
    /// Rounds in a row: at full speed, with a flood, and with no relief.
    full_rounds: u32,
    flooded_rounds: u32,
    steady_rounds: u32,
    is_standing: bool,
    /// Whether a second probe, or a flood, has shown that the backlog is no error in the baseline.
    is_confirmed: bool,
    has_overdue: bool,
    is_proven: bool,
}

impl Evidence {
    pub(super) fn starting(load: Load, backlog: f64, signs: u32) -> Self {
        let (is_hurried, last_arrival) = (load.has_chosen_bounds, load.now);
        Self { signs, is_hurried, surplus: backlog, enough: f64::INFINITY, last_arrival, ..Self::default() }
    }

    /// `throughput` is the most that the upstream has lately shown.
    pub(super) fn note_arrival(&mut self, load: Load, throughput: f64) {
        let borne = BEARABLE * throughput * load.now.saturating_sub(self.last_arrival) as f64;
        self.enough = BEARABLE * load.largest_burst(throughput);
        // Bounded, so that a long flood is soon forgotten.
        self.surplus = (self.surplus + 1.0 - borne).clamp(0.0, 2.0 * self.enough + 100.0);
        self.last_arrival = load.now;
    }

    pub(super) fn note_probe(&mut self, has_found_backlog: bool) {
        if has_found_backlog {
            self.signs = MOST_SIGNS.min(self.signs + 1);
        } else if !self.is_firm() {
            self.signs = self.signs.saturating_sub(1);
        }
    }

    /// Full speed is judged against the baseline, so one in doubt voids what was gathered under it.
    pub(super) fn note_baseline(&mut self, is_confirmed: bool) {
        self.is_confirmed = is_confirmed;
        if !is_confirmed && !self.is_proven {
            (self.standing, self.steady_rounds, self.is_standing) = (0.0, 0, false);
        }
    }

    /// Whether proof waits for a second probe.
    pub(super) fn needs_confirming(&self) -> bool {
        self.is_standing && self.has_overdue && !self.is_confirmed && !self.is_proven
    }

    /// For a round in which the upstream had more than it could work on.
    pub(super) fn note_full_speed(&mut self, measure: &Measure) {
        let proof = (self.enough / 2.0).max(LEAST_PROOF * measure.concurrency);
        let gain = measure.arrivals - BEARABLE * measure.results;
        self.standing = (self.standing + gain).clamp(0.0, 2.0 * proof);
        self.steady_rounds = if gain >= 0.0 { STEADY_ROUNDS.min(self.steady_rounds + 1) } else { 0 };
        self.full_rounds = FULL_ROUNDS.min(self.full_rounds + 1);
        let is_flood = measure.arrivals >= FLOOD * measure.results;
        self.flooded_rounds = if is_flood { FULL_ROUNDS.min(self.flooded_rounds + 1) } else { 0 };
        self.is_confirmed |= self.flooded_rounds == FULL_ROUNDS;
        self.is_standing = (self.standing >= proof || self.steady_rounds == STEADY_ROUNDS)
            && (self.is_proven || self.full_rounds == FULL_ROUNDS);
        self.is_proven &= self.is_standing;
        self.has_seen_full_speed = true;
        self.note_probe(true);
    }

    /// For a round in which the limit may have been all that held the throughput down.
    pub(super) fn note_spare_capacity(&mut self) {
        (self.full_rounds, self.flooded_rounds) = (0, 0);
        self.is_standing &= self.is_proven;
    }

    /// A surplus of requests may be one of quicker requests, so nothing is proven until one has waited in vain.
    pub(super) fn note_overdue(&mut self) {
        self.has_overdue = true;
        self.is_proven |= self.is_standing && self.is_confirmed && self.is_firm();
    }

    pub(super) fn is_suspected(&self) -> bool {
        self.signs > 0
    }

    pub(super) fn is_firm(&self) -> bool {
        self.signs + u32::from(self.is_hurried) >= 2 && (self.is_proven || self.surplus >= self.enough)
    }

    pub(super) fn is_proven(&self) -> bool {
        self.is_proven
    }
}
