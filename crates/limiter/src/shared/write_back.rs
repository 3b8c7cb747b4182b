//! Sends the backlog to the store, exactly once.
//!
//! Each batch has a sequence number, which the script stores under a key of this node. A batch that fails is sent
//! again unchanged, and the script ignores it if the stored number is not lower. So each tag of a sharded store,
//! and a single server as a whole, has one batch outstanding at a time.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hashbrown::HashMap;

use super::redis::{CallOptions, Failure, Link};
use super::{Job, SharedStore};

const MAX_JOBS_PER_ROUND: usize = 512;

/// After this time no further round starts, so that heartbeats continue during a long write-back.
const MAX_DURATION: Duration = Duration::from_millis(400);

/// A batch takes longer than the few jobs that a short `timeout` is chosen for.
const MIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The script keeps a sequence number for 24 hours. A batch that may have been executed is not sent after that.
const MAX_RETRY_AGE: Duration = Duration::from_hours(23);

/// The batches that the store has not acknowledged.
pub(super) struct Outbox {
    /// Names the key of this node's sequence number.
    sender_id: u64,
    last_sequence: u64,
    /// By tag. A single server's is 0.
    batches: HashMap<u16, Batch>,
}

struct Batch {
    sequence: u64,
    jobs: Vec<Job>,
    /// The indexes of the jobs that read a counter after its usage is added.
    result_indexes: Vec<usize>,
    /// When the first attempt without a reply was sent.
    unconfirmed_since: Option<Instant>,
}

impl Default for Outbox {
    fn default() -> Self {
        Self { sender_id: RandomState::new().hash_one(0), last_sequence: 0, batches: HashMap::new() }
    }
}

impl SharedStore {
    pub(super) fn create_write_back_link(&self) -> Link {
        Link::new(self.directory.clone(), self.timeout.max(MIN_TIMEOUT)).without_waiting_for_moves()
    }

    /// Returns once the backlog is sent, only migrating slots are left, or `MAX_DURATION` has passed.
    pub(super) async fn write_back(&self, link: &Link) -> Result<(), Failure> {
        let (mut outbox, start) = (self.outbox.lock().await, Instant::now());
        loop {
            let is_last_round = self.fill_outbox(&mut outbox);
            let sender_id = outbox.sender_id;
            let calls =
                outbox.batches.iter_mut().map(|(tag, batch)| self.send_batch(link, sender_id, *tag, batch));
            let mut outcome = Ok(());
            for (tag, result) in join_all(calls).await {
                match result {
                    Ok(()) => drop(outbox.batches.remove(&tag)),
                    Err(Failure::Moving | Failure::RedirectLoop) => {}
                    Err(failure) => {
                        self.health.failed_tag.store(tag, Relaxed);
                        outcome = Err(failure);
                    }
                }
            }
            if outcome.is_err() || is_last_round || start.elapsed() > MAX_DURATION {
                return outcome;
            }
        }
    }

    /// Returns whether one round is enough to send all that can be sent now.
    fn fill_outbox(&self, outbox: &mut Outbox) -> bool {
        let is_sharded = self.directory.is_sharded();
        if !is_sharded && !outbox.batches.is_empty() {
            return false;
        }
        // A tag whose batch failed may have more changes behind it, but one that is migrating must not keep the
        // caller waiting. So those changes are left to the next call.
        let is_busy = |tag| outbox.batches.contains_key(&tag);
        let (changes, is_complete) = self.backlog.take_changes(MAX_JOBS_PER_ROUND, is_busy, self.now());
        outbox.last_sequence += u64::from(!changes.is_empty());
        for change in changes {
            let batch =
                outbox.batches.entry(if is_sharded { change.jobs[0].tag() } else { 0 }).or_insert(Batch {
                    sequence: outbox.last_sequence,
                    jobs: Vec::new(),
                    result_indexes: Vec::new(),
                    unconfirmed_since: None,
                });
            batch.jobs.extend(change.jobs);
            batch.result_indexes.extend(change.is_usage.then_some(batch.jobs.len() - 1));
        }
        is_complete
    }

    /// `Ok` means that `batch` must not be sent again.
    async fn send_batch(
        &self,
        link: &Link,
        sender_id: u64,
        tag: u16,
        batch: &mut Batch,
    ) -> (u16, Result<(), Failure>) {
        let is_expired = batch.unconfirmed_since.is_some_and(|since| since.elapsed() > MAX_RETRY_AGE);
        let mut is_acknowledged = false;
        if !is_expired {
            let sequence_name = self.names.name(tag, format!("write-back {sender_id}").as_bytes());
            let options =
                CallOptions { sequence: Some((sequence_name, batch.sequence)), ..self.get_call_options() };
            let sent_at = Instant::now();
            match link.run_with(&mut batch.jobs, &options).await {
                Ok(_) => is_acknowledged = true,
                // A single server was replaced by a Cluster after the batch was made.
                Err(Failure::CrossSlot) => {}
                Err(failure) => {
                    if failure.is_outcome_unknown() {
                        batch.unconfirmed_since.get_or_insert(sent_at);
                    }
                    return (tag, Err(failure));
                }
            }
        }
        for charge in batch.result_indexes.iter().map(|index| &batch.jobs[*index].steps[0].charge) {
            self.backlog.complete(charge.key, is_acknowledged.then_some(&charge.reading));
            if is_acknowledged {
                self.update_copy(charge, 0);
            }
        }
        (tag, Ok(()))
    }
}
