//! One table of counters.

use hashbrown::{HashMap, HashTable};
use tidegate_core::{Counter, Effect, Gauge, Kind, Log, Micros, Operation, Reading};

use super::blocks::Blocks;
use super::eviction_group::{EvictionGroup, GroupSizes};
use super::slot::Slot;
use crate::store::{Charge, Key};

/// How many counters an eviction compares, and how far it looks on while all it has seen are exhausted.
const SAMPLE: usize = 16;
const LONGEST_SEARCH: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Shard {
    slots: HashTable<Slot>,
    /// Boxed, so that a shard and its lock fit one cache line.
    aside: Box<Aside>,
    /// The memory of `logs`, in slots.
    log_weight: usize,
    pub(super) blocks: Blocks,
}

#[derive(Debug, Default)]
struct Aside {
    /// The amounts behind the counters of [`Kind::Hold`].
    logs: HashMap<u64, Log>,
    /// Where the next eviction starts to look.
    cursor: usize,
    group_sizes: GroupSizes,
    /// A counter that last changed at or before `retention_start` is not swept before `retention_end`.
    retention_start: Micros,
    retention_end: Micros,
}

/// A reading, and where its counter is until the shard next changes.
pub(super) struct Found {
    pub(super) reading: Reading,
    pub(super) bucket: Option<usize>,
    /// The counter's group, if a charge creates it.
    pub(super) group: EvictionGroup,
}

impl Shard {
    /// What counts towards the store's cap.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.slots.len() + self.log_weight + self.blocks.len()
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    pub(super) fn find(&self, key: Key) -> Option<usize> {
        self.slots.find_bucket_index(key.0, |slot| slot.key == key.0)
    }

    #[inline(always)]
    pub(super) fn read(&mut self, key: Key, operation: &Operation, now: Micros) -> Found {
        self.read_at(self.find(key), key, operation, now)
    }

    /// Reading moves no counter, so a bucket that was found stays right until one is written.
    #[inline(always)]
    pub(super) fn read_at(
        &mut self,
        bucket: Option<usize>,
        key: Key,
        operation: &Operation,
        now: Micros,
    ) -> Found {
        let group = EvictionGroup::default();
        let Some(&slot) = bucket.and_then(|bucket| self.slots.get_bucket(bucket)) else {
            return Found {
                reading: operation.read(&mut Counter::default(), &mut Log::new(), now),
                bucket,
                group,
            };
        };
        let mut counter = slot.counter();
        let reading = self.with_log(key, operation, |log| operation.read(&mut counter, log, now));

        // A refusal is noted, and the rate may have been lowered, so that the counter must live longer.
        if (!reading.fits && operation.cost <= operation.capacity)
            || matches!(operation.gauge, Gauge::Hold(_))
        {
            let after = Operation { cost: 0, ..*operation }.receipt(&reading);
            self.put(bucket, Slot::new(key.0, &counter, operation, &reading, &after), group, now);
        }
        Found { reading, bucket, group }
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, key: Key, operation: &Operation, found: &Found) {
        self.write(key, operation, found, |log| operation.charge(&found.reading, log));
    }

    /// For a charge that has been read: finds its block, or starts one.
    #[inline(always)]
    pub(super) fn enforce_block(&mut self, charge: &mut Charge) {
        let now = charge.reading.now;
        charge.blocked_until = self.blocks.end(charge.key, now);
        if charge.starts_block() {
            charge.blocked_until = now + charge.block;
            self.blocks.set(charge.key, charge.blocked_until, now);
        }
    }

    /// Does what a charge that has been read asks for, given whether its request is admitted.
    #[inline(always)]
    pub(super) fn apply(&mut self, bucket: Option<usize>, charge: &mut Charge, admitted: bool) {
        let Charge { key, reading, eviction_group: group, .. } = *charge;
        let spending = charge.spending(admitted);
        if spending.cost > 0 {
            self.charge(key, &spending, &Found { reading, bucket, group });
        } else if charge.effect == Effect::Credit {
            if bucket.is_some() {
                self.write(key, &charge.operation, &Found { reading, bucket, group }, |log| {
                    charge.operation.credit(&reading, log)
                });
            }
            charge.note_credit();
        }
    }

    /// Takes another store's word for a counter.
    #[cfg(feature = "redis")]
    pub(super) fn copy(&mut self, charge: &Charge, spent: u64, may_lower: bool) {
        let Charge { key, operation, reading, eviction_group, .. } = charge;
        let (bucket, counter) = (self.find(*key), operation.copy(reading, spent));
        if !may_lower && self.read_at(bucket, *key, operation, reading.now).reading.level > counter.level {
            return;
        }
        if bucket.is_some() || counter.level + counter.extra > 0 {
            let slot = Slot::new(key.0, &counter, operation, reading, &counter);
            self.put(bucket, slot, *eviction_group, reading.now);
        }
    }

    #[cfg(feature = "redis")]
    pub(super) fn get_counter(&self, key: Key) -> Option<Counter> {
        self.slots.find(key.0, |slot| slot.key == key.0).map(Slot::counter)
    }

    pub(super) fn retain_counters(&mut self, now: Micros, duration: Micros) {
        self.aside.retention_start = now;
        self.aside.retention_end = self.aside.retention_end.max(now + duration);
    }

    pub(super) fn refund(&mut self, key: Key, operation: &Operation, receipt: &Counter, now: Micros) {
        let found = self.read(key, &Operation { cost: 0, ..*operation }, now);
        if found.bucket.is_some() {
            self.write(key, operation, &found, |log| operation.refund(&found.reading, log, receipt));
        }
    }

