//! Keeping the store under its cap, and freeing idle counters.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use tidegate_core::Micros;

use super::MemoryStore;
use super::shard::Shard;

/// A smaller store is not worth a thread. It is swept whenever a table would grow.
const SWEEPER_THRESHOLD: usize = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// The state of the counters held in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    pub counters: usize,
    pub max_counters: usize,
    /// Counters dropped at the cap while still in use.
    pub evicted: u64,
    /// Those of them that were used up. Each let a client in early.
    pub evicted_exhausted: u64,
}

impl MemoryStore {
    pub(crate) fn stats(&self) -> MemoryStats {
        MemoryStats {
            counters: self.shards.iter().map(|shard| shard.0.lock().len()).sum(),
            max_counters: self.cap,
            evicted: self.evicted.load(Relaxed),
            evicted_exhausted: self.evicted_exhausted.load(Relaxed),
        }
    }

    #[inline(always)]
    pub(super) fn account(&self, shard: &mut Shard, before: usize, now: Micros) {
        if shard.weight() != before {
            self.reweigh(shard, before, now);
        }
    }

    fn reweigh(&self, shard: &mut Shard, before: usize, now: Micros) {
        let add = |change: usize| self.weight.fetch_add(change, Relaxed).wrapping_add(change);
        let mut total = add(shard.weight().wrapping_sub(before));
        if total > SWEEPER_THRESHOLD {
            self.sweeper.call_once(|| self.start_sweeper());
        }
        while total > self.cap && shard.weight() > before {
            let weight = shard.weight();
            let Some((was_live, was_refusing)) = shard.evict(now) else { break };
            if was_live {
                self.evicted.fetch_add(1, Relaxed);
                self.evicted_exhausted.fetch_add(was_refusing.into(), Relaxed);
            }
            total = add(shard.weight().wrapping_sub(weight));
        }
    }

    /// Frees idle counters when no traffic does. The thread ends with the store.
    fn start_sweeper(&self) {
        let store = self.this.clone();
        let sweeper = thread::Builder::new().name("tidegate-sweep".into()).spawn(move || {
            loop {
                thread::sleep(SWEEP_INTERVAL);
                let Some(store) = store.upgrade() else { return };
                store.sweep();
            }
        });
        if let Err(error) = sweeper {
            tracing::warn!(
                "cannot start a thread, so idle counters are freed only as new ones arrive: {error}"
            );
        }
    }

    /// Holds one shard at a time, so that no decision waits for more than one.
    fn sweep(&self) {
        for index in 0..self.shards.len() {
            let now = self.clock.now();
            self.with_shard(index, now, |shard| shard.sweep(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use tidegate_core::{Algorithm, Rule};

    use super::*;
    use crate::VirtualClock;
    use crate::store::{DEFAULT_MAX_COUNTERS, Key};

    #[test]
    fn a_sweep_frees_idle_counters_and_no_others() {
        for algorithm in [Algorithm::TOKEN_BUCKET, Algorithm::FixedWindow, Algorithm::SlidingLog] {
            let clock = VirtualClock::new();
            let store = MemoryStore::new(DEFAULT_MAX_COUNTERS, (&clock).into());
            let spend = |client: u64, rate: &str| {
                let operation = Rule::new(rate.parse().unwrap(), algorithm).unwrap().plan(1, None);
                store
                    .apply_one(Key(store.hasher().hash(&client.to_le_bytes())), &operation, store.clock.now())
                    .fits
            };
            assert!(spend(0, "1/hour"));
            assert!((1..=20_000).all(|client| spend(client, "1/min")));

            clock.advance(Duration::from_secs(59));
            store.sweep();
            assert_eq!(store.stats().counters, 20_001);

            clock.advance(Duration::from_secs(6));
            store.sweep();
            assert_eq!(store.stats().counters, 1);
            assert!(store.weight.load(Relaxed) <= 3);
            assert!(!spend(0, "1/hour"));
        }
    }
}
