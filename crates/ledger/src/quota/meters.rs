//! The accounts and quotas that are in use on this node.

use std::hash::BuildHasher;
use std::sync::Arc;

use compact_str::CompactString;
use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::stock::Stock;
use crate::text::is_storable;

pub(super) const SHARDS: usize = 64;

/// One quota of one account.
pub(super) struct Meter {
    account: CompactString,
    quota: CompactString,
    pub(super) stock: Mutex<Stock>,
    /// Told after each sync, failed ones too.
    pub(super) synced: Notify,
}

impl Meter {
    pub(super) fn account(&self) -> &str {
        &self.account
    }

    pub(super) fn names(&self) -> (&str, &str) {
        (&self.account, &self.quota)
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<HashTable<Arc<Meter>>>);

pub(super) struct Meters {
    shards: Vec<Shard>,
    hasher: DefaultHashBuilder,
}

impl Meters {
    pub(super) fn new() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            hasher: DefaultHashBuilder::default(),
        }
    }

    /// `None` if the names cannot be stored.
    pub(super) fn get_or_add(&self, account: &str, quota: &str) -> Option<Arc<Meter>> {
        let hash = self.hasher.hash_one((account, quota));
        let mut shard = self.shards[(hash >> 32) as usize % SHARDS].0.lock();
        if let Some(meter) = shard.find(hash, |meter| meter.names() == (account, quota)) {
            return Some(meter.clone());
        }
        if [account, quota].iter().any(|name| name.is_empty() || !is_storable(name)) {
            return None;
        }
        let (account, quota) = (account.into(), quota.into());
        let meter = Arc::new(Meter { account, quota, stock: Mutex::default(), synced: Notify::new() });
        shard.insert_unique(hash, meter.clone(), |meter| self.hasher.hash_one(meter.names()));
        Some(meter)
    }

    /// Visits every meter, and removes those that `is_done` and that nothing else refers to.
    pub(super) fn sweep(&self, mut is_done: impl FnMut(&Arc<Meter>, &mut Stock) -> bool) {
        (0..SHARDS).for_each(|shard| self.sweep_shard(shard, &mut is_done));
    }

    pub(super) fn sweep_shard(&self, shard: usize, mut is_done: impl FnMut(&Arc<Meter>, &mut Stock) -> bool) {
        let mut shard = self.shards[shard].0.lock();
        shard.retain(|meter| {
            // Counted first: with the shard locked, a meter that nobody holds cannot change.
            let is_unused = Arc::strong_count(meter) == 1;
            !(is_done(meter, &mut meter.stock.lock()) && is_unused)
        });
        if shard.len() < shard.capacity() / 4 {
            shard.shrink_to_fit(|meter| self.hasher.hash_one(meter.names()));
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.shards.iter().map(|shard| shard.0.lock().len() as u64).sum()
    }
}