    #[inline(always)]
    fn write(
        &mut self,
        key: Key,
        operation: &Operation,
        found: &Found,
        change: impl FnOnce(&mut Log) -> Counter,
    ) {
        let counter = self.with_log(key, operation, change);
        self.put(
            found.bucket,
            Slot::new(key.0, &counter, operation, &found.reading, &counter),
            found.group,
            found.reading.now,
        );
    }

    #[inline(always)]
    fn put(&mut self, bucket: Option<usize>, slot: Slot, group: EvictionGroup, now: Micros) {
        match bucket.and_then(|bucket| self.slots.get_bucket_mut(bucket)) {
            Some(place) => {
                let was_hold = place.counter().kind == Kind::Hold;
                place.update(&slot);
                if was_hold && slot.counter().kind != Kind::Hold {
                    self.drop_log(slot.key);
                }
            }
            None => self.insert(slot.with_group(group), now),
        }
    }

    fn insert(&mut self, slot: Slot, now: Micros) {
        // Sweeping costs about as much as growing, and often makes it needless. The spare eighth keeps
        // a table that is nearly all live from being swept at every insert.
        if self.slots.len() == self.slots.capacity() {
            self.sweep(now);
            self.slots.reserve(self.slots.len() / 8 + 1, |slot| slot.key);
        }
        self.aside.group_sizes.increment(slot.group());
        self.slots.insert_unique(slot.key, slot, |slot| slot.key);
    }

    #[inline(always)]
    fn with_log<T>(&mut self, key: Key, operation: &Operation, work: impl FnOnce(&mut Log) -> T) -> T {
        let mut unused = Log::new();
        let is_hold = matches!(operation.gauge, Gauge::Hold(_));
        let log = if is_hold { self.aside.logs.entry(key.0).or_default() } else { &mut unused };
        let before = log_weight(log);
        let result = work(log);
        if is_hold {
            if log.capacity() > 4 * log.len().max(4) {
                log.shrink_to(2 * log.len());
            }
            self.log_weight = self.log_weight + log_weight(log) - before;
        }
        result
    }

    #[cold]
    fn drop_log(&mut self, key: u64) {
        self.log_weight -= self.aside.logs.remove(&key).as_ref().map_or(0, log_weight);
    }

    pub(super) fn remove(&mut self, bucket: usize) -> Option<Slot> {
        let (slot, _) = self.slots.get_bucket_entry(bucket).ok()?.remove();
        self.aside.group_sizes.decrement(slot.group());
        if slot.counter().kind == Kind::Hold {
            self.drop_log(slot.key);
        }
        Some(slot)
    }

    /// Forgets the counters that equal a new client's, and gives back memory that is mostly unused.
    pub(super) fn sweep(&mut self, now: Micros) {
        let Aside { logs, group_sizes, retention_start, retention_end, .. } = &mut *self.aside;
        let (slots, weight) = (&mut self.slots, &mut self.log_weight);
        let is_retained = |slot: &Slot| now < *retention_end && slot.counter().at <= *retention_start;
        self.blocks.sweep(now);
        for slot in slots.extract_if(|slot| slot.expires() <= now && !is_retained(slot)) {
            group_sizes.decrement(slot.group());
            if slot.counter().kind == Kind::Hold {
                *weight -= logs.remove(&slot.key).as_ref().map_or(0, log_weight);
            }
        }
        if slots.len() < slots.num_buckets() / 8 {
            slots.shrink_to(2 * slots.len(), |slot| slot.key);
        }
        if logs.len() < logs.capacity() / 8 {
            logs.shrink_to(2 * logs.len());
        }
    }

    /// Says whether what it removed was still in force, and whether it was refusing its client.
    /// Blocks go only once they outnumber the counters.
    pub(super) fn evict(&mut self, now: Micros) -> Option<(bool, bool)> {
        match self.blocks.len() > self.slots.len() {
            true => self.blocks.evict().map(|end| (end > now, true)),
            false => self.evict_counter(now).map(|slot| (slot.expires() > now, slot.was_exhausted())),
        }
    }

    /// Removes the least used of the next few counters, among those of the dominant group if there is one.
    fn evict_counter(&mut self, now: Micros) -> Option<Slot> {
        let (start, buckets) = (self.aside.cursor, self.slots.num_buckets());
        let mut least: Option<(Option<f32>, usize, bool)> = None;
        let dominant_group = self.aside.group_sizes.find_dominant(self.slots.len());
        let filled = (start..start + buckets)
            .filter_map(|at| Some((at % buckets, self.slots.get_bucket(at % buckets)?)))
            .filter(|(_, slot)| {
                dominant_group.is_none_or(|group| slot.group() == group) || slot.expires() <= now
            });
        for (seen, (bucket, slot)) in filled.take(LONGEST_SEARCH).enumerate() {
            self.aside.cursor = bucket + 1;
            let usage = slot.usage_at(now);
            if least.is_none_or(|(lowest, ..)| usage < lowest) {
                least = Some((usage, bucket, slot.was_exhausted()));
            }
            if usage.is_none() || (seen >= SAMPLE && least.is_some_and(|(.., exhausted)| !exhausted)) {
                break;
            }
        }
        self.remove(least?.1)
    }
}

#[inline]
fn log_weight(log: &Log) -> usize {
    (log.capacity() * size_of::<(Micros, u64)>()).div_ceil(size_of::<Slot>())
}
