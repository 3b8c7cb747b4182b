//! What an adaptive limit is told of its turnstile.

use crate::Micros;

#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) now: Micros,
    pub(super) unanswered: usize,
    pub(super) queued: usize,
    pub(super) queue_size: usize,
    pub(super) queue_wait: Micros,
    /// The longest backlog that bursts can explain, or `queue_wait` if that was chosen.
    pub(super) longest_burst: Micros,
    /// Whether the queue's size or wait is not the default.
    pub(super) has_chosen_bounds: bool,
}

impl Load {
    /// How many requests the queue can hold without shedding.
    pub(super) fn room(&self, throughput: f64) -> f64 {
        (throughput * self.queue_wait as f64).min(self.queue_size as f64)
    }

    /// In requests.
    pub(super) fn largest_burst(&self, throughput: f64) -> f64 {
        Self { queue_wait: self.longest_burst, ..*self }.room(throughput)
    }

    pub(super) fn total(&self) -> f64 {
        (self.unanswered + self.queued) as f64
    }
}
