//! Keeps this node's copies of counters current, and offers them to a store that has lost its own.

use tidegate_core::{Counter, Gauge, Kind, Log, Micros, Operation, SECOND};

use super::SharedStore;
use super::redis::{CallOptions, LastKnown, LastKnownSource};
use crate::store::Charge;

/// The script deletes no key that has over 11 s left to live, so a key that is missing with this much left was
/// lost. The extra second is for the error in this node's estimate of the store's time.
const MIN_RESTORED_LIFETIME: Micros = 12 * SECOND;

impl SharedStore {
    pub(super) fn get_call_options(&self) -> CallOptions<'_> {
        CallOptions { last_known: Some(self), ..CallOptions::new(&self.names, self.clock.virtual_time()) }
    }

    /// Takes the store's reading in `charge`, plus `spent_units`. While the store may lack some of this node's
    /// usage, the copy is never lowered: otherwise each outage would grant a new share.
    pub(super) fn update_copy(&self, charge: &Charge, spent_units: u64) {
        let may_lower = self.backlog.get_stored(charge.key).is_none();
        self.copies.copy(charge, spent_units, may_lower);
    }

    pub(crate) fn retain_copies(&self, duration: Micros) {
        self.copies.retain_counters(duration);
    }
}

impl LastKnownSource for SharedStore {
    fn get_last_known(&self, &Charge { key, operation, .. }: &Charge) -> Option<LastKnown> {
        let now = self.now();
        // With pending usage, the copy has been charged for every node.
        let (mut counter, blocked_until) =
            self.backlog.get_stored(key).map_or_else(|| self.copies.peek(key, now), |stored| (stored, 0));
        let reset_at = match operation.gauge {
            _ if counter.level + counter.extra == 0 => 0,
            Gauge::Hold(hold) => counter.at + hold.lifetime,
            Gauge::Meter(_) => {
                let operation = Operation { cost: 0, ..operation };
                let reading = operation.read(&mut counter, &mut Log::new(), now);
                operation.whole_at(&reading, &operation.receipt(&reading))
            }
        };
        // The script builds a log of one entry from a counter of any other kind.
        let kind = if counter.kind == Kind::Hold { Kind::Lapse } else { counter.kind };
        let expires_at = reset_at.max(blocked_until);
        (expires_at > now + MIN_RESTORED_LIFETIME).then_some(LastKnown {
            counter: Counter { kind, ..counter },
            expires_at,
            blocked_until,
        })
    }
}
