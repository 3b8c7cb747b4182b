//! A counter packed into 32 bytes with its key, so that a lookup touches one cache line.

use tidegate_core::{Counter, Gauge, Kind, LONGEST_WAIT, Meter, Micros, Operation, Reading};

use super::EvictionGroup;

/// A counter's three numbers are below 2^53. The 11 bits above each hold a note for sweeping and eviction.
#[derive(Clone, Copy, Debug)]
#[repr(align(32))]
pub(super) struct Slot {
    pub(super) key: u64,
    at_and_lifetime: u64,
    level_and_capacity: u64,
    extra_and_flags: u64,
}

const VALUE_BITS: u32 = 53;

const KIND: u64 = 0b11;
/// The lifetime is that of each unit. Multiplying is left to the sweep, which keeps it off a decision's path.
const PER_UNIT: u64 = 0b100;
const REFUSING: u64 = 0b1000;
/// The 7 bits above the flags hold the eviction group.
const GROUP_SHIFT: u32 = VALUE_BITS + 4;

impl Slot {
    /// `after` is the counter as of `reading`, with any charge. `counter` is the one to keep: the same,
    /// unless nothing was charged.
    #[inline(always)]
    pub(super) fn new(
        key: u64,
        counter: &Counter,
        operation: &Operation,
        reading: &Reading,
        after: &Counter,
    ) -> Self {
        let float = |number: u64| number as i64 as f32;
        let (lifetime, per_unit) = match &operation.gauge {
            Gauge::Meter(Meter::Drain(drain)) => (float(drain.period) / float(drain.units), PER_UNIT),
            _ => (float(operation.whole_at(reading, after).saturating_sub(counter.at)), 0),
        };
        let refusing = if reading.fits || operation.cost > operation.capacity { 0 } else { REFUSING };
        let join = |value: u64, note: u64| value | note << VALUE_BITS;
        Self {
            key,
            at_and_lifetime: join(counter.at, shrink(lifetime) + 2),
            level_and_capacity: join(counter.level, shrink(float(operation.capacity))),
            extra_and_flags: join(counter.extra, counter.kind as u64 | per_unit | refusing),
        }
    }

    /// Word by word: a wider copy of words that were only just written stalls the processor.
    #[inline(always)]
    pub(super) fn update(&mut self, new: &Self) {
        self.at_and_lifetime = new.at_and_lifetime;
        self.level_and_capacity = new.level_and_capacity;
        self.extra_and_flags = new.extra_and_flags | self.extra_and_flags & u64::MAX << GROUP_SHIFT;
    }

    /// For a new slot. [`update`](Self::update) keeps the group.
    pub(super) fn with_group(self, group: EvictionGroup) -> Self {
        Self { extra_and_flags: self.extra_and_flags | u64::from(group.0) << GROUP_SHIFT, ..self }
    }

    pub(super) fn group(&self) -> EvictionGroup {
        EvictionGroup((self.extra_and_flags >> GROUP_SHIFT) as u8)
    }

    #[inline(always)]
    pub(super) fn counter(&self) -> Counter {
        let value = |word: u64| word & ((1 << VALUE_BITS) - 1);
        Counter {
            at: value(self.at_and_lifetime),
            level: value(self.level_and_capacity),
            extra: value(self.extra_and_flags),
            kind: match self.flags() & KIND {
                0 => Kind::Drain,
                1 => Kind::Lapse,
                _ => Kind::Hold,
            },
        }
    }

    #[inline(always)]
    fn flags(&self) -> u64 {
        self.extra_and_flags >> VALUE_BITS
    }

    /// Never before the counter equals a new client's, and later by at most 7% and a unit's time.
    pub(super) fn expires(&self) -> Micros {
        self.counter().at + self.lifetime()
    }

    fn lifetime(&self) -> Micros {
        let units = if self.flags() & PER_UNIT == 0 { 1 } else { self.counter().level };
        ((expand(self.at_and_lifetime) * units as f32) as Micros).min(2 * LONGEST_WAIT) + 1
    }

    /// The share of its capacity that was used at the last change. A client who is being refused counts
    /// as above full: forgetting it would let it in at once.
    fn usage(&self) -> f32 {
        if self.flags() & REFUSING == 0 {
            (self.counter().level as f32 / expand(self.level_and_capacity)).min(1.0)
        } else {
            2.0
        }
    }

    pub(super) fn was_exhausted(&self) -> bool {
        self.usage() >= 1.0
    }

    /// What decides which counter goes first at the cap. `None`, once expired, is the least.
    pub(super) fn usage_at(&self, now: Micros) -> Option<f32> {
        let left = self.expires().checked_sub(now + 1)?.min(self.lifetime());
        Some(
            self.usage()
                * if self.flags() & PER_UNIT == 0 { 1.0 } else { left as f32 / self.lifetime() as f32 },
        )
    }
}

const SMALLEST: f32 = 1.0 / 1024.0;
const DROPPED_BITS: u32 = 18;

/// An 11-bit float, rounded down: six bits of an `f32`'s exponent and five of its fraction.
#[inline(always)]
fn shrink(number: f32) -> u64 {
    (number.to_bits().saturating_sub(SMALLEST.to_bits()) >> DROPPED_BITS).into()
}

/// The float in a word's note.
fn expand(word: u64) -> f32 {
    f32::from_bits((((word >> VALUE_BITS) as u32) << DROPPED_BITS) + SMALLEST.to_bits())
}

#[cfg(test)]
mod tests {
    use tidegate_core::{Algorithm, Log, MAX_UNITS, Rate, Rule};

    use super::*;

    #[test]
    fn a_slot_keeps_its_counter_and_never_expires_early() {
        assert_eq!(size_of::<Slot>(), 32);
        let counts = (0..52)
            .flat_map(|power| [1 << power, (1 << power) + 1, 3 << power >> 1])
            .filter(|count| *count <= MAX_UNITS);
        for (count, period) in counts.flat_map(|count| ["1ms", "7s", "year"].map(|period| (count, period))) {
            for algorithm in [Algorithm::TOKEN_BUCKET, Algorithm::SlidingWindow, Algorithm::SlidingLog] {
                let rule = Rule::new(Rate::per(count, period.parse().unwrap()).unwrap(), algorithm).unwrap();
                let (operation, log, now) = (rule.plan(count, None), &mut Log::new(), (1 << 52) + 1);
                let reading = operation.read(&mut Counter::default(), log, now);
                let counter = operation.charge(&reading, log);
                let slot = Slot::new(1, &counter, &operation, &reading, &counter);
                assert!(slot.counter() == counter && slot.was_exhausted(), "{rule:?}");

                let needed = operation.whole_at(&reading, &counter) - now;
                let most = needed + needed / 14 + count / 900 + 1;
                assert!((needed..=most).contains(&(slot.expires() - now)), "{rule:?}");
            }
        }
    }
}
