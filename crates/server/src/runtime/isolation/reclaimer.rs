//! The tasks that respond to an exhausted resource by evicting holders on any worker.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::registry::{self, Eviction};
use super::selection::{ConnectionSelector, HolderKind, HolderState, Victim, select_buffers, select_slots};
use super::{Resource, ResourceUsage, buffers, slots};
use crate::runtime::LogGate;
use crate::runtime::workers::WorkerQueues;

/// Reclaiming buffers frees this fraction of the budget, so that one scan serves for many allocations.
const BUFFER_HEADROOM_DIVISOR: usize = 8;
/// One scan of the connections serves for at most this long, and for evicting at most this fraction of them.
const MAX_SCAN_AGE: Duration = Duration::from_millis(100);
const EVICTIONS_PER_SCAN_DIVISOR: usize = 32;
const SLOT_SCAN_INTERVAL: Duration = Duration::from_millis(100);

/// A client's request to evict another's connection in its favor.
#[derive(Debug)]
struct AdmissionRequest {
    resource: Resource,
    client: Option<IpAddr>,
    reply: oneshot::Sender<bool>,
}

#[derive(Debug)]
pub(super) struct AdmissionQueue {
    sender: mpsc::UnboundedSender<AdmissionRequest>,
    /// Taken by the reclaimer when it starts.
    receiver: Mutex<Option<mpsc::UnboundedReceiver<AdmissionRequest>>>,
}

impl AdmissionQueue {
    pub(super) fn new() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver: Mutex::new(Some(receiver)) }
    }
}

impl ResourceUsage {
    /// Frees a connection or a descriptor for `client`. Returns `false` if no other client should lose one to it.
    pub(in crate::runtime) async fn evict_for(&self, resource: Resource, client: Option<IpAddr>) -> bool {
        let (reply, is_freed) = oneshot::channel();
        self.admissions.sender.send(AdmissionRequest { resource, client, reply }).ok();
        is_freed.await.unwrap_or(false)
    }
}

/// Reclaims resources for the workers that account to `usage`. It returns at once if another call already does.
pub(in crate::runtime) async fn run(usage: Arc<ResourceUsage>, workers: WorkerQueues) {
    let Some(admissions) = usage.admissions.receiver.lock().take() else { return };
    let reclaimer = Reclaimer { usage, workers, logs: Default::default() };
    tokio::join!(
        reclaimer.reclaim_connections(admissions),
        reclaimer.reclaim_buffers(),
        reclaimer.reclaim_slots()
    );
}

struct Reclaimer {
    usage: Arc<ResourceUsage>,
    workers: WorkerQueues,
    logs: [LogGate; Resource::ALL.len()],
}

struct ConnectionScan {
    selector: ConnectionSelector,
    expires_at: Instant,
    remaining_evictions: usize,
    is_mostly_new: bool,
}

impl Reclaimer {
    async fn reclaim_connections(&self, mut admissions: mpsc::UnboundedReceiver<AdmissionRequest>) {
        let mut scans: [Option<ConnectionScan>; Resource::ALL.len()] = Default::default();
        while let Some(AdmissionRequest { resource, client, reply }) = admissions.recv().await {
            let cached = &mut scans[resource as usize];
            let mut is_freed = false;
            while !is_freed && !reply.is_closed() {
                cached.take_if(|scan| scan.remaining_evictions == 0 || scan.expires_at <= Instant::now());
                let scan = match cached {
                    Some(scan) => scan,
                    None => cached.insert(self.scan_connections(resource).await),
                };
                let Some(victim) = scan.selector.select_for(client) else {
                    if resource == Resource::Descriptors && scan.is_mostly_new {
                        // A burst of connections is delayed, not rejected: they will soon be either idle or active.
                        sleep_until(scan.expires_at).await;
                        continue;
                    }
                    break;
                };
                scan.remaining_evictions -= 1;
                is_freed = self.evict_all(resource, vec![victim]).await > 0;
            }
            reply.send(is_freed).ok();
        }
    }

    async fn scan_connections(&self, resource: Resource) -> ConnectionScan {
        let holdings =
            self.workers.run_on_each(move |worker| registry::collect_connections(worker, resource));
        let holdings = holdings.await.concat();
        // A proxied request has a client connection and an upstream connection.
        let request_amount = if resource == Resource::Descriptors { 2 } else { 1 };
        let new_count = holdings.iter().filter(|holding| holding.state == HolderState::New).count();
        ConnectionScan {
            is_mostly_new: 2 * new_count > holdings.len(),
            remaining_evictions: holdings.len() / EVICTIONS_PER_SCAN_DIVISOR + 1,
            selector: ConnectionSelector::new(holdings, request_amount),
            expires_at: Instant::now() + MAX_SCAN_AGE,
        }
    }

