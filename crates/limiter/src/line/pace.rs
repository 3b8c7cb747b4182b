//! Keeping a line's departures apart when the process has stalled, and many are overdue at once.

use tidegate_core::Micros;

/// Timers and busy threads are late by this much. It is made up at once, or high rates could not be reached.
const GRACE: Micros = 25_000;
/// A line that is behind closes its gaps by one part in this many, until it has caught up.
const HASTE: Micros = 20;

/// One request's part of a counter's schedule.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot {
    pub(crate) due: Micros,
    /// How long it had to wait when it was booked.
    pub(crate) wait: Micros,
    /// How much of the schedule it takes up.
    pub(crate) length: Micros,
}

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// The last to leave, and when it counts as having left.
    last: (Slot, Micros),
    /// The lengths of all that wait.
    booked: Micros,
    /// The most schedule that was ever booked ahead, which its limit's queue bounds.
    deepest: Micros,
}

impl Pace {
    pub(super) fn add(&mut self, slot: Slot) {
        self.booked = self.booked.saturating_add(slot.length);
        self.deepest = self.deepest.max(slot.wait.saturating_add(slot.length));
    }

    /// `left` is when it counts as having left, unless it gave up.
    pub(super) fn remove(&mut self, slot: Slot, left: Option<Micros>) {
        self.booked = self.booked.saturating_sub(slot.length);
        self.last = left.map_or(self.last, |left| (slot, left));
    }

    /// When the first in the line may leave.
    pub(super) fn departure(&self, first: Slot) -> Micros {
        // One stall leaves a full queue with room for another behind it. Beyond that, the line would grow for ever.
        if self.booked / 2 > self.deepest {
            return first.due;
        }
        let (last, left) = self.last;
        // A gap that it had to wait through is other nodes' departures. Any more was idle, and need not be kept.
        let gap = first.due.saturating_sub(last.due).min(first.wait.max(last.length));
        first.due.max(left.saturating_add(gap - gap.div_ceil(HASTE)))
    }
}

/// When a request counts as having left, if it was to leave at `departure` and woke at `now`.
pub(super) fn left_at(departure: Micros, now: Micros) -> Micros {
    departure.max(now.saturating_sub(GRACE))
}
