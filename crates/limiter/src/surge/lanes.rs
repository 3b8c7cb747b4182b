//! Counting the requests in flight through a gate that has no limit, without threads contending.
//!
//! They must be counted, for the metrics and because a limit may be set before they end.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const LANES: usize = 64;
/// It shares a word with the count, so a request is either counted before a lane closes or turned away.
const CLOSED: usize = 1 << (usize::BITS - 1);

#[derive(Debug)]
pub(super) struct Lanes<T>([Arc<Lane<T>>; LANES]);

/// Aligned to have its cache lines to itself.
#[derive(Debug)]
#[repr(align(128))]
pub(super) struct Lane<T> {
    state: AtomicUsize,
    owner: T,
}

impl<T: Clone> Lanes<T> {
    pub(super) fn new(owner: &T) -> Self {
        Self(std::array::from_fn(|_| Arc::new(Lane { state: CLOSED.into(), owner: owner.clone() })))
    }

    /// Counts a request in this thread's lane, if that is open.
    pub(super) fn enter(&self) -> Option<Arc<Lane<T>>> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % LANES);
        let lane = &self.0[OWN.with(|own| *own)];
        lane.state.try_update(Relaxed, Relaxed, |state| (state < CLOSED).then_some(state + 1)).ok()?;
        Some(Arc::clone(lane))
    }

    pub(super) fn set_open(&self, is_open: bool) {
        for Lane { state, .. } in self.0.iter().map(Arc::as_ref) {
            _ = if is_open { state.fetch_and(!CLOSED, Relaxed) } else { state.fetch_or(CLOSED, Relaxed) };
        }
    }

    pub(super) fn in_flight(&self) -> usize {
        self.0.iter().map(|lane| lane.state.load(Relaxed) & !CLOSED).sum()
    }
}

impl<T> Lane<T> {
    /// Returns the owner if the lane has closed, and so the owner must be told.
    pub(super) fn leave(&self) -> Option<&T> {
        (self.state.fetch_sub(1, Relaxed) >= CLOSED).then_some(&self.owner)
    }
}
