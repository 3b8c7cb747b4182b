//! The lowest concurrency at which the upstream has lately failed requests.
//!
//! Overload fails requests only above the concurrency at which others succeed. Requests that always fail do so at any.

/// The third lowest is used, so that two sporadic failures do not hide an overload.
const SAMPLE_COUNT: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct FailureOnset {
    /// In ascending order.
    lowest: [usize; SAMPLE_COUNT],
}

impl Default for FailureOnset {
    fn default() -> Self {
        Self { lowest: [usize::MAX; SAMPLE_COUNT] }
    }
}

impl FailureOnset {
    /// `concurrency` is the number that were in flight when the failed request was sent.
    pub(super) fn record_failure(&mut self, concurrency: usize) {
        self.lowest[SAMPLE_COUNT - 1] = self.lowest[SAMPLE_COUNT - 1].min(concurrency);
        self.lowest.sort_unstable();
    }

    pub(super) fn is_far_below(&self, concurrency: f64) -> bool {
        (self.lowest[SAMPLE_COUNT - 1] as f64) < 0.7 * concurrency
    }
}
