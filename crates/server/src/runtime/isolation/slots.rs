//! Records of the requests that hold a pool's slots, and of those that wait for one.

use std::cell::RefCell;
use std::time::Duration;

use slab::Slab;
use tidegate::surge::Claimant;

use super::selection::{ClientKey, Waiter};
use super::with_usage;
use crate::runtime::Client;
use crate::runtime::clock::Tick;

/// Identifies a pool across workers and reloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PoolId(pub(crate) usize);

/// Who holds or waits for a slot, and of which pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SlotClaim {
    pub(crate) pool: PoolId,
    pub(crate) claimant: Claimant,
}

impl SlotClaim {
    pub(super) fn get_key(&self) -> ClientKey {
        ClientKey::Claimant(self.claimant.client)
    }
}

/// Records that a request holds a pool's slot, until it is dropped.
#[derive(Debug)]
pub(crate) struct SlotGuard(Client);

impl SlotGuard {
    #[inline]
    pub(crate) fn new(client: &Client, claim: SlotClaim) -> Self {
        client.request().pool_slot.set(Some((claim, Tick::now())));
        Self(client.clone())
    }

    /// Records how the request reaches its upstream: on a connection of its own, or else on a shared one that
    /// buffers up to `shared_window_bytes` of the response while the client is not reading.
    #[inline]
    pub(crate) fn set_upstream_connection(&self, shared_window_bytes: Option<usize>) {
        let request = self.0.request();
        request.set_upstream_connection(shared_window_bytes.is_none());
        request.upstream_window_bytes.set(shared_window_bytes.unwrap_or(0));
    }
}

impl Drop for SlotGuard {
    fn drop(&mut self) {
        self.0.request().pool_slot.set(None);
        self.set_upstream_connection(Some(0));
    }
}

struct QueuedWaiter {
    waiter: Waiter,
    since: Tick,
    max_wait: Duration,
}

thread_local! {
    static QUEUED: RefCell<Slab<QueuedWaiter>> = const { RefCell::new(Slab::new()) };
    /// For each pool, the last request that it shed since the previous scan.
    static SHED: RefCell<Vec<Waiter>> = const { RefCell::new(Vec::new()) };
}

/// Records that a request waits for a pool's slot, until it is dropped.
#[derive(Debug)]
pub(crate) struct SlotWaiter(usize);

impl SlotWaiter {
    /// `is_at_ceiling` is whether the pool is at a configured limit, as opposed to an adaptive one.
    pub(crate) fn new(claim: SlotClaim, is_at_ceiling: bool, max_wait: Duration) -> Self {
        let waiter = Waiter { claim, is_at_ceiling, is_urgent: false };
        Self(QUEUED.with_borrow_mut(|queued| {
            if queued.is_empty() {
                notify_reclaimer();
            }
            queued.insert(QueuedWaiter { waiter, since: Tick::now(), max_wait })
        }))
    }

    /// The same for a request that was shed without waiting, so that a pool with no queue is reclaimed too.
    pub(crate) fn record_shed(claim: SlotClaim, is_at_ceiling: bool) {
        SHED.with_borrow_mut(|shed| {
            if shed.is_empty() {
                notify_reclaimer();
            }
            shed.retain(|waiter| waiter.claim.pool != claim.pool);
            shed.push(Waiter { claim, is_at_ceiling, is_urgent: true });
        });
    }
}

impl Drop for SlotWaiter {
    fn drop(&mut self) {
        QUEUED.with_borrow_mut(|queued| queued.remove(self.0));
    }
}

fn notify_reclaimer() {
    with_usage(|usage| usage.slot_waiter_added.notify_one());
}

/// This worker's waiters, except those that arrived in the current tick. `None` if it has no waiter at all.
pub(super) fn collect_waiters() -> Option<Vec<Waiter>> {
    let mut waiters = SHED.take();
    QUEUED.with_borrow(|queued| {
        for (_, QueuedWaiter { waiter, since, max_wait }) in queued {
            let waited = Duration::from_millis(since.elapsed_millis());
            if !waited.is_zero() {
                waiters.push(Waiter { is_urgent: waited >= *max_wait / 2, ..*waiter });
            }
        }
        (!queued.is_empty() || !waiters.is_empty()).then_some(waiters)
    })
}
