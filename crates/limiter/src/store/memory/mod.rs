//! Counters in this process: sharded tables, and reading and charging a decision's counters in them.

mod blocks;
mod eviction_group;
mod shard;
mod slot;
mod upkeep;

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Once, Weak};

use parking_lot::{Mutex, MutexGuard};
use siphasher::sip::SipHasher13;
use smallvec::SmallVec;
use tidegate_core::{Counter, Effect, Micros, Operation, Reading};

pub(crate) use self::eviction_group::EvictionGroup;
use self::shard::{Found, Shard};
pub use self::upkeep::MemoryStats;
use super::{Charge, Correction, Key, Visit};
use crate::Clock;

/// About 220 MB.
pub(crate) const DEFAULT_MAX_COUNTERS: usize = 4_000_000;

#[derive(Debug)]
pub(crate) struct MemoryStore {
    shards: Box<[Padded]>,
    hasher: SipHasher13,
    group_seed: u64,
    clock: Clock,
    cap: usize,
    weight: AtomicUsize,
    evicted: AtomicU64,
    evicted_exhausted: AtomicU64,
    sweeper: Once,
    this: Weak<Self>,
}

/// Keeps threads that use different shards off each other's cache lines.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Padded(Mutex<Shard>);

/// Where one of a decision's counters is.
struct Stop {
    shard: usize,
    /// Positions among the decision's charges and locks.
    charge: usize,
    lock: usize,
    bucket: Option<usize>,
}

struct Lock<'a> {
    shard: MutexGuard<'a, Shard>,
    weight_before: usize,
    /// Writing one counter may move the others.
    is_written: bool,
}

