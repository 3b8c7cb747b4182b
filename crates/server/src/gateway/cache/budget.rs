//! The cache's memory. Bytes count while they are being filled and while they are stored.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

/// A hash of the account or address that a request is accounted to.
pub(super) type ClientId = u64;

#[derive(Debug, Default)]
pub(super) struct Budget {
    used: AtomicUsize,
    /// The bytes of bodies that are still being filled, and so cannot be evicted.
    filling_bytes: Mutex<HashMap<ClientId, usize>>,
}

/// Bytes of the budget, which go back when this is dropped.
#[derive(Debug)]
pub(super) struct Share {
    budget: Arc<Budget>,
    bytes: usize,
    /// The client for which these bytes are being filled.
    filling_for: Option<ClientId>,
}

impl Budget {
    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(super) fn get_filling_bytes(&self, client: ClientId) -> usize {
        self.filling_bytes.lock().get(&client).copied().unwrap_or(0)
    }

    /// Only the holder of the store's lock takes, so the total cannot rise between the check and the sum.
    pub(super) fn take(self: &Arc<Self>, bytes: usize, size: usize) -> Option<Share> {
        (self.used() + bytes <= size).then(|| {
            self.used.fetch_add(bytes, Relaxed);
            Share { budget: Arc::clone(self), bytes, filling_for: None }
        })
    }
}

impl Share {
    pub(super) fn start_filling(&mut self, client: ClientId) {
        *self.budget.filling_bytes.lock().entry(client).or_default() += self.bytes;
        self.filling_for = Some(client);
    }

    /// `other` must be filling for the same client.
    pub(super) fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// Ends the fill, and gives back all but `kept_bytes`.
    pub(super) fn finish_filling(&mut self, kept_bytes: usize) {
        if let Some(client) = self.filling_for.take() {
            let mut filling_bytes = self.budget.filling_bytes.lock();
            match filling_bytes.remove(&client).unwrap_or(0) - self.bytes {
                0 => {}
                remaining => _ = filling_bytes.insert(client, remaining),
            }
        }
        let spare = self.bytes.saturating_sub(kept_bytes);
        self.bytes -= spare;
        self.budget.used.fetch_sub(spare, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.finish_filling(0);
    }
}
