//! Waiting for a group commit.
//!
//! Waking a task from another thread costs a system call. So each runtime has one relay task a batch: it lets
//! the batch fill, calls the writer, is woken by it, and wakes the runtime's own tasks for free.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime::{self, Handle};
use tokio::sync::Notify;

use super::Quotas;
use super::batch::Batch;
use super::estimates::EstimateGuard;
use crate::Unavailable;

/// A relay lets its batch fill until so many turns of its runtime in a row add nothing, or for this long.
/// An idle runtime's turns take microseconds, so only a busy one waits, and it gains from fewer commits.
const EMPTY_TURNS: usize = 3;
const LONGEST_FILLING: Duration = Duration::from_micros(500);

pub(super) struct Commit {
    quotas: Weak<Quotas>,
    /// Set while `waiting` is locked.
    outcome: OnceLock<(Batch, Result<(), Unavailable>)>,
    waiting: Mutex<Waiting>,
    finished: Notify,
}

#[derive(Default)]
struct Waiting {
    lanes: SmallVec<(runtime::Id, Vec<Waker>), 2>,
    /// The charges of requests that no longer wait, and so cannot be told of a failure.
    abandoned: Vec<Range<usize>>,
}

impl Commit {
    pub(super) fn new(quotas: Weak<Quotas>) -> Arc<Self> {
        Arc::new(Self {
            quotas,
            outcome: OnceLock::new(),
            waiting: Mutex::default(),
            finished: Notify::new(),
        })
    }

    pub(super) fn finish(&self, batch: Batch, result: Result<(), Unavailable>) {
        let mut waiting = self.waiting.lock();
        let (batch, result) = self.outcome.get_or_init(|| (batch, result));
        let abandoned = std::mem::take(&mut waiting.abandoned);
        drop(waiting);
        if result.is_err() {
            abandoned.into_iter().for_each(|range| self.keep(batch, range));
        }
        self.finished.notify_waiters();
    }

    fn keep(&self, batch: &Batch, range: Range<usize>) {
        match self.quotas.upgrade() {
            Some(quotas) => quotas.keep(batch, range),
            None => super::report_lost(batch, range),
        }
    }

    fn call_writer(&self) {
        if let (None, Some(quotas)) = (self.outcome.get(), self.quotas.upgrade()) {
            quotas.call_writer(&mut quotas.queue.lock());
        }
    }
}

/// Wakes its lane when it ends, even if that is because its runtime does.
struct Relay {
    commit: Arc<Commit>,
    lane: usize,
}

impl Relay {
    async fn run(self) {
        let (commit, started, mut joined, mut empty_turns) = (&self.commit, Instant::now(), 0, 0);
        let finished = commit.finished.notified();
        while empty_turns < EMPTY_TURNS && started.elapsed() < LONGEST_FILLING {
            tokio::task::yield_now().await;
            let before = std::mem::replace(&mut joined, commit.waiting.lock().lanes[self.lane].1.len());
            empty_turns = if joined == before { empty_turns + 1 } else { 0 };
        }
        if commit.outcome.get().is_none() {
            commit.call_writer();
            finished.await;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let wakers = std::mem::take(&mut self.commit.waiting.lock().lanes[self.lane].1);
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// Completes when usage is committed. It must be polled inside a tokio runtime.
///
/// If it gives an error, the usage is not charged, now or later. If it is dropped before it gives anything,
/// the usage is charged, however many retries that takes.
pub struct Recorded {
    /// Taken when the outcome has been given.
    commit: Option<Arc<Commit>>,
    range: Range<usize>,
    /// The lane and the place in it of the waker.
    place: Option<(usize, usize)>,
    estimates: Option<Arc<EstimateGuard>>,
}

impl Recorded {
    pub(super) fn new(
        commit: Arc<Commit>,
        range: Range<usize>,
        estimates: Option<Arc<EstimateGuard>>,
    ) -> Self {
        Self { commit: Some(commit), range, place: None, estimates }
    }

    /// Returns false if the outcome came first.
    fn wait(&mut self, commit: &Arc<Commit>, waker: &Waker) -> bool {
        let runtime = Handle::current();
        let (id, mut waiting) = (runtime.id(), commit.waiting.lock());
        if commit.outcome.get().is_some() {
            return false;
        }
        let lanes = &mut waiting.lanes;
        let known = lanes.iter().position(|lane| lane.0 == id);
        let lane = known.unwrap_or_else(|| {
            lanes.push((id, Vec::with_capacity(64)));
            lanes.len() - 1
        });
        let wakers = &mut lanes[lane].1;
        match self.place.filter(|place| place.0 == lane).and_then(|place| wakers.get_mut(place.1)) {
            Some(earlier) => earlier.clone_from(waker),
            None => {
                self.place = Some((lane, wakers.len()));
                wakers.push(waker.clone());
            }
        }
        drop(waiting);
        if known.is_none() {
            runtime.spawn(Relay { commit: commit.clone(), lane }.run());
        }
        true
    }
}

impl Future for Recorded {
    type Output = Result<Receipt, Unavailable>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let commit = self.commit.take().expect("a finished future is not polled");
        if commit.outcome.get().is_none() && self.wait(&commit, context.waker()) {
            self.commit = Some(commit);
            return Poll::Pending;
        }
        let range = self.range.clone();
        if let Some((batch, Err(error))) = commit.outcome.get() {
            batch.part(range).for_each(|(charge, _)| charge.release());
            return Poll::Ready(Err(*error));
        }
        Poll::Ready(Ok(Receipt { commit, range, _estimates: self.estimates.take() }))
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        let Some(commit) = self.commit.take() else { return };
        let mut waiting = commit.waiting.lock();
        let outcome = commit.outcome.get();
        if outcome.is_none() {
            waiting.abandoned.push(self.range.clone());
        }
        drop(waiting);
        match outcome {
            None => commit.call_writer(),
            Some((batch, Err(_))) => commit.keep(batch, self.range.clone()),
            Some((_, Ok(()))) => {}
        }
    }
}

impl fmt::Debug for Recorded {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Recorded").finish_non_exhaustive()
    }
}

/// Proof that a request's usage is committed, with which estimates can be adjusted.
#[derive(Clone)]
pub struct Receipt {
    commit: Arc<Commit>,
    range: Range<usize>,
    _estimates: Option<Arc<EstimateGuard>>,
}

impl Receipt {
    /// The number of the journal batch that holds its charges.
    pub(super) fn batch_number(&self) -> i64 {
        self.commit.outcome.get().map_or(0, |(batch, _)| batch.number)
    }

    pub(super) fn charges(&self) -> impl Iterator<Item = (&super::Charge, super::Labels<'_>)> {
        self.commit.outcome.get().into_iter().flat_map(|(batch, _)| batch.part(self.range.clone()))
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_map().entries(self.charges().map(|(charge, _)| (&charge.terms.quota, charge.units))).finish()
    }
}
