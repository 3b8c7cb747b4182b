//! Client isolation: one client cannot take a node's connections, descriptors, memory or pool slots from the others.
//!
//! Each connection and request records what it holds, in memory that only its own worker touches. Nothing is summed
//! by client until a resource runs out. Then the [`reclaimer`] collects every worker's records from its [`registry`],
//! [`selection`] picks holdings of the client that holds the most, and their workers evict them.

pub(super) mod buffers;
mod descriptors;
pub(super) mod reclaimer;
pub(super) mod registry;
mod selection;
mod slots;

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use tokio::sync::Notify;

pub(crate) use self::buffers::{BufferLease, is_under_pressure, poll_read_within_budget};
pub(crate) use self::descriptors::{DescriptorGuard, is_descriptor_shortage};
pub(crate) use self::registry::UpstreamRegistration;
pub(crate) use self::slots::{PoolId, SlotClaim, SlotGuard, SlotWaiter};

/// What a client can be evicted for holding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    /// Client connections, up to `clients.max_connections`.
    Connections,
    /// Client and upstream connections, up to the process's limit on file descriptors.
    Descriptors,
    /// Up to `clients.max_buffered_bytes`.
    BufferedBytes,
    /// Up to a pool's `concurrency`.
    PoolSlots,
}

impl Resource {
    pub(crate) const ALL: [Self; 4] =
        [Self::Connections, Self::Descriptors, Self::BufferedBytes, Self::PoolSlots];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Descriptors => "file_descriptors",
            Self::BufferedBytes => "buffered_bytes",
            Self::PoolSlots => "pool_slots",
        }
    }
}

/// The totals and limits that a group of workers shares.
#[derive(Debug)]
pub(crate) struct ResourceUsage {
    pub(super) connections_by_worker: Box<[AtomicUsize]>,
    /// Descriptors opened on behalf of clients, other than their own connections.
    extra_descriptors: AtomicUsize,
    max_descriptors: usize,
    buffered_bytes: AtomicUsize,
    max_buffered_bytes: AtomicUsize,
    evictions: [AtomicU64; Resource::ALL.len()],
    buffer_budget_exceeded: Notify,
    slot_waiter_added: Notify,
    admissions: reclaimer::AdmissionQueue,
}

impl ResourceUsage {
    pub(super) fn new(worker_count: usize) -> Self {
        Self {
            connections_by_worker: (0..worker_count).map(|_| AtomicUsize::new(0)).collect(),
            extra_descriptors: AtomicUsize::new(0),
            max_descriptors: descriptors::get_client_descriptor_limit(),
            buffered_bytes: AtomicUsize::new(0),
            max_buffered_bytes: AtomicUsize::new(usize::MAX),
            evictions: Default::default(),
            buffer_budget_exceeded: Notify::new(),
            slot_waiter_added: Notify::new(),
            admissions: reclaimer::AdmissionQueue::new(),
        }
    }

    pub(crate) fn connection_count(&self) -> usize {
        self.connections_by_worker.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.buffered_bytes.load(Relaxed)
    }

    pub(crate) fn eviction_count(&self, resource: Resource) -> u64 {
        self.evictions[resource as usize].load(Relaxed)
    }

    pub(super) fn set_max_buffered_bytes(&self, byte_count: usize) {
        if self.max_buffered_bytes.load(Relaxed) != byte_count {
            self.max_buffered_bytes.store(byte_count, Relaxed);
        }
    }

    pub(super) fn has_free_descriptor(&self) -> bool {
        self.connection_count() + self.extra_descriptors.load(Relaxed) < self.max_descriptors
    }
}

thread_local! {
    static USAGE: OnceCell<Arc<ResourceUsage>> = const { OnceCell::new() };
}

/// Makes this thread account to `usage`, and starts its periodic checks. Only the first call on a thread counts.
pub(super) fn attach_worker(usage: &Arc<ResourceUsage>) {
    if USAGE.with(|current| current.set(Arc::clone(usage))).is_ok() {
        tokio::task::spawn_local(registry::sweep_periodically());
    }
}

/// `None` on a thread that serves no listener.
fn with_usage<T>(read: impl FnOnce(&Arc<ResourceUsage>) -> T) -> Option<T> {
    USAGE.try_with(|usage| usage.get().map(read)).ok().flatten()
}
