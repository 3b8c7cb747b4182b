//! A set of amounts that each expire.

use std::collections::VecDeque;

use crate::{Counter, Kind, Micros, Reading};

/// The amounts behind a counter of [`Kind::Hold`], oldest first, each with the time it was added.
pub type Log = VecDeque<(Micros, u64)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    /// How long each amount counts.
    pub lifetime: Micros,
    /// In a long log, neighbours that add up to no more than this share an entry, with the later one's time.
    /// Only the entry that straddles the window's edge is then overcounted, and by less than this.
    pub grain: u64,
}

impl Hold {
    /// A log shorter than this is exact whatever the grain.
    pub const EXACT_ENTRIES: usize = 1024;

    pub(crate) fn read(
        &self,
        counter: &mut Counter,
        log: &mut Log,
        now: Micros,
        capacity: u64,
        cost: u64,
    ) -> Reading {
        if counter.kind != Kind::Hold {
            log.clear();
            log.extend((counter.level > 0).then_some((counter.at, counter.level)));
            *counter = Counter { extra: 0, kind: Kind::Hold, ..*counter };
        }
        while let Some((_, amount)) = log.pop_front_if(|(added, _)| *added + self.lifetime <= now) {
            counter.level -= amount;
            counter.at = now;
        }

        let level = counter.level;
        let until = log.back().map_or(now, |(added, _)| added + self.lifetime);
        let fits = level + cost <= capacity;
        let extra = if fits || cost > capacity { 0 } else { self.time_freeing(log, level + cost - capacity) };
        Reading { now, level, extra, until, fits }
    }

    fn time_freeing(&self, log: &Log, needed: u64) -> Micros {
        let mut freed = 0;
        let enough = log.iter().find(|(_, amount)| {
            freed += amount;
            freed >= needed
        });
        enough.map_or(0, |(added, _)| added + self.lifetime)
    }

    pub(crate) fn add(&self, log: &mut Log, now: Micros, amount: u64) {
        let long = log.len() >= Self::EXACT_ENTRIES;
        match log.back_mut() {
            Some(last) if last.0 == now || (long && last.1 + amount <= self.grain) => {
                *last = (now, last.1 + amount)
            }
            _ => log.push_back((now, amount)),
        }
    }

    pub(crate) fn remove_newest(log: &mut Log, mut amount: u64) {
        while let Some((_, held)) = log.pop_back_if(|(_, held)| *held <= amount) {
            amount -= held;
        }
        if let Some((_, held)) = log.back_mut() {
            *held -= amount;
        }
    }

    /// Takes up to `amount` from the entry that holds what was added at `added`, and says how much it took.
    pub(crate) fn remove(&self, log: &mut Log, now: Micros, added: Micros, amount: u64) -> u64 {
        let index = log.partition_point(|(time, _)| *time < added);
        // Where entries are not merged, a later one is another's: this one was lost, as by a reset.
        let is_own = |time: Micros| added + self.lifetime > now && (time == added || self.grain > 0);
        let Some((_, held)) = log.get_mut(index).filter(|(time, _)| is_own(*time)) else { return 0 };
        let taken = amount.min(*held);
        *held -= taken;
        // Otherwise a client whose every charge comes back would grow the log without bound.
        if *held == 0 {
            log.remove(index);
        }
        taken
    }
}