impl MemoryStore {
    pub(crate) fn new(cap: usize, clock: Clock) -> Arc<Self> {
        // Shards are large enough to offer a choice of what to evict, and small enough to grow in a millisecond.
        let shards = (cap / 1024).clamp(1, 128).max(cap / 65_536).min(4096);
        let random = RandomState::new();
        Arc::new_cyclic(|this| Self {
            shards: (0..shards).map(|_| Padded::default()).collect(),
            hasher: SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1)),
            group_seed: random.hash_one(2),
            clock,
            cap,
            weight: 0.into(),
            evicted: 0.into(),
            evicted_exhausted: 0.into(),
            sweeper: Once::new(),
            this: this.clone(),
        })
    }

    /// What turns a counter's name into its [`Key`].
    #[inline]
    pub(crate) fn hasher(&self) -> SipHasher13 {
        self.hasher
    }

    #[inline]
    pub(crate) fn get_eviction_group(&self, client_address: Option<IpAddr>) -> EvictionGroup {
        client_address.map(|address| EvictionGroup::new(address, self.group_seed)).unwrap_or_default()
    }

    /// Keeps the existing counters for `duration`, even those that expire sooner.
    pub(crate) fn retain_counters(&self, duration: Micros) {
        let now = self.clock.now();
        self.shards.iter().for_each(|shard| shard.0.lock().retain_counters(now, duration));
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Tables grow by doubling, so equal shards would all be half empty at once. These differ in size by
    /// up to a factor of two, and the store's memory grows smoothly. Tables use the key's other bits.
    #[inline]
    fn shard_index(&self, key: Key) -> usize {
        let even = (key.0 >> 32) & 0xffff;
        let skewed = even * (even + 0x2_0000) / 3;
        ((skewed * self.shards.len() as u64) >> 32) as usize
    }

    /// Runs `work` on a locked shard, and keeps the store under its cap.
    #[inline(always)]
    fn with_shard<T>(&self, index: usize, now: Micros, work: impl FnOnce(&mut Shard) -> T) -> T {
        let mut shard = self.shards[index].0.lock();
        let before = shard.weight();
        let result = work(&mut shard);
        self.account(&mut shard, before, now);
        result
    }

    /// Reads one counter, and charges it if the cost fits. It knows nothing of blocks.
    #[inline(always)]
    pub(crate) fn apply_one(&self, key: Key, operation: &Operation, now: Micros) -> Reading {
        self.with_shard(self.shard_index(key), now, |shard| {
            let found = shard.read(key, operation, now);
            if found.reading.fits && operation.cost > 0 {
                shard.charge(key, operation, &found);
            }
            found.reading
        })
    }

    /// Reads every counter, and charges all or none. Says whether it charged.
    pub(crate) fn apply(&self, charges: &mut [Charge], now: Micros) -> bool {
        if let [only @ Charge { effect: Effect::Spend, .. }] = charges {
            self.with_shard(self.shard_index(only.key), now, |shard| {
                let found = shard.read(only.key, &only.operation, now);
                only.reading = found.reading;
                shard.enforce_block(only);
                if only.fits() && only.operation.cost > 0 {
                    shard.charge(only.key, &only.operation, &Found { group: only.eviction_group, ..found });
                }
            });
            return only.admits();
        }
        self.apply_if(charges, now, |charges| charges.iter().all(Charge::admits))
    }

    /// The same, where `admits` says from the readings whether to charge. Overdrafts and credits apply either way.
    #[inline]
    pub(crate) fn apply_if(
        &self,
        charges: &mut [Charge],
        now: Micros,
        admits: impl FnOnce(&[Charge]) -> bool,
    ) -> bool {
        let mut stops = SmallVec::<Stop, 8>::new();
        for (charge, Charge { key, .. }) in charges.iter().enumerate() {
            stops.push(Stop { shard: self.shard_index(*key), charge, lock: 0, bucket: None });
        }
        // Locking in order cannot deadlock.
        let stops = &mut stops[..];
        stops.sort_unstable_by_key(|stop| (stop.shard, stop.charge));
        let (mut locks, mut latest) = (SmallVec::<Lock, 8>::new(), None);
        for stop in &mut *stops {
            if latest.replace(stop.shard) != Some(stop.shard) {
                let shard = self.shards[stop.shard].0.lock();
                locks.push(Lock { weight_before: shard.weight(), is_written: false, shard });
            }
            stop.lock = locks.len() - 1;
        }
        // Finding them all first lets the processor wait for their cache misses together.
        let locks = &mut locks[..];
        for stop in &mut *stops {
            stop.bucket = locks[stop.lock].shard.find(charges[stop.charge].key);
        }
        for stop in &*stops {
            let (shard, charge) = (&mut locks[stop.lock].shard, &mut charges[stop.charge]);
            charge.reading = shard.read_at(stop.bucket, charge.key, &charge.operation, now).reading;
            shard.enforce_block(charge);
        }
        let admitted = admits(charges);
        for stop in &*stops {
            let (Lock { shard, is_written, .. }, charge) = (&mut locks[stop.lock], &mut charges[stop.charge]);
            let bucket =
                if std::mem::replace(is_written, true) { shard.find(charge.key) } else { stop.bucket };
            shard.apply(bucket, charge, admitted);
        }
        for lock in locks {
            self.account(&mut lock.shard, lock.weight_before, now);
        }
        admitted
    }

    /// Reads every counter and charges none.
    pub(crate) fn look(&self, charges: &mut [Charge], now: Micros) {
        for Charge { key, operation, reading, blocked_until, .. } in charges {
            self.with_shard(self.shard_index(*key), now, |shard| {
                *reading = shard.read(*key, operation, now).reading;
                *blocked_until = shard.blocks.end(*key, reading.now);
            });
        }
    }

    pub(crate) fn refund(&self, key: Key, operation: &Operation, receipt: &Counter) {
        let now = self.clock.now();
        self.with_shard(self.shard_index(key), now, |shard| shard.refund(key, operation, receipt, now));
    }

    /// Returns a look at the counter afterwards.
    pub(crate) fn correct(&self, correction: &Correction) -> Charge {
        let (mut look, now) = ([correction.look()], self.clock.now());
        match &correction.receipt {
            Some(receipt) => self.refund(correction.key, &correction.operation, receipt),
            None => drop(self.apply(&mut [correction.charge()], now)),
        }
        self.look(&mut look, now);
        look[0]
    }

    /// Takes another store's word for a counter: what it read, and the units that it then charged.
    #[cfg(feature = "redis")]
    pub(crate) fn copy(&self, charge: &Charge, spent: u64, may_lower: bool) {
        let Charge { key, reading, .. } = charge;
        self.with_shard(self.shard_index(*key), reading.now, |shard| {
            shard.copy(charge, spent, may_lower);
            shard.blocks.set(*key, charge.blocked_until, reading.now);
        });
    }

    /// The counter as it was last written, and the end of its block or 0.
    #[cfg(feature = "redis")]
    pub(crate) fn peek(&self, key: Key, now: Micros) -> (Counter, Micros) {
        let shard = self.shards[self.shard_index(key)].0.lock();
        (shard.get_counter(key).unwrap_or_default(), shard.blocks.end(key, now))
    }

    pub(crate) fn visit(&self, key: Key, visit: Visit) {
        let now = self.clock.now();
        self.with_shard(self.shard_index(key), now, |shard| match visit {
            Visit::Look => {}
            Visit::Block(length) => shard.blocks.set(key, now + length, now),
            Visit::Reset => {
                shard.find(key).and_then(|bucket| shard.remove(bucket));
                shard.blocks.set(key, 0, now);
            }
        });
    }

    pub(crate) fn reset(&self, key: Key) {
        self.visit(key, Visit::Reset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_and_its_lock_fit_one_cache_line() {
        assert_eq!(size_of::<Padded>(), 64);
    }
}
