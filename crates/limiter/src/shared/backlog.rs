//! The changes that a node could not send to its store, in bounded memory.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashMap;
use indexmap::IndexMap;
use parking_lot::Mutex;
use tidegate_core::{Counter, Micros, Reading};

use super::Job;
use super::pending_usage::PendingUsage;
use crate::store::Key;

/// The most counters with pending usage, and the most deferred jobs.
const MAX_ENTRY_COUNT: usize = 250_000;

/// How many entries an eviction compares.
const EVICTION_SAMPLE_SIZE: usize = 8;

pub(super) struct Backlog {
    max_entry_count: usize,
    /// Whether `pending` or `in_flight` has an entry, so that a decision takes no lock while the store is up.
    has_usage: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pending: IndexMap<Key, PendingUsage>,
    /// Entries whose usage is in a batch that the store has not acknowledged.
    in_flight: HashMap<Key, PendingUsage>,
    /// Refunds and credits.
    deferred_jobs: Vec<Job>,
    eviction_cursor: usize,
}

/// The jobs of one counter's usage, or one deferred job.
pub(super) struct Change {
    pub(super) is_usage: bool,
    pub(super) jobs: Vec<Job>,
}

impl Backlog {
    pub(super) fn new(max_counters: usize) -> Self {
        Self {
            max_entry_count: max_counters.min(MAX_ENTRY_COUNT),
            has_usage: false.into(),
            state: Mutex::default(),
        }
    }

    /// Calls `update` on the entry of `key`, which starts as `initial` if there is none.
    pub(super) fn record(
        &self,
        key: Key,
        initial: PendingUsage,
        now: Micros,
        update: impl FnOnce(&mut PendingUsage),
    ) {
        let State { pending, in_flight, eviction_cursor, .. } = &mut *self.state.lock();
        let usage = pending.entry(key).or_insert_with(|| in_flight.get(&key).unwrap_or(&initial).clone());
        usage.update_parameters(initial, now);
        update(usage);
        self.has_usage.store(true, Relaxed);
        if pending.len() > self.max_entry_count {
            // The new entry is the last, and is a candidate too.
            let (start, length) = (*eviction_cursor, pending.len());
            *eviction_cursor = (start + EVICTION_SAMPLE_SIZE) % length;
            let candidates =
                (start..start + EVICTION_SAMPLE_SIZE).map(|index| index % length).chain([length - 1]);
            let priorities = candidates.map(|index| (pending[index].get_priority(now), index));
            if let Some((_, index)) = priorities.min_by(|a, b| a.0.total_cmp(&b.0)) {
                pending.swap_remove_index(index);
            }
        }
    }

    /// See [`PendingUsage::subtract`].
    pub(super) fn subtract(&self, key: Key, units: u64, receipt: Option<&Counter>, now: Micros) -> u64 {
        self.state.lock().pending.get_mut(&key).map_or(0, |usage| usage.subtract(units, receipt, now))
    }

    /// Queues a refund or a credit that the store has certainly not executed.
    pub(super) fn defer(&self, job: Job) {
        let deferred_jobs = &mut self.state.lock().deferred_jobs;
        deferred_jobs.extend((deferred_jobs.len() < self.max_entry_count).then_some(job));
    }

    pub(super) fn discard(&self, key: Key) {
        let mut state = self.state.lock();
        state.pending.swap_remove(&key);
        self.release_if_empty(&mut state);
    }

    /// The store's counter as this node last read it, if `key` has usage that the store may lack.
    #[inline]
    pub(super) fn get_stored(&self, key: Key) -> Option<Counter> {
        let state = self.has_usage.load(Relaxed).then(|| self.state.lock())?;
        state.pending.get(&key).or_else(|| state.in_flight.get(&key)).map(PendingUsage::stored)
    }

    /// Removes changes with about `max_job_count` jobs in all, except those whose tag `is_busy`. A refund may be
    /// for pending usage, so deferred jobs come last. Also returns whether only such tags have changes left.
    pub(super) fn take_changes(
        &self,
        max_job_count: usize,
        is_busy: impl Fn(u16) -> bool,
        now: Micros,
    ) -> (Vec<Change>, bool) {
        let mut state = self.state.lock();
        let State { pending, in_flight, deferred_jobs, .. } = &mut *state;
        let (mut changes, mut job_count) = (Vec::new(), 0);
        let mut index = pending.len();
        while index > 0 && job_count < max_job_count {
            index -= 1;
            if !is_busy(pending[index].name.tag)
                && let Some((key, mut usage)) = pending.swap_remove_index(index)
            {
                let jobs = usage.take_jobs(now);
                job_count += jobs.len().max(1);
                if !jobs.is_empty() {
                    in_flight.insert(key, usage);
                    changes.push(Change { is_usage: true, jobs });
                }
            }
        }
        for job in deferred_jobs
            .extract_if(.., |job| !is_busy(job.tag()))
            .take(max_job_count.saturating_sub(job_count))
        {
            changes.push(Change { is_usage: false, jobs: vec![job] });
            job_count += 1;
        }
        self.release_if_empty(&mut state);
        (changes, job_count < max_job_count)
    }

    /// Ends the write-back of `key`. `reading` is the store's counter after it, or `None` if it was abandoned.
    pub(super) fn complete(&self, key: Key, reading: Option<&Reading>) {
        let mut state = self.state.lock();
        state.in_flight.remove(&key);
        if let Some((usage, reading)) = state.pending.get_mut(&key).zip(reading) {
            usage.record_stored(reading);
        }
        self.release_if_empty(&mut state);
    }

    fn release_if_empty(&self, state: &mut State) {
        if state.pending.is_empty() && state.in_flight.is_empty() && self.has_usage.load(Relaxed) {
            self.has_usage.store(false, Relaxed);
            (state.pending, state.in_flight) = Default::default();
        }
        if state.deferred_jobs.is_empty() {
            state.deferred_jobs.shrink_to_fit();
        }
    }
}
