//! Bounds the request bodies that a layer buffers, by evicting from the client that holds the most.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug)]
pub(super) struct BufferBudget {
    max_bytes: usize,
    state: Mutex<BudgetState>,
}

#[derive(Debug, Default)]
struct BudgetState {
    total_bytes: usize,
    next_lease_id: u64,
    clients: HashMap<u64, ClientUsage>,
}

#[derive(Debug, Default)]
struct ClientUsage {
    total_bytes: usize,
    /// Each lease's bytes and eviction signal, by its id.
    leases: HashMap<u64, (usize, Arc<Notify>)>,
}

/// One request's share of a [`BufferBudget`], which is released on drop.
pub(super) struct BufferLease {
    budget: Arc<BufferBudget>,
    client: u64,
    id: u64,
    eviction: Arc<Notify>,
}

impl BufferBudget {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, state: Mutex::default() }
    }

    pub(super) fn new_lease(self: &Arc<Self>, client: u64) -> BufferLease {
        let (mut state, eviction) = (self.state.lock(), Arc::new(Notify::new()));
        state.next_lease_id += 1;
        let id = state.next_lease_id;
        state.clients.entry(client).or_default().leases.insert(id, (0, Arc::clone(&eviction)));
        BufferLease { budget: Arc::clone(self), client, id, eviction }
    }
}

impl BudgetState {
    /// The client and the id of the largest lease of the client that holds the most.
    fn find_largest_lease(&self) -> Option<(u64, u64)> {
        let (client, usage) = self.clients.iter().max_by_key(|(_, usage)| usage.total_bytes)?;
        Some((*client, *usage.leases.iter().max_by_key(|(_, (bytes, _))| *bytes)?.0))
    }

    fn remove_lease(&mut self, client: u64, id: u64) -> Option<Arc<Notify>> {
        let usage = self.clients.get_mut(&client)?;
        let (bytes, eviction) = usage.leases.remove(&id)?;
        usage.total_bytes -= bytes;
        self.total_bytes -= bytes;
        if usage.leases.is_empty() {
            self.clients.remove(&client);
        }
        Some(eviction)
    }
}

impl BufferLease {
    /// It has no effect after an eviction.
    pub(super) fn set_size(&self, byte_count: usize) {
        let state = &mut *self.budget.state.lock();
        let Some(usage) = state.clients.get_mut(&self.client) else { return };
        let Some((bytes, _)) = usage.leases.get_mut(&self.id) else { return };
        let previous_bytes = std::mem::replace(bytes, byte_count);
        usage.total_bytes = usage.total_bytes - previous_bytes + byte_count;
        state.total_bytes = state.total_bytes - previous_bytes + byte_count;
        while state.total_bytes > self.budget.max_bytes
            && let Some((client, id)) = state.find_largest_lease()
        {
            state.remove_lease(client, id).inspect(|eviction| eviction.notify_one());
        }
    }

    /// Runs `future`, or drops it and returns `None` if this lease is evicted first.
    pub(super) async fn run_until_evicted<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let (mut evicted, mut future) = (pin!(self.eviction.notified()), pin!(future));
        poll_fn(|context| match evicted.as_mut().poll(context) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => future.as_mut().poll(context).map(Some),
        })
        .await
    }
}

impl Drop for BufferLease {
    fn drop(&mut self) {
        self.budget.state.lock().remove_lease(self.client, self.id);
    }
}
