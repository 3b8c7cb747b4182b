//! Batching with no timer: jobs that arrive while a call is in flight leave together in the next.
//!
//! Each tokio runtime has its own lane and connections, so that no decision wakes another worker's thread.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use futures_util::future::join_all;
use parking_lot::RwLock;
use tokio::runtime::{Handle, Id};
use tokio::sync::{mpsc, oneshot};

use super::job::{CallError, Reply};
use super::redis::{Failure, Link, PAUSE_FOR_MOVE};
use super::{Job, Mode, SharedStore};

/// A call blocks the server while it runs, and one of this size takes a few milliseconds.
const LARGEST_BATCH: usize = 1024;

type Queued = (Job, Asker);

struct Asker {
    reply: oneshot::Sender<Reply>,
    /// When the job first found its slot half moved.
    put_off_at: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Outcome {
    Answered,
    PutOff { is_redirect_loop: bool },
    Failed(CallError),
}

#[derive(Default)]
pub(super) struct Lanes(RwLock<Vec<(Id, mpsc::UnboundedSender<Queued>)>>);

impl SharedStore {
    /// `None` at once if the store is down. A refund runs even if the receiver is dropped, and is deferred if it
    /// cannot run now.
    pub(super) fn submit(self: &Arc<Self>, job: Job) -> Option<oneshot::Receiver<Reply>> {
        let Some(runtime) = Handle::try_current().ok().filter(|_| self.health.is_up()) else {
            self.defer_if_refund(job);
            return None;
        };
        let (reply, receiver) = oneshot::channel();
        let queued = (job, Asker { reply, put_off_at: None });
        if let Some((_, lane)) =
            self.lanes.0.read().iter().find(|(id, lane)| *id == runtime.id() && !lane.is_closed())
        {
            return lane.send(queued).ok().map(|()| receiver);
        }
        let mut lanes = self.lanes.0.write();
        lanes.retain(|(_, lane)| !lane.is_closed());
        let (lane, queue) = mpsc::unbounded_channel();
        let link = Link::new(self.directory.clone(), self.timeout).without_waiting_for_moves();
        runtime.spawn(drive(Arc::downgrade(self), link, queue));
        lane.send(queued).ok()?;
        // If another thread of this runtime was first, this lane ends after its one job.
        if lanes.iter().all(|(id, _)| *id != runtime.id()) {
            lanes.push((runtime.id(), lane));
        }
        Some(receiver)
    }

    fn defer_if_refund(&self, job: Job) {
        if matches!(job.mode, Mode::Refund(_)) {
            self.backlog.defer(job);
        }
    }

    fn fail_job(&self, (job, asker): Queued, error: CallError) {
        if error == CallError::NotExecuted {
            self.defer_if_refund(job);
        }
        asker.reply.send(Err(error)).ok();
    }

    fn record_failure(&self, tag: u16, failure: &Failure) {
        self.health.failed_tag.store(tag, Relaxed);
        self.health.fail(failure);
    }
}

async fn drive(store: Weak<SharedStore>, link: Link, mut queue: mpsc::UnboundedReceiver<Queued>) {
    let (mut batch, mut outages) = (Vec::new(), 0);
    while fill(&mut batch, &mut queue).await {
        let Some(store) = store.upgrade() else { return };
        if std::mem::replace(&mut outages, store.health.outages()) != outages {
            link.disconnect();
        }
        // Jobs that queued behind a failed call have waited long enough, and one whose client has left is not charged.
        if !store.health.is_up() {
            batch.drain(..).for_each(|queued| store.fail_job(queued, CallError::NotExecuted));
        }
        batch.retain(|(job, Asker { reply, .. })| job.outlives_its_request() || !reply.is_closed());
        if batch.is_empty() {
            continue;
        }
        let is_sharded = store.directory.is_sharded();
        if is_sharded {
            batch.sort_by_key(|(job, _)| job.tag());
        }
        let (mut jobs, askers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
        let calls =
            jobs.chunk_by_mut(|a, b| !is_sharded || a.tag() == b.tag()).map(|jobs| call(&store, &link, jobs));
        let outcomes = join_all(calls)
            .await
            .into_iter()
            .flat_map(|(count, outcome)| std::iter::repeat_n(outcome, count));
        for ((job, mut asker), outcome) in jobs.into_iter().zip(askers).zip(outcomes) {
            match outcome {
                Outcome::Answered => drop(asker.reply.send(Ok(job))),
                Outcome::PutOff { .. }
                    if asker.put_off_at.get_or_insert_with(Instant::now).elapsed() < store.timeout =>
                {
                    batch.push((job, asker));
                }
                Outcome::PutOff { is_redirect_loop } => {
                    if is_redirect_loop {
                        store.record_failure(job.tag(), &Failure::RedirectLoop);
                    }
                    store.fail_job((job, asker), CallError::NotExecuted);
                }
                Outcome::Failed(error) => store.fail_job((job, asker), error),
            }
        }
    }
}

/// Jobs that were put off go again with the next to arrive, or alone after a pause. False once the lane has ended.
async fn fill(batch: &mut Vec<Queued>, queue: &mut mpsc::UnboundedReceiver<Queued>) -> bool {
    if batch.is_empty() {
        return queue.recv_many(batch, LARGEST_BATCH).await > 0;
    }
    if tokio::time::timeout(PAUSE_FOR_MOVE, queue.recv_many(batch, LARGEST_BATCH)).await == Ok(0) {
        tokio::time::sleep(PAUSE_FOR_MOVE).await;
    }
    true
}

/// How many jobs there were, and what became of them.
async fn call(store: &SharedStore, link: &Link, jobs: &mut [Job]) -> (usize, Outcome) {
    let sent = Instant::now();
    let result = link.run_with(jobs, &store.get_call_options()).await;
    store.counts.calls.fetch_add(1, Relaxed);
    store.counts.call_micros.fetch_add(sent.elapsed().as_micros() as u64, Relaxed);
    let outcome = match &result {
        Ok(_) => Outcome::Answered,
        Err(Failure::Moving) => Outcome::PutOff { is_redirect_loop: false },
        Err(Failure::RedirectLoop) => Outcome::PutOff { is_redirect_loop: true },
        // A distant store takes longer to connect to than to ask. If it is really down, the monitor finds out.
        Err(Failure::Connecting(_)) => Outcome::Failed(CallError::NotExecuted),
        Err(failure) => {
            store.record_failure(jobs[0].tag(), failure);
            Outcome::Failed(if failure.is_outcome_unknown() {
                CallError::UnknownOutcome
            } else {
                CallError::NotExecuted
            })
        }
    };
    (jobs.len(), outcome)
}