    async fn reclaim_buffers(&self) {
        loop {
            self.usage.buffer_budget_exceeded.notified().await;
            let budget = self.usage.max_buffered_bytes.load(Relaxed);
            let mut evicted = buffers::EvictedClients::default();
            if self.usage.buffered_bytes() > budget {
                let holdings = self.workers.run_on_each(registry::collect_buffers).await.concat();
                let victims = select_buffers(holdings, budget - budget / BUFFER_HEADROOM_DIVISOR);
                evicted = Arc::new(victims.iter().filter_map(|victim| victim.holding.address).collect());
                if self.evict_all(Resource::BufferedBytes, victims).await == 0 {
                    // The excess belongs to holders that were evicted earlier and are still being released.
                    sleep(Duration::from_millis(10)).await;
                }
            }
            self.workers.run_on_each(move |_| buffers::resume_paused_tasks(Arc::clone(&evicted))).await;
        }
    }

    async fn reclaim_slots(&self) {
        loop {
            let by_worker = self.workers.run_on_each(|_| slots::collect_waiters()).await;
            if by_worker.iter().all(Option::is_none) {
                self.usage.slot_waiter_added.notified().await;
            }
            let mut waiters_by_pool: HashMap<_, Vec<_>> = HashMap::new();
            for waiter in by_worker.into_iter().flatten().flatten() {
                waiters_by_pool.entry(waiter.claim.pool).or_default().push(waiter);
            }
            if !waiters_by_pool.is_empty() {
                let slots = self.workers.run_on_each(registry::collect_slots).await;
                for (pool, waiters) in waiters_by_pool {
                    let is_at_ceiling = waiters.iter().any(|waiter| waiter.is_at_ceiling);
                    let holdings = (slots.iter().flatten())
                        .filter(|slot| slot.claim.pool == pool && (is_at_ceiling || !slot.has_response))
                        .map(|slot| (slot.holding, slot.claim.claimant.priority));
                    self.evict_all(Resource::PoolSlots, select_slots(&Vec::from_iter(holdings), &waiters))
                        .await;
                }
            }
            sleep(SLOT_SCAN_INTERVAL).await;
        }
    }

    /// Returns how many of `victims` were still there to evict, once their tasks have ended.
    async fn evict_all(&self, resource: Resource, victims: Vec<Victim>) -> usize {
        let Some(&largest) = victims.first() else { return 0 };
        let mut by_worker: HashMap<_, Vec<_>> = HashMap::new();
        for Victim { holding, .. } in victims {
            by_worker.entry(holding.id.worker).or_default().push(holding);
        }
        let evictions = by_worker.into_iter().map(|(worker, holdings)| {
            self.workers.run_on(worker, move || -> Vec<_> {
                holdings.iter().map(|holding| registry::evict(holding, resource)).collect()
            })
        });
        let mut eviction_count = 0;
        for eviction in join_all(evictions).await.into_iter().flatten().flatten() {
            let Eviction::Started(task) = eviction else { continue };
            eviction_count += 1;
            join_all(task).await;
        }
        if eviction_count > 0 && largest.holding.id.kind != HolderKind::IdleUpstreamConnection {
            self.record_evictions(resource, eviction_count, largest);
        }
        eviction_count
    }

    fn record_evictions(&self, resource: Resource, eviction_count: usize, largest: Victim) {
        self.usage.evictions[resource as usize].fetch_add(eviction_count as u64, Relaxed);
        let Some(repeats) = self.logs[resource as usize].pass() else { return };
        let limit = match resource {
            Resource::Connections => "`clients.max_connections`",
            Resource::Descriptors => "the limit on file descriptors",
            Resource::BufferedBytes => "`clients.max_buffered_bytes`",
            Resource::PoolSlots => "a pool's `concurrency`",
        };
        let client = largest.holding.address.map(tracing::field::display);
        warn!(
            repeats,
            client,
            held = largest.client_total,
            "reached {limit}; evicted {eviction_count} connections or requests of the clients that hold the most"
        );
    }
}
