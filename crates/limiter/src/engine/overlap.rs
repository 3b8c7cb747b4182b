//! Keeps overlapping refunds to one bucket from giving back what has already drained.
//!
//! A receipt says how high the level stood after its charge, and so how long that charge stays in the bucket.
//! If a reservation beneath it is refunded meanwhile, it sinks and drains sooner than the receipt says. It
//! sinks by no more than was reserved beneath it, and by no more than has been refunded since.
//!
//! This sees only one node's refunds. The script has a guard of its own against those of the others.

use std::sync::Arc;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use parking_lot::{Mutex, MutexGuard};
use tidegate_core::Counter;

use crate::store::Key;

const SHARDS: usize = 16;

/// The buckets in which this node has reservations open.
#[derive(Debug, Default)]
pub(super) struct Overlaps([Mutex<HashMap<Key, Totals>>; SHARDS]);

/// Wide enough never to overflow.
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    reserved: u128,
    refunded: u128,
}

/// One open reservation.
#[derive(Debug)]
pub(super) struct Overlap {
    owner: Arc<Overlaps>,
    key: Key,
    units: u64,
    before: Totals,
}

impl Overlaps {
    fn shard(&self, key: Key) -> MutexGuard<'_, HashMap<Key, Totals>> {
        self.0[key.0 as usize % SHARDS].lock()
    }

    /// Call it before charging at least one unit.
    pub(super) fn enter(self: &Arc<Self>, key: Key, units: u64) -> Overlap {
        let mut shard = self.shard(key);
        let totals = shard.entry(key).or_default();
        let before = *totals;
        totals.reserved += u128::from(units);
        Overlap { owner: self.clone(), key, units, before }
    }
}

impl Overlap {
    /// Notes a refund, and lowers its receipt by as much as the charge may have sunk.
    pub(super) fn refund(self, units: u64, receipt: &mut Counter) {
        let mut shard = self.owner.shard(self.key);
        let Some(totals) = shard.get_mut(&self.key) else { return };
        let sunk = (totals.refunded - self.before.refunded).min(self.before.reserved);
        receipt.level -= sunk.min(receipt.level.saturating_sub(self.units).into()) as u64;
        totals.refunded += u128::from(units);
    }
}

impl Drop for Overlap {
    fn drop(&mut self) {
        if let Entry::Occupied(mut totals) = self.owner.shard(self.key).entry(self.key) {
            totals.get_mut().reserved -= u128::from(self.units);
            if totals.get().reserved == 0 {
                totals.remove();
            }
        }
    }
}
